import memcnn
import torch
from torch import nn

torch.manual_seed(0)


def half():
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh())


net = nn.Sequential(
    nn.Linear(5, 8),
    memcnn.InvertibleModuleWrapper(memcnn.AdditiveCoupling(half(), half()), keep_input=True),
    memcnn.InvertibleModuleWrapper(
        memcnn.AffineCoupling(half(), half(), adapter=memcnn.AffineAdapterNaive), keep_input=True
    ),
    memcnn.AdditiveCoupling(half(), half(), implementation_fwd=0),
    memcnn.AdditiveCoupling(half(), half(), implementation_fwd=1),
    memcnn.AffineCoupling(half(), half(), adapter=memcnn.AffineAdapterNaive, implementation_fwd=0),
    nn.Linear(8, 2),
)
optimizer = torch.optim.SGD(net.parameters(), 0.02)
for step in range(6):
    x = torch.randn(16, 5)
    loss = nn.functional.cross_entropy(net(x), (x[:, 0] > 0).long())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")
