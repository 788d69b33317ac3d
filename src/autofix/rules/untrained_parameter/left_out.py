"""A parameter gets gradients, and no optimizer holds it.

Leaving parameters out is also a common way to freeze them, so there is a warning only where the
run or the source shows an accident.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import libcst as cst

from autofix.flow.case import Case
from autofix.flow.orphans import (
    assignments,
    maker,
    registering,
    spare,
    stepping_on,
    wraps_one_argument,
)
from autofix.flow.slice import Slice
from autofix.intent.doubts import doubt
from autofix.model.decision import Level
from autofix.model.protocol import Orphan
from autofix.model.trace import Trace
from autofix.report.wording import listed
from autofix.rules.base import Symptom
from autofix.rules.untrained_parameter.wording import RULE

_ADVICE = "Give it to the optimizer. To freeze it on purpose, use `requires_grad_(False)`."


@dataclass(frozen=True)
class _Accident:
    #: What to say at the line that makes the parameters.
    label: str
    #: Whether the run leaves no doubt that they are to train.
    is_plain: bool


def inspect(case: Case) -> Iterator[Symptom]:
    trace = case.trace
    if not trace.protocol.orphans:
        return
    hidden: dict[tuple[str, str], list[Orphan]] = defaultdict(list)
    by_cause: dict[cst.CSTNode | None, list[Orphan]] = defaultdict(list)
    may_join_later = not trace.finished and bool(case.calls({"add_param_group"}))
    for orphan in trace.protocol.orphans:
        if not stepping_on(trace, orphan) or (orphan.is_read and not orphan.beside):
            continue
        if orphan.hiding:
            hidden[orphan.hiding.classes[0], orphan.hiding.attribute].append(orphan)
        elif not may_join_later and _accident(case, orphan):
            by_cause[_culprit(case, orphan)].append(orphan)
    for orphans in hidden.values():
        # A list is also a known way to keep a fixed network out of a model.
        if not any(each.looks_fixed for each in orphans):
            yield from _in_container(case, orphans)
    for orphans in by_cause.values():
        yield _not_handed_over(case, orphans)


def _accident(case: Case, orphan: Orphan) -> _Accident | None:
    trace = case.trace
    number = stepping_on(trace, orphan)[0]
    optimizer = trace.protocol.optimizers[number]
    if orphan.looks_fixed:
        return None
    if orphan.origin == "tensor":
        # An input may need its gradient too, as in a differential equation.
        derives = any(each.call == "grad" for each in trace.passes)
        reads = any(each.attr.value == "grad" for each in case.find(cst.Attribute, ".grad"))
        is_weight = orphan.model or orphan.dimensions <= 1
        if derives or reads or not is_weight or not orphan.variables:
            return None
        return _Accident("needs a gradient", False)
    if spare(case, optimizer.stack, orphan):
        return _Accident("is not among the optimizer's groups", True)
    if _came_too_late(trace, number, orphan):
        return _Accident("made after the optimizer took the model's parameters", True)
    if orphan.origin == "copy" and orphan.time > optimizer.time:
        return None  # a target network
    if not orphan.beside:
        if orphan.origin == "own" and _has_no_layers(trace, orphan):
            return _Accident("is given to no optimizer", True)
        is_fresh_head = orphan.is_downstream and orphan.origin != "copy"
        if _trains_a_model(trace, number) and (is_fresh_head or orphan.is_handled):
            return _Accident("is given to no optimizer", False)
        return None
    began = next(step.time for step in trace.steps if step.optimizer == number)
    seen_before = any(each.time < began for each in map(trace.passes.__getitem__, orphan.passes))
    if not seen_before:
        return _Accident("comes into use later, and is given to no optimizer", False)
    left_out = [each for each in trace.protocol.orphans if each.model == orphan.model]
    if len(left_out) < orphan.optimized and (orphan.is_downstream or orphan.origin == "own"):
        return _Accident("is not among the parameters that the optimizer is given", False)
    return None


def _came_too_late(trace: Trace, number: int, orphan: Orphan) -> bool:
    """It joined a model whose parameters the optimizer had taken, or replaced all of them."""
    if orphan.time < trace.protocol.optimizers[number].time:
        return False
    if not any(step.gradients for step in trace.steps if step.optimizer == number):
        return True
    return bool(orphan.beside) and orphan.origin != "copy"


def _has_no_layers(trace: Trace, orphan: Orphan) -> bool:
    """As a loss's own weights have, and a fixed network has not."""
    same = (each for each in trace.protocol.orphans if each.model == orphan.model)
    return all(each.origin == "own" for each in same)


def _trains_a_model(trace: Trace, number: int) -> bool:
    """Unlike a search for one input, which a fixed network judges."""
    return sum(map(len, trace.protocol.optimizers[number].groups)) > 1


def _name(orphan: Orphan) -> str:
    if not orphan.variables:
        return orphan.model + orphan.part
    _, path = min(orphan.variables, key=lambda each: each[1].startswith("self"))
    return path.removesuffix(".values()") + orphan.part


def _in_container(case: Case, orphans: list[Orphan]) -> Iterator[Symptom]:
    hiding = orphans[0].hiding
    assert hiding is not None
    made = assignments(case, hiding)
    if not made or not any(each.beside for each in orphans):
        return
    kind = registering(hiding)
    may_hide = wraps_one_argument(case, made[0])
    yield Symptom(
        rule=RULE,
        severity="warning",
        message=f"`{hiding.attribute}` is a plain {hiding.container}, so `parameters()` leaves "
        "out what it holds, which gets gradients and does not train",
        cause=case.code.site(made[0].value or made[0], "registers nothing with the module"),
        slice=Slice(orphans=orphans),
        concerns=Level.PATHS,
        evidence=doubt("a list of one may be meant to hide it") if may_hide else [],
        question=f"Is `{hiding.attribute}` to train with the rest of the model?",
        advice=f"Use `nn.{kind}`.",
    )


def _culprit(case: Case, orphan: Orphan) -> cst.CSTNode | None:
    """The optimizer is at fault, unless the parameters came too late for it."""
    number = stepping_on(case.trace, orphan)[0]
    optimizer = case.trace.protocol.optimizers[number]
    if group := spare(case, optimizer.stack, orphan):
        return group
    if _came_too_late(case.trace, number, orphan):
        return maker(case, optimizer.stack, orphan)
    return case.code.innermost(optimizer.stack)


def _not_handed_over(case: Case, orphans: list[Orphan]) -> Symptom:
    trace, code, first = case.trace, case.code, orphans[0]
    accidents = [each for each in map(partial(_accident, case), orphans) if each]
    numbers = stepping_on(trace, first)
    optimizer = trace.protocol.optimizers[numbers[0]]
    subject = listed([_name(each) or "a tensor" for each in orphans])
    is_plain = all(accident.is_plain for accident in accidents)
    cause = _culprit(case, first)
    if cause is code.innermost(optimizer.stack):
        site = code.site(optimizer.stack, f"is not given {subject}")
        related = [code.site(first.stack, accidents[0].label)]
    else:
        site = code.site(cause or first.stack, accidents[0].label)
        related = [code.site(optimizer.stack, "the optimizer is made here")]
    return Symptom(
        rule=RULE,
        severity="warning",
        message=f"no optimizer holds {subject}, whose gradients therefore train nothing",
        cause=site,
        related=related,
        slice=Slice(orphans=orphans),
        concerns=Level.PATHS,
        evidence=[] if is_plain else doubt("to leave it out is also a way to freeze it"),
        question=f"Is {subject} to train, and how?",
        advice=_ADVICE,
    )
