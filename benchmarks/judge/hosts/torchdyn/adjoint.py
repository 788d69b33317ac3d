import torch
from torch import nn
from torchdyn.core import NeuralODE

torch.manual_seed(0)
field = nn.Sequential(nn.Linear(2, 6), nn.Tanh(), nn.Linear(6, 2))
model = NeuralODE(field, solver="euler", solver_adjoint="euler", sensitivity="adjoint")
optimizer = torch.optim.Adam(model.parameters(), 2e-2)
for step in range(6):
    x = torch.randn(8, 2)
    _, path = model(x, torch.linspace(0, 1, 3))
    loss = nn.functional.mse_loss(path[-1], x.flip(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")
