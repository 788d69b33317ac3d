import torch
import torch_struct
from torch import nn

torch.manual_seed(0)
torch.distributions.Distribution.set_default_validate_args(False)
net = nn.Linear(4, 9)
optimizer = torch.optim.Adam(net.parameters(), 5e-2)
for step in range(6):
    x = torch.randn(3, 4, 4)
    chain = torch_struct.LinearChainCRF(net(x).view(3, 4, 3, 3))
    expected = chain.marginals.sum(-1)
    loss = -expected.gather(-1, x[..., :3].argmax(-1, keepdim=True)).log().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    with torch.no_grad():
        best = torch_struct.LinearChainCRF(net(x).view(3, 4, 3, 3).requires_grad_()).argmax
    print(f"step {step} loss {loss.item():.4f} first tags {best[:, :, 0].sum().item():.0f}")
