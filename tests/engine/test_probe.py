"""The probe changes nothing that it watches."""

import os
import resource
import subprocess
import sys

import pytest
from engine.desk import HEAD

TELLTALE = (
    HEAD
    + """
import hashlib, sys, weakref
from torch.utils.checkpoint import checkpoint

torch.manual_seed(3)
print(__name__, sys.argv, sys.path[0], __file__)


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return -grad


rnn, block = nn.LSTM(3, 4), nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True), nn.Dropout(0.2))
weights = [*rnn.parameters(), *block.parameters()]
optimizer = torch.optim.Adam(weights, lr=0.05)


def step():
    hidden = rnn(torch.randn(5, 2, 3))[0]
    loss = Reverse.apply(checkpoint(block, hidden, use_reentrant=True)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    gradients = b"".join(each.grad.numpy().tobytes() for each in weights)
    print(loss.item().hex(), hashlib.sha256(gradients).hexdigest())
    watched = weakref.ref(hidden)
    del hidden, loss
    print("freed", watched() is None)


for _ in range(10):
    step()
"""
)


def test_losses_gradients_and_lifetimes_are_those_of_plain_python(desk):
    watched = desk.lay(TELLTALE).watch()
    threads = {
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS") or str(max(1, os.cpu_count() // 2))
    }
    plain = subprocess.run(
        [sys.executable, "train.py"],
        cwd=desk.folder,
        env=os.environ | threads,
        capture_output=True,
        text=True,
        check=True,
    )
    assert watched.outcome.stdout == plain.stdout
    assert plain.stdout.count("freed True") == len(watched.trace.passes) == 10


@pytest.mark.slow
def test_a_deep_graph_hits_no_recursion_limit(desk):
    desk.lay(
        HEAD
        + """
weight = nn.Parameter(torch.ones(2))
optimizer = torch.optim.SGD([weight], lr=0.01)
state = torch.zeros(2)
for piece in torch.randn(75_000, 2).split(25_000):
    for frame in piece:
        state = torch.tanh(torch.addcmul(state, weight, frame))
    optimizer.zero_grad()
    state.sum().backward()
    optimizer.step()
"""
    )
    assert desk.fix().status == "fixable"
    assert "    state = state.detach()\n" in desk.text()


def test_an_endless_run_stops_at_the_budget(desk, monkeypatch):
    monkeypatch.setattr("autofix.trials.runs.SECONDS", 0.5)
    desk.lay(
        HEAD
        + """
net = nn.Linear(2, 1)
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
while True:
    optimizer.zero_grad()
    net(torch.randn(3, 2)).square().mean().backward()
    optimizer.step()
"""
    )
    report = desk.fix(steps=7)
    assert (report.status, report.run.passes) == ("healthy", 7)
    report = desk.fix()
    assert (report.status, "was stopped after" in report.summary) == ("healthy", True)


def test_the_trials_settings_do_not_reach_the_script_or_its_children(desk):
    child = "import resource; print(resource.getrlimit(resource.RLIMIT_STACK)[0])"
    desk.lay(f"""
        import os, subprocess, sys
        print(os.environ.get("PYTORCH_NVML_BASED_CUDA_CHECK"), flush=True)
        subprocess.run([sys.executable, "-c", {child!r}])
        """)
    usual = resource.getrlimit(resource.RLIMIT_STACK)[0]
    assert desk.watch().outcome.stdout.split() == ["None", str(usual)]
