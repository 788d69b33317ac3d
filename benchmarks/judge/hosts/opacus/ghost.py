import torch
from opacus import PrivacyEngine
from torch import nn

torch.manual_seed(0)
x = torch.randn(48, 4)
loader = torch.utils.data.DataLoader(
    torch.utils.data.TensorDataset(x, (x[:, 0] > 0).long()), batch_size=8
)
net = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2))
net, optimizer, criterion, loader = PrivacyEngine(accountant="rdp").make_private(
    module=net,
    optimizer=torch.optim.SGD(net.parameters(), 0.1),
    criterion=nn.CrossEntropyLoss(),
    data_loader=loader,
    noise_multiplier=0.5,
    max_grad_norm=1.0,
    poisson_sampling=False,
    grad_sample_mode="ghost",
)
for inputs, labels in loader:

    def closure(inputs=inputs, labels=labels):
        optimizer.zero_grad()
        loss = criterion(net(inputs), labels)
        loss.backward()
        print(f"loss {loss.item():.4f}")

    optimizer.step(closure)
