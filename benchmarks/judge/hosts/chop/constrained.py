import chop
import torch
from torch import nn

torch.manual_seed(0)
x = torch.randn(24, 5)
y = x @ torch.tensor([1.0, 0.0, -0.5, 0.0, 0.0])
ball = chop.constraints.L2Ball(1.0)
for make in (
    lambda w: chop.stochastic.PGD([w], ball, lr=0.1),
    lambda w: chop.stochastic.FrankWolfe([w], ball, lr=0.2),
    lambda w: chop.stochastic.S3CM([w], prox1=ball.prox, lr=0.1),
):
    weights = nn.Parameter(0.1 * torch.randn(5))
    optimizer = make(weights)

    def closure(optimizer=optimizer, weights=weights):
        optimizer.zero_grad()
        loss = (x @ weights - y).square().mean()
        loss.backward()
        return loss

    for step in range(3):
        optimizer.step(closure)
        print(f"step {step} loss {(x @ weights - y).square().mean().item():.4f}")
