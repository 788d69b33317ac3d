"""A report, cut down to what an agent needs for its next step."""

from typing import Any

from autofix.model.advice import Action
from autofix.model.report import Choice, Finding, Location, Report
from autofix.report import vitals, wording

_TRACEBACK_LINES = 15
_NEXT: dict[Action, str] = {
    "apply": "Call apply_fix with the same arguments to write this patch.",
    "choose": "Decide from the source or ask the user, then call apply_fix with `choose`.",
    "judge-a-fix": "Write a patch that mends the cause, and call check_patch with it.",
    "revise-the-patch": "Meet the objections with a new patch of the original; call check_patch "
    "again.",
    "review-the-patch": "Take out what the run cannot vouch for and call check_patch again, or "
    "ask the user whether it is meant.",
    "mend-the-script": "Mend what the summary names, or give a command that trains; call again.",
    "mend-warnings": "Set `unsafe_fixes` to get a patch for the warnings too.",
    "watch-longer": "Set `until_error` to watch to the end.",
    "watch-fewer-steps": "With `steps` set to {}, the run ends before that.",
    "allow-more-time": "Call again with a longer `timeout`.",
    "add-a-module": "Install {}, or name another interpreter as `python`; call again.",
    "give-arguments": "Put the script's arguments into `command`; call again.",
    "allow-network": "Give a command that sends nothing. Only the user can allow it to send.",
}
_ACCEPTED = "Nothing was written: make this edit yourself, unless the files hold it already."


def answer(report: Report, *, own_patch: bool = False) -> dict[str, Any]:
    """`own_patch`: the report is on the agent's patch, which it need not be sent again."""
    report = report.masked()
    proof = report.verification
    verdict = ": ".join(filter(None, (wording.verdict(report), wording.evidence(report))))
    steps = [_ACCEPTED] if report.status == "accepted" else []
    steps += [_NEXT[step.action].format(step.subject) for step in report.next_steps]
    return _without_blanks(
        status=report.status,
        summary=report.summary,
        findings=[_finding(finding) for finding in report.findings],
        diff="" if own_patch else report.diff,
        verification=verdict,
        evidence=proof.evidence if verdict else "",
        objections=wording.failures(report),
        changes=wording.changes(report),
        checks_not_run=wording.not_run(report),
        trains_like_choice=proof.choice,
        question=report.question,
        choices=[_choice(choice) for choice in wording.other_choices(report)],
        warnings=wording.warnings_left(report),
        vitals=[*vitals.details(report.run.vitals), *vitals.warnings(report.run.vitals)],
        notes=list(report.run.notes),
        held_back=list(report.run.held_back),
        traceback="\n".join(wording.traceback(report).split("\n")[-_TRACEBACK_LINES:]),
        next=" ".join(steps),
    )


def answer_so_far(stage: str, diagnosis: Report | None, *, writes: bool) -> dict[str, Any]:
    """For a call that goes on in the background."""
    goes_on = "It goes on, and writes the patch if that is verified." if writes else "It goes on."
    return _without_blanks(
        status="running",
        summary=f"The call has not ended yet. Its latest stage: {stage}",
        findings=[_finding(found) for found in diagnosis.findings] if diagnosis else [],
        next=f"{goes_on} Repeat this call, with the same arguments, to get the rest.",
    )


def _finding(finding: Finding) -> dict[str, Any]:
    return _without_blanks(
        rule=finding.rule,
        severity=finding.severity,
        message=finding.message,
        cause=_location(finding.cause),
        related=[_location(place) for place in finding.related],
        fix=finding.fix,
        notes=list(finding.notes),
        rejected=list(dict.fromkeys(map(wording.attempt, finding.rejected))),
    )


def _location(location: Location) -> dict[str, Any]:
    return _without_blanks(
        path=location.path,
        cell=location.cell,
        line=location.line,
        source=location.source.strip(),
        label=location.label,
    )


def _choice(choice: Choice) -> dict[str, Any]:
    return _without_blanks(
        number=choice.number,
        title=choice.title,
        when=choice.when,
        evidence=[*choice.evidence, *choice.differences],
        loss=wording.last_loss(choice),
        diff=choice.diff,
    )


def _without_blanks(**fields: Any) -> dict[str, Any]:
    return {name: _encodable(value) for name, value in fields.items() if value}


def _encodable(value: Any) -> Any:
    """The protocol is UTF-8, and a user's source or output need not be."""
    if isinstance(value, list):
        return [_encodable(item) for item in value]
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
