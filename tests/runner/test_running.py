"""A trial runs the script as plain Python would, with the edited sources."""

import py_compile
import subprocess
import sys

import pytest
from runner.helpers import TRAIN, finished, project, write

INTROSPECTION = """
import __main__, os, pickle, sys
class Kept: pass
print(sys.argv, __name__, __file__, __spec__, __package__, type(__loader__).__name__)
print(sys.path, os.getcwd(), sorted(globals()), __main__.Kept is Kept)
print(type(pickle.loads(pickle.dumps(Kept()))) is Kept, sys._getframe().f_code.co_filename)
"""


def test_a_script_sees_what_it_sees_under_plain_python(warm):
    script = warm.root / "train.py"
    original = script.read_text()
    script.write_text(INTROSPECTION)
    try:
        command = [sys.executable, "train.py", "--rate", "0.1"]
        plain = subprocess.run(command, cwd=warm.root, capture_output=True, text=True, check=True)
        assert finished(warm.runner.start({}, {}).result()) == plain.stdout.splitlines()
    finally:
        script.write_text(original)


def test_leading_imports_are_preloaded_through_the_projects_modules(warm):
    source = "import sys; print([m in sys.modules for m in ('scipy.special', 'helper')])"
    assert warm.prints(source) == ["[True, False]"]


def test_the_projects_module_wins_over_a_preloaded_one(warm):
    assert warm.prints("import statistics; print(statistics.OWN)") == ["True"]


def test_edited_sources_are_imported_and_inspected_in_place_of_cached_bytecode(either):
    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
    py_compile.compile(str(either.root / "helper.py"), invalidation_mode=unchecked)
    source = "import helper, inspect, new; print(helper.VALUE, inspect.getsource(helper), new.X)"
    lines = either.prints(source, helper="VALUE = 'edit'", new="X = 1")
    assert lines == ["edit VALUE = 'edit'", " 1"]
    assert either.prints("import helper; print(helper.VALUE)") == ["disk"]


def test_an_edit_of_a_preloaded_library_takes_effect(warm):
    import safetensors

    edits = {
        warm.runner.entry: b"import safetensors; print(safetensors.EDITED)",
        (warm.root / safetensors.__file__).resolve(): b"EDITED = True",
    }
    assert finished(warm.runner.start(edits, {}).result()) == ["True"]


def test_parallel_trials_agree_to_the_bit(warm):
    source = TRAIN + "train(); print(hash('a'), torch.get_num_threads(), model.weight.tolist())"
    first, second = [trial.result() for trial in (warm.start(source), warm.start(source))]
    assert finished(first) == finished(second)
    assert len(first.trace["passes"]) == 3
    assert first.torch.startswith("2.") and first.device == "cpu" and first.peak_memory > 1 << 20


def test_the_watcher_stops_a_trial_with_its_output_and_without_its_cleanup(warm):
    source = "\nprint('begun', end='')\ntry:\n    train(10**9)\nfinally:\n    print('cleanup')"
    outcome = warm.run(TRAIN + source, {"passes": 4})
    assert (outcome.ended, outcome.stdout) == ("stopped", "begun")
    assert outcome.trace["passes"]


def test_a_script_ends_after_its_threads_and_exit_handlers(warm):
    source = """
        import atexit, sys, threading
        atexit.register(print, "handler")
        threading.Timer(0.05, print, ["thread"]).start()
        sys.exit(0)
    """
    assert warm.prints(source) == ["thread", "handler"]


WANDB = """
import types
def init(mode, project): return types.SimpleNamespace(mode=mode)
def login(key): print("logged in with", key)
class Api:
    def __init__(self, overrides): self.home = overrides
    def artifact(self, name, type): return f"{self.home['project']}/{name}"
"""


def test_a_wandb_run_and_windows_are_off_but_artifacts_are_fetched(warm):
    source = """
        import os, wandb, matplotlib
        matplotlib.use("TkAgg")
        wandb.login(key="k")
        run = wandb.init(mode="online", project="birds")
        print(run.mode, os.environ["MPLBACKEND"])
        print(run.use_artifact("songs:v1"))
    """
    lines = warm.prints(source, wandb=WANDB, matplotlib="def use(name): 1 / 0")
    assert lines == ["disabled agg", "logged in with k", "birds/songs:v1"]


def test_a_module_runs_with_its_package_and_verbose_copies_its_output(tmp_path, capsys):
    files = {"pkg/__init__.py": "", "pkg/data.py": "N = 5"}
    main = "import sys\nfrom . import data\nprint(__name__, __spec__.name, data.N, sys.argv)"
    write(tmp_path, {"pkg/train.py": main})
    with project(tmp_path, files, ["-m", "pkg.train", "x"], verbose=True) as run:
        outcome = run.runner.start({}, {}).result()
        assert run.runner.entry is None
    assert finished(outcome) == [f"__main__ pkg.train 5 {[str(run.root / 'pkg/train.py'), 'x']}"]
    assert capsys.readouterr().err == outcome.stdout
    assert not list(tmp_path.rglob("__pycache__"))


@pytest.mark.parametrize(
    "source",
    [
        "# coding: latin-1\r\nprint('é')".encode("latin-1"),
        "# coding: gbk\nprint('é')\n".encode("gbk"),
        "print('é')\r\n".encode("utf-8-sig"),
    ],
)
def test_sources_keep_their_encoding(warm, source):
    assert finished(warm.runner.start({warm.runner.entry: source}, {}).result()) == ["é"]
