import torch
from gradient_descent_the_ultimate_optimizer import gdtuo
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
wrapper = gdtuo.ModuleWrapper(net, optimizer=gdtuo.AdamBaydin(0.01, optimizer=gdtuo.SGD(1e-5)))
wrapper.initialize()
for step in range(8):
    wrapper.begin()
    x = torch.randn(16, 4)
    loss = nn.functional.mse_loss(wrapper.forward(x), x[:, :1] * x[:, 1:2] + x[:, 2:3])
    wrapper.zero_grad()
    loss.backward()
    wrapper.step()
    rate = wrapper.optimizer.parameters["alpha"].item()
    print(f"step {step} loss {loss.item():.5f} rate {rate * 100:.5f}")
