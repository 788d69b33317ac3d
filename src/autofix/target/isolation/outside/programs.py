"""Hold back the programs that the kernel cannot contain. They seem to succeed, in silence."""

from __future__ import annotations

import functools
import os
import re
import subprocess
import sys
import traceback
from typing import Any

from ... import FOLDER
from ...system.words import split_words
from .border import Border
from .downloaders import only_downloads, only_prints_a_download

_NOTHING = "exit 0"
_PYTHON = re.compile(r"python[\d.]*t?(\.exe)?")
#: With these options an interpreter would not join the trial.
_IGNORES_THE_TRIAL = re.compile(r"-[a-zA-Z]*[IES]")
#: The modules whose programs are torch's compilers, or only ask about the machine.
_TRUSTED_CALLERS = (
    *("torch._inductor", "torch.utils.cpp_extension", "triton"),
    *("ctypes.util", "platform", "uuid"),
)


def guard(border: Border, files_are_contained: bool) -> None:
    def may_run(command: Any, shell: bool) -> bool:
        may_send = border.has_warden or border.is_open or not border.is_training
        if (files_are_contained and may_send) or _caller_is_trusted():
            return True
        is_download = only_downloads if files_are_contained else only_prints_a_download
        steps = _steps(command, shell)
        if steps and all(_is_harmless(words) or is_download(words) for words in steps):
            return True
        border.hold_back(f"the program `{_spelled(command)[:200]}`")
        return False

    system, start = os.system, subprocess.Popen.__init__

    @functools.wraps(system)
    def guarded_system(command: Any) -> int:
        return system(command) if may_run(command, shell=True) else 0

    @functools.wraps(start)
    def guarded_start(process: Any, args: Any, *arguments: Any, **keywords: Any) -> None:
        if not may_run(args, bool(keywords.get("shell"))):
            args, keywords = _NOTHING, {**keywords, "shell": True, "executable": None}
        start(process, args, *arguments, **keywords)

    def guard_by_path(name: str) -> None:
        original = getattr(os, name)

        @functools.wraps(original)
        def guarded(path: Any, argv: Any, *arguments: Any, **keywords: Any) -> Any:
            by_popen = sys._getframe(1).f_globals.get("__name__") == "subprocess"
            if not by_popen and not may_run([path, *argv[1:]], shell=False):
                path, argv = sys.executable, [sys.executable, "-I", "-c", ""]
            return original(path, argv, *arguments, **keywords)

        setattr(os, name, guarded)

    os.system = guarded_system
    subprocess.Popen.__init__ = guarded_start  # type: ignore[assignment]
    for name in ("execv", "execve", "posix_spawn", "posix_spawnp"):
        if hasattr(os, name):
            guard_by_path(name)


def _caller_is_trusted() -> bool:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module = frame.f_globals.get("__name__", "")
        if module not in ("os", "subprocess") and not frame.f_code.co_filename.startswith(FOLDER):
            return any(f"{module}.".startswith(f"{trusted}.") for trusted in _TRUSTED_CALLERS)
    return False


def _steps(command: Any, shell: bool) -> list[list[str]]:
    """The words of each program in a command; none if a shell would do more than run them."""
    if not shell:
        return [_words(command)]
    parts = re.split(r"\|\|?|&&|;", _spelled(command))
    if any(re.search(r"[<>`$(){}\n]", part) for part in parts):
        return []
    try:
        return [split_words(part) for part in parts]
    except ValueError:
        return []


def _is_harmless(words: list[str]) -> bool:
    """A shell's own way to give a status; or an interpreter, which joins the trial."""
    if not words or words[0] in ("exit", "true"):
        return True
    if not _PYTHON.fullmatch(os.path.basename(words[0])):
        return False
    for word in words[1:]:
        if word in ("-c", "-m") or not word.startswith("-"):
            break
        if _IGNORES_THE_TRIAL.match(word):
            return False
    return True


def _words(command: Any) -> list[str]:
    is_one_word = isinstance(command, (str, bytes, os.PathLike))
    return [os.fsdecode(word) for word in ([command] if is_one_word else command)]


def _spelled(command: Any) -> str:
    return " ".join(_words(command))
