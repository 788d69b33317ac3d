"""The real command over an engine that answers at once. The script's name chooses the answer."""

import json
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path

import autofix
from autofix import api
from autofix.cli import main

WARNING = autofix.Finding(
    rule="kept-graph", severity="warning", message="", cause=autofix.Location(path="t.py", line=1)
)


def fix(
    command,
    *,
    cwd,
    options,
    progress,
    apply=False,
    patch=b"",
    ask=None,
    proposer=None,
    diagnosed=None,
):
    name = Path(command[0]).stem
    if progress:
        progress(f"watching {command[0]}")
    if name == "hang":
        if diagnosed:
            diagnosed(autofix.Report(status="unfixed", findings=(WARNING,)))
        try:
            print("running", flush=True)
            time.sleep(60)
        finally:
            print("cleaned up")
    if name == "bug":
        raise KeyError("oops")
    if name == "missing":
        raise autofix.UsageError(f"{command[0]}: no such file")
    if name == "slow":
        while not Path("seen").exists():
            time.sleep(0.01)
    status = name if name in ("healthy", "unfixed", "inconclusive") else "fixable"
    report = autofix.Report(status="fixed" if apply and status == "fixable" else status)
    asked = {"command": command, "cwd": str(cwd), "patch": patch.decode(), **asdict(options)}
    asked["proposer"] = proposer
    diff = "-caf\udce9\r\n" if status == "fixable" else ""
    if name == "warned":
        return autofix.Report(status="healthy", findings=(WARNING,), strict=options.strict)
    return replace(report, strict=options.strict, summary=json.dumps(asked), diff=diff)


if __name__ == "__main__":
    api.fix = fix
    api.check_patch = lambda command, patch, **rest: fix(command, patch=patch, **rest)
    main(sys.argv[1:])
