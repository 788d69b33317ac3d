"""Loops whose calls round the step are out of order, and look-alikes that are not."""

import difflib
import textwrap

import pytest
from engine.desk import HEAD, rules

slow = pytest.mark.slow
SETUP = """\
torch.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
opt = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.5)
judge = nn.Linear(3, 1)
rival = torch.optim.SGD(judge.parameters(), lr=0.1)
amp = torch.amp.GradScaler("cpu", init_scale=2.0)
for i, x in enumerate(torch.randn(12, 5, 3), 1):
    loss = (net(x) - 3).square().mean()
"""
LINES = {
    "clear": "opt.zero_grad()",
    "by-hand": "for p in net.parameters():\n    p.grad = None",
    "backward": "loss.backward()",
    "again": "net(-x).square().mean().backward()",
    "clip": "nn.utils.clip_grad_norm_(net.parameters(), 0.5)",
    "measure": 'print(nn.utils.clip_grad_norm_(net.parameters(), float("inf")))',
    "keep": "saved = [p.grad.clone() for p in net.parameters()]",
    "descend": "for p in net.parameters():\n    p.data -= 0.1 * p.grad",
    "rival": "rival.zero_grad()\njudge(x).square().mean().backward()",
    "rival-step": "rival.step()",
    "step": "opt.step()",
    "mention": "opt.step",
    "scaled": "amp.scale(loss).backward()",
    "unscale": "amp.unscale_(opt)",
    "amp-step": "amp.step(opt)",
    "update": "amp.update()",
    "third:": "if i % 3 == 0:",
    "twice:": "for _ in range(2):",
    "late:": "if i > 100:",
    "mostly:": "if i not in (2, 7):",
}


def program(words):
    """Each word is a statement of the loop. Those after a condition stand under it, up to a "."."""
    text, depth = HEAD + SETUP, 1
    for word in words.split():
        if word != ".":
            text += textwrap.indent(LINES[word], "    " * depth) + "\n"
        depth += word.endswith(":") - (word == ".")
    return text


NOTHING_TRAINS = {
    "backward clear step",
    "clear backward",
    "clear backward clear step",
    "clear backward late: clip",
    "clear backward mention",
    "clear backward clip",
    "backward third: clear step",
}
WARNINGS = [
    ("backward clear step", "backward step clear"),
    ("clear backward", "clear backward step"),
    ("clear backward step clip", "clear backward clip step"),
    ("by-hand backward third: step", "backward third: step by-hand"),
    ("clear scaled clip unscale amp-step update", "clear scaled unscale clip amp-step update"),
    *(
        pytest.param(*each, marks=slow)
        for each in [
            ("clear backward clear step", "clear backward step"),
            ("clear backward step rival step", "clear backward step rival rival-step"),
            ("clear backward late: clip", "clear backward late: clip . step"),
            ("clear backward mention", "clear backward step"),
            ("clear backward clip", "clear backward clip step"),
            ("clear clip backward step", "clear backward clip step"),
            ("backward third: step . clear", "backward third: step clear"),
            ("backward third: clear step", "backward third: step clear"),
            ("backward third: step clip clear", "backward third: clip step clear"),
            ("clear scaled step", "clear scaled amp-step update"),
            ("clear scaled amp-step update clip", "clear scaled unscale clip amp-step update"),
            ("clear scaled third: amp-step update", "scaled third: amp-step update clear"),
            (
                "scaled clip third: amp-step update clear",
                "scaled third: unscale clip amp-step update clear",
            ),
        ]
    ),
]


@pytest.mark.parametrize(("before", "after"), WARNINGS)
def test_a_silent_fault_is_mended(desk, before, after):
    report = desk.lay(program(before)).fix(unsafe_fixes=True)
    severity = "error" if before in NOTHING_TRAINS else "warning"
    assert [(each.rule, each.severity) for each in report.findings] == [("step-protocol", severity)]
    assert desk.text() == program(after), report.findings[0].rejected


ERRORS = [
    ("clear scaled amp-step", "clear scaled amp-step update"),
    (
        "scaled unscale clip third: amp-step update clear",
        "scaled third: unscale clip amp-step update clear",
    ),
    *(
        pytest.param(*each, marks=slow)
        for each in [
            ("clear scaled unscale clip amp-step", "clear scaled unscale clip amp-step update"),
            ("clear backward amp-step update", "clear scaled amp-step update"),
            ("clear scaled step update", "clear scaled amp-step update"),
            ("scaled clear amp-step update", "scaled amp-step clear update"),
            ("scaled third: amp-step clear . update", "scaled third: amp-step update clear"),
            ("clear scaled amp-step third: update", "clear scaled amp-step update"),
            (
                "clear scaled amp-step unscale clip update",
                "clear scaled unscale clip amp-step update",
            ),
            (
                "clear scaled unscale clip unscale amp-step update",
                "clear scaled unscale clip amp-step update",
            ),
        ]
    ),
]


@pytest.mark.parametrize(("before", "after"), ERRORS)
def test_what_a_scaler_refuses_is_mended(desk, before, after):
    report = desk.lay(program(before)).fix()
    assert [(each.rule, each.severity) for each in report.findings] == [("step-protocol", "error")]
    assert desk.text() == program(after), report.findings[0].rejected


@pytest.mark.parametrize("words", ["clear backward clear again step", "twice: clear again . step"])
def test_a_pass_that_may_lack_a_step_of_its_own_is_a_question(desk, words):
    report = desk.lay(program(words)).fix(unsafe_fixes=True)
    assert (report.status, rules(report), len(report.choices)) == ("unfixed", ["step-protocol"], 2)


@pytest.mark.parametrize(
    "words",
    [
        "backward third: clip step clear",
        "backward clip third: step clear",
        "clear backward clip again step",
        "clear backward step measure",
        "clear backward keep clear again step",
        "clear backward descend",
        "clear backward mostly: step",
        "scaled third: unscale clip amp-step update by-hand",
    ],
)
def test_a_look_alike_is_left_alone(desk, words):
    report = desk.lay(program(words)).fix(unsafe_fixes=True)
    assert (report.status, rules(report)) == ("healthy", [])


def test_a_step_that_is_not_reached_is_a_fault_only_once_the_script_has_ended(desk):
    desk.lay(program("clear backward late: step"))
    assert rules(desk.fix(steps=8)) == []
    assert rules(desk.fix()) == ["nothing-trains"]


@slow
def test_a_fault_that_makes_training_diverge_is_mended(desk):
    desk.lay(program("clear scaled step").replace("init_scale=2.0", "init_scale=64.0"))
    assert rules(desk.fix(unsafe_fixes=True)) == ["step-protocol"]
    assert LINES["amp-step"] in desk.text()


def test_deleting_a_misplaced_clip_is_no_fix(desk):
    desk.lay(program("clear backward step clip"))
    versions = (program(f"clear backward step {e}").splitlines(True) for e in ("clip", ""))
    patch = "".join(difflib.unified_diff(*versions, "a/train.py", "b/train.py"))
    assert desk.check(patch.encode(), unsafe_fixes=True).status == "rejected"
