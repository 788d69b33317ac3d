"""The probe runs in Python 3.9 with torch 2.1, where autofix is not installed."""

import os

import pytest
from runner.helpers import TRAIN, finished, project, snapshot
from runner.test_devices import AUTOCAST, CHECKPOINT, IDIOMS
from runner.test_parking import Script

OLD_PYTHON = os.environ.get("AUTOFIX_TEST_OLD_PYTHON")
pytestmark = pytest.mark.skipif(not OLD_PYTHON, reason="AUTOFIX_TEST_OLD_PYTHON is not set")


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    files = {"train.py": "", "runs/notes.txt": "notes"}
    env = {"AUTOFIX_ISOLATION": "interpreter"}
    with project(tmp_path_factory.mktemp("old"), files, env=env, python=OLD_PYTHON) as shared:
        yield shared


def test_it_trains_under_the_watcher(old):
    source = "train(); import importlib.util; print(importlib.util.find_spec('autofix'))"
    outcome = old.run(TRAIN + source)
    assert finished(outcome) == ["None"]
    assert (outcome.python[:4], outcome.torch[:4]) == ("3.9.", "2.1.")
    assert len(outcome.trace["passes"]) == 3


def test_the_fallback_protects_files(old):
    source = """
        import pathlib, shutil, torch
        pathlib.Path("runs/notes.txt").rename("notes.txt")
        shutil.rmtree("runs")
        pathlib.Path("new").mkdir()
        torch.save([1], "new/model.pt")
        print(sorted(map(str, pathlib.Path().rglob("*.*t"))), torch.load("new/model.pt"))
    """
    before = snapshot(old.root)
    assert old.prints(source) == ["['new/model.pt', 'notes.txt'] [1]"]
    assert snapshot(old.root) == before


def test_a_running_function_is_resumed_with_its_shared_memory(old):
    source = """
        def main():
            shared = torch.zeros(1).share_memory_()
            load()
            step()
            print(shared.add_(1).item())
        main()
    """
    assert Script(old, source).resumes("add_(1)", "add_(2)") == ["2.0"]
    old.runner.parks.close()


def test_cuda_is_mapped(old):
    assert old.prints(IDIOMS) == ["18 {'cpu'} False"]
    assert old.prints(TRAIN + "model.cuda()" + AUTOCAST) == ["2"]
    assert old.prints(CHECKPOINT) == ["['cpu', 'cpu']"]
