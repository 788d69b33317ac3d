"""The `[tool.autofix]` table of pyproject.toml."""

import glob
import os
import re
import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from autofix.errors import UsageError
from autofix.options import Options
from autofix.report import pages
from autofix.target.system.words import split_words

_OPTIONS = ("python", "device", "steps", "timeout", "unsafe-fixes", "strict", "ignore", "exclude")
_KEYS = ("command", "commands", *_OPTIONS)


@dataclass(frozen=True, kw_only=True)
class Config:
    #: What to run when no script is named. Each is what `fix` takes as its command.
    commands: tuple[tuple[str, ...], ...] = ()
    options: Options = field(default_factory=Options)


def parse_config(pyproject_text: str) -> Config:
    """Read the text of a pyproject.toml. UsageError names the key that is wrong."""
    try:
        tools = tomllib.loads(pyproject_text.removeprefix("\ufeff")).get("tool")
    except (ValueError, RecursionError) as error:
        raise UsageError(f"pyproject.toml is not valid TOML: {error}") from None
    try:
        return _config(tools.get("autofix", {}) if isinstance(tools, dict) else {})
    except UsageError as error:
        raise UsageError(f"pyproject.toml: [tool.autofix] {error}") from None


def find_config(cwd: Path) -> tuple[Config, Path]:
    """The nearest pyproject.toml's settings, with paths that hold in any folder, and its folder."""
    for folder in (cwd, *cwd.parents):
        path = folder / "pyproject.toml"
        if not os.path.isfile(path):
            continue
        prefix = "" if folder == cwd else os.path.relpath(folder, cwd) + os.sep
        try:
            config = parse_config(path.read_text(encoding="utf-8"))
        except (OSError, UnicodeDecodeError) as error:
            raise UsageError(f"cannot read {prefix}pyproject.toml: {error}") from None
        except UsageError as error:
            raise UsageError(f"{prefix}{error}") from None
        return replace(config, options=_anchored(config.options, folder, cwd)), folder
    return Config(), cwd


def with_flags(cwd: Path, flags: dict[str, Any]) -> tuple[Config, Path]:
    """As `find_config`, with these options in place of the configured ones."""
    config, home = find_config(cwd)
    if flags.get("python"):
        flags = flags | {"python": interpreter_path(flags["python"], cwd)}
    try:
        return replace(config, options=replace(config.options, **flags)), home
    except UsageError as error:
        raise UsageError(f"--{error}") from None


def interpreter_path(python: str, folder: Path) -> str:
    """Make a path absolute, and leave a bare name to be found on PATH."""
    # Links stay: a virtual environment's interpreter is one, and its target has other packages.
    python = os.path.expanduser(python)
    return os.path.abspath(folder / python) if os.path.dirname(python) else python


def _anchored(options: Options, folder: Path, cwd: Path) -> Options:
    exclude = options.exclude
    if folder != cwd:
        home = glob.escape(folder.as_posix().rstrip("/"))
        anywhere = (p if "/" in p.rstrip("/") else f"**/{p}" for p in exclude)
        exclude = tuple(
            p if os.path.isabs(p) else f"{home}/{p.removeprefix('./')}" for p in anywhere
        )
    python = options.python and interpreter_path(options.python, folder)
    return replace(options, exclude=exclude, python=python)


def _config(table: Any) -> Config:
    if not isinstance(table, dict):
        raise UsageError("must be a table")
    for key in table:
        if key not in _KEYS:
            raise UsageError(f"has no key {key!r}; the keys are: {', '.join(_KEYS)}")
    options = Options(**{key.replace("-", "_"): table[key] for key in _OPTIONS if key in table})
    for rule in options.ignore:
        try:
            pages.page(rule)
        except UsageError as error:
            raise UsageError(f"ignore: {error}") from None
    if "command" in table and "commands" in table:
        raise UsageError("takes command or commands, not both")
    if "command" in table:
        return Config(commands=(_command(table["command"], "command"),), options=options)
    if not isinstance(listed := table.get("commands", []), list):
        raise UsageError(f"commands must be a list of commands, not {listed!r}")
    commands = (_command(value, f"commands[{n}]") for n, value in enumerate(listed))
    return Config(commands=tuple(commands), options=options)


def _command(value: object, key: str) -> tuple[str, ...]:
    try:
        words = split_words(value) if isinstance(value, str) else value
    except ValueError as error:
        raise UsageError(f"{key} cannot be split into words: {str(error).lower()}") from None
    if not isinstance(words, list) or not all(isinstance(w, str) and "\0" not in w for w in words):
        raise UsageError(f"{key} must be a string or a list of strings, not {value!r}")
    if words and re.fullmatch(r"python3?", words[0]):
        words = words[1:]
    if not words or not words[0] or words == ["-m"] or (words[0][0] == "-" and words[0] != "-m"):
        raise UsageError(f"{key} must start with a script, `-m MODULE` or a console command")
    return tuple(words)
