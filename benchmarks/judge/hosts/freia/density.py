import FrEIA.framework as Ff
import FrEIA.modules as Fm
import torch
from torch import nn

torch.manual_seed(0)


def subnet(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 6), nn.Tanh(), nn.Linear(6, outputs))


flow = Ff.SequenceINN(4)
flow.append(Fm.ActNorm)
flow.append(Fm.AllInOneBlock, subnet_constructor=subnet)
flow.append(Fm.GINCouplingBlock, subnet_constructor=subnet)
flow.append(Fm.OrthogonalTransform, correction_interval=2)
flow.append(Fm.HouseholderPerm, n_reflections=2)
optimizer = torch.optim.Adam([p for p in flow.parameters() if p.requires_grad], 1e-2)
for step in range(6):
    z, log_det = flow(torch.randn(16, 4).cumsum(1))
    loss = (0.5 * z.square().sum(1) - log_det).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")
