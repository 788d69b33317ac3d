"""Put the exception that ended a script into one sentence and a traceback of its own frames."""

from __future__ import annotations

import errno
import os
import sys
import traceback
from types import FrameType
from typing import Any

from . import code_map
from .origins import is_project_file
from .stacks import is_ours

#: What a wrong edit raises.
_MISTAKES = (
    AssertionError,
    AttributeError,
    IndexError,
    KeyError,
    NameError,
    RuntimeError,
    TypeError,
    UnboundLocalError,
    ValueError,
    ZeroDivisionError,
)


class BadInput(BaseException):
    """The command cannot be run as given. The host raises it as a UsageError."""


def is_success(error: BaseException | None) -> bool:
    """Whether the script ended of its own accord, as opposed to printing its --help."""
    if isinstance(error, SystemExit):
        return error.code in (None, 0) and _argparse_frame(error) is None
    return error is None


def describe(error: BaseException) -> dict[str, Any]:
    text, _, more = str(error).strip().partition("\n")
    if text.endswith(":") and more.strip():  # It only introduces the next line.
        text += " " + more.strip().partition("\n")[0]
    text = text if len(text) <= 300 else text[:300].rsplit(" ", 1)[0] + " [...]"
    headline = f"{type(error).__name__}: {text}" if text else type(error).__name__
    ended, reason = "crashed", f"the script raised {headline}"
    remedy: list[str] = []  # the fields of a `model.advice.Advice`
    if _is_out_of_memory(error):
        ended, reason = "killed", f"the script ran out of memory ({headline})"
    elif isinstance(error, ModuleNotFoundError) and error.name:
        reason = f"the script imports {error.name}, which is not installed for {sys.executable}"
        remedy = ["add-a-module", error.name]
    elif isinstance(error, ImportError):
        reason = f"an import failed under {sys.executable}: {text}"
    elif isinstance(error, EOFError) and _reads_a_line(error):
        reason = "the script calls input(), and a trial has no keyboard to read from"
    elif isinstance(error, SystemExit):
        reason = _exit_reason(error, text)
        remedy = ["give-arguments"] if error.code and _argparse_frame(error) else []
    elif isinstance(error, OSError) and error.errno in (errno.EOVERFLOW, errno.EROFS):
        reason += "; if it can write there in a plain run, try AUTOFIX_ISOLATION=interpreter"
    return {
        "ended": ended,
        "reason": reason,
        "remedy": remedy,
        "traceback": own_traceback(error),
        "may_come_of_a_fork": not _is_a_mistake_in_the_project(error),
    }


def _is_a_mistake_in_the_project(error: BaseException) -> bool:
    """Any other error may be a library's that cannot bear a fork, as an open database's."""
    frames = (frame for frame in reversed(_frames(error)) if not is_ours(frame.f_code.co_filename))
    for frame in frames:
        if frame.f_globals.get("__name__", "").partition(".")[0] != "torch":
            return type(error) in _MISTAKES and is_project_file(frame.f_code.co_filename)
    return type(error) in _MISTAKES


def _is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    # The CPU allocator's failure has no type of its own.
    return isinstance(error, RuntimeError) and "DefaultCPUAllocator" in str(error)


def _reads_a_line(error: EOFError) -> bool:
    in_getpass = any(frame.f_globals.get("__name__") == "getpass" for frame in _frames(error))
    return in_getpass or "reading a line" in str(error)


def _exit_reason(error: SystemExit, text: str) -> str:
    frame = _argparse_frame(error)
    if frame is None:
        how = f"with status {error.code}" if isinstance(error.code, int) else f"saying: {text}"
        return f"the script exited {how}"
    message = str(frame.f_locals.get("message") or "").strip().rpartition("error: ")[2]
    if not message:
        return "the script printed its help or version and exited"
    return f"the script rejected its arguments ({message})"


def _argparse_frame(error: BaseException) -> FrameType | None:
    frames = _frames(error)[-1:]
    return next(
        (f for f in frames if os.path.basename(f.f_code.co_filename) == "argparse.py"), None
    )


def _frames(error: BaseException) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_tb(error.__traceback__)]


def own_traceback(error: BaseException) -> str:
    summary = traceback.TracebackException.from_exception(error)
    pending: list[tuple[Any, Any]] = [(summary, error)]
    for link, raised in pending:
        link.stack[:] = _own_frames(link.stack, raised)
        links = [link.__cause__, link.__context__, *(getattr(link, "exceptions", None) or ())]
        errors = [raised.__cause__, raised.__context__, *getattr(raised, "exceptions", ())]
        pending += [pair for pair in zip(links, errors) if pair[0] is not None]
    return "".join(summary.format())[-(1 << 16) :]


def _own_frames(stack: traceback.StackSummary, error: BaseException) -> list[Any]:
    """As a cold run of plain Python would show them."""
    entries = zip(stack, (frame.f_code for frame in _frames(error)))
    own = [(entry, code) for entry, code in entries if not is_ours(entry.filename)]
    frames = []
    for (entry, code), is_shown in zip(own, code_map.shown([code for _, code in own])):
        if code_map.is_outdated(code):
            line = code_map.moved(code, (entry.lineno, None))[0]
            entry = traceback.FrameSummary(entry.filename, line, entry.name)
        if is_shown:
            frames.append(entry)
    return frames
