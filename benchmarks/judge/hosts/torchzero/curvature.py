import torch
import torchzero as tz
from torch import nn

torch.manual_seed(0)
x = torch.randn(16, 2)
y = torch.sin(x.sum(1, keepdim=True))
for modules in (
    [tz.m.NewtonCG(maxiter=3), tz.m.Backtracking()],
    [tz.m.AdaHessian(n_samples=2), tz.m.LR(1e-2)],
    [tz.m.Newton(damping=1.0), tz.m.LR(0.3)],
):
    net = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1))
    optimizer = tz.Optimizer(net.parameters(), *modules)

    def closure(backward=True, net=net, optimizer=optimizer):
        loss = nn.functional.mse_loss(net(x), y)
        if backward:
            optimizer.zero_grad()
            loss.backward()
        return loss

    for step in range(3):
        print(f"step {step} loss {optimizer.step(closure).item():.4f}")
