import torch
import tracetorch as tt
from torch import nn

torch.manual_seed(0)


class Net(tt.Model):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(3, 8), tt.snn.LIB(8), nn.Linear(8, 1), tt.snn.LI(1))

    def forward(self, x):
        return self.net(x)


net = Net()
optimizer = torch.optim.Adam(net.parameters(), 1e-2)
for sequence in torch.randn(2, 3, 4, 6, 3) * 2:
    net.zero_states()
    for window in sequence:
        loss = sum(nn.functional.mse_loss(net(x), x[:, :1]) for x in window)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        net.detach_states()
        print(f"loss {loss.item():.4f}")
