import geoopt
import geoopt.samplers
import torch
from torch import nn

torch.manual_seed(0)
data = nn.functional.normalize(torch.randn(20, 3) + torch.tensor([2.0, 0.0, 1.0]), dim=1)
mean = geoopt.ManifoldParameter(torch.randn(3), manifold=geoopt.Euclidean(1))


def log_density():
    return -0.5 * (data - mean).square().sum()


for sampler in (
    geoopt.samplers.RHMC([mean], epsilon=0.05, n_steps=3),
    geoopt.samplers.RSGLD([mean], epsilon=1e-2),
    geoopt.samplers.SGRHMC([mean], epsilon=1e-3, n_steps=2),
):
    for step in range(3):
        sampler.step(log_density)
        print(f"step {step} log density {log_density().item():.4f}")
