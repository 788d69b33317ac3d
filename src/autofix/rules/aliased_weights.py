"""An average, a target network or a snapshot is not a copy of the weights, but the weights."""

from collections.abc import Iterator

import libcst as cst

from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.model.decision import Level
from autofix.rules.base import Symptom, Warned
from autofix.source import names

_USES = {"blend": "blends each weight with itself", "load": "loads each weight from itself"}
_MESSAGE = "what is used as a copy of the weights is the live weights themselves"
_QUESTION = "Should the copy keep its own values while the model trains?"
_ADVICE = "Make a real copy: `clone()` each tensor, or `copy.deepcopy` the model."


def inspect(case: Case) -> Iterator[Symptom]:
    code = case.code
    for statement in _handing_over_memory(case)[:1]:
        yield Warned(
            message=_MESSAGE,
            cause=code.site(statement, "shares the weights' memory"),
            slice=Slice(sharing=statement),
            concerns=Level.VALUES,
            question=_QUESTION,
            advice=_ADVICE,
        )
    for found in {seen.stack[-1:]: seen for seen in case.trace.learning.aliases}.values():
        sites = [code.site(found.stack, _USES[found.kind])]
        if code.innermost(found.made):
            sites.insert(0, code.site(found.made, "shares the weights' memory"))
        yield Warned(
            message=_MESSAGE,
            cause=sites[0],
            related=sites[1:],
            slice=Slice(observed=found),
            concerns=Level.VALUES,
            question=_QUESTION,
            advice=_ADVICE,
        )


def _handing_over_memory(case: Case) -> list[cst.Assign]:
    """`a.data = b.data`, if training repeats it. Sharing that is meant is set up only once."""
    trace, code, found = case.trace, case.code, []
    if not trace.learning.shares_parameters or trace.learning.aliases:
        return []
    loops = [loop for node in code.along(trace.steps[0].stack) for loop in code.loops(node)]
    for statement in case.find(cst.Assign, ".data"):
        if names.assigned(statement)[0].endswith(".data") and names.dotted(statement.value):
            name = names.dotted(getattr(code.scope(statement), "name", None))
            places = [statement, *(case.calls({name}) if name else ())]
            if any(code.contains(loop, place) for loop in loops for place in places):
                found.append(statement)
    return found
