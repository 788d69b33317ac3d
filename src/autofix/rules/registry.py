"""Find the rules: each module that has a page beside it. Their order does not matter.

A rule has `diagnose(case)`, for a run that raised, or `inspect(case)`, for faults that raise
nothing, or both. One that makes a run of its own to look has `inspect_with_a_run(case)`, and gives
only warnings. No two rules diagnose the same fault.
"""

from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any

from autofix.flow.case import Case
from autofix.model.decision import Level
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
            # A value that was made where the probe cannot see has no place in the source.
            cause = symptom.cause if symptom.cause.unit else case.code.site(case.fault.stack)
            return replace(symptom, rule=name, cause=cause)
    return None


def quiet_faults(case: Case) -> list[Symptom]:
    found = _found_by("inspect", case)
    causes = [s for s in found if s.severity == "warning" and s.concerns >= Level.PATHS]
    if not causes or not any(symptom.is_a_consequence for symptom in found):
        return found
    others = [s for s in found if s not in causes and not s.is_a_consequence]
    return [*(replace(symptom, severity="error") for symptom in causes), *others]


def further_warnings(case: Case) -> list[Symptom]:
    return _found_by("inspect_with_a_run", case)


def _found_by(function: str, case: Case) -> list[Symptom]:
    rules = _having(function).items()
    return [replace(symptom, rule=name) for name, inspect in rules for symptom in inspect(case)]
