"""An optimizer steps before a backward pass, and fused kernels or autocast keep it from raising."""

from collections.abc import Iterator
from dataclasses import replace

from autofix.flow.case import Case
from autofix.rules.base import Symptom
from autofix.rules.early_step import of_update


def inspect(case: Case) -> Iterator[Symptom]:
    if case.trace.fault is None and case.trace.hidden is not None and case.reuse.event is not None:
        found = of_update(case)
        message = f"{found.message}, and nothing raises"
        yield replace(found, severity="warning", message=message)
