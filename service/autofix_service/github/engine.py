"""How the bot runs autofix. The App has a sandbox for that, and the Action its workspace."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

import autofix
from autofix_service.github.clone import Clone

Command = tuple[str, ...]


class Engine(Protocol):
    def __call__(
        self, command: Command, options: autofix.Options, patch: bytes | None = None
    ) -> autofix.Report:
        """`autofix.fix`, or with a patch `autofix.check_patch`, on one commit's files."""


#: Lays out the files of a commit and runs autofix there. The last argument raises Superseded once
#: the result is no longer wanted.
Runner = Callable[[Clone, str, Callable[[], None]], AbstractContextManager[Engine]]


def inconclusive(reason: object) -> autofix.Report:
    return autofix.Report(status="inconclusive", summary=str(reason))


def report_of(
    engine: Engine, command: Command, options: autofix.Options, patch: bytes | None = None
) -> autofix.Report:
    """A command that cannot be run has a report too."""
    try:
        return engine(command, options, patch).masked()
    except autofix.UsageError as error:
        return inconclusive(error)


def only_misses_lines(checked: autofix.Report) -> bool:
    """Whether all that stands against a patch is that the command does not run all of it."""
    failed = [check.name for check in checked.verification.checks if check.ran and not check.passed]
    return checked.status == "inconclusive" and failed == ["changed lines ran"]
