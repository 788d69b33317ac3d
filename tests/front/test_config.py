"""`[tool.autofix]`."""

import re

import pytest
from front.helpers import put

from autofix import Config, Options, UsageError, parse_config
from autofix.config import find_config
from autofix.report import pages
from autofix.source.project import Project


@pytest.fixture(autouse=True)
def one_rule(tmp_path, monkeypatch):
    put(tmp_path, "pages/carried_state.md", "# Carried state\n")
    monkeypatch.setattr(pages, "FOLDER", tmp_path / "pages")


def test_every_key():
    config = parse_config(
        """\ufeff[tool.autofix]
        commands = ["python 'my train.py' --lr 1", ["-m", "pkg.train"], "torchrun t.py"]
        python = "env/bin/python"
        device = "cpu"
        steps = 5
        timeout = 30
        unsafe-fixes = true
        ignore = ["carried-state"]
        exclude = ["vendor"]
        """
    )
    assert config.commands == (
        ("my train.py", "--lr", "1"),
        ("-m", "pkg.train"),
        ("torchrun", "t.py"),
    )
    assert config.options == Options(
        python="env/bin/python",
        device="cpu",
        steps=5,
        timeout=30,
        unsafe_fixes=True,
        ignore=("carried-state",),
        exclude=("vendor",),
    )


@pytest.mark.parametrize("text", ["", "tool = 1", "[tool.ruff]\nsteps = 'x'", "[tool.autofix]"])
def test_no_settings(text):
    assert parse_config(text) == Config()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("step = 1", "no key 'step'"),
        ("unsafe_fixes = true", "no key 'unsafe_fixes'"),
        ("steps = true", "steps must be a whole number"),
        ("steps = 0", "steps must be"),
        ("timeout = nan", "timeout must be"),
        ("timeout = '5'", "timeout must be"),
        ("timeout = " + "9" * 400, "timeout must be"),
        ("device = ['cpu']", "device must be auto, cuda or cpu"),
        ("python = 3.11", "python must be"),
        ("unsafe-fixes = 'yes'", "unsafe-fixes must be true or false"),
        ("exclude = 'vendor'", "exclude must be a list of strings"),
        (
            "ignore = ['carried-sate']",
            "ignore: unknown rule 'carried-sate' (did you mean carried-state?)",
        ),
        ("command = ''", "command must start with"),
        ("command = '--lr 1'", "command must start with"),
        ("command = ['t.py', 1]", "command must be a string or a list of strings"),
        ("commands = 't.py'", "commands must be a list"),
        ("commands = ['t.py', 'a \"b']", "commands[1] cannot be split"),
        ("command = 'a.py'\ncommands = ['b.py']", "not both"),
        ("steps =", "not valid TOML"),
    ],
    ids=lambda value: value[:25],
)
def test_a_bad_setting_is_named(line, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        parse_config(f"[tool.autofix]\n{line}\n")


def test_paths_are_relative_to_the_nearest_file(tmp_path):
    home = tmp_path / "a [b]"
    put(tmp_path, "pyproject.toml", "[tool.autofix]\nsteps = 9")
    put(home, "pyproject.toml", "[tool.autofix]\npython='env/py'\nexclude=['src/old', '*_gen.py']")
    units = [put(home, f"src/{name}", "") for name in ("old/a.py", "x/b_gen.py", "c.py")]
    config, folder = find_config(home / "src")
    assert (folder, config.options.steps, config.options.python) == (home, None, f"{home}/env/py")
    project = Project(home / "src", config.options.exclude)
    assert [*map(project.editable, units)] == [False, False, True]
