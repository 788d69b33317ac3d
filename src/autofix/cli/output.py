"""Print the result."""

import json
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Literal

from autofix.cli import streams
from autofix.model.report import Report
from autofix.report import advice
from autofix.report.formats import Format, render
from autofix.report.merge import merge


@contextmanager
def preloading(format: Format | Literal["diff"]) -> Iterator[None]:
    """Import rich while the script runs, but not before the engine has had time to start it."""
    timer = threading.Timer(1.0, import_module, ["autofix.report.text"])
    if format == "text":
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def show(
    reports: list[Report], format: Format | Literal["diff"], *, asked: bool, on_screen: str
) -> int:
    """Print one report for each command, and return the exit code.

    If the user was `asked`, the faults and the choices are on the screen already. `on_screen` is a
    diagnosis that was shown early.
    """
    whole, several = merge(reports), len(reports) > 1
    if format == "diff":
        streams.emit(whole.patch)
        if several or whole.status not in ("fixable", "fixed"):
            streams.say(f"autofix: {whole.status}: {whole.summary}")
        remarks = (*advice.sentences(whole), advice.question(whole), advice.on_warnings(whole))
        for remark in filter(None, remarks):
            streams.say(remark)
    elif format == "text":
        from autofix.report import text

        rendered = text.render_answer if asked and not several else text.render
        shown = [rendered(report, colour=streams.wants_colour()) for report in reports]
        if not several and streams.is_terminal(sys.stdout):
            shown[0] = shown[0].removeprefix(on_screen)
        if several:
            shown.append(text.render_total(whole, colour=streams.wants_colour()))
        streams.emit(f"\n{'=' * 40}\n\n".join(shown))
    elif format == "json" and several:
        each = [report.to_json() for report in reports]
        streams.emit(json.dumps(whole.to_json() | {"reports": each}, indent=2) + "\n")
    else:
        # These are files and protocols, so they are UTF-8 whatever the locale.
        parts = [whole] if format == "sarif" else reports
        streams.emit("\n".join(render(report, format) for report in parts).encode())
    return whole.exit_code
