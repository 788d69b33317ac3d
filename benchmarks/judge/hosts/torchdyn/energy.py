import torch
from torch import nn
from torchdyn.models import HNN, LNN

torch.manual_seed(0)


def scalar():
    return nn.Sequential(nn.Linear(2, 8), nn.Softplus(), nn.Linear(8, 1))


for model in (HNN(scalar()), LNN(scalar())):
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for step in range(4):
        state = torch.randn(3, 2)
        velocity = torch.stack([state[:, 1], -state[:, 0]], 1)
        loss = nn.functional.smooth_l1_loss(model(state), velocity)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step} loss {loss.item():.4f}")
