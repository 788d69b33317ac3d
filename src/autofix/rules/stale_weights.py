"""An optimizer steps between a forward pass and its backward pass."""

from autofix.flow.case import Case
from autofix.rules.base import Symptom
from autofix.rules.early_step import of_update


def diagnose(case: Case) -> Symptom | None:
    return of_update(case) if case.spoilt_by == "stale" else None
