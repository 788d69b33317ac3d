"""However a script ends, the outcome says why, and nothing is left running."""

import signal
import subprocess
import sys

import pytest
from runner.helpers import TRAIN, eventually, processes_in, project, write

from autofix.target.launch import limits
from autofix.target.system.scratch import Scratch

DAEMON = """
import subprocess, time
subprocess.run("sleep 300 &", shell=True, start_new_session=True)
print("started")
"""

DEADLOCK = """import ctypes
lock = ctypes.create_string_buffer(64)
while True: ctypes.CDLL(None).pthread_mutex_lock(lock)
"""


@pytest.mark.parametrize(
    ("source", "ended", "words"),
    [
        (
            "import absent_package",
            "crashed",
            f"absent_package, which is not installed for {sys.executable}",
        ),
        ("input('rate? ')", "crashed", "input()"),
        ("import argparse; argparse.ArgumentParser().parse_args()", "crashed", "arguments: --rate"),
        ("import argparse; argparse.ArgumentParser().parse_args(['-h'])", "crashed", "help"),
        ("raise SystemExit('no data')", "crashed", "saying: no data"),
        ("raise SystemExit(256)", "crashed", "status 256"),
        ("import os; os._exit(3)", "crashed", "status 3"),
        ("def f(:", "crashed", "SyntaxError"),
        ("raise KeyboardInterrupt", "crashed", "KeyboardInterrupt"),
        ("import os; os.abort()", "killed", "aborted"),
        ("import os; os.killpg(0, 9)", "killed", "out of memory"),
        ("import torch; torch.empty(1 << 58)", "killed", "out of memory"),
        ("bytearray(1 << 60)", "killed", "out of memory"),
        ("while True: print('x' * 10000)", "killed", "endless output"),
    ],
)
def test_the_reason_names_the_cause(warm, source, ended, words):
    outcome = warm.run(source)
    assert outcome.ended == ended
    assert words in outcome.reason
    assert len(outcome.stdout) <= 1 << 20


def test_a_traceback_holds_only_the_scripts_frames(either):
    outcome = either.run("import helper", helper="open('absent.csv')")
    files = [line.split('"')[1] for line in outcome.traceback.splitlines() if 'File "' in line]
    assert files == [str(either.root / "train.py"), str(either.root / "helper.py")]
    assert outcome.reason.endswith("No such file or directory: 'absent.csv'")


def test_a_native_crash_shows_where_it_happened(warm):
    outcome = warm.run("import os\nprint('last words')\nos.abort()")
    assert 'train.py", line 3' in outcome.traceback
    assert outcome.stdout == "last words\n"


def test_an_empty_script_finishes_with_no_passes(warm):
    outcome = warm.run("")
    assert (outcome.ended, outcome.trace["passes"]) == ("finished", [])


def test_the_time_limit_ends_the_whole_tree_and_keeps_the_trace(tmp_path):
    swallows = "while True:\n    try: time.sleep(300)\n    except BaseException: pass"
    with project(tmp_path, {"train.py": ""}, timeout=3) as run:
        gentle = run.start(TRAIN + "train()" + DAEMON + swallows)
        native = run.start(DAEMON + DEADLOCK)
        assert (gentle.result().ended, native.result().ended) == ("timeout", "timeout")
        assert "3 s" in gentle.result().reason
        assert len(gentle.result().trace["passes"]) == 3
        assert 'train.py", line 7' in native.result().traceback
        assert eventually(lambda: len(processes_in(tmp_path)) == 1)  # The warm parent.
    assert processes_in(tmp_path) == []


def test_by_default_the_clock_for_training_starts_when_training_does(tmp_path, monkeypatch):
    now, scratch = 0.0, Scratch(str(tmp_path / "trial"))
    scratch.create()
    monkeypatch.setattr(limits.time, "monotonic", lambda: now)
    default = limits.Limits({"folder": scratch.folder, "timeout": None}, 0, ())
    chosen = limits.Limits({"folder": scratch.folder, "timeout": 180}, 0, ())
    now = 600.0
    assert (default.met(), chosen.met()) == (None, "time")
    scratch.mark("training")
    assert default.met() is None
    now += 179
    assert default.met() is None
    now += 2
    assert default.met() == "time"


def test_cancel_ends_a_trial_and_its_daemons(warm):
    warm.run("")
    before = processes_in(warm.root)
    trial = warm.start(DAEMON + "time.sleep(300)")
    assert eventually(lambda: len(set(processes_in(warm.root)) - set(before)) >= 3)
    trial.cancel()
    assert trial.result().reason == "the run was cancelled"
    assert eventually(lambda: set(processes_in(warm.root)) <= set(before))


def test_leaving_early_does_not_wait_for_the_import(tmp_path):
    with project(tmp_path, {"train.py": ""}) as run:
        trial = run.start("")
    assert trial.result().ended == "killed"
    assert processes_in(tmp_path) == []


HOST = """
from pathlib import Path
from autofix.options import Options
from autofix.trials import Runner
with Runner(["train.py"], Path("project"), Options(verbose=True)) as runner:
    runner.start({}, {}).result()
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_hosts_death_leaves_no_process_and_no_folder(tmp_path, monkeypatch, number):
    write(tmp_path, {"project/train.py": DAEMON + "time.sleep(300)"})
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    with subprocess.Popen(
        [sys.executable, "-c", HOST],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        # A shell that runs the tests in the background has them ignore SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as host:
        assert host.stderr.readline() == b"started\n"
        assert list(scratch.glob("autofix-*"))
        host.send_signal(number)
        host.communicate()
    assert host.returncode == -number
    assert eventually(lambda: not processes_in(tmp_path / "project"))
    assert not list(scratch.glob("autofix-*"))
