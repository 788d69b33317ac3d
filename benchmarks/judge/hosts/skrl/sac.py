import logging

import gymnasium
import torch
from skrl.agents.torch.sac import SAC, SAC_DEFAULT_CONFIG
from skrl.memories.torch import RandomMemory
from skrl.models.torch import DeterministicMixin, GaussianMixin, Model
from torch import nn

logging.disable(logging.WARNING)
torch.manual_seed(0)
spaces = {
    "observation_space": gymnasium.spaces.Box(-9, 9, (3,)),
    "action_space": gymnasium.spaces.Box(-9, 9, (1,)),
    "device": "cpu",
}


class Policy(GaussianMixin, Model):
    def __init__(self):
        Model.__init__(self, **spaces)
        GaussianMixin.__init__(self)
        self.net = nn.Sequential(nn.Linear(3, 6), nn.Tanh(), nn.Linear(6, 1))
        self.log_std = nn.Parameter(torch.zeros(1))

    def compute(self, inputs, role):
        return self.net(inputs["states"]), self.log_std, {}


class Value(DeterministicMixin, Model):
    def __init__(self, width):
        Model.__init__(self, **spaces)
        DeterministicMixin.__init__(self)
        self.net = nn.Sequential(nn.Linear(width, 6), nn.Tanh(), nn.Linear(6, 1))

    def compute(self, inputs, role):
        if role == "value":
            return self.net(inputs["states"]), {}
        return self.net(torch.cat([inputs["states"], inputs["taken_actions"]], 1)), {}


config = dict(SAC_DEFAULT_CONFIG, batch_size=4, learning_starts=4)
config["experiment"] = dict(
    config["experiment"], write_interval=0, checkpoint_interval=0, wandb=False
)
models = {
    "policy": Policy(),
    **{name: Value(4) for name in ("critic_1", "critic_2", "target_critic_1", "target_critic_2")},
}
agent = SAC(models, RandomMemory(16, num_envs=2, device="cpu"), cfg=config, **spaces)
agent.init()
states, done = torch.randn(2, 3), torch.zeros(2, 1, dtype=torch.bool)
for step in range(10):
    with torch.no_grad():
        actions = agent.act(states, step, 10)[0]
        rewards = -(states[:, :1] - actions).square()
        following = 0.5 * states + torch.randn(2, 3)
        agent.record_transition(states, actions, rewards, following, done, done, {}, step, 10)
    agent.post_interaction(step, 10)
    states = following
    if step % 4 == 1:
        print(f"step {step} reward {rewards.mean().item():.4f}")
