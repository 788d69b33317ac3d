import chop
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
optimizer = torch.optim.SGD(net.parameters(), 0.2)
ball = chop.constraints.LinfBall(0.1)
criterion = nn.CrossEntropyLoss(reduction="none")
attacks = [
    (chop.optim.minimize_pgd_madry, {"prox": ball.prox, "lmo": ball.lmo, "step": 0.5}),
    (chop.optim.minimize_pgd, {"prox": ball.prox, "step": 0.5}),
    (chop.optim.minimize_frank_wolfe, {"lmo": ball.lmo}),
]
for step in range(6):
    x = torch.randn(8, 4)
    y = (x[:, 0] > 0).long()
    method, options = attacks[step % 3]
    _, delta = chop.Adversary(method).perturb(x, y, net, criterion, max_iter=3, **options)
    optimizer.zero_grad()
    loss = criterion(net(x + delta), y).mean()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")
