"""Run autofix in the sandbox, and treat all that comes back as hostile."""

import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from autofix import Options, Report
from autofix_service import archives
from autofix_service.errors import JobError
from autofix_service.patches import patched_paths
from autofix_service.sandbox.process import run_confined
from autofix_service.sandbox.walls import job_python
from autofix_service.sandbox.watchdog import rlimits
from autofix_service.settings import Settings

MAX_EVENTS = 1000
#: The engine gives three at most. Each is checked outside the sandbox, where no limit holds.
_MOST_CHOICES = 10
_DRIVER = (sys.executable, "-I", "-m", "autofix_service.sandbox.driver")
_MALFORMED = "The job sent back something that is not a report."


def run_autofix(
    settings: Settings,
    project: Path | bytes,
    command: Sequence[str],
    *,
    folder: str = "",
    options: Options | None = None,
    patch: bytes | None = None,
    gpu: bool = False,
    progress: Callable[[str], None] | None = None,
    cancelled: Callable[[], bool] | None = None,
) -> Report:
    """Look for a fix, or judge `patch`, in a copy of `project`: a folder or a checked tar.

    It runs in the project's `folder`, and the report's paths start there.
    Raises JobError if there is no report to give, and Cancelled once `cancelled` says so.
    """
    try:
        archive = archives.from_folder(settings, project) if isinstance(project, Path) else project
    except archives.BadProject as error:
        raise JobError(str(error)) from None
    request = {
        "command": list(command),
        "folder": folder,
        "options": asdict(options or Options()) | {"python": job_python(settings)},
        "patch": None if patch is None else patch.decode("latin-1"),
        "rlimits": rlimits(settings, gpu=gpu),
    }
    inbox = Inbox(progress)
    ending = run_confined(
        settings,
        _DRIVER,
        stdin=(json.dumps(request).encode(), b"\n", archive),
        on_line=inbox.receive,
        cancelled=cancelled,
        gpu=gpu,
    )
    if inbox.report is None:
        raise JobError(f"autofix ended with code {ending.code} and no report.\n{ending.errors}")
    if len(inbox.report.choices) > _MOST_CHOICES:
        raise JobError(_MALFORMED)
    for choice in inbox.report.choices:
        require_edits_within(choice.exact_diff or choice.diff, archive, folder)
    try:
        require_edits_within(inbox.report.exact_diff or inbox.report.diff, archive, folder)
    except JobError:
        if patch is None:
            raise
        # A judged patch may add or remove files. The caller then gets back their own text.
        return replace(inbox.report, diff=patch.decode("utf-8", "surrogateescape"), exact_diff="")
    return inbox.report


def require_edits_within(diff: str, archive: bytes, folder: str = "") -> None:
    if not diff:
        return
    files = archives.regular_files(archive)
    prefix = f"{folder}/" if folder else ""
    if strays := [path for path in patched_paths(diff) if prefix + path not in files]:
        raise JobError(f"The job's patch changes {min(strays)!r}, which is not a project file.")


def _with_exact_diffs(report: Report, diffs: object) -> Report:
    if not isinstance(diffs, dict) or not all(isinstance(diff, str) for diff in diffs.values()):
        raise JobError(_MALFORMED)
    choices = tuple(
        replace(choice, exact_diff=diffs.get(str(choice.number), "")) for choice in report.choices
    )
    return replace(report, exact_diff=diffs.get("0", ""), choices=choices)


class Inbox:
    """Reads the driver's lines. The script shares the driver's user, so it can write them too."""

    def __init__(self, progress: Callable[[str], None] | None) -> None:
        self.report: Report | None = None
        self._progress = progress
        self._events = 0

    def receive(self, line: bytes) -> None:
        try:
            message = json.loads(line)
            if isinstance(message, dict) and "report" in message:
                self.report = _with_exact_diffs(
                    Report.from_json(message["report"]), message.get("exact_diffs", {})
                )
                return
        except (ValueError, OverflowError, RecursionError):
            raise JobError(_MALFORMED) from None
        match message:
            case {"progress": str(text)}:
                self._events += 1
                if self._progress and self._events <= MAX_EVENTS:
                    self._progress(text[:500])
            case {"error": str(text)}:
                raise JobError(text[:4000])
            case _:
                raise JobError(_MALFORMED)
