import torch
from mpc import mpc
from torch import nn

torch.manual_seed(0)


class Dynamics(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))

    def forward(self, x, u):
        return x + 0.5 * self.net(torch.cat([x, u], -1))


class Cost(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_weights = nn.Parameter(torch.zeros(3))

    def forward(self, tau):
        return (self.log_weights.exp() * tau * tau).sum(-1)


dynamics, cost = Dynamics(), Cost()
optimizer = torch.optim.Adam([*dynamics.parameters(), *cost.parameters()], 2e-2)
controller = mpc.MPC(
    2,
    1,
    3,
    lqr_iter=2,
    n_batch=2,
    grad_method=mpc.GradMethods.AUTO_DIFF,
    exit_unconverged=False,
    detach_unconverged=False,
    verbose=-1,
)
for step in range(6):
    start = torch.randn(2, 2)
    _, actions, _ = controller(start, cost, dynamics)
    loss = (actions[0, :, 0] + 0.5 * start[:, 0]).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")
