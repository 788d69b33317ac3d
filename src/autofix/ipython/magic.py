"""The `%autofix` magic. It takes the command's options, and runs everything in trial processes."""

import json
import os
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from IPython.core.error import UsageError as MagicError

from autofix import api
from autofix.cli.arguments import Request, parse
from autofix.cli.progress import Progress
from autofix.config import with_flags
from autofix.errors import UsageError
from autofix.ipython import output
from autofix.ipython.history import DIED_IN_THE_REPLAY, History, Replay
from autofix.model.report import Report
from autofix.report.wording import KERNEL_CELLS
from autofix.target.system.words import split_words
from autofix.trials.warm import WarmRuns

_CHANGES_FOLDER = re.compile(r"(?m)^\s*%?(cd|pushd)\s|\bchdir\(")
_MOST_REPLAYS = 6
_warm = WarmRuns()


def load_ipython_extension(shell: Any) -> None:
    history = History(shell)

    def autofix(line: str) -> None:
        """Find the autograd fault in the cells that ran, and offer them mended.

        The cells are replayed in other processes, so the kernel stays as it is. `%autofix --help`
        lists the options, and `%autofix train.py` looks at a script instead.
        """
        try:
            request = parse(_words(line))
            if isinstance(request, str):
                print(request, end="")
            elif request.command:
                _examine_script(shell, request)
            else:
                _examine_cells(shell, request, history)
        except UsageError as error:
            raise MagicError(str(error)) from None

    shell.register_magic_function(autofix, "line")


def _words(line: str) -> list[str]:
    try:
        return split_words(line, comments=True)
    except ValueError as error:
        raise UsageError(f"cannot split the options into words: {str(error).lower()}") from None


def _examine_script(shell: Any, request: Request) -> None:
    with output.progress(shell) as progress:
        report = _run(request, request.command, Path.cwd(), progress, None)
    output.show(report, request, {})


def _examine_cells(shell: Any, request: Request, history: History) -> None:
    replay = history.replay()
    if not replay.cells:
        raise UsageError("no cell has run here that could be replayed; run your training first")
    # A `%cd` is replayed too, and must start from where it did.
    moves = any(map(_CHANGES_FOLDER.search, replay.cells.values()))
    folder = Path(shell.starting_dir if moves else os.getcwd())
    with output.progress(shell) as progress:
        report, notebook = _replayed(request, replay, folder, progress)
    if report.status != "inconclusive":
        history.remember(replay)
    mended = {}
    if report.status in ("fixable", "fixed"):
        diff = report.exact_diff or report.diff
        mended = api.mended_cells(KERNEL_CELLS, notebook, diff, cwd=folder)
    output.show(report, request, mended)
    if request.format == "text":
        output.offer(shell, mended)


def _replayed(
    request: Request, replay: Replay, folder: Path, progress: Progress
) -> tuple[Report, bytes]:
    """The report and its notebook. A cell that cannot run outside the kernel is left out."""
    tries = []
    for _ in range(_MOST_REPLAYS):
        notebook = _notebook(replay.cells)
        report = _run(request, (KERNEL_CELLS,), folder, progress, notebook)
        tries.append((_in_the_kernels_terms(report, replay), notebook))
        dead = _dead_cell(report)
        is_needed = (dead == replay.suspect and replay.is_autograd) or len(replay.cells) == 1
        if dead is None or dead not in replay.cells or is_needed:
            break
        replay.leave_out(dead, DIED_IN_THE_REPLAY)
    # If leaving cells out led nowhere, the first death is the one that explains the rest.
    return tries[0] if report.status == "inconclusive" else tries[-1]


def _run(
    request: Request,
    command: tuple[str, ...],
    folder: Path,
    progress: Progress,
    notebook: bytes | None,
) -> Report:
    config, _ = with_flags(folder, {"python": sys.executable} | request.flags)
    shared: dict[str, Any] = {"options": config.options, "notebook": notebook, "warm": _warm}
    shared["progress"] = progress.stage
    if request.patch_file is None:
        return api.fix(
            command,
            cwd=folder,
            apply=request.apply,
            proposer=request.proposer,
            diagnosed=progress.diagnosed,
            **shared,
        )
    try:
        patch = Path(request.patch_file).read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read the patch {request.patch_file}: {error.strerror}") from None
    return api.check_patch(command, patch, cwd=folder, **shared)


def _notebook(cells: dict[int, str]) -> bytes:
    """Empty cells fill the gaps, so that a cell's number is the one that the kernel gave it."""
    sources = (cells.get(number, "") for number in range(1, max(cells) + 1))
    blank: dict[str, Any] = {"metadata": {}, "outputs": [], "execution_count": None}
    code = [
        {"cell_type": "code", **blank, "source": source.splitlines(keepends=True)}
        for source in sources
    ]
    content = {"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": code}
    return json.dumps(content, indent=1).encode()


def _dead_cell(report: Report) -> int | None:
    """The cell in which the replay died, unless an autograd fault lies there too."""
    frame = re.search(rf'{re.escape(KERNEL_CELLS)}#(\d+)"', report.run.traceback)
    places = (place for finding in report.findings for place in (finding.cause, *finding.related))
    if frame is None or int(frame[1]) in {place.cell for place in places}:
        return None
    return int(frame[1])


def _in_the_kernels_terms(report: Report, replay: Replay) -> Report:
    notes = [f"replayed In [{_ranges(list(replay.cells))}]"]
    notes += [f"left out In [{n}], which {why}" for n, why in sorted(replay.left_out.items())]
    run = replace(report.run, command=(), notes=(*notes, *report.run.notes))
    if report.status == "healthy" and replay.is_autograd:
        summary = (
            f"In [{replay.suspect}] died of an autograd error that the replay did not meet. If it "
            "comes late, try --until-error. If it came from a cell that was left out, restart the "
            "kernel and run the cells again."
        )
        return replace(report, status="inconclusive", summary=summary, run=run)
    return replace(report, run=run)


def _ranges(numbers: list[int]) -> str:
    firsts = [n for n in numbers if n - 1 not in numbers]
    lasts = [n for n in numbers if n + 1 not in numbers]
    pairs = zip(firsts, lasts, strict=True)
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in pairs)
