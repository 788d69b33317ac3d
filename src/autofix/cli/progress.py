"""What is shown while autofix works. The live line is drawn by hand, as rich loads slowly."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import cycle

from autofix.cli import streams
from autofix.model.report import Report
from autofix.report.wording import one_line

_CLEAR = "\r\x1b[K"


class Progress:
    """Shows nothing as it comes. A diagnosis is shown if the work is interrupted."""

    def __init__(self) -> None:
        self._diagnosis: Report | None = None
        #: The diagnosis, if it stands on the screen.
        self.shown = ""

    def stage(self, message: str) -> None:
        pass

    def diagnosed(self, report: Report) -> None:
        self._diagnosis = report

    def show_diagnosis(self) -> None:
        from autofix.report import text

        if self._diagnosis is not None and not self.shown:
            colour = streams.wants_colour() and streams.is_terminal(sys.stderr)
            self.shown = text.render_faults(self._diagnosis, colour=colour)
            streams.draw(self.shown)


class _Log(Progress):
    """The script's own output would break up a live line."""

    def stage(self, message: str) -> None:
        streams.say(f"autofix: {message}")


class _Live(Progress):
    def __init__(self) -> None:
        super().__init__()
        self.line = _Line()

    def stage(self, message: str) -> None:
        self.line.update(message)

    def diagnosed(self, report: Report) -> None:
        super().diagnosed(report)
        with self.line.drawing:
            streams.draw(_CLEAR)
            self.show_diagnosis()


@contextmanager
def progress(verbose: bool) -> Iterator[Progress]:
    is_live = not verbose and streams.is_terminal(sys.stderr)
    display = _Live() if is_live else _Log() if verbose else Progress()
    try:
        with ExitStack() as ending:
            if isinstance(display, _Live):
                display.line.start()
                ending.callback(display.line.finish)
            yield display
    except KeyboardInterrupt:
        display.show_diagnosis()
        raise


class _Line(threading.Thread):
    def __init__(self) -> None:
        super().__init__(daemon=True)
        self._message = "starting"
        self._finished = threading.Event()
        self.drawing = threading.Lock()

    def update(self, message: str) -> None:
        self._message = one_line(message)

    def finish(self) -> None:
        self._finished.set()
        self.join()
        streams.draw(_CLEAR)

    def run(self) -> None:
        start = time.monotonic()
        for spinner in cycle("|/-\\"):
            line = f"{spinner} {time.monotonic() - start:.0f}s {self._message}"
            with self.drawing:
                streams.draw(_CLEAR + _fitted(line))
            if self._finished.wait(0.1):
                return


def _fitted(line: str) -> str:
    """A line that wrapped could not be erased. No character takes more than two cells."""
    try:
        room = (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1
    except OSError:
        room = 79
    line = line.encode(sys.stderr.encoding, "replace").decode(sys.stderr.encoding)
    for length, character in enumerate(line):
        room -= 1 if character.isascii() else 2
        if room < 0:
            return line[:length]
    return line
