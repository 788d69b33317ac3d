import torch
from pyhessian import hessian
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2))
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.SGD(net.parameters(), 0.1)
batches = [(x, (x[:, 0] > 0).long()) for x in torch.randn(2, 16, 4)]
for step in range(6):
    x, y = batches[step % 2]
    optimizer.zero_grad()
    (top,), _ = hessian(net, criterion, data=(x, y), cuda=False).eigenvalues(maxIter=4)
    optimizer.param_groups[0]["lr"] = 0.3 / max(abs(top), 1)
    optimizer.zero_grad()
    loss = criterion(net.train()(x), y)
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f} sharpness {top:.4f}")
traces = hessian(net, criterion, dataloader=batches, cuda=False).trace(maxIter=3)
print(f"trace {sum(traces) / len(traces):.4f}")
