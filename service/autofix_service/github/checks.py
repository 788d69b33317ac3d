"""The check run and its annotations."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal

import autofix
from autofix_service.github.client import Client
from autofix_service.github.outcome import Outcome
from autofix_service.github.pull import Pull
from autofix_service.github.text import clip, encodable

NAME = "autofix"
BATCH = 50
MOST_ANNOTATIONS = 500

Conclusion = Literal["success", "failure", "neutral", "cancelled"]
Annotation = dict[str, Any]
#: Gives a location's place in the commit that is annotated, if it has one.
Placing = Callable[[autofix.Location], autofix.Location | None]


class Check:
    """A request's check run on one commit. A retried job finds the one that it started."""

    def __init__(self, pull: Pull, head: str, key: str) -> None:
        self._client = pull.client
        self._runs = f"{pull.repository_path}/check-runs"
        self._identity = {"name": NAME, "head_sha": head, "external_id": _external_id(pull, key)}
        self._find = partial(_find_run, pull, head, key)

    def is_in_progress(self) -> bool:
        run = self._find()
        return bool(run) and run["status"] != "completed"

    def start(self) -> None:
        self._create({"status": "in_progress"})

    def complete(
        self, conclusion: Conclusion, title: str, summary: str, annotations: list[Annotation]
    ) -> None:
        output = {"title": title, "summary": summary}
        done = {"status": "completed", "conclusion": conclusion, "output": output}
        # One that was never started is created complete, so that no failure can leave it open.
        path = self._create(done)
        # GitHub appends annotations, so each batch must arrive exactly once.
        for start in range(0, len(annotations), BATCH):
            batch = annotations[start : start + BATCH]
            body = {"output": {**output, "annotations": batch}}
            arrived = partial(self._holds, path, start + len(batch))
            self._client.send_once("PATCH", path, body, arrived)
        self._client.send("PATCH", path, done)

    def _create(self, state: dict[str, Any]) -> str:
        """The path of the check run, which is made in `state` unless it exists."""
        run = self._client.send_once("POST", self._runs, self._identity | state, self._find)
        return f"{self._runs}/{run['id']}"

    def _holds(self, path: str, count: int) -> bool:
        return bool(self._client.get(path)["output"]["annotations_count"] >= count)


def checked_pulls(client: Client, repository: str, head: str) -> list[int]:
    """The pull requests that `head` was checked for. GitHub's own list leaves out a fork's."""
    ids = (run["external_id"] or "" for run in _runs(client, f"/repos/{repository}", head))
    return sorted({int(found[1]) for text in ids if (found := re.match(r"([0-9]+):", text))})


def _find_run(pull: Pull, head: str, key: str) -> Any:
    runs = _runs(pull.client, pull.repository_path, head)
    return next((run for run in runs if run["external_id"] == _external_id(pull, key)), None)


def _runs(client: Client, repository_path: str, head: str) -> Iterator[Any]:
    path = f"{repository_path}/commits/{head}/check-runs"
    return client.pages(path, "check_runs", check_name=NAME, filter="all")


def _external_id(pull: Pull, key: str) -> str:
    return f"{pull.number}:{key}"


def annotate(outcome: Outcome, placed: Placing) -> list[Annotation]:
    """One for each place that a finding names. Causes come first."""
    findings = [finding for _, report in outcome.reports for finding in report.findings]
    unique = {
        tuple(annotation.items()): annotation
        for annotation in _annotations(findings, placed)
        if annotation["path"] == encodable(annotation["path"])
    }
    return list(unique.values())[:MOST_ANNOTATIONS]


def _annotations(findings: list[autofix.Finding], placed: Placing) -> Iterator[Annotation]:
    for finding in findings:
        level = "failure" if finding.severity == "error" else "warning"
        message = finding.message + (f"\nFix: {finding.fix}" if finding.fix else "")
        if cause := placed(finding.cause):
            yield _annotation(cause, level, finding.rule, message)
    for finding in findings:
        for place in filter(None, map(placed, finding.related)):
            yield _annotation(place, "notice", finding.rule, place.label or finding.message)


def _annotation(place: autofix.Location, level: str, rule: str, message: str) -> Annotation:
    first = max(place.line, 1)
    span = {"start_line": first, "end_line": max(place.end_line or first, first)}
    if place.cell is not None:
        # GitHub counts the lines of a notebook's JSON, which mean nothing to its author.
        span = {"start_line": 1, "end_line": 1}
        message = f"Cell {place.cell}, line {place.line}: {message}"
    elif span["end_line"] == first and (end := place.end_column or 0) > place.column >= 1:
        span |= {"start_column": place.column, "end_column": end - 1}
    return {
        "path": place.path,
        **span,
        "annotation_level": level,
        "title": clip(rule, 255),
        "message": clip(message, 4_000) or level,
    }
