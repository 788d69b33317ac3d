import torch
from torch import nn
from torchgan import layers, losses, models

torch.manual_seed(0)


class Generator(models.Generator):
    def __init__(self):
        super().__init__(3)
        self.net = nn.Sequential(
            nn.Linear(3, 8), layers.VirtualBatchNorm(8), nn.Tanh(), nn.Linear(8, 2)
        )

    def forward(self, z):
        return self.net(z)


class Critic(models.Discriminator):
    def __init__(self):
        super().__init__(2)
        self.net = nn.Sequential(
            layers.SpectralNorm2d(nn.Linear(2, 8)), nn.Softplus(), nn.Linear(8, 1)
        )

    def forward(self, x):
        return self.net(x)


generator, critic = Generator(), Critic()
g_optimizer = torch.optim.Adam(generator.parameters(), 1e-2)
d_optimizer = torch.optim.Adam(critic.parameters(), 1e-2)
d_losses = [
    losses.WassersteinDiscriminatorLoss(clip=(-1, 1)),
    losses.WassersteinGradientPenalty(),
    losses.DraganGradientPenalty(),
    losses.BoundaryEquilibriumDiscriminatorLoss(init_k=0.5),
]
g_loss, history = losses.WassersteinGeneratorLoss(), losses.HistoricalAverageGeneratorLoss()
for step in range(3):
    real = torch.randn(12, 2) * 0.3 + 1
    values = [each.train_ops(generator, critic, d_optimizer, real, "cpu") for each in d_losses]
    values.append(g_loss.train_ops(generator, critic, g_optimizer, "cpu", 12))
    values.append(history.train_ops(generator, g_optimizer))
    print(step, *(f"{each:.4f}" for each in values))
