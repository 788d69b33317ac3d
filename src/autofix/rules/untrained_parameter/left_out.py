"""A parameter gets gradients, and no optimizer holds it.

Leaving parameters out is also a common way to freeze them, so there is a warning only where the
run or the source shows an accident.
"""

from collections import defaultdict
from collections.abc import Iterator

import libcst as cst

from autofix.flow.case import Case
from autofix.flow.orphans import assignments, maker, spare, stepping_on
from autofix.flow.slice import Slice
from autofix.model.decision import Level, doubt
from autofix.model.protocol import Hiding, Orphan
from autofix.model.trace import Trace
from autofix.report.wording import listed
from autofix.rules.base import Symptom, Warned
from autofix.source import names
from autofix.source.code import Expression, Node

#: What to say at the line that makes the parameters, and whether they are surely meant to train.
_Accident = tuple[str, bool]


def inspect(case: Case) -> Iterator[Symptom]:
    trace = case.trace
    hidden: dict[tuple[str, str], list[Orphan]] = defaultdict(list)
    by_cause: dict[Node | None, dict[Orphan, _Accident]] = defaultdict(dict)
    for orphan in trace.protocol.orphans:
        if not stepping_on(trace, orphan) or (orphan.is_read and not orphan.beside):
            continue
        if orphan.hiding:
            hidden[orphan.hiding.classes[0], orphan.hiding.attribute].append(orphan)
        elif not orphan.looks_fixed and (accident := _accident(case, orphan)):
            if trace.finished or not case.calls({"add_param_group"}):  # it may join later
                by_cause[_culprit(case, orphan)][orphan] = accident
    for orphans in hidden.values():
        # A list is also a known way to keep a fixed network out of a model.
        if any(o.beside for o in orphans) and not any(o.looks_fixed for o in orphans):
            if (hiding := orphans[0].hiding) and (made := assignments(case, hiding)):
                yield _in_container(case, orphans, hiding, made[0])
    for cause, accidents in by_cause.items():
        yield _not_handed_over(case, cause, accidents)


def _accident(case: Case, orphan: Orphan) -> _Accident | None:
    trace, number = case.trace, stepping_on(case.trace, orphan)[0]
    optimizer = trace.protocol.optimizers[number]
    left_out = [other for other in trace.protocol.orphans if other.model == orphan.model]
    if orphan.origin == "tensor":
        # An input may need its gradient too, as in a differential equation.
        is_weight = orphan.variables and (orphan.model or orphan.dimensions <= 1)
        derives = any(made.call == "grad" for made in trace.passes)
        reads = any(node.attr.value == "grad" for node in case.find(cst.Attribute, ".grad"))
        return ("needs a gradient", False) if is_weight and not derives and not reads else None
    if spare(case, optimizer.stack, orphan):
        return "is not among the optimizer's groups", True
    if _came_too_late(trace, number, orphan):
        return "made after the optimizer took the model's parameters", True
    if orphan.origin == "copy" and orphan.time > optimizer.time:
        return None  # a target network
    if not orphan.beside:
        # A loss's own weights have no layers. A search for one input is judged by a fixed network.
        is_sure = all(other.origin == "own" for other in left_out)
        is_used = orphan.is_handled or (orphan.is_downstream and orphan.origin != "copy")
        trains_a_model = sum(map(len, optimizer.groups)) > 1
        is_accident = is_sure or (is_used and trains_a_model)
        return ("is given to no optimizer", is_sure) if is_accident else None
    began = next(step.time for step in trace.steps if step.optimizer == number)
    if all(trace.passes[index].time >= began for index in orphan.passes):
        return "comes into use later, and is given to no optimizer", False
    if len(left_out) < orphan.optimized and (orphan.is_downstream or orphan.origin == "own"):
        return "is not among the parameters that the optimizer is given", False
    return None


def _came_too_late(trace: Trace, number: int, orphan: Orphan) -> bool:
    """It joined a model whose parameters the optimizer had taken, or replaced all of them."""
    is_idle = not any(step.gradients for step in trace.steps if step.optimizer == number)
    has_joined = bool(orphan.beside) and orphan.origin != "copy"
    return orphan.time >= trace.protocol.optimizers[number].time and (is_idle or has_joined)


def _culprit(case: Case, orphan: Orphan) -> Node | None:
    """The optimizer is at fault, unless the parameters came too late for it."""
    number = stepping_on(case.trace, orphan)[0]
    built = case.trace.protocol.optimizers[number].stack
    late = maker(case, built, orphan) if _came_too_late(case.trace, number, orphan) else None
    return spare(case, built, orphan) or late or case.code.innermost(built)


def _name(orphan: Orphan) -> str:
    paths = sorted((path for _, path in orphan.variables), key=lambda path: path.startswith("self"))
    return [*paths, orphan.model][0].removesuffix(".values()") + orphan.part or "a tensor"


def _in_container(case: Case, orphans: list[Orphan], hiding: Hiding, made: Expression) -> Symptom:
    # `self.teacher = [teacher]` may be meant to hide it.
    items = [names.dotted(item) for item in names.parts(made) if item is not made]
    may_hide = len(items) == 1 and items[0] in names.parameters(case.code.scope(made))
    return Warned(
        message=f"`{hiding.attribute}` is a plain {hiding.container}, so `parameters()` leaves "
        "out what it holds, which gets gradients and does not train",
        cause=case.code.site(made, "registers nothing with the module"),
        slice=Slice(orphans=orphans),
        concerns=Level.PATHS,
        evidence=[doubt(None, "a list of one may be meant to hide it")] if may_hide else [],
        question=f"Is `{hiding.attribute}` to train with the rest of the model?",
        advice=f"Use `nn.{hiding.registering}`.",
    )


def _not_handed_over(case: Case, cause: Node | None, found: dict[Orphan, _Accident]) -> Symptom:
    code, (first, (label, _)) = case.code, next(iter(found.items()))
    built = case.trace.protocol.optimizers[stepping_on(case.trace, first)[0]].stack
    subject, is_plain = listed(map(_name, found)), all(is_sure for _, is_sure in found.values())
    sites = [code.site(cause or first.stack, label), code.site(built, "the optimizer is made here")]
    if cause is code.innermost(built):
        sites = [code.site(built, f"is not given {subject}"), code.site(first.stack, label)]
    return Warned(
        message=f"no optimizer holds {subject}, whose gradients therefore train nothing",
        cause=sites[0],
        related=sites[1:],
        slice=Slice(orphans=list(found)),
        concerns=Level.PATHS,
        evidence=[] if is_plain else [doubt(None, "to leave it out is also a way to freeze it")],
        question=f"Is {subject} to train, and how?",
        advice="Give it to the optimizer. To freeze it on purpose, use `requires_grad_(False)`.",
    )
