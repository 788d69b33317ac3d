"""The report for a terminal: what broke, why, what changes, and why that can be trusted."""

import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from autofix.model.report import Choice, Finding, Report, Run
from autofix.report import advice, diffs, snippets, vitals, wording

_SEVERITY = {"error": "bold red", "warning": "bold yellow"}
_OUTCOME = {0: "bold green", 1: "bold green", 3: "bold red", 4: "bold yellow"}
#: Beside a longer title, a choice's loss would run off the screen.
_WIDEST_TITLE = 64


def render(
    report: Report, *, colour: bool = False, how_to_take: Sequence[str] | None = None
) -> str:
    """`how_to_take` is for a front end where a patch is not taken by running the command again."""
    return _printed(paragraphs(report, how_to_take), colour)


def render_faults(report: Report, *, colour: bool = False) -> str:
    """Only what broke and where, which is how the whole report will begin."""
    return _printed(faults(report), colour)


def render_question(report: Report, *, colour: bool = False) -> str:
    """Only the errors and the question about them, for a prompt."""
    errors = (_fault(finding) for finding in report.findings if finding.severity == "error")
    return _printed(_tidied([*errors, *_question(report)]), colour)


def render_answer(report: Report, *, colour: bool = False) -> str:
    """What `render_question` left out, once the question has been put."""
    warnings = (
        _whole(finding, report) for finding in report.findings if finding.severity == "warning"
    )
    parts = [_evidence(report), *warnings, _outcome(report, None)]
    return _printed(_tidied(parts), colour)


def render_total(whole: Report, *, colour: bool = False) -> str:
    """The last lines, after the reports of several commands."""
    return _printed(_tidied([_outcome(replace(whole, run=Run()), ())]), colour)


def faults(report: Report) -> list[list[Text]]:
    return _tidied(map(_fault, report.findings))


def paragraphs(report: Report, how_to_take: Sequence[str] | None) -> list[list[Text]]:
    return _tidied([*_body(report), _outcome(report, how_to_take)])


def _tidied(parts: Iterable[Iterable[Text]]) -> list[list[Text]]:
    kept = [lines for paragraph in parts if (lines := list(paragraph))]
    for lines in kept:
        for line in lines:
            line.rstrip()
    return kept


def _printed(parts: list[list[Text]], colour: bool) -> str:
    text = Text("\n\n").join(Text("\n").join(lines) for lines in parts)
    if not colour:
        return text.plain + "\n"
    out = io.StringIO()
    console = Console(
        file=out, force_terminal=True, force_jupyter=False, color_system="standard", no_color=False
    )
    console.print(text, soft_wrap=True)
    return out.getvalue()


def _body(report: Report) -> Iterator[Iterable[Text]]:
    main = [finding for finding in report.findings if finding.severity == "error" or finding.fix]
    if len(main) == 1 and main[0].fix:
        yield _fault(main[0])
        yield _change("fix", main[0].fix, report.diff)
        yield [*_evidence(report), *_remarks(main[0], report)]
    else:
        for finding in main:
            yield _whole(finding, report)
        if report.diff:
            yield _change("patch:", "", report.diff)
        yield _evidence(report)
    if not report.question:
        for choice in wording.other_choices(report):
            heading = f"also possible, with --choose {choice.number}"
            yield [*_said(heading, choice.title, "bold cyan"), *_choice(choice, "  ", loss=True)]
    for finding in report.findings:
        if finding not in main:
            yield _whole(finding, report)
    yield _lines(wording.traceback(report))
    if report.question:
        yield from _question(report)


def _question(report: Report) -> Iterator[Iterable[Text]]:
    yield _said("question", report.question, "bold magenta", "bold")
    titles = [wording.one_line(choice.title) for choice in report.choices]
    width = max(map(cell_len, titles), default=0)
    beside = width <= _WIDEST_TITLE
    for choice, title in zip(report.choices, titles, strict=True):
        heading = Text.assemble((f"  {choice.number}. ", "bold cyan"), (title, "bold"))
        if beside:
            heading.append(" " * (width - cell_len(title) + 4) + wording.last_loss(choice))
        yield [heading, *_choice(choice, "     ", loss=not beside)]


def _choice(choice: Choice, indent: str, *, loss: bool) -> Iterator[Text]:
    """What stands under a choice's title."""
    said = [choice.when, *(f"in its favour: {piece}" for piece in choice.evidence)]
    said += choice.differences
    if loss:
        said.append(wording.last_loss(choice))
    yield from (Text(indent + wording.one_line(line)) for line in said if line)
    for line in snippets.changes(choice.diff):
        yield Text.assemble(indent, line, no_wrap=True)


def _fault(finding: Finding) -> Iterator[Text]:
    style = _SEVERITY[finding.severity]
    yield from _said(f"{finding.severity}[{finding.rule}]", finding.message, style, "bold")
    yield from snippets.spans(finding.cause, finding.related, style)


def _whole(finding: Finding, report: Report) -> Iterator[Text]:
    yield from _fault(finding)
    if finding.fix:
        yield from _change("fix", finding.fix, "")
    yield from _remarks(finding, report)


def _change(heading: str, title: str, diff: str) -> Iterator[Text]:
    yield from _said(heading, title, "bold green")
    if diff:
        yield from snippets.changes(diff)


def _remarks(finding: Finding, report: Report) -> Iterator[Text]:
    for heading, text, diff in wording.remarks(finding, report):
        yield from _said(heading, text, "bold cyan")
        if diff:
            yield from snippets.changes(diff)


def _evidence(report: Report) -> Iterator[Text]:
    if verdict := wording.verdict(report):
        yield from _said(verdict, wording.evidence(report), _OUTCOME[report.exit_code])
    if reference := wording.reference(report):
        yield from _said("reference", reference, "bold cyan")
    for change in wording.changes(report):
        yield from _said("change", change, "bold")
    if skipped := wording.not_run(report):
        yield from _said("not run", skipped, "bold")
    for failure in wording.failures(report):
        yield from _said("failed", failure, "bold red")


def _outcome(report: Report, how_to_take: Sequence[str] | None) -> Iterator[Text]:
    if conditions := wording.conditions(report):
        yield from _said("ran", conditions, "dim", "dim")
    if lines := vitals.brief(report.run.vitals):
        yield from _said("vitals", "\n".join(map(wording.one_line, lines)), "bold cyan")
    for warning in report.run.vitals.warnings:
        yield from _said("torch warns", warning, "bold yellow")
    if held_back := wording.held_back(report):
        yield from _said("held back", wording.one_line(held_back), "bold cyan")
    for note in dict.fromkeys(report.run.notes):
        yield from _said("note", note, "bold cyan")
    yield from _said(report.status, report.summary, _OUTCOME[report.exit_code])
    ways = _how_to_take(report) if how_to_take is None else how_to_take
    for line in (*advice.sentences(report), *ways):
        yield Text(wording.one_line(line))
    if warnings := advice.on_warnings(report):
        yield Text(warnings, _SEVERITY["warning"])


def _how_to_take(report: Report) -> Iterator[str]:
    if report.status == "fixable" and "--apply" not in report.summary:
        yield "Run again with --apply to write the fix."
    if report.question and report.choices:
        yield advice.how_to_choose(report)
    if report.status == "fixed" and report.diff:
        yield f"Wrote {', '.join(map(diffs.diff_name, diffs.file_diffs(report.diff)))}."


def _said(heading: str, text: str, style: str, text_style: str = "") -> Iterator[Text]:
    first, *rest = wording.visible(text).split("\n")
    yield Text.assemble(
        (wording.one_line(heading), style), (f": {first}" if text else "", text_style)
    )
    yield from (Text(f"  {line}", text_style) for line in rest)


def _lines(text: str) -> list[Text]:
    return [Text(line) for line in wording.visible(text).split("\n")] if text else []
