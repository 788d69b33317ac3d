"""The program inside the sandbox.

Standard input holds one line of JSON and then the project as a tar. Standard output carries
one JSON object a line: any number of {"progress"}, then {"report"} or {"error"}. Beside
the report are its "exact_diffs", by the number of their choice, with 0 for the report's own.
"""

import json
import os
import resource
import sys
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import autofix
from autofix_service.sandbox.disk import DiskWatch
from autofix_service.sandbox.own_fix import as_diff


def main() -> None:
    channel = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)

    def send(**message: object) -> None:
        channel.write(json.dumps(message) + "\n")

    request = json.loads(sys.stdin.buffer.readline())
    _limit(request["rlimits"])
    disk = DiskWatch()
    try:
        _unpack(request["folder"])
        report = _run(request, lambda text: send(progress=text))
    except Exception as error:
        if complaint := disk.complaint():
            send(error=complaint)
        elif isinstance(error, autofix.UsageError):
            send(error=str(error))
        else:
            raise
        return
    # A full disk breaks runs, so it is the likely cause of any verdict that rests on a broken one.
    if report.status not in ("healthy", "fixable", "accepted") and (complaint := disk.complaint()):
        send(error=complaint)
    else:
        exact = {0: report.exact_diff} | {
            choice.number: choice.exact_diff for choice in report.choices
        }
        send(report=report.to_json(), exact_diffs=exact)


def _unpack(folder: str) -> None:
    try:
        with tarfile.open(fileobj=sys.stdin.buffer, mode="r|*") as project:
            project.extractall(filter="data")
        os.chdir(folder or ".")
    except (OSError, tarfile.TarError) as error:
        raise autofix.UsageError(f"The project could not be unpacked: {error}") from None
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)


def _limit(rlimits: dict[str, int]) -> None:
    # Set in here, the process limit counts this sandbox alone and not all of the user's.
    for name, value in rlimits.items():
        kind = getattr(resource, name)
        hard = resource.getrlimit(kind)[1]
        allowed = value if hard == resource.RLIM_INFINITY else min(value, hard)
        resource.setrlimit(kind, (allowed, allowed))


def _run(request: dict[str, Any], progress: Callable[[str], None]) -> autofix.Report:
    fields = {k: tuple(v) if isinstance(v, list) else v for k, v in request["options"].items()}
    options = autofix.Options(**fields)  # type: ignore[arg-type]
    if request["patch"] is None:
        return autofix.fix(request["command"], options=options, progress=progress)
    patch = as_diff(request["patch"].encode("latin-1"), request["command"], Path.cwd())
    return autofix.check_patch(request["command"], patch, options=options, progress=progress)


if __name__ == "__main__":
    main()
