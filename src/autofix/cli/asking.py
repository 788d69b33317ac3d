"""Put a question to the person at the terminal."""

import sys

from autofix.cli import streams
from autofix.model.report import Report


def has_terminal() -> bool:
    return all(map(streams.is_terminal, (sys.stdin, sys.stdout, sys.stderr)))


def ask(report: Report, shown: str) -> int | None:
    """The number of the choice to take; None to leave the files alone."""
    from autofix.report import text

    streams.draw(text.render_question(report, colour=streams.wants_colour()).removeprefix(shown))
    numbers = [str(choice.number) for choice in report.choices]
    while True:
        streams.draw(f"\nWrite which choice? [{'/'.join(numbers)}, or Enter for none] ")
        answer = sys.stdin.readline().strip()
        if not answer or answer in numbers:
            streams.draw("\n")
            return int(answer) if answer else None
