"""Find the rules: each module that has a page beside it. Their order does not matter.

A rule has `diagnose(case)`, for a run that raised, or `inspect(case)`, for faults that raise
nothing, or both. No two rules diagnose the same fault.
"""

from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any

from autofix.flow.case import Case
from autofix.report import pages
from autofix.rules.base import Symptom


@cache
def _having(function: str) -> dict[str, Any]:
    every = {r: import_module(f"autofix.rules.{r.replace('-', '_')}") for r in pages.rules()}
    return {name: vars(rule)[function] for name, rule in every.items() if function in vars(rule)}


def error(case: Case) -> Symptom | None:
    """The cause of the run's fault; None if it has none, or it turns out not to be autograd's."""
    for name, diagnose in _having("diagnose").items() if case.trace.fault else ():
        symptom: Symptom | None = diagnose(case)
        if symptom is not None:
            return replace(symptom, rule=name)
    return None


def quiet_faults(case: Case) -> list[Symptom]:
    rules = _having("inspect").items()
    return [replace(symptom, rule=name) for name, inspect in rules for symptom in inspect(case)]
