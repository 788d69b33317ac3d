"""A real command as the proposer: however it behaves, there is a note and nothing is lost."""

import os
import shlex
import sys
import tempfile
import threading
from pathlib import Path

import pytest
from front.helpers import DIFF, put
from runner.helpers import eventually, snapshot

from autofix import Cancelled
from autofix.proposer.asking import Proposer


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    for name, text in {"train.py": "old\n", "data/a.csv": "1", "fix.diff": DIFF}.items():
        put(tmp_path / "project", name, text)
    return tmp_path / "project"


def ask(folder, command, prompt="prompt", timeout=60, cancel=None):
    return Proposer(command, timeout, cancel).ask(prompt, folder, ["train.py"])


def test_it_reads_the_prompt_and_prints_a_diff(folder):
    assert ask(folder, "cat", prompt=f"é\n{DIFF}").diff == f"é\n{DIFF}".encode()
    assert os.listdir(tempfile.gettempdir()) == []


def test_paths_in_the_command_are_from_the_working_directory(folder):
    os.chmod(put(folder, "ask", '#!/bin/sh\ncat fix.diff; wc -c < "$1"'), 0o755)
    put(folder, "model.bin", bytes(2 << 20))
    answer = ask(folder, "./ask model.bin", prompt="unread " * 10**5)
    assert (answer.diff.decode().split()[-1], answer.notes) == (str(2 << 20), ())
    assert answer.diff.startswith(DIFF.encode())


@pytest.mark.parametrize(
    ("command", "problem", "final"),
    [
        ("absent-model", "was not found, or is not executable", True),
        ("./train.py", "was not found, or is not executable", True),
        ("sh -c 'echo no key >&2; exit 3'", 'failed with exit status 3, saying "no key"', True),
        ("yes", "printed far more than a patch, and was stopped", True),
        ("echo Just detach it.", 'printed no diff, saying "Just detach it."', False),
        ("true", "printed no diff", False),
    ],
)
def test_a_bad_answer_is_named(folder, command, problem, final):
    answer = ask(folder, command)
    assert (answer.diff, answer.problem, answer.final) == (b"", problem, final)


def test_one_that_hangs_is_stopped(folder):
    assert ask(folder, "sleep 300", timeout=0.1).problem.startswith("did not answer within 0.1 s")
    cancel = threading.Event()
    cancel.set()
    with pytest.raises(Cancelled):
        ask(folder, "sleep 300", cancel=cancel)


def test_what_it_started_ends_with_it(folder):
    child = ask(folder, "sh -c 'sleep 300 & echo $!'").problem.split('"')[1]
    assert eventually(lambda: not os.path.exists(f"/proc/{child}/cwd"))


def test_one_that_edits_files_edits_a_copy(folder):
    before = snapshot(folder)
    answer = ask(folder, "sh -c 'echo new > $PWD/train.py; rm -r data; touch log; cat fix.diff'")
    assert (answer.diff, snapshot(folder)) == (DIFF.encode(), before)
    (note,) = answer.notes
    assert note.startswith("the proposer `sh` edited data/a.csv, log, train.py itself.")


def test_a_change_to_the_real_file_loses_neither_version(folder):
    code = f"open({str(folder / 'train.py')!r}, 'w').write('new')"
    (note,) = ask(folder, shlex.join([sys.executable, "-c", code])).notes
    assert note.startswith("train.py changed while the proposer")
    assert Path(note.partition(" is in ")[2]).read_text() == "old\n"
    assert (folder / "train.py").read_text() == "new"
