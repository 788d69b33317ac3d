"""A model trains in evaluation mode after a validation, or is scored in training mode."""

from collections.abc import Iterator

import libcst as cst

from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.model.decision import Level, doubt
from autofix.rules.base import Symptom, Warned
from autofix.source import names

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
        elif found.kind == "function":
            call = code.innermost(found.made)
            # To pass `training` is to choose; only its default is an accident.
            if not isinstance(call, cst.Call) or call.args[2:] or names.keyword(call, "training"):
                continue
            message = "the model is scored with dropout on, as this call does not follow `eval()`"
            cause, related = code.site(call, "`training` is true by default"), []
            advice = "Pass `training=self.training`."
        else:
            message = "the model is scored in training mode, with dropout or batch norm on"
            cause, related = code.site(found.stack, "runs with no `eval()` before it"), []
            advice = "Call `eval()` before the evaluation, and `train()` after it."
        calls_train = found.kind == "training" or (found.kind == "evaluation" and found.trains_on)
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
