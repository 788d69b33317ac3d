import schedulefree
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2))
optimizer = schedulefree.SGDScheduleFree(net.parameters(), 0.1, foreach=False)
held_out = torch.randn(16, 4)
for epoch in range(2):
    optimizer.train()
    for x in torch.randn(3, 16, 4):

        def closure(x=x):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(net(x), (x[:, 0] > 0).long())
            loss.backward()
            return loss

        optimizer.step(closure)
    optimizer.eval()
    with torch.no_grad():
        score = nn.functional.cross_entropy(net(held_out), (held_out[:, 0] > 0).long())
        print(f"epoch {epoch} loss {score.item():.4f}")
