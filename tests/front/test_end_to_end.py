"""The real command, engine and torch on sources as people save them."""

import json
import shutil

import pytest
from front.helpers import CASES, OVERWRITES, autofix, git, put
from runner.neighbours import Neighbours

SCRIPT = """\
# -*- coding: latin-1 -*-
import torch

réseau = torch.nn.Linear(3, 1)
opt = torch.optim.SGD(réseau.parameters(), lr=0.1)
for étape in range(3):
\tdébit = torch.sigmoid(réseau(torch.randn(4, 3)))
\tdébit *= 2  # à l'échelle
\topt.zero_grad()
\tdébit.sum().backward()
\topt.step()"""


def test_the_diff_applies_and_is_then_accepted_from_git(tmp_path):
    source = SCRIPT.replace("\n", "\r\n").encode("latin-1")
    folder = tmp_path / "mon modèle"
    put(folder, "train.py", source)
    put(folder, "pyproject.toml", "[tool.autofix]\ncommand = 'python train.py'\n")
    git(tmp_path, "init", "-q")
    git(tmp_path, "add", ".")

    found = autofix(folder, "--diff")
    assert found.returncode == 1, found.stderr
    assert (folder / "train.py").read_bytes() == source
    git(folder, "apply", given=found.stdout)
    expected = source.replace(b"*= 2", "= débit * 2".encode("latin-1"))
    assert (folder / "train.py").read_bytes() == expected

    judged = autofix(folder, "--check-patch", "-", given=git(folder, "diff"))
    assert judged.returncode == 0, judged
    assert b"accepted" in judged.stdout


@pytest.mark.slow
def test_a_notebook_is_mended_in_one_line(tmp_path):
    folder = shutil.copytree(CASES / "notebook-shuttlecock-drag" / "project", tmp_path / "project")
    notebook = folder / "train.ipynb"
    notebook.chmod(0o644)
    before = notebook.read_bytes()
    done = autofix(folder, "train.ipynb", "--apply", "--format", "json", "--steps", "3")
    assert done.returncode == 0, done
    cause = json.loads(done.stdout)["findings"][0]["cause"]
    assert (cause["path"], cause["cell"], cause["line"]) == ("train.ipynb", 4, 8)
    assert notebook.read_bytes() == before.replace(b"  vel += DT", b"  vel = vel + DT")


def test_a_script_that_ends_in_an_upload_is_mended_and_uploads_nothing(tmp_path):
    with Neighbours(tmp_path) as outside:
        url = f"{outside.names['HTTP']}/models/latest"
        upload = f"import urllib.request\nurllib.request.urlopen({url!r}, b'weights')\n"
        put(tmp_path, "train.py", OVERWRITES + upload)
        done = autofix(tmp_path, "train.py")
    assert (done.returncode, outside.received) == (1, [])
    assert f"held back: POST {url}\n" in done.stdout.decode()
