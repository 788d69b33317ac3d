"""Work out what a command runs, and refuse one that cannot run."""

import json
import os
import re
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from autofix.errors import UsageError
from autofix.trials.interpreter import find_python, path_that_finds

_TORCHRUN = "torch.distributed.run"
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.ASCII | re.DOTALL)
_PYTHON = re.compile(r"python(\d(\.\d+t?)?)?(\.exe)?")


@dataclass(frozen=True)
class Command:
    #: "program": not Python, but a launcher that starts it, such as a shell script.
    kind: Literal["script", "module", "notebook", "program"]
    #: An absolute path, or a module's name.
    target: str
    argv: tuple[str, ...]
    #: The user's script or notebook, if the command names one.
    entry: Path | None = None
    #: The interpreter that trains.
    python: str = ""
    #: What to add to the environment.
    variables: Mapping[str, str] = field(default_factory=dict)

    @property
    def launches_workers(self) -> bool:
        return self.kind == "program" or self.target in (_TORCHRUN, "torch.distributed.launch")

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "target": self.target, "argv": self.argv}


def parse_command(words: Sequence[str], cwd: Path, python: str | None) -> Command:
    """`python` is the interpreter that the options ask for. One in the command itself wins."""
    if isinstance(words, str):
        raise UsageError("the command must be a list of words, not one string")
    if any("\0" in word for word in words):
        raise UsageError("the command contains a NUL character")
    variables = {}
    while words and (assignment := _ASSIGNMENT.fullmatch(words[0])):
        if os.path.isfile(cwd / words[0]):  # A sweep's `lr=0.1/train.py`.
            break
        variables[assignment[1]] = assignment[2]
        words = words[1:]
    search_path = variables.get("PATH", os.environ.get("PATH", os.defpath))
    if words and _PYTHON.fullmatch(os.path.basename(words[0])):
        named = python if words[0] in ("python", "python3") else words[0]
        interpreter, words = find_python(named, cwd, search_path), words[1:]
    else:
        interpreter = find_python(python, cwd)
    command = _entry(words, cwd, os.pathsep.join([os.path.dirname(interpreter), search_path]))
    if command.kind == "program":
        interpreter = find_python(python, cwd, search_path)
        variables["PATH"] = path_that_finds(interpreter, search_path)
    return replace(command, python=interpreter, variables=variables)


def unsaved_notebook(name: str, cwd: Path, python: str | None) -> Command:
    """A notebook that exists only in trials."""
    return Command("notebook", str(cwd / name), (name,), python=find_python(python, cwd))


def _entry(words: Sequence[str], cwd: Path, search_path: str) -> Command:
    if words and words[0] == "-u":  # A trial's output is flushed line by line anyway.
        words = words[1:]
    if not words or not words[0]:
        raise UsageError("no script to run")
    first, *rest = words
    if first == "-m":
        if not rest or not all(rest[0].split(".")) or "/" in rest[0]:
            raise UsageError("-m needs the name of a module, such as package.train")
        return _module(rest[0], rest[1:], cwd)
    if first.startswith("-"):
        raise UsageError(f"expected a script or -m, not the interpreter option {first}")
    path = cwd / first
    if not os.path.isfile(path) and not os.path.dirname(first) and path.suffix != ".py":
        if first in ("torchrun", "torchrun.exe"):
            return _module(_TORCHRUN, rest, cwd)
        if found := shutil.which(first, path=search_path):
            return _console_command(found, rest)
    if path.suffix.lower() == ".exe" and os.path.isfile(path):
        return _console_command(str(path), rest)
    if not path.suffix and os.path.isfile(path) and os.access(path, os.X_OK):
        if b"\0" in _head(path):
            return Command("program", os.path.abspath(path), (first, *rest))
    content = _read(path, first)
    if shell := _shell_of(path, content):
        if not (found := shutil.which(shell[0], path=search_path)):
            raise UsageError(f"cannot find {shell[0]}, which runs {first}")
        return Command("program", os.path.abspath(found), (first, *shell[1:], first, *rest))
    if path.suffix == ".ipynb":
        _check_notebook(content, first)
        return Command("notebook", os.path.abspath(path), (first, *rest), path.resolve())
    return Command("script", os.path.abspath(path), (first, *rest), path.resolve())


def _module(name: str, arguments: list[str], cwd: Path) -> Command:
    entry = None
    if name == _TORCHRUN and (script := next((a for a in arguments if a.endswith(".py")), None)):
        _read(cwd / script, script)
        entry = (cwd / script).resolve()
    return Command("module", name, ("-m", *arguments), entry)


def _console_command(found: str, arguments: list[str]) -> Command:
    is_python = _is_zipped_python(found) or _names_python(_head(Path(found)))
    kind: Literal["script", "program"] = "script" if is_python else "program"
    return Command(kind, os.path.abspath(found), (found, *arguments))


def _is_zipped_python(path: str) -> bool:
    """True for pip's launchers on Windows, whose script is zipped onto their end."""
    if not path.lower().endswith(".exe"):
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return "__main__.py" in archive.namelist()
    except (OSError, zipfile.BadZipFile):
        return False


def _shell_of(path: Path, content: bytes) -> list[str]:
    """The words that run a script in another language than Python; none for a Python script."""
    if path.suffix in (".py", ".pyw") or _names_python(content):
        return []
    if content.startswith(b"#!"):
        return os.fsdecode(content[2:].partition(b"\n")[0]).split()
    return ["bash"] if path.suffix in (".sh", ".bash") else []


def _names_python(content: bytes) -> bool:
    first, _, rest = content.partition(b"\n")
    # Installers wrap a long interpreter path in a line of shell that Python reads as a string.
    return first.startswith(b"#!") and (b"python" in first or rest.startswith(b"'''exec"))


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(1024)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def _read(path: Path, shown: str) -> bytes:
    if os.path.isdir(path):
        raise UsageError(f"{shown} is a folder; name the script in it, or use -m")
    if os.path.exists(path) and not os.path.isfile(path):
        raise UsageError(f"{shown} is not a regular file")
    try:
        with path.open("rb") as file:
            content = file.read(8192)
            if b"\0" not in content:  # Do not read the whole of a checkpoint given by mistake.
                content += file.read()
    except FileNotFoundError:
        raise UsageError(f"cannot find {shown}: no such file") from None
    except OSError as error:
        raise UsageError(f"cannot read {shown}: {error.strerror}") from None
    if b"\0" in content:
        raise UsageError(f"{shown} is a binary file, not Python source")
    return content


def _check_notebook(content: bytes, shown: str) -> None:
    try:
        notebook = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{shown} is not a valid notebook: {error}") from None
    cells = notebook.get("cells") if isinstance(notebook, dict) else None
    if not isinstance(cells, list):
        raise UsageError(f"{shown} is not a valid notebook: it has no list of cells (format 4)")
    for number, cell in enumerate(cells, 1):
        source = cell.get("source") if isinstance(cell, dict) and "cell_type" in cell else None
        if not isinstance(source, str | list) or not all(isinstance(s, str) for s in source):
            raise UsageError(f"{shown} is not a valid notebook: cell {number} is malformed")
