import cherry
import torch
from cherry.algorithms import trpo
from torch import nn

torch.manual_seed(0)
policy = nn.Sequential(nn.Linear(3, 6), nn.Tanh(), nn.Linear(6, 2))
optimizer = torch.optim.SGD(policy.parameters(), 0.1)
for step in range(6):
    states = torch.randn(16, 3)
    new = torch.distributions.Categorical(logits=policy(states))
    old = torch.distributions.Categorical(logits=new.logits.detach())
    actions = old.sample()
    advantages = cherry.normalize((actions == (states[:, 0] > 0)).float())
    loss = trpo.policy_loss(new.log_prob(actions), old.log_prob(actions), advantages)
    gradient = torch.autograd.grad(loss, policy.parameters(), retain_graph=True)
    fisher = trpo.hessian_vector_product(
        torch.distributions.kl_divergence(old, new).mean(), policy.parameters(), 0.1
    )
    for parameter, direction in zip(
        policy.parameters(), trpo.conjugate_gradient(fisher, gradient, 3), strict=False
    ):
        parameter.grad = direction
    optimizer.step()
    print(f"step {step} entropy {new.entropy().mean().item():.4f}")
