import logging

import gymnasium
import torch
from skrl.agents.torch.trpo import TRPO, TRPO_DEFAULT_CONFIG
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


config = dict(
    TRPO_DEFAULT_CONFIG,
    rollouts=8,
    learning_epochs=1,
    mini_batches=1,
    conjugate_gradient_steps=2,
    max_backtrack_steps=2,
)
config["experiment"] = dict(
    config["experiment"], write_interval=0, checkpoint_interval=0, wandb=False
)
models = {"policy": Policy(), "value": Value(3)}
agent = TRPO(models, RandomMemory(8, num_envs=2, device="cpu"), cfg=config, **spaces)
agent.init()
states, done = torch.randn(2, 3), torch.zeros(2, 1, dtype=torch.bool)
for step in range(24):
    with torch.no_grad():
        actions = agent.act(states, step, 24)[0]
        rewards = -(states[:, :1] - actions).square()
        following = 0.5 * states + torch.randn(2, 3)
        agent.record_transition(states, actions, rewards, following, done, done, {}, step, 24)
    agent.post_interaction(step, 24)
    states = following
    if step % 4 == 1:
        print(f"step {step} reward {rewards.mean().item():.4f}")
