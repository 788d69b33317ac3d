"""A custom `autograd.Function` breaks its contract."""

from collections.abc import Sequence

from autofix.flow.case import Case
from autofix.flow.functions import FunctionClass
from autofix.flow.slice import Slice
from autofix.model.decision import Level
from autofix.model.trace import Operation
from autofix.rules.base import Symptom
from autofix.source import names
from autofix.source.code import Node

#: With the other problems, no run of the original gets past the Function.
_CAN_RUN_AS_WRITTEN = ("own-output", "view")


def diagnose(case: Case) -> Symptom | None:
    fault, facts = case.fault, case.fault.function
    if facts is None:
        return None
    found = FunctionClass.find(case, facts)
    if found is None and facts.problem == "view":
        return None
    message, advice = _WORDS[facts.problem]
    cause = next(iter(_to_blame(found)), None) if found else None
    write = Operation(0, fault.stack, fault.name, fault.setting)
    return Symptom(
        rule="custom-function",
        message=f"`{facts.name}` {message}",
        cause=case.code.site(cause or fault.stack),
        related=[case.code.site(fault.stack, "fails here")] if cause else [],
        slice=Slice(write=write if facts.problem == "view" else None),
        concerns=Level.NOTHING if facts.problem in _CAN_RUN_AS_WRITTEN else Level.VALUES,
        advice=advice,
    )


def _to_blame(function: FunctionClass) -> Sequence[Node]:
    match function.facts.problem:
        case "own-output":
            return [function.definition.name]
        case "gradients":
            return function.returns()[-1:]
        case "instance":
            return [function.forward.name]
        case "view":
            return []
        case "forward":
            return function.saves()
    if function.backward and len(names.parameters(function.backward)) <= function.facts.received:
        return [function.backward.name]
    return function.unpacks()


#: For each problem: what is wrong, and what to do by hand.
_WORDS = {
    "own-output": (
        "asks autograd to differentiate its own output inside its backward",
        "A Function whose forward is plain torch needs no backward: make it a plain function.",
    ),
    "gradients": (
        "does not return one gradient for each input of its forward",
        "Return a value for each input, in order, with None for those that have no gradient.",
    ),
    "instance": (
        "is an old-style Function, called as an instance",
        "Make forward and backward static, keep settings on `ctx`, and call `apply`.",
    ),
    "view": (
        "returns its input without telling autograd, and the result is then written to",
        "Call `ctx.mark_dirty` on an input that forward overwrites, or return a copy.",
    ),
    "forward": (
        "hands autograd something that it cannot save or track",
        "Save only tensors with `save_for_backward`; keep other values as attributes of `ctx`.",
    ),
    "backward": (
        "fails in its backward",
        "Its backward takes one gradient per output, and `ctx.saved_tensors` is always a tuple.",
    ),
}
