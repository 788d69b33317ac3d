"""The library calls behind every front end.

This module starts the script's first run before it loads the rules and libcst, so that they load
while the training interpreter imports torch.
"""

import ast
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from autofix.errors import Cancelled, UsageError
from autofix.model.secrets import mask_secrets
from autofix.options import LONGEST_TIMEOUT, Options
from autofix.proposer.asking import Proposer
from autofix.report import wording
from autofix.target.launch.limits import SECONDS_TO_TRAIN
from autofix.trials import Runner
from autofix.trials.warm import WarmRuns

if TYPE_CHECKING:
    from autofix.model.report import Report
    from autofix.review.proposing import Take
    from autofix.source.project import Project
    from autofix.trials.runs import Trials

Progress = Callable[[str], None]


def fix(
    command: Sequence[str],
    *,
    cwd: str | os.PathLike[str] | None = None,
    apply: bool = False,
    options: Options | None = None,
    progress: Progress | None = None,
    ask: Callable[["Report"], int | None] | None = None,
    proposer: str | Sequence[str] | None = None,
    cancel: threading.Event | None = None,
    notebook: bytes | None = None,
    diagnosed: Callable[["Report"], None] | None = None,
    warm: WarmRuns | None = None,
) -> "Report":
    """Run a training command, find its autograd faults, and verify a patch for them.

    `command` is what follows `python`, or a console command. The patch is written only with
    `apply`, and only if all of it is verified. `ask` is given a report with a question, and
    returns the number of a choice, or None. `proposer` is a command that is asked for a patch
    where the rules have none. `diagnosed` is given a report with the fault alone, before any patch
    is tried. Raises UsageError for input that cannot be used.
    """
    options = options or Options()
    if options.unchanged:
        raise UsageError("`unchanged` is a claim about a patch, and only check_patch takes one")
    patience = options.timeout or SECONDS_TO_TRAIN
    outsider = None if proposer is None else Proposer(proposer, patience, cancel)
    with _opened(command, cwd, options, progress, cancel, notebook, warm) as (project, trials):
        trials.start_first(project)
        from autofix.outcomes.mending import mend

        def tell_diagnosis(report: "Report") -> None:
            report = _completed(report, project, trials, options)
            if diagnosed is not None:
                diagnosed(report)
            trials.progress(wording.diagnosis(report.findings[0]))

        mending = mend(command, project, trials, options, tell_diagnosis)
        take: Take = mending.take
        if outsider is not None:
            from autofix.review.proposing import consult

            take = consult(outsider, mending, command, project, trials, options)
        report, patched = take(options.choose)
        if report.question and ask is not None:
            report, patched = take(ask(_completed(report, project, trials, options)))
        report = _completed(report, project, trials, options)
    if cancel is not None and cancel.is_set():
        raise Cancelled
    if apply and patched is not None:
        patched.write()
        return replace(report, status="fixed")
    return report


def check_patch(
    command: Sequence[str],
    patch: bytes | str,
    *,
    cwd: str | os.PathLike[str] | None = None,
    options: Options | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
    notebook: bytes | None = None,
    warm: WarmRuns | None = None,
) -> "Report":
    """Judge a unified diff, which the files may already hold, by how the patched script trains."""
    options = options or Options()
    data = patch.encode("utf-8", "surrogateescape") if isinstance(patch, str) else patch
    with _opened(command, cwd, options, progress, cancel, notebook, warm) as (project, trials):
        before, after = project.with_patch(data)
        trials.start_first(before)
        from autofix.review.reviewing import review

        return _completed(review(command, before, after, trials, options), before, trials, options)


def mended_cells(name: str, notebook: bytes, diff: str, *, cwd: Path) -> dict[int, str]:
    """The new source of each cell that a report's diff changes in a notebook given as bytes."""
    from autofix.report.diffs import diff_name, file_diffs
    from autofix.source.project import Project

    project = Project(cwd)
    project.imagine(name, notebook)
    if not (own := "".join(piece for piece in file_diffs(diff) if diff_name(piece) == name)):
        return {}
    _, after = project.with_patch(own.encode())
    return {int(unit.rpartition("#")[2]): after.text(unit) for unit in after.changed()}


def _completed(
    report: "Report", project: "Project", trials: "Trials", options: Options
) -> "Report":
    from autofix.source.excerpts import with_excerpts

    notes = (*report.run.notes, *trials.habits.held_back_notes)
    run = replace(report.run, notes=notes, held_back=tuple(trials.habits.held_back))
    return with_excerpts(replace(report, strict=options.strict, run=run), project).masked(
        os.environ
    )


@contextmanager
def _opened(
    command: Sequence[str],
    cwd: str | os.PathLike[str] | None,
    options: Options,
    progress: Progress | None,
    cancel: threading.Event | None,
    notebook: bytes | None,
    warm: WarmRuns | None,
) -> Iterator[tuple["Project", "Trials"]]:
    root = Path(cwd or os.getcwd())
    if options.until_error and options.timeout is None:
        options = replace(options, timeout=LONGEST_TIMEOUT)
    open_runner = Runner if warm is None else warm.runner
    with _masking_errors(command), open_runner(command, root, options, cancel, notebook) as runner:
        from autofix.source.project import Project
        from autofix.trials.runs import Trials

        project = Project(root, options.exclude)
        project.started()
        if notebook is not None:
            project.imagine(command[0], notebook)
        if runner.entry is not None:
            project.allow(runner.entry.parent)
            if runner.entry.suffix != ".ipynb":  # Only a trial knows which cells must parse.
                _require_python(project, runner.entry)
        trials = Trials(runner, options, partial(_tell, progress, command))
        trials.progress("running the script under the probe")
        yield project, trials


@contextmanager
def _masking_errors(command: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        error.args = (mask_secrets(str(error), command),)
        raise


def _tell(progress: Progress | None, command: Sequence[str], stage: str) -> None:
    if progress is not None:
        progress(mask_secrets(stage, command))


def _require_python(project: "Project", entry: Path) -> None:
    for unit in project.units(entry):
        text = project.parseable(unit)
        try:
            compile(text, unit, "exec", ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, True)
        except (SyntaxError, ValueError) as error:
            import libcst  # it reads the syntax of newer Pythons too

            try:
                libcst.parse_module(text)
            except (libcst.ParserSyntaxError, libcst.CSTValidationError):
                where = project.locate(unit, getattr(error, "lineno", None) or 1)
                reason = getattr(error, "msg", error)
                raise UsageError(
                    f"{where.path}, line {where.line}, is not valid Python: {reason}"
                ) from None
