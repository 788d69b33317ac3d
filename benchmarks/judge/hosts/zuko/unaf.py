import torch
import zuko

torch.manual_seed(0)
flow = zuko.flows.UNAF(
    2, transforms=1, signal=2, hidden_features=(8,), network={"hidden_features": (6,)}
)
optimizer = torch.optim.Adam(flow.parameters(), 1e-2)
for step in range(6):
    x = torch.randn(8, 2) * torch.tensor([0.5, 1.5]) + 1
    loss = -flow().log_prob(x).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")
