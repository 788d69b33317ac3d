"""Scripts that use `torch.compile`, and operators that call it themselves."""

import pytest
from engine.desk import HEAD, rules
from engine.plain import train

slow = pytest.mark.slow
LOOP = """
torch.manual_seed(0)
net, other = nn.Linear(4, 4), nn.Linear(4, 4)
optimizer = torch.optim.SGD([*net.parameters(), *other.parameters()], lr=0.1)
state = torch.zeros(4, 4)
{define}
for step in range(5):
    x = torch.randn(4, 4)
    optimizer.zero_grad()
    {body}
    optimizer.step()
"""
COMPILED = "@torch.compile(backend='aot_eager')\ndef forward(x):\n    "


def script(define, *body):
    return HEAD + LOOP.format(define=define, body="\n    ".join(body))


ONLY_COMPILED = {
    "an output that is dropped": script(
        COMPILED
        + "h = net(x)\n    size = other(h).square().mean()\n    h += 1\n    return h, size",
        "forward(x)[0].square().mean().backward()",
    ),
    "two outputs, one pass each": script(
        COMPILED + "return net(x).tanh(), other(x).tanh()",
        "a, b = forward(x)",
        "a.sum().backward()",
        "b.sum().backward()",
    ),
    "a write after the call": script(
        COMPILED + "h = net(x).sigmoid()\n    return h, other(x).tanh()",
        "gate, out = forward(x)",
        "gate.mul_(100)",
        "print(f'{gate.mean():.3f}')",
        "out.sum().backward()",
    ),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if "dropped" in name else slow) for name in ONLY_COMPILED]
)
def test_a_fault_that_only_compiled_code_meets_is_mended(desk, name):
    source = ONLY_COMPILED[name]
    eager = train(desk.lay(source.replace(COMPILED, "def forward(x):\n    ")).folder)
    assert train(desk.lay(source).folder).error
    report = desk.fix()
    assert report.status == "fixable", report.summary
    assert "only under `torch.compile`" in report.findings[0].notes[0]
    assert train(desk.folder).is_like(eager)


@slow
@pytest.mark.parametrize(
    ("source", "says"),
    [
        (
            script(
                COMPILED + "return net(x).tanh().sum()",
                "(slope,) = torch.autograd.grad(forward(x.requires_grad_()), x, create_graph=True)",
                "slope.square().sum().backward()",
            ),
            "RuntimeError",
        ),
        (
            script(
                COMPILED + "h = net(x)\n    return h, (h * 0).sqrt()",
                "forward(x)[0].square().mean().backward()",
            ),
            "NaN",
        ),
    ],
    ids=["a second derivative", "NaN from an unused output"],
)
def test_a_script_that_goes_wrong_only_when_compiled_is_not_healthy(desk, source, says):
    report = desk.lay(source).fix()
    assert (report.status, says in report.summary) == ("inconclusive", True), report.summary


IN_PLACE = """
class Model(nn.Module):
    def forward(self, x):
        return net(x).tanh()

model = Model()
model.compile(backend="aot_eager", fullgraph=True)
"""
WHOLE_STEP = """
@torch.compile(backend="aot_eager")
def learn(x):
    net(x).square().mean().backward()
    optimizer.step()
    return x
"""


@slow
@pytest.mark.parametrize(
    "source",
    [
        script(IN_PLACE, "model(x).sum().backward()"),
        script(WHOLE_STEP, "learn(x)", "continue"),
    ],
    ids=["a module, in place", "the whole step"],
)
def test_a_healthy_script_has_run_compiled(desk, source):
    report = desk.lay(source).fix()
    assert report.status == "healthy", report.summary
    assert "With `torch.compile` on, it ran to its end, in 5 backward passes" in report.summary


@slow
def test_a_patch_runs_with_inductors_own_kernels(desk):
    body = "model(x).sigmoid().mul_(2).sum().backward()"
    report = desk.lay(script("model = torch.compile(net)", body)).fix()
    assert report.status == "fixable", report.summary
    assert "runs with torch.compile" in [check.name for check in report.verification.checks]
    assert not any("CUDA" in note for note in report.run.notes)


def test_without_a_compiler_the_report_says_what_did_not_run(desk):
    no_compiler = (
        "import torch._inductor.config as config\nconfig.cpp.cxx = ('no-such-compiler',)\n"
    )
    define = no_compiler + "model = torch.compile(net, mode='max-autotune')"
    report = desk.lay(script(define, "model(x).sigmoid().mul_(2).sum().backward()")).fix()
    assert report.status == "fixable", report.summary
    assert "kernels were not built" in report.verification.summary
    assert "runs with torch.compile" not in [check.name for check in report.verification.checks]


COND = "torch.cond(x.sum() > 0, lambda h: other(h).sin(), lambda h: h.cos(), ({},))"
FLEX = """
from torch.nn.attention.flex_attention import flex_attention
attend = {}
def features(x):  # on the CPU it has no backward
    heads = x.view(1, 1, 4, 4)
    return attend(heads, heads, heads, lambda score, b, h, q, k: score + (q - k))[0, 0]
"""
OPERATORS = {
    "cond": ("", COND),
    "flex_attention": (FLEX.format("flex_attention"), "features(x) + {}"),
    "compiled flex_attention": (
        FLEX.format("torch.compile(flex_attention, backend='aot_eager')"),
        "features(x) + {}",
    ),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "cond" else slow) for name in OPERATORS]
)
@pytest.mark.parametrize("fault", ["overwritten-tensor", pytest.param("carried-state", marks=slow)])
def test_a_fault_beside_an_operator_that_compiles_itself_is_mended(desk, name, fault):
    define, call = OPERATORS[name]
    if fault == "carried-state":
        wrong = f"state = h = {call.format('net(x + state).tanh()')}"
        right = wrong.replace("x + state", "x + state.detach()")
    else:
        wrong = f"h = net(x).sigmoid()\n    h *= 2\n    h = {call.format('h')}"
        right = wrong.replace("h *= 2", "h = h * 2")
    expected = train(desk.lay(script(define, right, "h.square().mean().backward()")).folder)
    report = desk.lay(script(define, wrong, "h.square().mean().backward()")).fix(choose=1)
    assert (report.status, rules(report)) == ("fixable", [fault]), report.summary
    assert train(desk.folder).is_like(expected)


@slow
def test_state_that_a_branch_takes_from_its_closure_is_cut(desk):
    call = "torch.cond(x.sum() > -99, lambda h: (h + state).tanh(), lambda h: h.cos(), (net(x),))"
    report = desk.lay(script("", f"state = {call}", "state.sum().backward()")).fix()
    assert (report.status, report.verification.evidence) == ("fixable", "reference")
