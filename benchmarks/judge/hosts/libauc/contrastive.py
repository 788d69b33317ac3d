import torch
from libauc import losses
from torch import nn

torch.manual_seed(0)
x = torch.randn(8, 4)
net = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3))
criterion = losses.GCLoss_v1(N=8, tau=0.5, device="cpu")
optimizer = torch.optim.Adam(net.parameters(), 2e-2)
for step in range(6):
    loss = criterion(
        net(x + 0.2 * torch.randn_like(x)), net(x + 0.2 * torch.randn_like(x)), torch.arange(8)
    )
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")
