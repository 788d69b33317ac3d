"""What the bot says about an outcome, in Markdown that fits GitHub's limit."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace

import autofix
from autofix_service.github.outcome import Command, Outcome
from autofix_service.github.text import BODY_LIMIT, clip, code, encodable, fits

_FOOTER_ROOM = 2_000
# The renderer's own cut goes by order, so it would keep every finding and drop the evidence.
_CUT = "*Left out for length"


def title(outcome: Outcome) -> str:
    if outcome.has_question:
        return "Training is broken: a question for the author"
    if outcome.verdict == "broken":
        return "Training is broken: " + ("a verified fix is ready" if outcome.fix else "no fix")
    if outcome.fails_strictly:
        return "Warnings, which strict does not allow"
    return "No autograd fault" if outcome.verdict == "healthy" else "Inconclusive"


def details(outcome: Outcome) -> str:
    """Every command's report. A short one leaves its share of the room to the longer ones."""
    room = BODY_LIMIT - _FOOTER_ROOM
    several = len(outcome.reports) > 1
    versions = [_sections(command, report, several) for command, report in outcome.reports]
    sections = [next(version) for version in versions]
    order = sorted(range(len(sections)), key=lambda index: len(sections[index]))
    for done, index in enumerate(order):
        while not fits(sections[index], max(room // (len(order) - done) - 2, 0)):
            sections[index] = next(versions[index], "")
        room -= len(sections[index].encode()) + 2
    return "\n\n".join(filter(None, [*sections, outcome.left_out]))


def offer(outcome: Outcome, *, suggested: bool, is_fork: bool) -> str:
    """How to answer the question, or take the fix."""
    if outcome.has_question and outcome.choices:
        result = "suggest that choice" if is_fork else "push that choice"
        return (
            "**To answer,** someone with write permission comments "
            f"{apply_commands(outcome.choices)}, and autofix will {result}. "
            "Or run the command with `autofix --apply --choose N` on your machine."
        )
    if outcome.withheld:
        return f"No fix is offered, because {outcome.withheld}."
    if not outcome.fix:
        return ""
    ways = ["commit the suggested changes in the review"] if suggested else []
    if not is_fork:
        ways.append("comment `/autofix apply`")
    ways.append("run the command with `autofix --apply` on your machine")
    text = f"**To take the fix,** {', or '.join(ways)}."
    if others := [number for number, fix in outcome.choices.items() if fix != outcome.fix]:
        text += f" For another choice, comment {apply_commands(others)}."
    return text


def apply_commands(numbers: Iterable[int]) -> str:
    return " or ".join(f"`/autofix apply {number}`" for number in numbers)


def _sections(command: Command, report: autofix.Report, several: bool) -> Iterator[str]:
    """Ever shorter versions. Markdown is never cut, and a patch is shown whole or not at all."""
    name = code(clip(autofix.mask_secrets(shlex.join(command), command), 300))
    # A report names its own command only at its end, and only if that was started.
    heading = f"**Command:** {name}" if several or not report.run.command else ""
    for shorter, note in _abridged(report):
        body = encodable(autofix.render(shorter, "markdown")).strip()
        if f"\n\n{_CUT}" not in body:
            yield "\n\n".join(filter(None, [heading, body, note]))
    yield f"{name}: {code(report.status)}. The report is too long to show here."


def _abridged(report: autofix.Report) -> Iterator[tuple[autofix.Report, str]]:
    yield report, ""
    brief = replace(
        report,
        summary=clip(report.summary, 2_000),
        findings=tuple(replace(f, rejected=(), alternatives=()) for f in report.findings[:10]),
        run=replace(report.run, traceback=report.run.traceback[-2_000:]),
    )
    note = "_Shortened to fit. Run autofix on your machine for the whole report._"
    yield brief, note
    if report.question:
        note = "_The choices are too long to show. Run autofix on your machine to see them._"
    elif report.choices:
        yield replace(brief, choices=()), note
    if report.diff:
        note = "_The patch is too long to show. `autofix --diff` prints it._"
    bare = replace(brief, diff="", exact_diff="", choices=())
    yield bare, note
    yield replace(bare, findings=brief.findings[:1]), note
