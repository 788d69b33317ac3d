import copy

import cherry
import torch
from torch import nn

torch.manual_seed(0)


class Actor(cherry.nn.Policy):
    def __init__(self):
        super().__init__()
        self.net = nn.Linear(4, 2)

    def forward(self, state):
        mean, spread = self.net(state).chunk(2, -1)
        return torch.distributions.Normal(mean, spread.exp())


class Critic(cherry.nn.ActionValue):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 1))

    def forward(self, state, action):
        return self.net(torch.cat([state, action], -1))


replay = cherry.ExperienceReplay()
for _ in range(16):
    state, action = torch.randn(1, 3), torch.randn(1, 1)
    replay.append(
        state, action, -(state[0, 0] - action).square().item(), 0.9 * state + action, False
    )
features = nn.Sequential(nn.Linear(3, 4), nn.Tanh())
actor, critic = Actor(), cherry.nn.Twin(Critic(), Critic())
log_alpha = torch.zeros(1, requires_grad=True)
parts = {
    "policy": actor,
    "action_value": critic,
    "target_action_value": copy.deepcopy(critic),
    "features": features,
    "target_features": copy.deepcopy(features),
    "log_alpha": log_alpha,
    "target_entropy": -1.0,
    "policy_optimizer": torch.optim.Adam(actor.parameters(), 1e-2),
    "features_optimizer": torch.optim.Adam(features.parameters(), 1e-2),
    "action_value_optimizer": torch.optim.Adam(critic.parameters(), 1e-2),
    "alpha_optimizer": torch.optim.Adam([log_alpha], 1e-2),
}
drq = cherry.algorithms.DrQ(batch_size=8)


def jitter(states):
    return states + 0.05 * torch.randn_like(states)


for step in range(6):
    stats = drq.update(replay, augmentation_transform=jitter, update_target=True, **parts)
    print(f"step {step} critic {stats['drq/qf_loss1']:.4f} actor {stats['drq/policy_loss']:.4f}")
