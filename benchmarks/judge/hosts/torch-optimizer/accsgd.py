import torch
import torch_optimizer
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2))
optimizer = torch_optimizer.AccSGD(net.parameters(), 1e-2)
for step in range(6):
    x = torch.randn(16, 4)
    net.zero_grad()
    loss = nn.functional.cross_entropy(net(x), (x[:, 0] > 0).long())
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")
