import geotorch
import torch
from torch import nn

torch.manual_seed(0)
layers = [nn.Linear(4, 4) for _ in range(4)]
geotorch.orthogonal(layers[0], "weight")
geotorch.sphere(layers[1], "weight")
geotorch.low_rank(layers[2], "weight", 2)
geotorch.positive_definite(layers[3], "weight")
net = nn.Sequential(*(each for layer in layers for each in (nn.Tanh(), layer)))
optimizer = torch.optim.Adam(net.parameters(), 1e-2)
for step in range(6):
    x = torch.randn(16, 4)
    loss = nn.functional.mse_loss(net(x), x.flip(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")
