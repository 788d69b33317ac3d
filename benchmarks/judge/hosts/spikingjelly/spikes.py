import torch
from spikingjelly.activation_based import functional, layer, neuron
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(
    layer.Linear(3, 8),
    neuron.ParametricLIFNode(v_threshold=0.3),
    layer.Linear(8, 2),
    layer.SynapseFilter(tau=3.0, learnable=True),
)
optimizer = torch.optim.Adam(net.parameters(), 2e-2)
for sequence in torch.randn(2, 3, 3, 6, 3) * 2:
    for at, window in enumerate(sequence):
        loss = sum(nn.functional.mse_loss(net(x), x[:, :2]) for x in window)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if at == len(sequence) - 1:
            functional.reset_net(net)
        else:
            functional.detach_net(net)
        print(f"loss {loss.item():.4f}")
