"""What to do next, in the terms of the command line."""

from autofix.model.advice import Action
from autofix.model.report import Report
from autofix.report import wording

#: The other actions have sentences of their own below, or the summary says all there is.
_SENTENCES: dict[Action, str] = {
    "judge-a-fix": "Follow the note, then judge your fix with --check-patch.",
    "watch-longer": "--until-error watches to the end.",
    "watch-fewer-steps": "With --steps {} the run ends before that.",
    "allow-more-time": "A longer --timeout gives it more time.",
    "add-a-module": "Install {}, or choose another interpreter with --python.",
    "give-arguments": "Give the script's arguments after --.",
    "allow-network": "--allow-network lets it send.",
}


def sentences(report: Report) -> list[str]:
    """All but how to take a patch or a choice, which depends on where autofix was run."""
    steps = (step for step in report.next_steps if step.action in _SENTENCES)
    return [_SENTENCES[step.action].format(step.subject) for step in steps]


def how_to_choose(report: Report, command: str = "again with --apply") -> str:
    *first, last = (str(choice.number) for choice in report.choices)
    if not first:
        return f"It is verified. To take it, run {command} --choose {last}."
    verified = "Both are verified" if len(first) == 1 else "Each is verified"
    return f"{verified}. Run {command} --choose {', '.join(first)} or {last}."


def question(report: Report) -> str:
    """The question and its choices as a few plain lines; "" if there is none."""
    if not report.question or not report.choices:
        return report.question
    listed = (f"{choice.number}. {wording.choice(choice)}" for choice in report.choices)
    return "\n".join([report.question, *listed, how_to_choose(report)])


def on_warnings(report: Report) -> str:
    """The last line of a report with warnings that no patch mends; "" if it has none."""
    if not (said := wording.warnings_left(report)):
        return ""
    if report.strict and report.exit_code == 1 and report.status != "fixable":
        said += ", which --strict makes exit code 1"
    total, mendable = len(report.warnings), sum(warning.mendable for warning in report.warnings)
    if not mendable:
        return f"{said}."
    which = f"{mendable} of them" if mendable < total else "it" if total == 1 else "them"
    return f"{said}; --unsafe-fixes would mend {which}."
