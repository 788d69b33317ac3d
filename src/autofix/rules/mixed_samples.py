"""An operation works along the axis of the samples, so each one's result depends on the others."""

from collections.abc import Iterator

from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.model.decision import Level
from autofix.rules.base import Symptom, Warned

_HOW = {
    "layer": "a sequence layer runs along the axis of the samples",
    "reshape": "a reshape stands where the axes should be swapped",
    "softmax": "a softmax runs along the axis of the samples",
}
_ADVICE = {
    "layer": "Make its `batch_first` agree with its input.",
    "reshape": "Use `transpose` or `permute`: a reshape keeps the order of the values.",
    "softmax": "Take it along the axis of the classes.",
}


def inspect(case: Case) -> Iterator[Symptom]:
    code = case.code
    for found in {seen.stack[-1:]: seen for seen in case.trace.learning.mixings}.values():
        layer = code.site(found.made, f"has `batch_first={found.batch_first}`")
        yield Warned(
            message=f"{_HOW[found.kind]}, so it mixes the {found.rows} samples of a batch",
            cause=code.site(found.stack, "mixes them"),
            related=[layer] if found.made else [],
            slice=Slice(observed=found),
            concerns=Level.VALUES,
            question="Should each sample be computed apart from the others in its batch?",
            advice=_ADVICE[found.kind],
        )
