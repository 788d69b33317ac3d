"""What the bot says about an outcome, in Markdown that fits GitHub's limit."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace

import autofix
from autofix.model.advice import Action
from autofix.report import markdown
from autofix_service.github import versus
from autofix_service.github.comparing import Comparison
from autofix_service.github.engine import Command
from autofix_service.github.outcome import Outcome
from autofix_service.github.text import BODY_LIMIT, clip, code, encodable, fits

_FOOTER_ROOM = 2_000
# The renderer's own cut goes by order, so it would keep every finding and drop the evidence.
_CUT = "*Left out for length"
_SETTINGS = "under `[tool.autofix]` on the base branch"
#: `offer` says how to take a patch or a choice.
_ADVICE: dict[Action, str] = {
    "judge-a-fix": "Follow the note under Evidence, and push your fix: autofix checks each push.",
    "mend-warnings": f"For a patch that mends the warnings, set `unsafe-fixes` {_SETTINGS}.",
    "watch-longer": f"To watch more of the run, set `steps` {_SETTINGS}.",
    "watch-fewer-steps": f"To end the run before that, set `steps` to {{}} {_SETTINGS}.",
    "allow-more-time": f"To give it more time, raise `timeout` {_SETTINGS}.",
    "add-a-module": "Commit {}, or have it installed where autofix runs.",
    "give-arguments": f"Give the script's arguments in `commands` {_SETTINGS}.",
    "allow-network": "autofix lets no run send, so name a command that does without that.",
}
_ALONE = (
    "GitHub has no merge of this pull request into its base, as when they conflict. "
    "So its head ran alone, and was not compared with the base."
)
_MOST_REASONS = 3


def title(outcome: Outcome) -> str:
    if outcome.newly_crashes:
        return "This pull request stops the script from training"
    if outcome.is_inherited:
        return "The base branch has this fault already"
    if outcome.has_question:
        return "Training is broken: a question for the author"
    if outcome.verdict == "broken":
        return "Training is broken: " + ("a verified fix is ready" if outcome.fix else "no fix")
    if outcome.fails_strictly:
        return "Warnings, which strict does not allow"
    if outcome.verdict != "healthy":
        return "Inconclusive"
    if outcome.differs:
        return "No autograd fault, and the run differs from the base"
    compared = outcome.comparisons.values()
    if compared and all(one.is_identical and not one.has_binary_changes for one in compared):
        return f"Gradients identical to the base on {versus.extent(compared)}"
    return "No autograd fault"


def reason(outcome: Outcome) -> str:
    """Why the fix is made, for beside its lines."""
    findings = (finding for _, report in outcome.reports for finding in report.findings)
    mended = (finding for finding in findings if finding.fix or finding.severity == "error")
    messages = list(dict.fromkeys(finding.message for finding in mended))[:_MOST_REASONS]
    return "**Why:** " + markdown.prose(encodable(clip("; ".join(messages), 2_000))) + "."


def details(outcome: Outcome) -> str:
    """Every command's report. A short one leaves its share of the room to the longer ones."""
    room = BODY_LIMIT - _FOOTER_ROOM
    several = len(outcome.reports) > 1
    versions = [
        _sections(command, report, outcome.comparisons.get(command), several)
        for command, report in outcome.reports
    ]
    sections = [next(version) for version in versions]
    order = sorted(range(len(sections)), key=lambda index: len(sections[index]))
    for done, index in enumerate(order):
        while not fits(sections[index], max(room // (len(order) - done) - 2, 0)):
            sections[index] = next(versions[index], "")
        room -= len(sections[index].encode()) + 2
    has_run = any(report.run.command for _, report in outcome.reports)
    alone = _ALONE if has_run and not outcome.comparisons else ""
    return "\n\n".join(filter(None, [*sections, alone, outcome.left_out]))


def offer(outcome: Outcome, *, suggested: bool, is_fork: bool) -> str:
    """How to answer the question, or take the fix."""
    if outcome.has_question and outcome.choices:
        result = "suggest that choice" if is_fork else "push that choice"
        return (
            "**To answer,** someone with write permission comments "
            f"{apply_commands(outcome.choices)}, and autofix will {result}."
        )
    if outcome.withheld:
        return f"No fix is offered, because {outcome.withheld}."
    if not outcome.fix:
        return ""
    ways = ["commit the suggested changes in the review"] if suggested else []
    if not is_fork:
        ways.append("comment `/autofix apply`")
    text = f"**To take the fix,** {', or '.join(ways or ['apply the patch above'])}."
    if others := [number for number, fix in outcome.choices.items() if fix != outcome.fix]:
        text += f" For another choice, comment {apply_commands(others)}."
    return text


def offer_without_commands(outcome: Outcome) -> str:
    """For a job whose token may not post."""
    if outcome.has_question and outcome.choices:
        return "**To answer,** apply the patch of the choice that you mean, and push it."
    return "**To take the fix,** apply the patch above, and push it." if outcome.fix else ""


def apply_commands(numbers: Iterable[int]) -> str:
    return " or ".join(f"`/autofix apply {number}`" for number in numbers)


def _sections(
    command: Command, report: autofix.Report, compared: Comparison | None, several: bool
) -> Iterator[str]:
    """Ever shorter versions. Markdown is never cut, and a patch is shown whole or not at all."""
    name = code(clip(autofix.mask_secrets(shlex.join(command), command), 300))
    # A report names its own command only at its end, and only if that was started.
    heading = f"**Command:** {name}" if several or not report.run.command else ""
    beside_the_base = versus.describe(compared) if compared else ""
    steps = (step for step in report.next_steps if step.action in _ADVICE)
    advice = " ".join(_ADVICE[step.action].format(code(clip(step.subject, 200))) for step in steps)
    for shorter, note in _abridged(report):
        body = encodable(markdown.render_comment(shorter.masked())).strip()
        if f"\n\n{_CUT}" not in body:
            yield "\n\n".join(filter(None, [heading, beside_the_base, body, advice, note]))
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
        note = "_The patch is too long to show. Run autofix on your machine to see it._"
    bare = replace(brief, diff="", exact_diff="", choices=())
    yield bare, note
    yield replace(bare, findings=brief.findings[:1]), note
