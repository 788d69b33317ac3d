"""An optimizer steps before a backward pass, and fused kernels or autocast keep it from raising."""

from collections.abc import Iterator
from dataclasses import replace

from autofix.flow.case import Case
from autofix.rules.base import Symptom
from autofix.rules.early_step import of_update


def inspect(case: Case) -> Iterator[Symptom]:
    if case.trace.fault is not None or case.reuse.event is None:
        return
    if any(node.kind != "Clone" for node in case.reuse.spoilt):  # see `attached-snapshot`
        found = of_update(case)
        message = f"{found.message}, and nothing raises"
        yield replace(found, severity="warning", message=message)
