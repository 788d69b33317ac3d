"""Find the rules: each folder with a page holds one. Their order does not matter.

A rule's `rule.py` has `diagnose(case)`, for a run that raised, or `inspect(case)`, for faults that
raise nothing, or both. No two rules diagnose the same fault.
"""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from autofix.flow.case import Case
from autofix.rules.base import Symptom


@cache
def _functions(name: str) -> list[Callable[[Case], Any]]:
    folders = sorted(page.parent.name for page in Path(__file__).parent.glob("*/page.md"))
    modules = (import_module(f"autofix.rules.{folder}.rule") for folder in folders)
    return [getattr(module, name) for module in modules if hasattr(module, name)]


def error(case: Case) -> Symptom | None:
    """The cause of the run's fault; None if it has none, or it turns out not to be autograd's."""
    if case.trace.fault is None:
        return None
    found: Symptom | None = next(
        filter(None, (each(case) for each in _functions("diagnose"))), None
    )
    return found


def quiet_faults(case: Case) -> list[Symptom]:
    return [found for inspect in _functions("inspect") for found in inspect(case)]
