import geoopt
import torch

torch.manual_seed(0)
data = torch.randn(32, 5) * torch.arange(1.0, 6.0)
basis = geoopt.ManifoldParameter(geoopt.Stiefel().random(5, 2))
optimizers = [
    geoopt.optim.RiemannianAdam([basis], 5e-2, stabilize=2),
    geoopt.optim.RiemannianSGD([basis], 1e-2, momentum=0.9, stabilize=2),
]
for optimizer in optimizers:

    def closure(optimizer=optimizer):
        optimizer.zero_grad()
        loss = (data - data @ basis @ basis.T).square().mean()
        loss.backward()
        return loss.item()

    for step in range(4):
        print(f"step {step} loss {optimizer.step(closure):.4f}")
