"""Ordinary programs on today's stacks: precision settings, default devices and flat copies."""

import inspect

import pytest
import torch
from engine.desk import HEAD, changed_lines, rules
from engine.plain import train
from torch.utils.checkpoint import checkpoint

LOOP = """
net = {net}
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for step in range(4):
    optimizer.zero_grad()
    net(torch.randn(2, 3, 3)).square().mean().backward()
    optimizer.step()
"""
LINEAR, CONVOLUTION = "nn.Linear(3, 3)", "nn.Conv1d(3, 3, 1)"
FULL, TF32, BF16 = (torch.finfo(t).eps for t in (torch.float32, torch.float16, torch.bfloat16))


@pytest.mark.parametrize(
    ("setting", "net", "has_gpu", "epsilon"),
    [
        ("", LINEAR, True, FULL),
        ("", CONVOLUTION, True, TF32),
        ("", CONVOLUTION, False, FULL),
        ("backends.cuda.matmul.fp32_precision = 'tf32'", LINEAR, True, TF32),
        ("backends.cuda.matmul.fp32_precision = 'tf32'", LINEAR, False, FULL),
        ("backends.fp32_precision = 'tf32'", LINEAR, True, TF32),
        ("backends.cudnn.conv.fp32_precision = 'ieee'", CONVOLUTION, True, FULL),
        ("backends.cudnn.rnn.fp32_precision = 'ieee'", CONVOLUTION, True, TF32),
        ("backends.mkldnn.matmul.fp32_precision = 'bf16'", LINEAR, False, BF16),
        ("backends.mkldnn.conv.fp32_precision = 'bf16'", LINEAR, False, FULL),
        ("backends.cuda.matmul.allow_tf32 = True", LINEAR, True, TF32),
        ("backends.cudnn.allow_tf32 = False", CONVOLUTION, True, FULL),
        ("torch.set_float32_matmul_precision('high')", LINEAR, True, TF32),
    ],
)
def test_the_precision_is_that_of_the_setting_in_use(desk, setting, net, has_gpu, epsilon):
    gpu = f"torch.cuda.is_initialized = lambda: {has_gpu}\ntorch.cuda.get_device_name = str\n"
    source = f"{HEAD}from torch import backends\n{gpu}{setting}{LOOP.format(net=net)}"
    seen = desk.lay(source).watch().trace
    assert (seen.finished, seen.epsilon) == (True, epsilon)


PENALTY = """
def train():
    net = nn.Linear(3, 3)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    for step in range(5):
        x = {data}.requires_grad_()
        (slope,) = torch.autograd.grad(net(x).tanh().sum(), x, create_graph=True)
        optimizer.zero_grad()
        {backward}
        optimizer.step()
"""


@pytest.mark.parametrize(
    ("data", "start"),
    [
        (
            "torch.randn(3)",
            "torch.set_default_device('cpu')\ntrain()\ntorch.set_default_device(None)",
        ),
        ("torch.randn(3)", "with torch.device('cpu'):\n    train()"),
        ("torch.randn(3).as_subclass(Own)", "class Own(torch.Tensor):\n    pass\ntrain()"),
    ],
    ids=["set_default_device", "with torch.device", "a subclass"],
)
@pytest.mark.parametrize(
    "backward", ["slope.norm().backward()", "torch.autograd.backward(slope.norm())"]
)
def test_a_call_that_torch_hands_back_is_one_pass(desk, data, start, backward):
    seen = desk.lay(HEAD + PENALTY.format(data=data, backward=backward) + start).watch().trace
    assert seen.finished, seen.reason
    assert [made.call for made in seen.passes] == ["grad", "backward"] * 5


def test_tracing_resumes_under_a_default_device(desk):
    desk.lay(
        HEAD
        + """
net = nn.Linear(3, 3)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for step in range(70):
    with torch.device("cpu"):
        out = net(torch.randn(3)).sigmoid()
        if step == 65:
            out *= 2
        optimizer.zero_grad()
        out.sum().backward()
        optimizer.step()
"""
    )
    report = desk.fix()
    assert (report.status, report.run.passes) == ("fixable", 65), report.summary


DECORATED = """
from torch.utils.checkpoint import checkpoint
net = nn.Sequential(nn.Linear(3, 3), nn.Dropout(0.5), nn.Tanh())
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)

@checkpoint(use_reentrant=False{options})
def block(x, debug):
    return net(x) * debug

for step in range(4):
    optimizer.zero_grad()
    block(torch.randn(8, 3), debug=2).square().mean().backward()
    optimizer.step()
"""
IS_A_DECORATOR = inspect.signature(checkpoint).parameters["function"].default is None
#: Gives an older torch the same form, beneath the probe's wrapper.
DECORATOR_FORM = """
import functools, sys, torch.utils.checkpoint as module
plain = module.checkpoint.__wrapped__

def checkpoint(function=None, *args, **options):
    if function is not None:
        return plain(function, *args, **options)
    return lambda f: lambda *a, **k: plain(functools.partial(f, **k), *a, **options)

module.checkpoint = checkpoint
hooks = next(found for name, found in sys.modules.items() if name.endswith("probe.hooks"))
hooks._wrap(module, "checkpoint", hooks._checkpoint)
"""


@pytest.mark.parametrize(
    ("options", "found"), [("", []), (", preserve_rng_state=False", ["checkpointing"])]
)
def test_checkpoint_as_a_decorator_is_watched(desk, options, found):
    source = HEAD + ("" if IS_A_DECORATOR else DECORATOR_FORM) + DECORATED.format(options=options)
    report = desk.lay(source).fix()
    assert rules(report) == found, report.summary
    assert report.status in (("fixable", "unfixed") if found else ("healthy",))


FLAT = '''
import torch


class Engine:
    """As under ZeRO-2, the optimizer steps one flat copy, and the model's gradients are dropped."""

    def __init__(self, net, optimizer):
        self.weights, self.optimizer = list(net.parameters()), optimizer
        self.flat = torch.cat([w.detach().flatten() for w in self.weights]).requires_grad_()
        optimizer.param_groups[0]["params"] = [self.flat]
        self.gradient = torch.zeros_like(self.flat)
        for weight, part in zip(self.weights, self.parts(self.gradient)):
            weight.register_post_accumulate_grad_hook(lambda w, part=part: self.reduce(w, part))

    def parts(self, flat):
        return flat.detach().split([weight.numel() for weight in self.weights])

    def reduce(self, weight, part):
        part += weight.grad.flatten()
        weight.grad = None

    def step(self):
        self.flat.grad = self.gradient.clone()
        self.optimizer.step()
        self.flat.grad = None
        self.gradient.zero_()
        for weight, part in zip(self.weights, self.parts(self.flat)):
            weight.data.copy_(part.view_as(weight))
'''
SHARDED = (
    HEAD
    + """from sharding import Engine
net = nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 1)])
engine = Engine(net, torch.optim.AdamW(net.parameters(), lr=0.01))
state = torch.zeros(4)
for x in torch.randn(6, 4):
    {}
    (net[1](h) - 1).square().sum().backward()
    engine.step()
"""
)
OVERWRITES = "h = net[0](x).sigmoid()\n    h *= 2"


@pytest.mark.parametrize(
    ("body", "right"),
    [
        (OVERWRITES, "h = net[0](x).sigmoid() * 2"),
        ("h = state = net[0](x + state).tanh()", "h = state = net[0](x + state.detach()).tanh()"),
    ],
    ids=["an overwritten tensor", "carried state"],
)
def test_a_script_that_steps_a_flat_copy_is_mended(desk, body, right):
    report = desk.lay(SHARDED.format(body), sharding=FLAT).fix(choose=1)
    assert (report.status, report.warnings) == ("fixable", ()), report.summary
    assert len(changed_lines(report)) <= 2
    mended = train(desk.folder)
    assert mended.is_like(train(desk.lay(SHARDED.format(right), sharding=FLAT).folder))
    assert desk.fix().findings == ()


def test_a_flat_copy_does_not_hide_a_layer_that_is_cut_off(desk):
    patch = "--- a/train.py\n+++ b/train.py\n@@ -9,2 +9,2 @@\n-    h *= 2\n+    h = {} * 2\n"
    patch += "     (net[1](h) - 1).square().sum().backward()\n"
    desk.lay(SHARDED.format(OVERWRITES), sharding=FLAT)
    assert desk.check(patch.format("h").encode()).status == "accepted"
    report = desk.check(patch.format("h.detach()").encode())
    assert (report.status, "without a gradient" in report.summary) == ("rejected", True)


@pytest.mark.parametrize("size", [0, 100, 20_000, 5_000_003])
def test_a_sketch_sees_a_change_anywhere_in_a_flat_tensor(size):
    from autofix.target.probe.reading import Readings

    sketches = Readings().sketches
    flat = torch.randn(size).bfloat16()
    (sketch,) = sketches([flat])
    assert sketch[0] == pytest.approx(flat.double().norm().item(), rel=1e-3)
    for place in (0, size // 2, size - 1) if size else ():
        other = flat.clone()
        other[place] += 100
        assert sketches([other])[0][1:] != pytest.approx(sketch[1:], abs=0.1)
