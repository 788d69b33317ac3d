import torch
import torchphysics as tp

torch.manual_seed(0)
X, T, U, P = tp.spaces.R2("x"), tp.spaces.R1("t"), tp.spaces.R2("u"), tp.spaces.R1("p")
square = tp.domains.Parallelogram(X, [0, 0], [1, 0], [0, 1])
sampler = tp.samplers.RandomUniformSampler(square * tp.domains.Interval(T, 0, 1), n_points=12)
model = tp.models.FCN(X * T, U * P, hidden=(8,))


def momentum(u, p, x, t):
    viscous = torch.cat([tp.utils.laplacian(u[:, i : i + 1], x) for i in range(2)], 1)
    return tp.utils.convective(u, u, x) + tp.utils.grad(p, x) - 0.1 * viscous - torch.sin(x)


def mass(u, p, x, t):
    return tp.utils.div(u, x) + 0.1 * tp.utils.partial(p, t)


conditions = [tp.conditions.PINNCondition(model, sampler, each) for each in (momentum, mass)]
optimizer = torch.optim.Adam(model.parameters(), 1e-2)
for step in range(6):
    optimizer.zero_grad()
    for condition in conditions:
        loss = condition()
        loss.backward()
        print(f"step {step} loss {loss.item():.4f}")
    optimizer.step()
