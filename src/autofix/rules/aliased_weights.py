"""An average, a target network or a snapshot is not a copy of the weights, but the weights."""

from collections.abc import Iterator

from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.model.decision import Level
from autofix.rules.base import Symptom, Warned

_USES = {"blend": "blends each weight with itself", "load": "loads each weight from itself"}


def inspect(case: Case) -> Iterator[Symptom]:
    code = case.code
    for found in {seen.stack[-1:]: seen for seen in case.trace.learning.aliases}.values():
        sites = [code.site(found.stack, _USES[found.kind])]
        if code.innermost(found.made):
            sites.insert(0, code.site(found.made, "shares the weights' memory"))
        yield Warned(
            message="what is used as a copy of the weights is the live weights themselves",
            cause=sites[0],
            related=sites[1:],
            slice=Slice(observed=found),
            concerns=Level.VALUES,
            advice="Make a real copy: `clone()` each tensor, or `copy.deepcopy` the model.",
        )
