"""Broken programs that use what GPU training uses, and that run on the CPU as they are."""

from dataclasses import dataclass

HEAD = """\
import torch
from torch import nn

device = torch.device({device!r})
on_gpu = device.type == "cuda"
torch.manual_seed(0)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(8, 8)
        self.head = nn.Linear(8, 1)

    def forward(self, x):
        hidden = torch.sigmoid(self.gate(x))
        hidden += x
        return self.head(hidden)


inputs = torch.randn(96, 8)
targets = inputs.sum(1, keepdim=True) / 4
batches = list(zip(inputs.to(device).split(16), targets.to(device).split(16)))
net = Net().to(device)
"""
TAIL = 'print("weights", torch.cat([p.detach().flatten() for p in net.parameters()]).tolist())\n'
OUT_OF_PLACE = ("hidden += x", "hidden = hidden + x")

AUTOCAST = """
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
scaler = torch.amp.GradScaler(device.type, init_scale=1024.0)
for x, y in batches:
    optimizer.zero_grad()
    with torch.autocast(device.type, dtype=torch.float16):
        prediction = net(x.half())
        loss = nn.functional.mse_loss(prediction, y)
    assert prediction.dtype == torch.float16 and scaler.is_enabled()
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(net.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
"""

FUSED = """
optimizer = torch.optim.AdamW(net.parameters(), lr=0.01, fused=True)
for x, y in batches:
    optimizer.zero_grad()
    nn.functional.mse_loss(net(x), y).backward()
    optimizer.step()
"""

PINNED = """
loader = torch.utils.data.DataLoader(
    torch.utils.data.TensorDataset(inputs, targets),
    batch_size=32,
    shuffle=True,
    num_workers=2,
    pin_memory=True,
    persistent_workers=True,
    multiprocessing_context="fork",
)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for epoch in range(2):
    for x, y in loader:
        assert not on_gpu or x.is_pinned()
        x, y = x.to(device, non_blocking=True), y.to(device, non_blocking=True)
        optimizer.zero_grad()
        nn.functional.mse_loss(net(x), y).backward()
        optimizer.step()
"""

#: The compiler would mend `Net.forward` by itself, so only a part of it is compiled.
COMPILED = """
net.head = torch.compile(nn.Sequential(nn.GELU(), net.head))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x, y in batches:
    optimizer.zero_grad()
    nn.functional.mse_loss(net(x), y).backward()
    optimizer.step()
"""

DISTRIBUTED = """
import os
import torch.distributed as dist

os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
dist.init_process_group("nccl" if on_gpu else "gloo", store=dist.HashStore(), rank=0, world_size=1)
replica = nn.parallel.DistributedDataParallel(net, device_ids=[0] if on_gpu else None)
optimizer = torch.optim.SGD(replica.parameters(), lr=0.1)
for x, y in batches:
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(replica(x), y)
    loss.backward()
    optimizer.step()
    dist.all_reduce(loss.detach().clone())
dist.destroy_process_group()
"""

#: Its real samples come from NumPy, which no default device moves to the GPU.
GAN = """
import numpy

random = numpy.random.default_rng(0)
net = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 2)).to(device)
critic = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1)).to(device)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
critic_optimizer = torch.optim.SGD(critic.parameters(), lr=0.1)
softplus = nn.functional.softplus
for noise, _ in batches:
    real = torch.from_numpy(random.normal(2.0, 0.5, (16, 2))).float().to(device)
    fake = net(noise)

    critic_optimizer.zero_grad()
    critic_loss = softplus(-critic(real)).mean() + softplus(critic(fake)).mean()
    critic_loss.backward()
    critic_optimizer.step()

    optimizer.zero_grad()
    softplus(-critic(fake)).mean().backward()
    optimizer.step()
"""


@dataclass(frozen=True)
class Program:
    training: str
    rule: str = "overwritten-tensor"
    #: The text at fault, and what is right in its place.
    fix: tuple[str, str] = OUT_OF_PLACE

    def source(self, device):
        return HEAD.format(device=device) + self.training + TAIL


PROGRAMS = {
    "autocast-with-a-scaler": Program(AUTOCAST),
    "fused-adamw": Program(FUSED),
    "pinned-loader-workers": Program(PINNED),
    "compiled": Program(COMPILED),
    "ddp-on-one-rank": Program(DISTRIBUTED),
    "gan": Program(
        GAN, "shared-graph", ("softplus(critic(fake))", "softplus(critic(fake.detach()))")
    ),
}
