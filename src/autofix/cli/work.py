"""From flags and configuration to library calls."""

import shlex
import sys
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from autofix import api
from autofix.cli import asking, output
from autofix.cli.arguments import Request
from autofix.cli.progress import Progress, progress
from autofix.config import with_flags
from autofix.errors import UsageError
from autofix.model.report import Report
from autofix.model.secrets import mask_secrets


@dataclass
class _Screen:
    """What the person at the terminal has been shown already."""

    progress: Progress = field(default_factory=Progress)
    has_question: bool = False


def run(request: Request) -> int:
    """Run the command, or if there is none, each configured one. Returns the exit code."""
    screen = _Screen()
    with output.preloading(request.format):
        reports = _reports(request, screen)
    return output.show(
        reports, request.format, asked=screen.has_question, on_screen=screen.progress.shown
    )


def _reports(request: Request, screen: _Screen) -> list[Report]:
    try:
        cwd = Path.cwd()
    except FileNotFoundError:
        raise UsageError("the working directory no longer exists") from None
    config, home = with_flags(cwd, request.flags)
    options = config.options
    commands, folder = ((request.command,), cwd) if request.command else (config.commands, home)
    if not commands:
        raise UsageError(
            "nothing to run: name a script (autofix train.py), "
            "or set `command` under [tool.autofix] in pyproject.toml"
        )
    if options.choose is not None and len(commands) > 1:
        raise UsageError("--choose answers one script's question: name that script")
    patch = None if request.patch_file is None else _read_patch(request.patch_file)
    showing_progress = ExitStack()

    def ask(report: Report) -> int | None:
        showing_progress.close()
        screen.has_question = True
        choice = asking.ask(report, screen.progress.shown)
        # The choice gets its long watch now.
        screen.progress = showing_progress.enter_context(progress(options.verbose))
        return choice

    def tell(stage: str) -> None:
        screen.progress.stage(stage)

    reports: list[Report] = []
    for words in commands:
        with showing_progress:
            screen.progress = showing_progress.enter_context(progress(options.verbose))
            shared: dict[str, Any] = {"cwd": folder, "options": options, "progress": tell}
            if request.apply and asking.has_terminal():
                shared["ask"] = ask
            try:
                if patch is None:
                    report = api.fix(
                        words,
                        apply=request.apply,
                        proposer=request.proposer,
                        diagnosed=screen.progress.diagnosed,
                        **shared,
                    )
                else:
                    report = api.check_patch(words, patch, **shared)
            except UsageError as error:
                if len(commands) == 1:
                    raise
                shown = mask_secrets(shlex.join(words), words)
                raise UsageError(f"`{shown}`: {error}{_written(reports)}") from None
            reports.append(replace(report, run=replace(report.run, command=words)).masked())
    return reports


def _written(reports: list[Report]) -> str:
    fixed = (shlex.join(report.run.command) for report in reports if report.status == "fixed")
    return "".join(f"\nThe fix for `{command}` was written before this." for command in fixed)


def _read_patch(name: str) -> bytes:
    if name == "-" and (sys.stdin is None or sys.stdin.isatty()):
        raise UsageError("--check-patch - reads a diff from a pipe: git diff | autofix ...")
    try:
        return sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read the patch {name}: {error.strerror}") from None
