"""Put one fault's slice to the table of operators."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from autofix.diagnosing import Problem
from autofix.model.decision import Effect, Prediction
from autofix.model.report import Attempt
from autofix.operators.table import OPERATORS, Operator
from autofix.source.code import Code, Site
from autofix.source.edit import Edit
from autofix.source.project import Project


@dataclass(frozen=True, eq=False)
class Candidate:
    """An edit that parses, and has yet to be run."""

    effect: Effect
    title: str
    #: The new text of each unit that it edits, and the whole project with those.
    changes: dict[str, str]
    after: Project
    prediction: Prediction
    #: The guilty expression, where only trying the edit could tell which one it is.
    cause: Site | None


def candidates(problem: Problem, operator: Operator) -> Iterator[Candidate]:
    seen: list[tuple[dict[str, str], Prediction]] = []
    for edit in _edits(problem, operator):
        changes = edit.changes()
        if changes and (changes, edit.prediction) not in seen:
            seen.append((changes, edit.prediction))
            after = problem.run.project.edited(changes)
            if all(_parses(after, unit, problem.case.code) for unit in changes):
                title = edit.title or operator.title
                yield Candidate(operator.effect, title, changes, after, edit.prediction, edit.cause)


def has_edit(problem: Problem) -> bool:
    return any(next(candidates(problem, operator), None) for operator in OPERATORS)


def _edits(problem: Problem, operator: Operator) -> Iterator[Edit]:
    """Source of an unforeseen shape may trip an operator. That costs only its own edits."""
    if problem.symptom.slice is None:
        return
    try:
        yield from operator.edits(problem.case, problem.symptom.slice)
    except (LookupError, AttributeError, TypeError, ValueError, RuntimeError) as error:
        if os.environ.get("AUTOFIX_DEBUG"):
            raise
        reason = f"could not be written, which is a bug in autofix ({type(error).__name__})"
        problem.rejected.append(Attempt(title=operator.title or "an edit", reason=reason))


def _parses(project: Project, unit: str, like: Code) -> bool:
    try:
        compile(project.parseable(unit), unit, "exec", flags=0x400, dont_inherit=True)
    except SyntaxError:  # perhaps only the syntax of a newer Python
        return Code(project, like=like).module(unit) is not None
    return True
