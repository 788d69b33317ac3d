import torch
import zuko

torch.manual_seed(0)
flow = zuko.flows.NAF(
    1, 2, transforms=1, signal=2, hidden_features=(8,), network={"hidden_features": (6,)}
)
optimizer = torch.optim.Adam(flow.parameters(), 1e-2)
for step in range(6):
    context = torch.randn(8, 2)
    x, log_q = flow(context).rsample_and_log_prob()
    loss = (log_q + 0.5 * (x[:, 0] - context.sum(1)).square()).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")
