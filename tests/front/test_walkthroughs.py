"""The manual's walk-throughs show what the commands really print."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

MANUAL = (Path(__file__).parents[2] / "docs" / "walkthroughs.md").read_text()
WALKS = MANUAL.split("\n## ")[1:]


def without_decimals(text):
    """Their last digits depend on the processor."""
    return re.sub(r"\d+\.\d+", "#", text)


@pytest.mark.parametrize("walk", WALKS, ids=["a traceback", "no learning"])
def test_each_line_that_is_shown_is_printed(walk, tmp_path):
    (tmp_path / "train.py").write_text(re.search(r"```python\n(.*?)```", walk, re.DOTALL)[1])
    sessions = re.findall(r"```console\n\$ (.*?)\n(.*?)```", walk, re.DOTALL)
    assert len(sessions) == 2
    for command, shown in sessions:
        words = [sys.executable, "-m", *command.split()]
        printed = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True).stdout
        lines = without_decimals(printed).splitlines()
        assert [line for line in without_decimals(shown).splitlines() if line not in lines] == []
    subprocess.run([sys.executable, "train.py"], cwd=tmp_path, check=True)
