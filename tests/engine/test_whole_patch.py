"""Right patches that also spoil something outside the gradients, or only change the logging."""

import difflib
import random

import pytest

PROGRAM = """import copy
import torch
from torch import nn

SMOOTH = False
net = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8{momentum}), nn.Dropout(0.1), nn.Sigmoid())
head, held_out = nn.Linear(8, 1), torch.randn(32, 4)
average = copy.deepcopy(head).requires_grad_(False)
optimizer = torch.optim.SGD([*net.parameters(), *head.parameters()], 0.05, momentum=0.9)
schedule = torch.optim.lr_scheduler.{schedule}
for step in range(24):
    net.train()
    x = torch.randn(16, 4)
    h = net(x)
    {write}
    error = (head(h) - x[:, :1]){cap}
    loss = {arm} if SMOOTH else error.pow(2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()
    with torch.no_grad():
        average.weight.lerp_(head.weight, {decay})
    {log}
    if step % 8 == 7:
        {mode}
        with torch.no_grad():
            score = (head(net(held_out) + 1) - held_out[:, :1]).abs().mean()
        {report}
torch.save({saved}.state_dict(), "model.pt")
results = {{"score": {result}.item()}}
open("results.json", "w").write(__import__("json").dumps(results))
open("results.csv", "w").write(",".join({header}))
"""
BROKEN = {
    "momentum": "",
    "schedule": "MultiStepLR(optimizer, [12, 500])",
    "write": "h += 1",
    "cap": ".clamp(max=100)",
    "arm": "error.abs().mean()",
    "decay": 0.1,
    "log": "print(step, loss.item())",
    "mode": "net.eval()",
    "report": 'print(f"score {score:.4f}")',
    "saved": "average",
    "result": "score",
    "header": "['step', 'score']",
}
FIXES = ["h = h + 1", "h = torch.add(h, 1)", "h = 1 + h"]
SPOILERS = {
    "a buffer": lambda draw: {"momentum": f", momentum={draw.choice([0.0, 0.5])}"},
    "an average": lambda draw: {"decay": draw.choice([0.0, 0.3, 1.0])},
    "evaluation": lambda draw: {"mode": draw.choice(["pass", "head.eval()"])},
    "a save": lambda draw: {"saved": draw.choice(["head", "nn.Linear(8, 1)"])},
    "a late schedule": lambda draw: {
        "schedule": f"MultiStepLR(optimizer, {draw.choice([[12], [12, 50]])})"
    },
    "another kind of schedule": lambda draw: {"schedule": "StepLR(optimizer, 12)"},
    "a part of a save": lambda draw: {"saved": "nn.ParameterDict({'weight': average.weight})"},
    "a header": lambda draw: {"header": "['score', 'step']"},
    "a report that is written out": lambda draw: {"result": "error.mean()"},
    "an arm that does not run": lambda draw: {
        "arm": draw.choice(["-error.abs().mean()", "error.mean()"])
    },
    "a cap that is not reached": lambda draw: {"cap": draw.choice(["", ".clamp(max=50)"])},
}
LOGGING = [
    {"log": "pass"},
    {"log": "print(step, loss.item()); print(h.mean().item(), x.shape)"},
    {"log": 'print(f"step {step}: loss {loss.item():.2f}")'},
    {"report": 'print("held out:", step); print(f"error {score:.2%}")'},
]


def check(desk, old, new, **settings):
    before, after = (PROGRAM.format(**BROKEN | changes) for changes in (old, new))
    diff = difflib.unified_diff(
        before.splitlines(True), after.splitlines(True), "a/train.py", "b/train.py"
    )
    return desk.lay(before).check("".join(diff).encode(), **settings)


def spoilt(seed):
    draw = random.Random(seed)
    for name, spoil in SPOILERS.items():
        changes = {"write": draw.choice(FIXES)} | draw.choice([{}, *LOGGING[:3]]) | spoil(draw)
        yield pytest.param(changes, id=f"{name}-{seed}", marks=pytest.mark.slow if seed else ())


@pytest.mark.parametrize("changes", [case for seed in range(4) for case in spoilt(seed)])
def test_a_right_fix_that_spoils_something_else_is_not_accepted(desk, changes):
    report = check(desk, {}, changes)
    assert report.status in ("rejected", "inconclusive"), report.summary


@pytest.mark.parametrize("logging", LOGGING, ids=range(len(LOGGING)))
def test_other_logging_is_no_difference(desk, logging):
    report = check(desk, {}, {"write": random.Random(str(logging)).choice(FIXES)} | logging)
    assert report.status == "accepted", report.summary


def test_each_change_gets_its_verdict(desk):
    report = check(desk, {}, {"write": FIXES[0], "saved": "head"} | LOGGING[2])
    verdicts = {change.line: change.verdict for change in report.verification.changes}
    assert verdicts == {15: "fix", 24: "same", 30: "changes"}
    assert report.summary.startswith("The fix is right, but line 30 also changes")


def test_a_refactor_is_identical_or_rejected(desk):
    mended = {"write": FIXES[0]}
    same = check(desk, mended, {"write": FIXES[1]}, unchanged=True)
    assert same.status == "accepted" and "identical on 24 steps" in same.summary
    other = check(desk, mended, mended | {"mode": "pass"}, unchanged=True)
    assert other.status == "rejected", other.summary


def test_checks_that_did_not_run_have_not_passed(desk):
    report = check(desk, {}, {"write": "  h = h + 1"})
    assert report.status == "rejected"
    assert not any(check.passed for check in report.verification.checks)
    assert [check.name for check in report.verification.checks if check.ran] == ["completes"]


def test_a_write_to_a_buffer_may_move_past_the_step(desk):
    write = "    net.queue[at] = out.detach().mean()\n"
    before = (
        "import torch\n"
        "net = torch.nn.Linear(3, 1)\n"
        "net.register_buffer('queue', torch.randn(4, 1))\n"
        "optimizer = torch.optim.SGD(net.parameters(), lr=0.1)\n"
        "for at, x in enumerate(torch.randn(4, 5, 3)):\n"
        "    out = net(x)\n"
        "    loss = (out @ net.queue.T).square().mean()\n"
        f"{write}"
        "    optimizer.zero_grad()\n"
        "    loss.backward()\n"
        "    optimizer.step()\n"
    )
    after = before.replace(write, "") + write
    diff = difflib.unified_diff(
        before.splitlines(True), after.splitlines(True), "a/train.py", "b/train.py"
    )
    report = desk.lay(before).check("".join(diff).encode())
    assert report.status == "accepted", report.summary
