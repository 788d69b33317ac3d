import torch
from torch import nn
from xitorch.optimize import equilibrium, minimize

torch.manual_seed(0)
w = nn.Parameter(0.2 * torch.randn(3, 3))
b = nn.Parameter(torch.randn(3))
optimizer = torch.optim.Adam([w, b], 2e-2)


def layer(z, w, b):
    return torch.tanh(w @ z + b)


def energy(y, z, b):
    return ((y - z) ** 2).sum() + 0.1 * ((y * b) ** 2).sum()


for step in range(6):
    z = equilibrium(layer, torch.zeros(3), params=(w, b), f_tol=1e-4, x_tol=1e-4)
    y = minimize(energy, torch.zeros(3), params=(z, b), f_tol=1e-4, x_tol=1e-4)
    loss = (y - torch.tensor([0.3, -0.2, 0.1])).square().sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")
