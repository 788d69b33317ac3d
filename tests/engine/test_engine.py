"""Late faults, refusals, ignored rules, other people's files, and sources as they are saved."""

import os
import subprocess
import sys
import textwrap

import pytest
from engine.desk import HEAD, Case, changed_lines, rules

import autofix

SETUP = HEAD + "net = nn.Linear(3, 3)\noptimizer = torch.optim.SGD(net.parameters(), lr=0.1)\n"


def loop(*body, steps=8, setup=""):
    lines = [*body, "optimizer.zero_grad()", "loss.backward()", "optimizer.step()"]
    return (
        f"{SETUP}{setup}for step in range({steps}):\n"
        + textwrap.indent("\n".join(lines), "    ")
        + "\n"
    )


GATE = ("gate = net(torch.randn(4, 3)).sigmoid()", "gate *= 2", "loss = gate.mean()")
STATE = loop("state = net(state).tanh()", "loss = state.sum()", setup="state = torch.ones(3)\n")


def test_a_fault_at_the_61st_pass(desk):
    late = loop(GATE[0], "if step >= 60:", "    gate *= 2", GATE[2], steps=500)
    report = desk.lay(late).fix()
    assert changed_lines(report) == ["-        gate *= 2", "+        gate = gate * 2"]
    assert (report.run.passes, report.verification.passes) == (60, 500)


def test_a_script_that_then_dies_of_something_else_is_not_patched(desk):
    source = loop(*GATE) + "open('missing.csv')\n"
    report = desk.lay(source).fix()
    assert (report.status, report.diff, desk.text()) == ("unfixed", "", source)
    assert "FileNotFoundError" in report.run.traceback
    assert report.findings[0].alternatives == report.choices == ()
    (advice,) = report.next_steps
    assert f"With --steps {advice.subject} the run ends" in autofix.render(report)
    assert desk.fix(steps=int(advice.subject)).status == "fixable"


EPOCHS = """
import time
loader = torch.utils.data.DataLoader(torch.randn(400, 3), 2)
for epoch in range(2):
    for x in loader:
        time.sleep(0.01)
        optimizer.zero_grad()
        net(x).square().mean().backward()
        optimizer.step()
    {}
"""


@pytest.fixture
def short_budget(monkeypatch):
    monkeypatch.setattr("autofix.trials.runs.SECONDS", 0.2)


def test_a_fault_after_a_long_first_epoch(desk, short_budget):
    report = desk.lay(SETUP + EPOCHS.format("print(net(x).numpy())")).fix()
    assert changed_lines(report)[1] == "+    print(net(x).detach().numpy())"
    assert "cut to three batches" in report.run.notes[-1]


def test_only_autograd_faults_count_in_short_epochs(desk, short_budget):
    assert desk.lay(SETUP + EPOCHS.format("assert False")).fix().status == "healthy"


def test_a_patch_that_passes_its_screening_must_pass_the_long_watch_too(desk, monkeypatch):
    monkeypatch.setattr("autofix.trials.proving.SECONDS_TO_SCREEN", 0.01)
    source = """
import time, torch
weight = torch.ones(2, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.01)
for step in range(40):
    time.sleep(0.01)
    gate = weight.sigmoid()
    gate += 1
    score = gate.exp()
    if step >= 30:
        score *= 0.5
    optimizer.zero_grad()
    score.sum().backward()
    optimizer.step()
"""
    report = desk.lay(source).fix()
    assert any(run.trace.ran_out_of_time and len(run.trace.passes) < 30 for run in desk.trials.runs)
    assert "gate = gate + 1" in report.diff and "score = score * 0.5" in report.diff
    assert "ran to its end, in 40 backward passes" in report.summary


def test_until_error_has_no_budget(desk, short_budget):
    late = loop(
        GATE[0],
        "time.sleep(0.01)",
        "if step == 60:",
        "    gate *= 2",
        GATE[2],
        steps=70,
        setup="import time\n",
    )
    assert desk.lay(late).fix().status == "healthy"
    report = desk.fix(until_error=True)
    assert (report.status, report.verification.passes >= 62) == ("fixable", True)


def test_an_error_that_a_thread_pool_swallows(desk):
    pool = "from concurrent.futures import ThreadPoolExecutor\nwith ThreadPoolExecutor() as pool:\n"
    pool += "    pool.submit(lambda: print(net(torch.ones(3)).numpy()))\n"
    assert rules(desk.lay(loop(GATE[0], GATE[2], steps=40) + pool).fix()) == ["graph-escape"]


def test_an_error_that_the_script_expects_is_no_fault(desk):
    careful = ("try:", "    loss.numpy()", "except RuntimeError:", "    loss.detach().numpy()")
    assert desk.lay(loop(GATE[0], GATE[2], *careful)).fix().status == "healthy"


@pytest.mark.parametrize("source", ["", HEAD + "print(torch.ones(2))\n"])
def test_a_script_that_never_trains_is_inconclusive(desk, source):
    report = desk.lay(source).fix()
    assert (report.status, report.summary) == (
        "inconclusive",
        "The script never reached a backward pass.",
    )


def test_a_seed_from_the_clock_is_pinned(desk):
    report = desk.lay(loop(*GATE, setup="import time\ntorch.manual_seed(time.time_ns())\n")).fix()
    assert (report.status, report.verification.evidence) == ("fixable", "reference")
    assert "seeds were replaced" in report.run.notes[-1]


def test_a_run_that_cannot_be_repeated_gets_no_patch(desk):
    source = loop(
        *GATE[:2],
        "loss = gate.mean() * (1 + int.from_bytes(os.urandom(4)) / 2**28)",
        setup="import os\n",
    )
    report = desk.lay(source).fix()
    assert (report.status, desk.text()) == ("unfixed", source)
    assert "differ" in report.summary


def test_ignoring_a_rule(desk):
    source = loop(GATE[0], GATE[2]).replace("backward()", "backward(retain_graph=True)")
    assert rules(desk.lay(source).fix()) == ["needless-retain-graph"]
    assert rules(desk.fix(ignore=("needless-retain-graph",))) == []
    for comment, left in (("needless-retain-graph", 0), ("kept-graph", 1)):
        marked = source.replace("True)", f"True)  # autofix: ignore[{comment}]")
        assert len(desk.lay(marked).fix().findings) == left


def test_an_ignored_error_is_not_mended(desk):
    source = loop(*GATE).replace("*= 2", "*= 2  # autofix: ignore[overwritten-tensor]")
    assert (desk.lay(source).fix().status, desk.text()) == ("unfixed", source)


def test_a_fix_says_when_it_makes_retain_graph_needless(desk):
    report = desk.lay(STATE.replace("backward()", "backward(retain_graph=True)")).fix()
    assert rules(report) == ["carried-state", "needless-retain-graph"]
    assert "With this patch it can go." in report.findings[1].notes


def installed(tmp_path, monkeypatch, library, script):
    folder = tmp_path / "env" / "site-packages"
    folder.mkdir(parents=True)
    (folder / "gates.py").write_text(library)
    project = tmp_path / "project"
    project.mkdir()
    (project / "train.py").write_text(script)
    monkeypatch.setenv("PYTHONPATH", str(folder))
    report = autofix.fix(["train.py"], cwd=project, apply=True)
    assert (folder / "gates.py").read_text() == library
    return report


def test_a_librarys_write_is_mended_in_the_caller(tmp_path, monkeypatch):
    script = "from gates import double\n" + loop(GATE[0], "loss = double(gate).mean()")
    report = installed(tmp_path, monkeypatch, "def double(x):\n    x *= 2\n    return x\n", script)
    assert report.status == "fixed"
    assert ".clone()" in changed_lines(report)[1]


def test_a_fault_inside_a_library_gets_a_patch_to_send_upstream(tmp_path, monkeypatch):
    library = "def gate(x):\n    y = x.sigmoid()\n    y *= 2\n    return y\n"
    script = "from gates import gate\n" + loop("loss = gate(net(torch.randn(4, 3))).mean()")
    report = installed(tmp_path, monkeypatch, library, script)
    (finding,) = report.findings
    assert (report.status, os.path.basename(finding.cause.path), finding.cause.line) == (
        "unfixed",
        "gates.py",
        3,
    )
    assert "+    y = y * 2" in finding.alternatives[0].diff


SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "latin-1": lambda text: f"# coding: latin-1\n{text}".replace("state", "état").encode("latin-1"),
    "gbk": lambda text: f"# coding: gbk\n{text}".replace("state", "状态").encode("gbk"),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "two spaces": lambda text: text.replace("    ", "  ").encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "form feed and comments": lambda text: text.replace(
        "for step", "\f\n# trains  \nfor step"
    ).encode(),
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_a_source_keeps_every_other_byte(desk, saved):
    assert desk.lay(saved(STATE)).fix().status == "fixable"
    assert (desk.folder / "train.py").read_bytes() == saved(STATE + "    state = state.detach()\n")


def test_check_patch_reads_git_diff_when_the_tree_holds_the_change(tmp_path):
    def git(*words):
        return subprocess.run(["git", *words], cwd=tmp_path, check=True, capture_output=True).stdout

    (tmp_path / "train.py").write_text(loop(*GATE))
    git("init")
    git("add", ".")
    (tmp_path / "train.py").write_text(loop(*GATE).replace("gate *=", "gate.data *="))
    command = [sys.executable, "-m", "autofix", "train.py", "--check-patch", "-"]
    done = subprocess.run(command, cwd=tmp_path, input=git("diff"), capture_output=True)
    assert done.returncode == 3
    assert "`net.weight`, `net.bias` from step 1" in " ".join(done.stdout.decode().split())


def test_a_change_to_a_healthy_script_is_not_called_right_or_wrong(desk):
    desk.lay(loop(GATE[0], GATE[2]))
    patch = "--- a/train.py\n+++ b/train.py\n@@ -7 +7 @@\n"
    patch += "-    loss = gate.mean()\n+    loss = gate.{}\n"
    assert desk.check(patch.format("sum()").encode()).status == "inconclusive"
    assert desk.check(patch.format("sum() / 12").encode()).status == "accepted"
    assert (
        desk.check(patch.format("detach().mean().requires_grad_()").encode()).status == "rejected"
    )


OLD = [
    "report-vad-*",
    "report-vae-*",
    "report-quantum-*",
    "report-interp-*",
    "runoff-*",
    "two-tower-*",
    "bag-losses-*",
    "ring-gan-*",
]


@pytest.mark.skipif(
    "AUTOFIX_TEST_OLD_PYTHON" not in os.environ, reason="no Python 3.9 with torch 2.1"
)
@pytest.mark.parametrize("name", OLD)
def test_python_39_with_torch_21_gets_the_same_patch(desk, name):
    (case,) = Case.all(f"cases/{name}")
    options = autofix.Options(python=os.environ["AUTOFIX_TEST_OLD_PYTHON"])
    old = autofix.fix(case.command, cwd=desk.lay_case(case).folder, options=options)
    assert (old.status, old.run.python[:3], old.run.torch[:3]) == ("fixable", "3.9", "2.1")
    assert old.diff == desk.fix(case.command).diff


@pytest.mark.cuda
def test_a_fault_on_the_gpu(tmp_path):
    import torch

    if not torch.cuda.is_available():
        pytest.skip("no GPU")
    (tmp_path / "train.py").write_text(
        STATE.replace("3, 3)", "3, 3).cuda()").replace("ones(3)", "ones(3).cuda()")
    )
    report = autofix.fix(["train.py"], cwd=tmp_path)
    assert (report.status, report.run.device) == ("fixable", torch.cuda.get_device_name())
