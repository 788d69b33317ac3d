import torch
from libauc import losses
from torch import nn

torch.manual_seed(0)
x = torch.randn(16, 4)
y = (x[:, 0] > 0.3).float()
index = torch.arange(16)
for criterion in (losses.APLoss(16), losses.pAUC_DRO_Loss(16), losses.tpAUC_KL_Loss(16)):
    net = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 1), nn.Sigmoid())
    optimizer = torch.optim.Adam(net.parameters(), 2e-2)
    for step in range(4):
        loss = criterion(net(x), y, index)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step} loss {loss.item():.4f}")
