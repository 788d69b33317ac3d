"""One entry to every renderer. Each is imported only when it is asked for."""

import json
from importlib import import_module
from typing import TYPE_CHECKING, Literal, get_args

from autofix.errors import UsageError

if TYPE_CHECKING:
    from autofix.model.report import Report

Format = Literal["text", "json", "sarif", "github", "markdown", "prompt"]


def render(report: "Report", format: Format = "text") -> str:
    """The report as the command prints it, without colour."""
    if format not in get_args(Format):
        raise UsageError(f"format must be one of {', '.join(get_args(Format))}, not {format!r}")
    if format == "json":
        return json.dumps(report.to_json(), indent=2) + "\n"
    rendered: str = import_module(f"autofix.report.{format}").render(report.masked())
    return rendered
