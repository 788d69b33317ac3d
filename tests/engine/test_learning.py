"""Faults that raise nothing, in other forms than their pages show, beside healthy look-alikes."""

import pytest
from engine.desk import HEAD, changed_lines, rules

import autofix


def program(model="nn.Linear(4, 3)", loss="model(x).square().mean()", setup="", step="", epoch=""):
    return f"""{HEAD}import torch.nn.functional as F
model = {model}
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
{setup}
for epoch in range(5):
    for x in torch.randn(8, 6, 4):
        y = x[:, :3].argmax(1)
        loss = {loss}
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        {step}
    {epoch}
"""


DROPPING = "nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.2), nn.Linear(8, 3))"
SCHEDULER = "scheduler = torch.optim.lr_scheduler."
SOFT_UPDATE = (
    "for t, p in zip(target.parameters(), model.parameters()): "
    "t.data.copy_(0.1 * p.data + 0.9 * t.data)"
)
FAULTS = {
    "a softmax layer": (
        "squashed-twice",
        {
            "model": "nn.Sequential(nn.Linear(4, 3), nn.Softmax(1))",
            "loss": "F.cross_entropy(model(x), y)",
        },
        "nn.Sequential(nn.Linear(4, 3))",
    ),
    "a sigmoid before a loss on logits": (
        "squashed-twice",
        {"loss": "F.binary_cross_entropy_with_logits(model(x).sigmoid(), x[:, :3].gt(0) * 1.0)"},
        "with_logits(model(x),",
    ),
    "a difference by hand": (
        "broadcast-loss",
        {"model": "nn.Linear(4, 1)", "loss": "((model(x) - x[:, 0]) ** 2).mean()"},
        "model(x).squeeze(-1) - x",
    ),
    "a column added to a row": (
        "broadcast-loss",
        {"model": "nn.Linear(4, 1)", "loss": "F.l1_loss(x[:, 1] + model(x), x[:, 0])"},
        "x[:, 1] + model(x).squeeze(-1)",
    ),
    "a parameter that is made anew": (
        "untrained-parameter",
        {"step": "model.bias = nn.Parameter(model.bias.detach().clamp(-1, 1))"},
        "model.bias.copy_(model.bias.detach().clamp(-1, 1))",
    ),
    "a softmax down the batch": (
        "mixed-samples",
        {"loss": "F.nll_loss(F.log_softmax(model(x), dim=0), y)"},
        "dim=1",
    ),
    "a view for a transpose": (
        "mixed-samples",
        {"loss": "F.cross_entropy(model(x.expand(5, 6, 4)).view(6, 5, 3).mean(1), y)"},
        ".transpose(0, 1).reshape(6, 5, 3)",
    ),
    "a target that is the model": (
        "aliased-weights",
        {"setup": "target = model", "step": SOFT_UPDATE},
        "target = copy.deepcopy(model)",
    ),
    "a snapshot that is restored": (
        "aliased-weights",
        {"setup": "first = model.state_dict()", "epoch": "model.load_state_dict(first)"},
        "first = copy.deepcopy(model.state_dict())",
    ),
    "a score with dropout on": (
        "wrong-mode",
        {"model": DROPPING, "epoch": "with torch.no_grad(): print(F.cross_entropy(model(x), y))"},
        "model.train()",
    ),
    "a cosine in epochs": (
        "collapsed-rate",
        {"setup": SCHEDULER + "CosineAnnealingLR(optimizer, 5)", "step": "scheduler.step()"},
        "+    scheduler.step()",
    ),
}
LOOK_ALIKES = {
    "pairs that are asked for": {
        "model": "nn.Linear(4, 1)",
        "loss": "(model(x)[:, 0] - x[:, 0, None]).abs().mean()",
    },
    "a statistic of pairs": {
        "model": "nn.Linear(4, 1)",
        "loss": "((d := model(x)) - x[:, 0]).abs().mean() - 0.5 * (d - d[:, 0]).abs().mean()",
    },
    "a softmax along each axis": {"loss": "model(x).softmax(0).softmax(1)[:, 0].mean()"},
    "weight decay by hand": {
        "step": "for p in model.parameters(): p.data.add_(p.data, alpha=-0.01)"
    },
    "a real target": {"setup": "import copy; target = copy.deepcopy(model)", "step": SOFT_UPDATE},
    "a noisy target": {
        "model": DROPPING,
        "loss": "F.mse_loss(model(x), 0.1 * torch.no_grad()(model)(x) - x[:, :3])",
    },
    "draws that are averaged": {
        "model": DROPPING,
        "epoch": "with torch.no_grad(): "
        "print((torch.stack([model(x), model(x)]).mean(0) - x[:, :3]).mean())",
    },
    "a cosine in batches": {
        "setup": SCHEDULER + "CosineAnnealingLR(optimizer, 40)",
        "step": "scheduler.step()",
    },
    "a term that is muted": {"loss": "model.weight.square().sum() + 0 * model(x).sum()"},
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_mended(desk, name):
    rule, parts, mended = FAULTS[name]
    report = desk.lay(program(**parts)).fix(unsafe_fixes=True)
    assert (report.status, rules(report)) == ("fixable", [rule]), autofix.render(report)
    assert any(mended in line for line in changed_lines(report)), report.diff


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_look_alike_gets_no_warning(desk, name):
    report = desk.lay(program(**LOOK_ALIKES[name])).fix()
    assert (report.status, rules(report)) == ("healthy", [])


def test_a_function_that_training_shares_is_not_switched_to_evaluation(desk):
    setup = (
        "def predict(x):\n    return model(x)\n"
        "def validate():\n    with torch.no_grad():\n"
        "        x = torch.randn(9, 4); print(F.mse_loss(predict(x), x[:, :3]))"
    )
    loss = "F.mse_loss(predict(x), x[:, :3])"
    source = program(DROPPING, loss, setup, epoch="validate(); model.train()")
    report = desk.lay(source).fix(unsafe_fixes=True)
    assert " def validate():\n+    model.eval()\n" in report.diff, autofix.render(report)


def test_a_threshold_on_the_probabilities_makes_a_question_of_a_second_sigmoid(desk):
    model = "nn.Sequential(nn.Linear(4, 3), nn.Sigmoid())"
    loss = "F.binary_cross_entropy_with_logits(model(x), (x[:, :3] > 0).float())"
    epoch = "print((model(torch.randn(99, 4)) > 0.5).float().mean().item())"
    report = desk.lay(program(model, loss, epoch=epoch)).fix(unsafe_fixes=True)
    assert report.question and len(report.choices) == 2, autofix.render(report)


def test_an_edit_that_changes_no_loss_is_no_mend(desk):
    setup = (
        "scale = torch.zeros((), requires_grad=True)\n"
        "optimizer.add_param_group({'params': [scale]})\n"
        "scale = scale.detach().double().requires_grad_(True)"
    )
    source = program(loss="(model(x).square().mean() / scale.exp() + scale)", setup=setup)
    report = desk.lay(source).fix(unsafe_fixes=True)
    assert report.findings and "scale.double()" not in report.diff, autofix.render(report)


FUNCTION = """
class Own(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return {forward}

    @staticmethod
    def backward(ctx, g):
        (x,) = ctx.saved_tensors
        return {backward}
"""


@pytest.mark.parametrize(
    ("forward", "backward", "is_wrong"),
    [
        ("x.cos()", "g * x.sin()", True),
        ("x.cos()", "-g * x.sin()", False),
        ("torch.from_numpy(x.detach().numpy() ** 2)", "g * x", True),
        ("torch.from_numpy(x.detach().numpy() ** 2)", "2 * g * x", False),
        ("(x > 0).float()", "g * x.sigmoid()", False),
        ("x.view_as(x)", "-0.5 * g", False),
        ("x.clamp(-0.1, 0.1)", "g", False),
        ("x.relu()", "g * x.sigmoid()", False),
        ("x.exp()", "(g * x.exp()).clamp(-0.1, 0.1)", False),
    ],
)
def test_a_backward_is_wrong_unless_it_differs_on_purpose(desk, forward, backward, is_wrong):
    function = FUNCTION.format(forward=forward, backward=backward)
    report = desk.lay(program(setup=function, loss="Own.apply(model(x)).square().mean()")).fix()
    assert rules(report) == ["wrong-backward"] * is_wrong


TWO_TERMS = f"""{HEAD}
body, head = nn.Linear(3, 2), nn.Linear(2, 1)
body.bias.requires_grad_(False)
optimizer = torch.optim.SGD([body.weight, *head.parameters()], lr=0.5)
x = torch.ones(4, 3)
for step in range(4):
    hidden = body(x)
    loss = head(hidden.detach()).mean() + 0.1 * hidden.sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""


def test_the_vitals_are_the_runs_own_numbers(desk):
    report = desk.lay(TWO_TERMS).fix()
    vitals = report.run.vitals
    (loop,) = vitals.loops
    assert (vitals.trainable, vitals.frozen) == (9, 2)
    assert (loop.optimizer, loop.steps_taken, loop.first_rate, loop.measured_at) == (
        "SGD",
        4,
        0.5,
        4,
    )
    gradient = 0.1 * 4 * 6**0.5
    body = loop.modules[0]
    assert body.name == "body"
    assert (body.gradient, body.update) == pytest.approx((gradient, 0.5 * gradient), rel=1e-4)
    reaches = {term.expression: term.reaches for term in loop.terms}
    assert [reach.module for reach in reaches["head(hidden.detach()).mean()"]] == ["head"]
    (reach,) = reaches["hidden.sum()"]
    assert (reach.module, reach.gradient) == ("body", pytest.approx(gradient, rel=1e-4))
    assert "vitals: SGD, 4 steps, loss " in autofix.render(report)
    for format in ("markdown", "prompt"):
        assert "`hidden.sum()`" in autofix.render(report, format)
    assert autofix.Report.from_json(report.to_json()).run.vitals == vitals


def test_measuring_the_terms_calls_no_hook_of_the_scripts(desk):
    counting = "    hidden.register_hook(lambda _: print('hook'))\n    loss = "
    desk.lay(TWO_TERMS.replace("    loss = ", counting)).fix()
    assert desk.trials.runs[0].trace.stdout.count("hook") == 4


def test_torchs_own_warnings_are_shown(desk):
    source = program(
        loss="F.softmax(model(x))[:, 0].mean()", setup="import warnings; warnings.warn('own')"
    )
    (warning,) = desk.lay(source).fix().run.vitals.warnings
    assert warning.startswith("train.py:10: Implicit dimension choice")


def test_nan_in_the_data_is_placed(desk):
    source = program(setup="data = torch.randn(8, 6, 4); data[2, 5, 1] = torch.nan")
    report = desk.lay(source.replace("in torch.randn(8, 6, 4)", "in data")).fix()
    assert report.status == "unfixed"
    assert "at step 3: first in sample 5 of the batch, column 1" in report.findings[0].message
