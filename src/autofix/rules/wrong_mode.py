"""A model trains in evaluation mode after a validation, or is scored in training mode."""

from collections.abc import Iterator

from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.model.decision import Level, doubt
from autofix.rules.base import Symptom, Warned

_KEPT_OFF = doubt(None, "some layers were kept in evaluation mode, and `train()` ends that")


def inspect(case: Case) -> Iterator[Symptom]:
    code = case.code
    for found in {seen.stack[-1:]: seen for seen in case.trace.learning.modes}.values():
        if found.kind == "training":
            message = (
                "the model goes on training in evaluation mode, with dropout or batch norm off"
            )
            cause = code.site(found.made, "no `train()` follows")
            related = [code.site(found.stack, "trains in that mode")]
            advice = "Call `train()` before training goes on."
        else:
            message = "the model is scored in training mode, with dropout or batch norm on"
            cause, related = code.site(found.stack, "runs with no `eval()` before it"), []
            advice = "Call `eval()` before the evaluation, and `train()` after it."
        calls_train = found.kind == "training" or found.trains_on
        yield Warned(
            message=message,
            cause=cause,
            related=related,
            slice=Slice(observed=found),
            # Dropout draws random numbers, so later epochs are shuffled otherwise.
            concerns=Level.STEPS,
            evidence=[_KEPT_OFF] if found.is_mixed and calls_train else [],
            question="Should every layer be in training mode while the model trains?",
            advice=advice,
        )
