"""How a trial ended, concluded from its keeper's account and the reports of its processes."""

import signal
from dataclasses import dataclass
from typing import Any, Literal

from autofix.model.advice import Advice
from autofix.target.launch.limits import SECONDS_TO_SET_UP, SECONDS_TO_TRAIN

Ending = Literal["finished", "stopped", "crashed", "timeout", "killed"]
Report = dict[str, Any]

_NOTES = {
    "mapped-cuda": "CUDA was mapped to the CPU",
    "skipped-magics": "the notebook's shell commands were skipped",
    "confined-launcher": "with no overlay, the launcher's own writes, such as `> log`, are refused",
    "skipped-cells": "cells that were never executed, or are tagged skip-execution, were skipped",
}
_UNWATCHED = (
    "no Python process with torch was seen. If the launcher sets PYTHONPATH, let it keep the old "
    "value: PYTHONPATH=src:$PYTHONPATH"
)


@dataclass(frozen=True, kw_only=True)
class Outcome:
    #: What the watcher produced.
    trace: dict[str, Any] | None = None
    #: "stopped": by the watcher. "killed": a signal, no memory, endless output, or `cancel`.
    ended: Ending = "finished"
    #: One sentence, unless the run finished or was stopped.
    reason: str = ""
    #: What would let the script get further.
    remedy: Advice | None = None
    #: The script's own traceback, or where it was when it was ended.
    traceback: str = ""
    #: The start of standard output.
    stdout: str = ""
    #: The end of standard error.
    stderr: str = ""
    #: The versions of Python and torch.
    python: str = ""
    torch: str = ""
    #: "cpu", or the GPU's name.
    device: str = "cpu"
    isolation: Literal["overlay", "interpreter"] = "interpreter"
    #: What was different from a plain run.
    notes: tuple[str, ...] = ()
    seconds: float = 0.0
    #: The peak resident size of the largest process, in bytes.
    peak_memory: int = 0
    #: How many seconds of the script it was spared by resuming from a parked copy.
    resumed_at: float = 0.0


def conclude(
    account: dict[str, Any], python: str, timeout: float | None, script: list[str] | None
) -> Outcome:
    """`script` is the process that earlier trials were about, if a launcher starts several."""
    reports = _before_fallout(account.get("reports", []))
    traced = (report for report in reports if report["trace"])
    best = min(traced, key=lambda report: _worth(report, script), default=None)
    if best and (missing := best["trace"].get("not_run")):  # a line has run if any process ran it
        others = [report["trace"]["not_run"] for report in reports if report["trace"]]
        best["trace"]["not_run"] = [e for e in missing if all(e in other for other in others)]
    notes = [note for mark, note in _NOTES.items() if mark in account.get("marks", ())]
    if account.get("launcher") and not account["torch"]:
        notes.append(_UNWATCHED)
    ended, reason, traceback = _ending(account, reports, python, timeout)
    return Outcome(
        trace=best["trace"] if best else None,
        ended=ended,
        reason=reason,
        remedy=_remedy(ended, reason, reports),
        traceback=traceback,
        stdout=account.get("stdout", ""),
        stderr=account.get("stderr", ""),
        python=account.get("python", ""),
        torch=account.get("torch", ""),
        device=next((report["gpu"] for report in reports if report["gpu"]), "cpu"),
        isolation=account.get("isolation", "interpreter"),
        notes=tuple(notes),
        seconds=account.get("seconds", 0.0),
        peak_memory=account.get("peak_memory", 0),
        resumed_at=account.get("resumed_at", 0.0),
    )


def faulty_script(account: dict[str, Any]) -> list[str] | None:
    """The arguments of a process that met an autograd fault, if any did."""
    reports = account.get("reports", [])
    return next((r["argv"] for r in reports if r["trace"] and r["trace"].get("fault")), None)


def _before_fallout(reports: list[Report]) -> list[Report]:
    """In order of time, without the crashes that follow when a stopped rank leaves its group."""
    kept: list[Report] = []
    for report in sorted(reports, key=lambda report: report["time"]):
        if not (report["ended"] == "crashed" and any(r["ended"] == "stopped" for r in kept)):
            kept.append(report)
    return kept


def _worth(report: Report, script: list[str] | None) -> tuple[int, ...]:
    """Least is best. A patch must be judged on the script that had the fault, not on another."""
    passes, argv = len(report["trace"].get("passes", ())), report["argv"]
    # Arguments may change from run to run, as a date in a folder's name does.
    is_another = (argv[:1] != script[:1], argv != script) if script else ()
    return report["trace"].get("fault") is None, *is_another, passes == 0, report["rank"], -passes


def _ending(
    account: dict[str, Any], reports: list[Report], python: str, timeout: float | None
) -> tuple[Ending, str, str]:
    limit, code, stack = account.get("limit"), account.get("code", 0), account.get("stack", "")
    if limit == "cancelled":
        return "killed", "the run was cancelled", ""
    if limit == "lost":
        return "killed", "the run was killed from outside, perhaps for lack of memory", ""
    if limit == "output":
        return "killed", "the script printed endless output and was stopped", ""
    stops = [report for report in reports if report["ended"] == "stopped"]
    explain_the_wait = any(report["trace"].get("fault") or "held_up" in report for report in stops)
    if stops and (limit != "time" or explain_the_wait):
        return "stopped", "", ""
    # The first to fail is the cause: a launcher only passes its worker's failure on.
    failure = next((report for report in reports if report["ended"] in ("crashed", "killed")), None)
    if limit == "time" and not (failure and failure["main"]):
        if timeout is not None:
            reason = f"the script did not end within the time limit of {timeout:g} s"
        elif "training" in account["marks"]:
            reason = f"the script did not end within {SECONDS_TO_TRAIN:g} s of starting to train"
        else:
            reason = f"the script did not start to train within {SECONDS_TO_SET_UP:g} s"
        return "timeout", f"{reason}: it hangs, or needs more time", stack
    # A shell script hides a failure when it goes on, or pipes the output through `tee`.
    launcher = account.get("launcher")
    if failure and (code != 0 or limit or launcher):
        return failure["ended"], failure["reason"], failure["traceback"]
    if code < 0:
        return "killed", _death(-code), stack
    if code > 0 and launcher and account["held_back"] and reports:
        return "stopped", "", ""  # Its training ended well, and then its upload did not.
    if code > 0 and launcher:
        return "crashed", f"{launcher} ended with exit status {code}", stack
    if code > 0:
        return "crashed", f"the script ended {python} with exit status {code}", stack
    if launcher and stack:
        return "killed", f"a Python process that {launcher} started died", stack
    return "finished", "", ""


def _remedy(ended: Ending, reason: str, reports: list[Report]) -> Advice | None:
    if ended == "timeout":
        return Advice("allow-more-time")
    own = (report for report in reports if reason and report.get("reason") == reason)
    return next((Advice(*report["remedy"]) for report in own if report.get("remedy")), None)


def _death(number: int) -> str:
    name = next((known.name for known in signal.Signals if known == number), f"signal {number}")
    return {
        "SIGABRT": "the script aborted (SIGABRT)",
        "SIGSEGV": "the script died of a segmentation fault (SIGSEGV)",
        "SIGKILL": "the script was killed (SIGKILL), most likely for running out of memory",
    }.get(name, f"the script was killed by {name}")
