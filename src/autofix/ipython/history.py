"""What ran in this kernel, and which of it to replay."""

import ast
import linecache
import re
import sys
import textwrap
import traceback
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Any

from autofix.report import pages

_LINE_MAGIC = "get_ipython().run_line_magic("
_OURS = re.compile(r"\s*(%((re)?load_ext )?autofix\b|$)")
_LEAST_LIKENESS = 0.6
DIED_IN_THE_REPLAY = "died in the replay, of no autograd fault"


@dataclass
class Replay:
    #: Each cell's source, by its number in the kernel.
    cells: dict[int, str]
    #: The cell whose error is to be explained, and whether the error's text is autograd's.
    suspect: int | None = None
    is_autograd: bool = False
    #: Why each of the other cells is not replayed.
    left_out: dict[int, str] = field(default_factory=dict)

    def leave_out(self, number: int, reason: str) -> None:
        del self.cells[number]
        self.left_out[number] = reason


class History:
    """Made when the extension is loaded, which is usually after the error."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._errors: dict[int, str] = {}
        self._cannot_be_replayed: set[int] = set()
        # Older IPythons keep only the latest error, so how earlier cells ended is not known.
        self._known_from = 0
        if not hasattr(shell.history_manager, "exceptions"):
            self._known_from = self._note_latest_error()
            shell.events.register("post_run_cell", self._note_result)

    def replay(self) -> Replay:
        """Of the cells that failed, only the latest that may have died in autograd is kept."""
        stored = getattr(self._shell.history_manager, "exceptions", {})
        errors = self._errors | {n: f"{e['ename']}: {e['evalue']}" for n, e in stored.items()}
        ran = self._sources()
        replay = Replay(dict(ran))
        failed = [n for n in ran if n in errors]
        succeeded = {n: source for n, source in ran.items() if n not in errors}
        current = [n for n in failed if _newer_version(ran[n], n, succeeded) is None]
        named = [n for n in current if pages.rules_raising(errors[n])]
        # PyTorch's texts change, so a trial decides on an error that is not known.
        unknown = [n for n in current if errors[n].startswith("RuntimeError")]
        replay.suspect, replay.is_autograd = max(named or unknown, default=None), bool(named)
        for number in failed:
            if number != replay.suspect:
                replay.leave_out(number, f"died of {errors[number].partition(':')[0]}")
        for number in [n for n in replay.cells if n < self._known_from]:
            newer = _newer_version(ran[number], number, {n: ran[n] for n in failed})
            if not self._parses(number):
                replay.leave_out(number, "died of SyntaxError")
            elif newer and (ran[newer] != ran[number] or newer != replay.suspect):
                replay.leave_out(number, f"looks like an earlier try at In [{newer}]")
        for number in self._cannot_be_replayed & replay.cells.keys():
            replay.leave_out(number, DIED_IN_THE_REPLAY)
        return replay

    def remember(self, replay: Replay) -> None:
        """So that the next replay does not run the set-up again only to meet the same deaths."""
        left_out = replay.left_out.items()
        self._cannot_be_replayed |= {
            number for number, why in left_out if why == DIED_IN_THE_REPLAY
        }

    def _sources(self) -> dict[int, str]:
        manager, sources = self._shell.history_manager, {}
        for number, raw in enumerate(manager.input_hist_raw):
            is_magic = manager.input_hist_parsed[number].startswith(_LINE_MAGIC)
            source = textwrap.dedent(raw)
            if is_magic and re.match(r"\w+(\s|$)", source):  # `ls`, without its percent sign
                source = f"%{source}"
            if source.strip() and not all(map(_OURS.match, source.strip().split("\n"))):
                sources[number] = source
        # The cell that is running has not ended, and calls autofix.
        if re.search(r"(?m)^\s*%autofix\b", manager.input_hist_raw[-1]):
            sources.pop(len(manager.input_hist_raw) - 1, None)
        return sources

    def _parses(self, number: int) -> bool:
        try:
            ast.parse(self._shell.history_manager.input_hist_parsed[number])
        except (SyntaxError, ValueError):
            return False
        return True

    def _note_result(self, result: Any) -> None:
        error = result and (result.error_before_exec or result.error_in_exec)
        if error and result.execution_count:
            self._errors[result.execution_count] = f"{type(error).__name__}: {error}"

    def _note_latest_error(self) -> int:
        """Returns the number of the first cell whose ending is known."""
        error = getattr(sys, "last_value", None)
        if error is None:
            return 0
        parsed = self._shell.history_manager.input_hist_parsed
        numbers = {source.strip(): number for number, source in enumerate(parsed)}
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if number := numbers.get("".join(linecache.getlines(frame.f_code.co_filename)).strip()):
                self._errors[number] = f"{type(error).__name__}: {error}"
                return number
        return len(parsed)


def _newer_version(source: str, number: int, cells: dict[int, str]) -> int | None:
    """The last later cell that reads like this one run again, perhaps after an edit."""
    words = re.findall(r"\w+", source)
    for later in sorted((n for n in cells if n > number), reverse=True):
        matcher = SequenceMatcher(None, words, re.findall(r"\w+", cells[later]), autojunk=False)
        if matcher.quick_ratio() > _LEAST_LIKENESS and matcher.ratio() > _LEAST_LIKENESS:
            return later
    return None
