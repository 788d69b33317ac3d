"""The report as GitHub-flavoured Markdown, in which users' text can only ever be text."""

import re
from collections.abc import Iterable, Iterator

from autofix.model.report import Finding, Location, Report
from autofix.report import advice, vitals, wording

# GitHub refuses a comment of over 65,536 characters; this leaves room for a caller's own lines.
_LONGEST = 60_000
_CODE_SPAN = re.compile(r"((?<!`)`[^`]+`(?!`))")
_PUNCTUATION = re.compile(r"[\\`*_\[\]<>&|~$#!]|^[-+=]|(?<=\d)[.)](?= |$)")
# A backslash does not stop GitHub from linking mentions, issues and addresses; a break does.
_LINKABLE = re.compile(r"(?<=@)|(?<=#)(?=\d)|(?<=:)(?=//|\w+:)|(?<=www)(?=\.)|(?<=gh-)(?=\d)", re.I)
_BREAK = "&#8203;"


def render(report: Report) -> str:
    patch = f"### Patch\n\n{fenced(report.diff, 'diff')}" if report.diff else ""
    blocks = [f"## autofix: {report.status}", prose(report.summary)]
    blocks += [block for finding in report.findings for block in _finding(finding, report)]
    blocks += [patch, *_evidence(report), *_choices(report)]
    if report.question and report.choices:
        blocks.append(prose(advice.how_to_choose(report)))
    blocks += _facts_of_the_run(report)
    blocks += map(prose, [*advice.sentences(report), advice.on_warnings(report)])
    return _fitted(blocks, patch)


def render_comment(report: Report) -> str:
    """The fault, the patch and the verdict, with the rest folded away. It gives no advice."""
    main = [finding for finding in report.findings if finding.severity == "error" or finding.fix]
    patch = fenced(report.diff, "diff") if report.diff else ""
    verdict = ": ".join(filter(None, (wording.verdict(report), wording.evidence(report))))
    shown = [*map(_headline, main or report.warnings), patch]
    if patch and verdict:
        shown.append(prose(f"{verdict[0].upper()}{verdict[1:]}."))
    else:
        shown.append(prose(report.summary))
    folded = [prose(report.summary)] if patch and verdict else []
    folded += [block for finding in report.findings for block in _finding(finding, report)]
    folded += _evidence(report)
    (shown if report.question else folded).extend(_choices(report))
    folded += _facts_of_the_run(report)
    if folded:
        shown += ["<details><summary>Evidence</summary>", *folded, "</details>"]
    return _fitted(shown, patch)


def _headline(finding: Finding) -> str:
    fix = f" **Fix:** {prose(finding.fix)}." if finding.fix else ""
    return f"{_code(wording.place(finding.cause))}: {prose(finding.message)}.{fix}"


def _fitted(wanted: Iterable[str], patch: str) -> str:
    omitted = "*Left out for length; the JSON report has it.*"
    # The findings come first, but must not crowd out a patch that fits.
    reserved = len(patch) + 2 if len(patch) < _LONGEST - 2_000 else 0
    blocks, room = [], _LONGEST - reserved
    for block in filter(None, wanted):
        room += reserved if block == patch else 0
        if len(block) + len(omitted) + 4 <= room:
            blocks.append(block)
        elif blocks[-1:] != [omitted]:
            blocks.append(omitted)
        else:
            continue
        room -= len(blocks[-1]) + 2
    return "\n\n".join(blocks) + "\n"


def _facts_of_the_run(report: Report) -> Iterator[str]:
    if traceback := wording.traceback(report):
        yield "### The script's own error"
        yield fenced(traceback, "text")
    facts = [*vitals.details(report.run.vitals), *vitals.warnings(report.run.vitals)]
    if facts:
        yield "### Vitals\n\n" + "\n".join(f"- {prose(fact)}" for fact in facts)
    if conditions := wording.conditions(report):
        yield f"**Ran:** {prose(conditions)}"
    if held_back := wording.held_back(report):
        yield f"**Held back:** {prose(held_back)}"
    for note in report.run.notes:
        yield f"**Note:** {prose(note)}"


def _choices(report: Report) -> Iterator[str]:
    others = wording.other_choices(report)
    if report.question:
        yield f"### Question\n\n{prose(report.question)}"
    elif others:
        yield "### Also possible"
    for choice in others:
        yield f"**Choice {choice.number}:** {prose(wording.choice(choice))}"
        for evidence in choice.evidence:
            yield f"In its favour: {prose(evidence)}"
        for difference in choice.differences:
            yield f"Measured: {prose(difference)}"
        yield fenced(choice.diff, "diff")


def _finding(finding: Finding, report: Report) -> Iterator[str]:
    yield f"### {finding.severity.capitalize()} {_code(finding.rule)}: {prose(finding.message)}"
    yield from map(_location, dict.fromkeys((finding.cause, *finding.related)))
    if finding.fix:
        yield f"**Fix:** {prose(finding.fix)}"
    for heading, text, diff in wording.remarks(finding, report):
        yield f"**{heading.capitalize()}:** {prose(text)}"
        if diff:
            yield fenced(diff, "diff")


def _location(location: Location) -> str:
    label = f": {prose(location.label)}" if location.label else ""
    source = location.source.strip()
    return (
        _code(wording.place(location)) + label + (f"\n{fenced(source, 'python')}" if source else "")
    )


def _evidence(report: Report) -> Iterator[str]:
    proof = report.verification
    if not (verdict := wording.verdict(report)):
        return
    yield f"### {prose(verdict[0].upper() + verdict[1:])}"
    if evidence := wording.evidence(report):
        yield prose(evidence)
    if reference := wording.reference(report):
        yield f"**Reference:** {prose(reference)}"
    passed = [f"- Passed: {prose(check.name)}" for check in proof.checks if check.passed]
    failed = [f"- **Failed:** {prose(failure)}" for failure in wording.failures(report)]
    skipped = [f"- Not run: {prose(names)}" for names in [wording.not_run(report)] if names]
    changes = [f"- {prose(line)}" for line in wording.changes(report)]
    if lines := changes + failed + passed + skipped:
        yield "\n".join(lines)


def prose(text: str) -> str:
    """One line of text, in which only `code spans` keep their meaning."""
    parts = _CODE_SPAN.split(wording.one_line(" ".join(text.split())))
    return "".join(part if n % 2 else _escaped(part) for n, part in enumerate(parts))


def _escaped(text: str) -> str:
    return _BREAK.join(_PUNCTUATION.sub(r"\\\g<0>", part) for part in _LINKABLE.split(text))


def _code(text: str) -> str:
    text = wording.one_line(text)
    ticks = _ticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text or not text else f"`{text}`"


def fenced(text: str, language: str) -> str:
    text = wording.visible(text).removesuffix("\n")
    fence = _ticks(text, 3)
    return f"{fence}{language}\n{text}\n{fence}"


def _ticks(text: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])
