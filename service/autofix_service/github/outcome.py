"""Run each command, and settle on the one fix, if any, that holds for all of them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal

import autofix
from autofix_service.github.clone import Clone
from autofix_service.github.comparing import Comparison
from autofix_service.github.engine import Command, Engine, only_misses_lines, report_of
from autofix_service.github.fixes import Fix, NoFix, combine, onto_the_head, read_fix
from autofix_service.github.plan import Plan

Verdict = Literal["healthy", "broken", "inconclusive"]
Reports = dict[Command, autofix.Report]

#: The engine gives no others. A forged report could, and each choice can cost runs.
_NUMBERS = (1, 2, 3)


@dataclass(frozen=True)
class Outcome:
    reports: tuple[tuple[Command, autofix.Report], ...] = ()
    fix: Fix | None = None
    #: Why no fix is offered, although a report has a patch.
    withheld: str = ""
    #: What was not run, and why.
    left_out: str = ""
    #: The fix that each of the reports' choices makes, by its number.
    choices: dict[int, Fix] = field(default_factory=dict)
    #: Empty if GitHub has no merge of the pull request, so that its head ran alone.
    comparisons: dict[Command, Comparison] = field(default_factory=dict)

    @property
    def has_question(self) -> bool:
        return any(report.question for _, report in self.reports)

    @property
    def fails_strictly(self) -> bool:
        """Whether `strict` makes a failure of a run that has only warnings."""
        return any(report.status == "healthy" and report.exit_code for _, report in self.reports)

    @property
    def newly_crashes(self) -> bool:
        return any(compared.newly_crashes for compared in self.comparisons.values())

    @property
    def differs(self) -> bool:
        return any(compared.differs for compared in self.comparisons.values())

    @property
    def is_inherited(self) -> bool:
        """Whether something fails, and the base branch has all of that too."""
        failing = [compared for compared in self.comparisons.values() if compared.is_failing]
        return bool(failing) and all(compared.is_inherited for compared in failing)

    @property
    def is_to_blame(self) -> bool:
        """Whether the pull request brings in something that fails."""
        fails = self.verdict == "broken" or self.fails_strictly
        return self.newly_crashes or (fails and not self.is_inherited)

    @property
    def is_worth_a_comment(self) -> bool:
        return self.verdict == "broken" or self.newly_crashes or self.differs

    def answered(self, number: int) -> "Outcome":
        """The outcome once that choice is taken."""
        reports = _taking(dict(self.reports), number)
        return replace(self, reports=tuple(reports.items()), fix=self.choices[number], withheld="")

    @property
    def verdict(self) -> Verdict:
        statuses = {report.status for _, report in self.reports}
        if statuses & {"fixable", "unfixed"}:
            return "broken"
        return "healthy" if statuses == {"healthy"} else "inconclusive"


def examine(plan: Plan, clone: Clone, engine: Engine) -> Outcome:
    @cache
    def run(command: Command, patch: bytes | None = None) -> autofix.Report:
        return report_of(engine, command, plan.options, patch)

    reports = {command: run(command) for command in plan.commands}
    fixes: dict[int | None, Fix | None] = {}
    withheld = ""
    try:
        numbers = _choice_numbers(reports)
    except NoFix as error:
        numbers, withheld = [], str(error)
    # None stands for the reports' own patches, which a question leaves empty.
    asked = any(report.question for report in reports.values())
    for number in numbers if asked else [None, *numbers]:
        try:
            fixes[number] = _whole_fix(_taking(reports, number), clone, run)
        except NoFix as error:
            if asked or number is None:
                withheld = str(error)
    choices = {number: fix for number, fix in fixes.items() if number is not None and fix}
    return Outcome(tuple(reports.items()), fixes.get(None), withheld, plan.left_out, choices)


def _choosing(reports: Reports) -> Reports:
    """The reports that a choice's number refers to: those that ask, if any do."""
    asking = {command: report for command, report in reports.items() if report.question}
    return asking or {command: r for command, r in reports.items() if len(r.choices) > 1}


def _choice_numbers(reports: Reports) -> list[int]:
    offers = {
        tuple(
            (choice.number, choice.diff) for choice in report.choices if choice.number in _NUMBERS
        )
        for report in _choosing(reports).values()
    }
    if len(offers) == 1:
        return sorted({number for number, _ in offers.pop()})
    if any(report.question for report in reports.values()):
        raise NoFix("the commands ask different questions, which one number cannot answer")
    return []


def _taking(reports: Reports, number: int | None) -> Reports:
    """The reports with that choice as their patch."""
    taken = dict(reports)
    for command, report in _choosing(reports).items():
        for choice in report.choices:
            if choice.number == number:
                taken[command] = replace(
                    report,
                    status="fixable",
                    summary=f"Choice {number} was taken: {choice.title}",
                    diff=choice.diff,
                    exact_diff=choice.exact_diff,
                    verification=choice.verification,
                    findings=tuple(replace(finding, fix="") for finding in report.findings),
                    question="",
                    choices=(),
                )
    return taken


def _whole_fix(
    reports: Reports, clone: Clone, check: Callable[[Command, bytes], autofix.Report]
) -> Fix | None:
    fixes = {
        command: read_fix(clone, report.patch)
        for command, report in reports.items()
        if report.status == "fixable"
    }
    if not fixes:
        return None
    if any(report.status == "unfixed" for report in reports.values()):
        raise NoFix("another command has a fault with no verified patch")
    whole = combine(clone, fixes.values())
    # A patch was verified for its own command only, and commands share files.
    for command, report in reports.items():
        if report.status == "inconclusive" or fixes.get(command) == whole:
            continue
        if not _holds(check(command, clone.diff(whole.tree)), report):
            raise NoFix("the patch did not pass verification under every command")
    return onto_the_head(clone, whole)


def _holds(checked: autofix.Report, own: autofix.Report) -> bool:
    """A line that this command never reaches has run under the command that it mends."""
    if only_misses_lines(checked):
        return checked.verification.evidence in ("reference", own.verification.evidence)
    return checked.status == "accepted"
