import torch
from torch import nn
from xitorch.integrate import quad, solve_ivp

torch.manual_seed(0)
rate = nn.Parameter(torch.rand(2) + 0.5)
width = nn.Parameter(torch.rand(2) + 0.5)
optimizer = torch.optim.Adam([rate, width], 2e-2)
times = torch.linspace(0, 1, 3)


def decay(t, y, rate):
    return -rate * y + torch.sin(t)


def bump(x, width):
    return torch.exp(-width * x * x)


for step in range(6):
    start = quad(bump, torch.tensor(0.0), torch.tensor(1.0), params=(width,), n=5)
    path = solve_ivp(decay, times, start, params=(rate,), method="rk4")
    loss = (path[-1] - 0.3).square().sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")
