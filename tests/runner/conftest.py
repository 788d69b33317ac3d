"""The shared runners: one for each kind of isolation."""

import pytest
from runner.helpers import project, write
from runner.neighbours import interpreter_without_the_kernel

FILES = {
    "train.py": "import safetensors.torch\nimport helper\n",
    "helper.py": "import scipy.special\nVALUE = 'disk'\n",
    "statistics.py": "OWN = True\n",
    "runs/latest/notes.txt": "notes",
    "model.pt": "weights",
    "train.log": "old\n",
}


def _shared(factory, isolation, **options):
    home = factory.mktemp(isolation)
    write(home, {"results/table.csv": "1,2", ".cache/torch/hub/kept": ""})
    env = {"AUTOFIX_ISOLATION": isolation, "HOME": str(home), "XDG_CACHE_HOME": f"{home}/.cache"}
    command = ["train.py", "--rate", "0.1"]
    with project(home / "my project", FILES, command, env, device="cpu", **options) as shared:
        shared.run("")  # Some tests rewrite the script, which the parent must have read by then.
        yield shared


@pytest.fixture(scope="package")
def warm(tmp_path_factory):
    """With whatever isolation the machine offers."""
    yield from _shared(tmp_path_factory, "auto")


@pytest.fixture(scope="package")
def fallback(tmp_path_factory):
    yield from _shared(tmp_path_factory, "interpreter")


@pytest.fixture
def overlay(warm):
    if warm.run("").isolation != "overlay":
        pytest.skip("this machine allows no overlay mounts")
    return warm


@pytest.fixture(params=["overlay", "fallback"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="package")
def bare(tmp_path_factory):
    """With no help from the kernel, as on macOS."""
    python = interpreter_without_the_kernel(tmp_path_factory.mktemp("bare"))
    yield from _shared(tmp_path_factory, "auto", python=python)


@pytest.fixture(params=["overlay", "fallback", "bare"])
def anywhere(request):
    return request.getfixturevalue(request.param)
