"""Fixtures with backward on autograd's device thread, as on a GPU; and on a real one, if any."""

import json
import re
import subprocess
import sys

import pytest
from engine.desk import Case, rules
from engine.device_programs import PROGRAMS
from engine.plain import trains_rightly

import autofix

ON_THE_DEVICE_THREAD = "import device_thread\n"
#: Like atomicAdd: the last bit of each gradient differs from run to run.
NOISY = """
import os, torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
def jitter(optimizer, *_):
    for p in (p for group in optimizer.param_groups for p in group["params"]):
        if p.grad is not None:
            p.grad.data.mul_(1 + 1.2e-7 * (os.urandom(1)[0] % 3))
register_optimizer_step_pre_hook(jitter)
"""
ON_THE_GPU = "import torch\ntorch.set_default_device('cuda')\n"
SAMPLE = (
    "report-vad-*",
    "pinn-transport-*",
    "ring-gan-*",
    "resnet-skip-*",
    "ppo-old-*",
    "checkpoint-after-*",
)


def mended(desk, case, prelude):
    """The report on a case whose entry first runs the prelude."""
    desk.lay_case(case)
    entry = f"{prelude}import runpy\nrunpy.run_path({case.command[0]!r}, run_name='__main__')\n"
    (desk.folder / "entry.py").write_text(entry)
    return desk.fix(("entry.py", *case.command[1:]), **case.options)


@pytest.mark.parametrize("noise", ["", NOISY], ids=["exact", "noisy"])
@pytest.mark.parametrize("name", SAMPLE)
def test_on_the_device_thread(desk, name, noise):
    (case,) = Case.all(f"cases/{name}")
    report = mended(desk, case, ON_THE_DEVICE_THREAD + noise)
    assert report.status == "fixable", report.summary
    assert (
        f"{report.findings[0].cause.path}:{report.findings[0].cause.line}" in case.settings["cause"]
    )
    assert trains_rightly(desk, case), report.diff


@pytest.fixture
def gpu():
    import torch

    # Counting starts no CUDA in this process, which other tests fork.
    if not torch.cuda.device_count():
        pytest.skip("no GPU")


@pytest.mark.cuda
@pytest.mark.parametrize("name", SAMPLE)
def test_a_fixture_on_a_gpu(desk, gpu, name):
    """None of the sample makes a tensor that the default device would leave on the CPU."""
    (case,) = Case.all(f"cases/{name}")
    report = mended(desk, case, ON_THE_GPU)
    assert report.status == "fixable", report.summary
    assert report.run.device != "cpu"
    cause = report.findings[0].cause
    assert f"{cause.path}:{cause.line}" in case.settings["cause"]


QUICK = ("autocast-with-a-scaler",)
RUNS = [
    *(pytest.param(name, "cuda", marks=pytest.mark.cuda) for name in PROGRAMS),
    *(pytest.param(n, "cpu", marks=() if n in QUICK else pytest.mark.slow) for n in PROGRAMS),
]


@pytest.mark.parametrize(("name", "device"), RUNS)
def test_a_program_is_mended_and_then_trains_as_its_right_form_does(
    tmp_path, request, name, device
):
    if device == "cuda":
        request.getfixturevalue("gpu")
    program = PROGRAMS[name]
    (tmp_path / "train.py").write_text(program.source(device))
    options = autofix.Options(python=sys.executable)
    report = autofix.fix(["train.py"], cwd=tmp_path, apply=True, options=options)
    assert (report.status, rules(report)) == ("fixed", [program.rule]), autofix.render(report)
    assert report.verification.evidence == "reference"
    assert (report.run.device == "cpu") == (device == "cpu")

    (tmp_path / "right.py").write_text(program.source(device).replace(*program.fix))
    both = "import runpy; runpy.run_path('train.py'); runpy.run_path('right.py')"
    plain = subprocess.run(
        [sys.executable, "-c", both], cwd=tmp_path, capture_output=True, text=True
    )
    assert plain.returncode == 0, plain.stderr
    ours, right = map(json.loads, re.findall(r"(?m)^weights (.*)", plain.stdout))
    assert ours == pytest.approx(right, rel=2e-3, abs=2e-4)
