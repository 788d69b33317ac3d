import torch
from torch import nn
from torchdyn.core import NeuralODE
from torchdyn.models import CNF
from torchdyn.nn import Augmenter

torch.manual_seed(0)
field = CNF(nn.Sequential(nn.Linear(2, 6), nn.Tanh(), nn.Linear(6, 2)))
flow = NeuralODE(field, solver="euler", sensitivity="autograd")
optimizer = torch.optim.Adam(flow.parameters(), 2e-2)
for step in range(6):
    _, path = flow(Augmenter(1, 1)(torch.randn(8, 2) * 0.5 + 1), torch.linspace(0, 1, 3))
    loss = (0.5 * path[-1, :, 1:].square().sum(1) + path[-1, :, 0]).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")
