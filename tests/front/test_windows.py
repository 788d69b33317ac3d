"""What differs on Windows, as far as Linux can stand in for it."""

import json
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import pytest
from front.helpers import BIN, put

from autofix import Report, parse_config
from autofix.ipython import magic
from autofix.proposer.asking import Proposer
from autofix.target.isolation.files import shell
from autofix.target.launch import notebook
from autofix.target.system import words
from autofix.trials.command import parse_command

LINE = r'tools\train.py --data "C:\My Data\new\" \\server\share'
WORDS = [r"tools\train.py", "--data", "C:\\My Data\\new\\", r"\\server\share"]


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(words, "sys", SimpleNamespace(platform="win32"))


def test_backslashes_stay_wherever_a_line_is_split(windows):
    assert parse_config(f"[tool.autofix]\ncommand = '{LINE}'").commands == (tuple(WORDS),)
    assert Proposer(LINE, 1)._words == WORDS
    assert magic._words(f"{LINE} # a comment") == WORDS
    assert notebook._operands(r"-p runs\new") == [r"runs\new"]
    assert shell._steps(r"mkdir runs\new", shell=True) == [["mkdir", r"runs\new"]]


def test_elsewhere_a_backslash_escapes():
    assert words.split_words(r"my\ data 'a b' #1") == ["my data", "a b", "#1"]


@pytest.mark.parametrize("named_by_path", [False, True])
@pytest.mark.parametrize(
    ("zipped", "kind"), [("__main__.py", "script"), ("data.txt", "program"), (None, "program")]
)
def test_only_an_exe_with_a_zipped_main_is_python(tmp_path, zipped, kind, named_by_path):
    path = tmp_path / "Scripts" / "launch.EXE"
    put(tmp_path, "Scripts/launch.EXE", b"MZ\0\0#!python.exe\n")
    path.chmod(0o755)
    if zipped:
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(zipped, "print(1)")
    first = "Scripts/launch.EXE" if named_by_path else "launch.EXE"
    command = parse_command([f"PATH={path.parent}", first, "train.py"], tmp_path, sys.executable)
    assert (command.kind, command.target, command.argv[1:]) == (kind, str(path), ("train.py",))


#: It does what only a main thread may, and then builds a graph that is 3,000 steps deep.
DEEP = """\
import asyncio, os, signal, threading, time
import torch

class Alarm(Exception):
    pass

def ring(number, frame):
    raise Alarm("rang")

assert threading.current_thread() is threading.main_thread()
assert (threading.get_native_id() == os.getpid()) == {on_main_thread}
signal.signal(signal.SIGALRM, ring)
try:
    signal.raise_signal(signal.SIGALRM)
    while True:
        time.sleep(0.01)
except Alarm as alarm:
    assert str(alarm) == "rang"
loop = asyncio.get_event_loop_policy().get_event_loop()
loop.add_signal_handler(signal.SIGUSR1, print)
loop.close()

weight = torch.full((2,), 0.5, requires_grad=True)
for step in range(2):
    state = torch.ones(2)
    for _ in range({length}):
        state = torch.tanh(state * weight + 1)
    out = state.exp()
    out += 1
    out.sum().backward()
    with torch.no_grad():
        weight -= 0.1 * weight.grad
    weight.grad = None
"""


def fix_under(limit, folder, source, *flags):
    put(folder, "train.py", source)
    command = [BIN / "autofix", "train.py", "--format", "json", "--python", sys.executable, *flags]
    limited = ["bash", "-c", f'ulimit {limit} && exec "$@"', "bash", *command]
    return Report.from_json(
        json.loads(subprocess.run(limited, cwd=folder, stdout=subprocess.PIPE).stdout)
    )


def test_a_deep_graph_is_mended_on_a_stack_of_2_mb_that_cannot_grow(tmp_path):
    report = fix_under("-s 2048", tmp_path, DEEP.format(on_main_thread=False, length=3000))
    assert report.status == "fixable", report


@pytest.mark.slow
def test_the_script_stays_on_the_main_thread_where_the_limit_can_be_raised(tmp_path):
    report = fix_under("-S -s 2048", tmp_path, DEEP.format(on_main_thread=True, length=3000))
    assert report.status == "fixable", report


@pytest.mark.slow
def test_a_script_that_hangs_on_the_deep_thread_is_located(tmp_path):
    report = fix_under("-s 2048", tmp_path, "import time\ntime.sleep(600)\n", "--timeout", "15")
    assert report.status == "inconclusive"
    assert 'train.py", line 2' in report.run.traceback
