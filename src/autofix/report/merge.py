"""One report for several commands."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from autofix.model.report import Report, Status
from autofix.report.diffs import diff_name, file_diffs

_WORST_FIRST: list[Status] = [
    "rejected",
    "unfixed",
    "inconclusive",
    "fixable",
    "fixed",
    "accepted",
    "healthy",
]


def merge(reports: Sequence[Report]) -> Report:
    """The worst report, with every command's findings and every patch that fits with the rest."""
    worst = min(reports, key=lambda report: _WORST_FIRST.index(report.status))
    if len(reports) == 1:
        return worst
    # Each file's diff as it is shown, and as it is applied.
    pieces: list[tuple[str, str]] = []
    pending: dict[str, tuple[str, str]] = {}
    outcomes = []
    for report in reports:
        both = zip(
            file_diffs(report.diff), file_diffs(report.exact_diff or report.diff), strict=True
        )
        own = {diff_name(exact): (shown, exact) for shown, exact in both}
        outcomes.append(f"`{shlex.join(report.run.command)}` is {report.status}")
        # Patches that were written follow one another; those that were not start from one text.
        if report.status == "fixed":
            pieces += own.values()
        elif all(pending.get(file, piece) == piece for file, piece in own.items()):
            pieces += [piece for file, piece in own.items() if file not in pending]
            pending |= own
        else:
            outcomes[-1] += " (its patch is left out, as an earlier one changes the same file)"
    findings = {(f.rule, f.cause): f for report in reports for f in report.findings}
    diff = "".join(shown for shown, _ in pieces)
    exact_diff = "".join(exact for _, exact in pieces)
    return replace(
        worst,
        summary="; ".join(outcomes) + ".",
        diff=diff,
        exact_diff="" if exact_diff == diff else exact_diff,
        findings=tuple(findings.values()),
    )
