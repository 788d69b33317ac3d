"""Ask an outside proposer where the rules have no patch or a question, and judge its answer."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from autofix.errors import UsageError
from autofix.model.report import Attempt, Choice, Finding, Report
from autofix.options import Options
from autofix.outcomes.mending import MOST_CHOICES, Mending, Result
from autofix.proposer.asking import Proposer
from autofix.report import prompt, wording
from autofix.review.reviewing import review
from autofix.source.excerpts import with_excerpts
from autofix.source.project import Project
from autofix.trials.runs import Trials

_TRIES = 3

#: As `Mending.take`: the result for a choice, or for none.
Take = Callable[[int | None], Result]


@dataclass(frozen=True)
class _Proposal:
    """A patch that passed every guarantee."""

    verdict: Report
    patched: Project


def consult(
    proposer: Proposer,
    mending: Mending,
    command: Sequence[str],
    project: Project,
    trials: Trials,
    options: Options,
) -> Take:
    report, _ = mending.take(None)
    answered = options.choose is not None and options.choose <= len(report.choices)
    if report.status != "unfixed" or answered or not any(map(_is_error, report.findings)):
        return mending.take
    report = with_excerpts(report, project)
    inquiry = _Inquiry(proposer, report, project, trials.progress)
    proposal = inquiry.hold(lambda patched: review(command, project, patched, trials, options))

    def take(number: int | None) -> Result:
        if inquiry.outdated:
            summary = "The source changed while autofix was running, so nothing was written."
            taken, patched = replace(report, summary=summary, question="", choices=()), None
        elif proposal is None:
            taken, patched = mending.take(number)
        else:
            taken, patched = _weigh(proposer.name, proposal, mending, number)
        return inquiry.recorded_in(taken), patched

    return take


class _Inquiry:
    """Up to three tries, each of which sees the objections to those before it."""

    def __init__(
        self, proposer: Proposer, report: Report, project: Project, progress: Callable[[str], None]
    ) -> None:
        self._proposer, self._report = proposer, report
        self._project, self._progress = project, progress
        self._shown = list(
            dict.fromkeys(excerpt.path for excerpt in report.excerpts if excerpt.editable)
        )
        #: Whether the files changed meanwhile. No patch is then known to fit them.
        self.outdated = False
        self._notes: list[str] = []
        self._rejected: list[Attempt] = []

    def hold(self, judge: Callable[[Project], Report]) -> _Proposal | None:
        name = self._proposer.name
        if not self._shown:
            self._notes.append(f"{name} was not asked, as the fault is in no file that it may edit")
            return None
        for number in range(1, _TRIES + 1):
            self._progress(f"asking {name} (try {number} of {_TRIES})")
            task = prompt.render(self.recorded_in(self._report).masked(os.environ))
            answer = self._proposer.ask(task, self._project.root, self._shown)
            self._notes += answer.notes
            if answer.outdated:
                self.outdated = True
                return None
            if answer.problem:
                self._notes.append(f"{name} {answer.problem}")
                if answer.final:
                    return None
                continue
            try:
                patched = self._applied(answer.diff)
            except UsageError as error:
                objection, diff = str(error), answer.diff.decode("utf-8", "replace")
            else:
                verdict = judge(patched)
                if _passes_every_guarantee(verdict):
                    return _Proposal(verdict, patched)
                objection, diff = _objection(verdict), verdict.diff
            title = f"try {number} of {name}"
            self._rejected.append(Attempt(title=title, reason=objection, diff=diff))
        return None

    def recorded_in(self, report: Report) -> Report:
        """The report with the tries that failed, and the notes on them."""
        report = _with_first_error(
            report, lambda error: replace(error, rejected=(*error.rejected, *self._rejected))
        )
        notes = tuple(dict.fromkeys([*report.run.notes, *self._notes]))
        return replace(report, run=replace(report.run, notes=notes))

    def _applied(self, diff: bytes) -> Project:
        before, after = self._project.with_patch(diff)
        if before is not self._project:
            raise UsageError("the patch is reversed: the source holds its `+` lines already")
        allowed = {self._project.root.joinpath(name).resolve() for name in self._shown}
        for path in after.files().keys() - allowed:
            only = ", ".join(self._shown)
            raise UsageError(f"the patch touches {path.name}, and may change only {only}")
        return after


def _passes_every_guarantee(verdict: Report) -> bool:
    checks = verdict.verification.checks
    undecided = (
        verdict.status == "inconclusive" and checks and all(check.passed for check in checks)
    )
    return verdict.status == "accepted" or bool(undecided)


def _objection(verdict: Report) -> str:
    return "; ".join([verdict.summary.rstrip("."), *wording.failures(verdict)])


def _weigh(name: str, proposal: _Proposal, mending: Mending, number: int | None) -> Result:
    """Set a patch that passed beside autofix's own choices, if there are any."""
    report, _ = mending.take(None)
    verdict, theirs = proposal.verdict, f"the patch of {name}"
    if alike := verdict.verification.choice:
        taken, patched = mending.take(number or alike)
        chose = f"Choice {alike} was made by {name}, whose patch trains like it."
        return replace(taken, summary=f"{taken.summary} {chose}"), patched
    choice = Choice(
        number=len(report.choices) + 1,
        title=theirs,
        when="if it reads your intent better than autofix's rules" if report.choices else "",
        evidence=(_evidence(verdict),),
        diff=verdict.diff,
        verification=verdict.verification,
    )
    choices = (*report.choices, choice)[:MOST_CHOICES]
    is_only_patch = number is None and not report.choices
    if is_only_patch or (number == choice.number and choice in choices):
        return _fixed_by(choice, report, choices), proposal.patched
    if number is not None and number > len(choices):
        offered = wording.count(len(choices), "choice")
        raise UsageError(f"there is no choice {number}: the report has {offered}")
    taken, patched = mending.take(number)
    if choice not in choices:
        reason = "it passes too, and trains unlike every choice"
        other = Attempt(title=theirs, reason=reason, diff=verdict.diff)
        taken = _with_first_error(
            taken, lambda error: replace(error, alternatives=(*error.alternatives, other))
        )
    return replace(taken, choices=choices), patched


def _evidence(verdict: Report) -> str:
    if verdict.status == "accepted":
        return "it passes every guarantee, and trains in a way that autofix knows to be sound"
    return "it passes every guarantee; the run cannot show that it trains as you meant, so read it"


def _fixed_by(choice: Choice, report: Report, choices: tuple[Choice, ...]) -> Report:
    # Advice and unverified edits were for a reader who had no patch.
    findings = (
        replace(finding, fix=choice.title, notes=(), alternatives=())
        if _is_error(finding)
        else finding
        for finding in report.findings
    )
    return replace(
        report,
        status="fixable",
        summary=f"This is {choice.title}: {choice.evidence[0]}.",
        diff=choice.diff,
        findings=tuple(findings),
        verification=choice.verification,
        run=replace(report.run, traceback=""),
        question="",
        choices=choices,
    )


def _with_first_error(report: Report, change: Callable[[Finding], Finding]) -> Report:
    first = next(filter(_is_error, report.findings), None)
    findings = (change(finding) if finding is first else finding for finding in report.findings)
    return replace(report, findings=tuple(findings))


def _is_error(finding: Finding) -> bool:
    return finding.severity == "error"
