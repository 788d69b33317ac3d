"""A softmax or a sigmoid is applied to what is a probability already."""

from collections.abc import Iterator

from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.model.decision import Level, doubt
from autofix.rules.base import Symptom, Warned


def inspect(case: Case) -> Iterator[Symptom]:
    code, unseen = case.code, doubt(None, "code that has not run yet may read the probabilities")
    for found in {seen.made[-1:]: seen for seen in case.trace.learning.squashings}.values():
        yield Warned(
            message=f"`{found.name}` takes logits, and is given the result of a {found.first}",
            cause=code.site(found.made, "makes probabilities"),
            related=[code.site(found.stack, "treats them as logits, which flattens the gradient")],
            slice=Slice(observed=found),
            concerns=Level.VALUES,
            evidence=[] if case.trace.finished else [unseen],
            question="Should the model's other callers get logits too?",
            advice=f"Hand it the values from before the {found.first}.",
        )
