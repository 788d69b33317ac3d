"""The report as GitHub Actions workflow commands, which become annotations."""

from autofix.model.report import Finding, Report
from autofix.report import advice, wording

_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def render(report: Report) -> str:
    # Without this line, a run that fails with no finding would fail the job in silence.
    level = "error" if report.exit_code else "notice"
    said = (
        report.summary or report.status,
        *advice.sentences(report),
        advice.question(report),
        *wording.failures(report),
        wording.traceback(report),
        advice.on_warnings(report),
    )
    outcome = _command(level, "\n".join(filter(None, said)), title=f"autofix: {report.status}")
    return "".join(map(_annotation, report.findings)) + outcome


def _annotation(finding: Finding) -> str:
    cause = finding.cause
    where: dict[str, int | None] = {}
    # A cell's lines are not the file's; the message names the cell instead.
    if cause.cell is None:
        where = {"line": cause.line, "endLine": cause.end_line}
        # GitHub takes columns only for a span within one line.
        if cause.end_line in (None, cause.line):
            where |= {"col": cause.column, "endColumn": cause.end_column}
    title = f"autofix ({finding.rule})"
    return _command(
        finding.severity, wording.annotation(finding), file=cause.path, **where, title=title
    )


def _command(level: str, message: str, /, **properties: str | int | None) -> str:
    pairs = ",".join(
        f"{key}={wording.visible(str(value)).translate(_IN_PROPERTY)}"
        for key, value in properties.items()
        if value is not None
    )
    return f"::{level} {pairs}::{wording.visible(message).translate(_IN_MESSAGE)}\n"
