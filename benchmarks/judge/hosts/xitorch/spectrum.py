import torch
import xitorch
from torch import nn
from xitorch.linalg import solve, symeig

torch.manual_seed(0)
factor = nn.Parameter(torch.randn(6, 6, dtype=torch.float64))
optimizer = torch.optim.Adam([factor], 2e-2)
load = torch.randn(6, 1, dtype=torch.float64)
for step in range(6):
    stiffness = factor @ factor.T + torch.eye(6)
    operator = xitorch.LinearOperator.m(stiffness, is_hermitian=True)
    values, _ = symeig(operator, neig=1, method="davidson", bck_options={"method": "exactsolve"})
    loss = (values - 2).square().sum() + solve(
        operator, load, method="cg", posdef=True
    ).square().sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")
