"""A second call on the same command skips the set-up, unless something that it read has changed."""

import os

import pytest
from front.helpers import MENDED, OVERWRITES, diff_of, put
from runner.helpers import eventually, processes_in

import autofix
from autofix.target.system import seccomp

SET_UP = """\
import ctypes, os, time
print("SET-UP", os.path.exists("resume.pt"))
ctypes.CDLL(None).open(b"data.bin", 0)
time.sleep(0.3)
"""
SCRIPT = SET_UP + OVERWRITES
pytestmark = pytest.mark.skipif(not seccomp.is_available(), reason="reads are not known here")


@pytest.fixture
def call(tmp_path, capfd):
    """Calls the API. Returns the report's status, and how many set-ups that took."""
    put(tmp_path, "train.py", SCRIPT)
    put(tmp_path, "data.bin", "1")
    warm = autofix.WarmRuns()

    def call(function, *arguments, **more):
        shared = {"cwd": tmp_path, "options": autofix.Options(verbose=True), "warm": warm}
        report = function(["train.py"], *arguments, **shared, **more)
        return report.status, capfd.readouterr().err.count("SET-UP")

    yield call
    warm.close()
    assert eventually(lambda: not processes_in(tmp_path))


def test_patch_after_patch_is_judged_and_applied_on_one_set_up(call, tmp_path):
    right = diff_of(SCRIPT, SET_UP + MENDED)
    assert call(autofix.fix) == ("fixable", 1)
    put(tmp_path, "fix.patch", right)
    assert call(autofix.check_patch, right.replace("rates + 1", "rates * 2")) == ("rejected", 0)
    put(tmp_path, "train.py", SET_UP + MENDED)  # As an agent does, before it asks.
    assert call(autofix.check_patch, right) == ("accepted", 0)
    assert call(autofix.fix) == ("healthy", 0)
    put(tmp_path, "train.py", SCRIPT)
    assert call(autofix.fix, apply=True) == ("fixed", 0)
    assert (tmp_path / "train.py").read_text() == SET_UP + MENDED

    put(tmp_path, "train.py", SET_UP.replace("0.3", "0.31") + MENDED)
    assert call(autofix.fix) == ("healthy", 1)
    assert call(autofix.fix) == ("healthy", 0)
    os.utime(tmp_path / "data.bin", (0, 0))  # Only native code has opened it.
    assert call(autofix.fix) == ("healthy", 1)


@pytest.mark.slow
def test_a_file_that_the_set_up_looked_for_in_vain_counts_too(call, tmp_path):
    assert call(autofix.fix) == ("fixable", 1)
    put(tmp_path, "resume.pt", "")
    assert call(autofix.fix) == ("fixable", 1)
