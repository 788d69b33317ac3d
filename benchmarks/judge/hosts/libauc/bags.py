import torch
from libauc import losses
from torch import nn

torch.manual_seed(0)
bags = torch.randn(12, 5, 4)
y = (bags[:, :, 0].mean(1) > 0).float()
index = torch.arange(12)
net = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2))
attention = losses.MIDAM_attention_pooling_loss(12)
softmax = losses.MIDAM_softmax_pooling_loss(12, tau=1.0)
optimizer = torch.optim.Adam(
    [*net.parameters(), attention.a, attention.b, softmax.a, softmax.b], 2e-2
)
for step in range(6):
    score, weight = net(bags).unbind(-1)
    loss = attention(((score * weight.exp()).mean(1), weight.exp().mean(1)), y, index)
    loss = loss + softmax(score.sigmoid().exp().mean(1), y, index)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")
