"""Phrases that several formats share, and the one way to make users' text safe to show."""

import re
import shlex
from collections.abc import Iterable

from autofix.model.report import Agreement, Attempt, Choice, Finding, Location, Report

#: The name of the notebook that stands for a live kernel's cells. Cell n of it is `In [n]`.
KERNEL_CELLS = "kernel-cells.ipynb"

# Control characters, those that reorder text, and bytes that were not UTF-8.
_UNSHOWABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff]"
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_KERNEL_FRAME = re.compile(rf'File "[^"\n]*{re.escape(KERNEL_CELLS)}#(\d+)"')
_MOST_HELD_BACK = 6
_ISOLATION = {
    "overlay": "files protected by an overlay",
    "interpreter": "files protected inside the interpreter",
}
_VERDICTS = {
    "fix": "is the fix",
    "same": "changed nothing",
    "changes": "",
    "unproven": "cannot be vouched for: it ",
}


def visible(text: str) -> str:
    """The text with anything that a terminal would act on spelled out. Newlines and tabs stay."""
    return _UNSHOWABLE.sub(_spelled, text.replace("\r\n", "\n"))


def _spelled(found: re.Match[str]) -> str:
    code = ord(found[0])
    code -= 0xDC00 if 0xDC80 <= code <= 0xDCFF else 0
    return f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}"


def one_line(text: str) -> str:
    return visible(text).replace("\n", "\\n").replace("\t", " ")


def count(number: int, one: str, many: str = "") -> str:
    return f"{number} {one if number == 1 else many or one + 's'}"


def short_path(path: str) -> str:
    """A path far outside the working directory, without the long way up to it."""
    if installed := re.fullmatch(r"(?:.*/)?((?:site|dist)-packages/.*)", path):
        return installed[1]
    return re.sub(r"^(\.\./){3,}", ".../", path)


def place(location: Location) -> str:
    position = f"{location.line}:{location.column}"
    if location.path == KERNEL_CELLS:
        return f"In [{location.cell}]:{position}"
    cell = "" if location.cell is None else f":cell {location.cell}"
    return f"{short_path(location.path)}{cell}:{position}"


def diagnosis(finding: Finding) -> str:
    """A fault in one line, for a front end that shows only progress."""
    return f"found {finding.severity}[{finding.rule}] at {place(finding.cause)}: {finding.message}"


def attempt(tried: Attempt) -> str:
    return f"{tried.title}: {tried.reason}" if tried.reason else tried.title


def alternatives(finding: Finding, report: Report | None) -> list[Attempt]:
    """A finding's other edits, without those that the report shows as choices."""
    offered = {choice.diff for choice in report.choices} if report else set()
    return [alternative for alternative in finding.alternatives if alternative.diff not in offered]


def remarks(finding: Finding, report: Report | None = None) -> list[tuple[str, str, str]]:
    """What is said of a finding after its fix, once: each remark's heading, text and diff."""
    said = [
        *(("note", note, "") for note in finding.notes),
        *(("rejected", attempt(tried), "") for tried in finding.rejected),
        *(("also possible", attempt(other), other.diff) for other in alternatives(finding, report)),
    ]
    return list(dict.fromkeys(said))


def other_choices(report: Report) -> list[Choice]:
    """The choices whose patch is not the report's own."""
    return [choice for choice in report.choices if choice.diff != report.diff]


def choice(offered: Choice) -> str:
    """A choice in one line, with the loss that it ended on."""
    said = f"{offered.title}, {offered.when}" if offered.when else offered.title
    return f"{said} ({last_loss(offered)})" if offered.verification.losses else said


def last_loss(offered: Choice) -> str:
    if not offered.verification.losses:
        return ""
    step, loss = offered.verification.losses[-1]
    return f"loss after {count(step, 'step')}: {loss:.4g}"


def warnings_left(report: Report) -> str:
    """How many warnings no patch mends, as a clause; "" if there are none."""
    total = len(report.warnings)
    return f"{count(total, 'warning')} {'remains' if total == 1 else 'remain'}" if total else ""


def annotation(finding: Finding) -> str:
    """A finding as a few plain lines, for tools that show it beside its cause."""
    lines = [finding.message]
    if finding.cause.cell is not None:
        lines[0] = f"cell {finding.cause.cell}, line {finding.cause.line}: {finding.message}"
    lines += [f"{place(other)}: {other.label}" for other in finding.related if other.label]
    lines += [f"fix: {finding.fix}"] if finding.fix else []
    return visible("\n".join(lines + [f"{kind}: {text}" for kind, text, _ in remarks(finding)]))


def verdict(report: Report) -> str:
    """How far the evidence goes, such as "verified on 8 steps (cpu)". Empty if no patch was run."""
    proof = report.verification
    if proof.evidence == "none":
        return ""
    if report.status not in ("fixed", "fixable", "accepted"):
        verb = "tried"
    else:
        verb = "verified" if proof.evidence == "reference" else "checked"
    if proof.steps:
        extent = count(proof.steps, "step")
    else:
        extent = count(proof.passes, "backward pass", "backward passes")
    return f"{verb} on {extent}" + (f" ({report.run.device})" if report.run.device else "")


def evidence(report: Report) -> str:
    """The verification in one line, unless the report's own summary says the same."""
    proof = report.verification
    return "" if proof.summary in report.summary else proof.summary


def reference(report: Report) -> str:
    """What the gradients were compared with. That there was nothing is said once."""
    proof = report.verification
    if proof.evidence == "checks" and not proof.reference and "reference" not in proof.summary:
        return "none, so only the checks vouch for the gradients"
    return proof.reference


def disagreement(parameter: Agreement) -> str:
    since = "" if parameter.step is None else f" from step {parameter.step}"
    # The difference is relative to the larger of the two gradients.
    if parameter.difference >= 1:
        amount = "as much as their own size"
    else:
        amount = f"up to {float(f'{100 * parameter.difference:.2g}'):g}% of their size"
    return f"gradients of `{parameter.name}` differ{since}, by {amount}"


def failures(report: Report, most: int = 4) -> list[str]:
    """The checks that failed, and the first parameters whose gradients are wrong."""
    proof = report.verification
    checks = [
        f'the check "{check.name}"' + ("" if check.detail in proof.summary else f": {check.detail}")
        for check in proof.checks
        if check.ran and not check.passed
    ]
    wrong = [disagreement(parameter) for parameter in proof.parameters if not parameter.agrees]
    if len(wrong) > most:
        wrong[most - 1 :] = [f"gradients of {len(wrong) - most + 1} more parameters differ"]
    return checks + wrong


def not_run(report: Report) -> str:
    return ", ".join(check.name for check in report.verification.checks if not check.ran)


def changes(report: Report) -> list[str]:
    """A line for each change of a checked patch that has several."""
    every, lines = report.verification.changes, []
    for change in every if len(every) > 1 else ():
        cell = "" if change.cell is None else f" cell {change.cell}"
        lines.append(
            f"{change.path}{cell}:{change.line} {_VERDICTS[change.verdict]}{change.detail}"
        )
    return lines


def conditions(report: Report) -> str:
    """What the script ran with."""
    run = report.run
    # Beside a patch's own count, the original's few passes would only confuse.
    passes = 0 if verdict(report) else run.passes
    parts = (
        run.torch and f"torch {run.torch}",
        run.device,
        passes and count(passes, "backward pass", "backward passes") + " watched",
        _ISOLATION.get(run.isolation, run.isolation),
    )
    said = ", ".join(part for part in parts if part)
    return f"{shlex.join(run.command)} ({said})" if run.command and said else said


def held_back(report: Report) -> str:
    """What trials were kept from sending; "" if nothing."""
    sendings = list(report.run.held_back)
    if len(sendings) > _MOST_HELD_BACK:
        sendings[_MOST_HELD_BACK - 1 :] = [f"{len(sendings) - _MOST_HELD_BACK + 1} more"]
    return "; ".join(sendings)


def traceback(report: Report) -> str:
    """The script's own traceback, where no finding explains the crash better."""
    explained = any(finding.severity == "error" for finding in report.findings)
    if explained and report.status != "inconclusive":
        return ""
    return _KERNEL_FRAME.sub(r"In [\1]", _COLOUR.sub("", report.run.traceback)).rstrip()


def listed(names: Iterable[str]) -> str:
    quoted = [name if " " in name else f"`{name}`" for name in dict.fromkeys(names)]
    if len(quoted) > 3:
        return f"{', '.join(quoted[:2])} and {len(quoted) - 2} more"
    return " and ".join(filter(None, (", ".join(quoted[:-1]), quoted[-1])))
