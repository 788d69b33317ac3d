import memcnn
import torch
from torch import nn

torch.manual_seed(0)


def half():
    return nn.Sequential(nn.Linear(2, 2), nn.Tanh())


embed = nn.Linear(3, 4)
first = memcnn.AdditiveCoupling(half(), half(), implementation_bwd=1)
second = memcnn.AffineCoupling(
    half(), half(), adapter=memcnn.AffineAdapterNaive, implementation_bwd=0
)
optimizer = torch.optim.SGD(nn.ModuleList([embed, first, second]).parameters(), 0.05)
for step in range(6):
    z = torch.randn(16, 3)
    loss = nn.functional.mse_loss(second.inverse(first.inverse(embed(z)))[:, :3], z.sin())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")
