import torch
from ema_pytorch import EMA
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 2))
teacher = EMA(net, beta=0.9, update_after_step=1, update_every=1, update_model_with_ema_every=4)
optimizer = torch.optim.Adam(net.parameters(), 2e-2)
for step in range(8):
    x = torch.randn(16, 4)
    logits = net(x)
    loss = nn.functional.cross_entropy(logits[:6], (x[:6, 0] > 0).long())
    loss = loss + nn.functional.mse_loss(logits, teacher(x + 0.1 * torch.randn_like(x)))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    teacher.update()
    print(f"step {step} loss {loss.item():.4f}")
