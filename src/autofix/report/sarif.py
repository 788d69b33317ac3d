"""The report as a SARIF 2.1.0 log, for code scanning."""

import json
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

from autofix.model.report import Finding, Location, Report
from autofix.report import pages, wording
from autofix.version import version

#: GitHub's limit.
_LONGEST_DESCRIPTION = 1024


def render(report: Report) -> str:
    rules = sorted({finding.rule for finding in report.findings})
    invocation: dict[str, Any] = {
        "executionSuccessful": report.status != "inconclusive",
        "exitCode": report.exit_code,
    }
    if report.status == "inconclusive":
        said = "\n".join(filter(None, (report.summary or report.status, wording.traceback(report))))
        invocation["toolExecutionNotifications"] = [{"level": "error", "message": _message(said)}]
    run = {
        "tool": {
            "driver": {"name": "autofix", "version": version(), "rules": [*map(_rule, rules)]}
        },
        "invocations": [invocation],
        "columnKind": "unicodeCodePoints",
        "results": [_result(finding, rules.index(finding.rule)) for finding in report.findings],
        "properties": {
            "status": report.status,
            "summary": report.summary,
            "evidence": report.verification.evidence,
            "diff": wording.visible(report.diff),
            "question": wording.visible(report.question),
            "choices": [
                {
                    "number": choice.number,
                    "title": wording.visible(choice.title),
                    "when": wording.visible(choice.when),
                    "diff": wording.visible(choice.diff),
                }
                for choice in report.choices
            ],
        },
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _rule(rule: str) -> dict[str, Any]:
    page = pages.page(rule) if rule in pages.rules() else wording.visible(rule)
    title = page.partition("\n")[0].lstrip("# ")
    # The page's first section says what the fault is, unless it opens with a table or with code.
    opening = page.partition("\n## ")[2].partition("\n")[2].strip().partition("\n\n")[0]
    is_prose = opening and not opening.startswith(("|", "```", "#"))
    description = " ".join(opening.split()) if is_prose else title
    return {
        "id": rule,
        "shortDescription": {"text": title},
        "fullDescription": {"text": description[:_LONGEST_DESCRIPTION]},
        "help": {"text": page, "markdown": page},
    }


def _result(finding: Finding, rule_index: int) -> dict[str, Any]:
    return {
        "ruleId": finding.rule,
        "ruleIndex": rule_index,
        "level": finding.severity,
        "message": _message(wording.annotation(finding)),
        "locations": [_location(finding.cause)],
        "relatedLocations": [
            {"id": n, **_location(other)} for n, other in enumerate(finding.related, 1)
        ],
    }


def _location(location: Location) -> dict[str, Any]:
    region: dict[str, Any] = {
        "startLine": location.line,
        "startColumn": location.column,
        "endLine": location.end_line,
        "endColumn": location.end_column,
    }
    region = {key: max(value, 1) for key, value in region.items() if value is not None}
    entry: dict[str, Any] = {"message": _message(location.label)} if location.label else {}
    if location.cell is not None:
        # A cell's lines are not the file's, and code scanning wants some line.
        entry["properties"] = {"cell": location.cell, **region}
        region = {"startLine": 1}
    artifact = {"uri": quote(_from_repository_root(location), errors="surrogateescape")}
    return {"physicalLocation": {"artifactLocation": artifact, "region": region}, **entry}


def _from_repository_root(location: Location) -> str:
    """The path that code scanning expects. Outside a repository, the report's own."""
    try:
        cwd = Path.cwd()
    except OSError:
        return location.path
    folders = [cwd, *cwd.parents]
    root = next((folder for folder in folders if os.path.exists(folder / ".git")), None)
    if root is None:
        return location.path
    # A report's paths start where the script ran: here, or for a configured command, further up.
    candidates = (os.path.normpath(folder / location.path) for folder in folders)
    files = [Path(path) for path in candidates if os.path.isfile(path)]
    files = [file for file in files if file.is_relative_to(root)]
    if not files:
        return location.path
    meant = next((file for file in files if _holds(file, location.source)), files[0])
    return meant.relative_to(root).as_posix()


def _holds(file: Path, line: str) -> bool:
    try:
        return line in file.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return False


def _message(text: str) -> dict[str, str]:
    # `[text](target)` is a link in a SARIF message, and `fns[i](x)` is only code.
    return {"text": re.sub(r"\[([^\[\]]*)\]\(", r"\\[\1\\](", wording.visible(text))}
