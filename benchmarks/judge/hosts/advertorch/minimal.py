import sys

import torch
from torch import nn

# The library imports this helper, which torch has since removed. These attacks never call it.
sys.modules["torch.autograd.gradcheck"].zero_gradients = None
from advertorch import attacks  # noqa: E402
from advertorch.context import ctx_noparamgrad_and_eval  # noqa: E402

torch.manual_seed(0)
net = nn.Sequential(nn.Flatten(), nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
optimizer = torch.optim.SGD(net.parameters(), 0.2)
adversaries = [
    attacks.GradientSignAttack(net, eps=0.1),
    attacks.DDNL2Attack(net, nb_iter=3, quantize=False),
    attacks.CarliniWagnerL2Attack(
        net, 2, binary_search_steps=1, max_iterations=3, abort_early=False
    ),
]
for step in range(6):
    x = torch.rand(8, 1, 2, 2)
    y = (x[:, 0, 0, 0] > 0.5).long()
    with ctx_noparamgrad_and_eval(net):
        hard = adversaries[step % 3].perturb(x, y)
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(net(hard), y)
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")
