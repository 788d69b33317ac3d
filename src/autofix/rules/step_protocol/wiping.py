"""Gradients are cleared before the step that they were computed for."""

from dataclasses import dataclass, replace

import libcst as cst

from autofix.flow.protocol import Loop
from autofix.flow.slice import Slice
from autofix.flow.turns import END, Event, Order, Turn, inserting
from autofix.intent.doubts import doubt
from autofix.model.decision import Level
from autofix.model.protocol import Call
from autofix.model.trace import Pass, Step
from autofix.rules.base import Symptom
from autofix.rules.step_protocol.unstepped import stepping_order
from autofix.rules.step_protocol.wording import RULE
from autofix.source import names, stepping

_ONCE = "clear the gradients only once their step has used them"
_ADD_UP = "keep these gradients for the step that follows"
_IF_ONE_STEP = "if one step is to use all of these backward passes"
_IF_OWN_STEP = "if each backward pass is to have its own step"
_DIVISIONS = cst.Divide | cst.DivideAssign
#: So many turns show a habit.
_TURNS = 32


@dataclass(frozen=True)
class _Waste:
    """One turn in which gradients were cleared unused."""

    #: The passes that the step was meant to use, and the calls that cleared some of them.
    passes: list[Pass]
    wipes: dict[Pass, Call]
    step: Event


def inspect(loop: Loop, number: int) -> Symptom | None:
    turns = [each for each in loop.of(number)[:_TURNS] if loop.is_recorded(each.step)]
    wastes = [_waste(loop, number, each) for each in turns if each.passes]
    found = [each for each in wastes if each.wipes]
    if not found:
        return None
    # Only a habit is a fault. A script may drop a bad batch, or hold its steps back at first.
    alike = [each for each in wastes if each.step.stack == found[0].step.stack]
    found = [each for each in alike if each.wipes]
    if 2 * len(found) <= len(alike) or len(found) < min(2, len(turns)):
        return None
    if len({len(each.wipes) for each in found}) > 2:
        return None
    if loop.may_be_read((lost for each in found for lost in each.wipes), number):
        return None
    return _diagnosis(loop, number, found)


def before_refused_step(loop: Loop) -> Symptom | None:
    """A GradScaler refuses to step an optimizer that has no gradients."""
    fault = loop.case.fault
    if (fault.name, fault.origin) != ("scaled-step", "none"):
        return None
    for step in loop.every("scaled-step")[-1:]:
        for number in step.optimizers:
            passes = loop.passes(0, END, number)
            wipes = {each: wipe for each in passes if (wipe := loop.wipe(each, number))}
            found = _diagnosis(loop, number, [_Waste(passes, wipes, step)]) if wipes else None
            return found and replace(found, severity="error")
    return None


def _waste(loop: Loop, number: int, turn: Turn) -> _Waste:
    last, wipes = turn.passes[-1], {}
    # Another optimizer's loss may reach these parameters in passing, as a generator's does.
    partners = {each.optimizer for each in loop.users[last]} - {number}
    own = [
        each
        for each in turn.passes[:-1]
        if all(e.optimizer in (number, *partners) for e in loop.users[each])
        and not any(e.time < last.time for e in loop.other_users(each, number))
        and not loop.in_closure(each)
        and (each.stack == last.stack or each.feeds == last.feeds)
    ]
    for each in (*own, last):
        if turn.step not in loop.users[each] and (wipe := loop.usual_wipe(each, number)):
            wipes[each] = wipe
    return _Waste([*own, last], wipes, turn.step)


def _diagnosis(loop: Loop, number: int, found: list[_Waste]) -> Symptom | None:
    first = found[0]
    lost, wipe = next(iter(first.wipes.items()))
    orders, question = [_keeping(loop, number, found, _ONCE)], ""
    if first.passes[-1] in first.wipes:
        message = "gradients are cleared between the backward pass and its step, which gets none"
        lost, wipe = first.passes[-1], first.wipes[first.passes[-1]]
    elif lost.stack == first.passes[-1].stack:
        count = len(first.passes)
        message = (
            f"gradients are cleared inside an accumulation, so a step uses "
            f"{count - len(first.wipes)} of its {count} backward passes"
        )
        if not _means_to_accumulate(loop, lost, first.step):
            question = "Is one step to use all of these backward passes, or each to have its own?"
            orders = [
                _keeping(loop, number, found, _ADD_UP, _IF_ONE_STEP),
                *_indenting(loop, number, found),
            ]
    else:
        # A pass of its own may be there for its side effects: a saliency map, or a timing.
        if loop.has_hooks(lost) or loop.index[lost] in loop.trace.protocol.reach_tensors:
            return None
        message = "the gradients of a backward pass are cleared before any step uses them"
        question = "Is this backward pass to share the next step, or to have its own?"
        own = [each for waste in found for each in waste.wipes]
        orders = [
            _keeping(loop, number, found, _ADD_UP, _IF_ONE_STEP),
            stepping_order(
                loop, number, own, "take a step after this backward pass too", _IF_OWN_STEP
            ),
        ]
    return Symptom(
        rule=RULE,
        severity="warning",
        message=message,
        cause=loop.code.site(wipe.stack, "clears gradients that no step has used"),
        related=[
            loop.code.site(lost.stack, "computes them"),
            loop.code.site(first.step.stack, "steps without them"),
        ],
        slice=Slice(orders=orders),
        concerns=Level.STEPS,
        evidence=doubt("the passes may be meant to share a step, or not") if question else [],
        question=question,
        advice="Clear the gradients once per step: before its first backward pass, or after it.",
    )


def _means_to_accumulate(loop: Loop, each: Pass, step: Event) -> bool:
    """The step waits for a count, or the loss is divided. Otherwise it may just lack an indent."""
    code = loop.code
    for node in code.along(step.stack):
        for other in code.along(each.stack):
            if code.scope(node) is code.scope(other) and code.loops(node) == code.loops(other):
                if stepping.guards(code, code.statement(node), other):
                    return True
    backward = stepping.call_at(code, each.stack, "backward")
    loss = names.receiver(backward)
    if isinstance(loss, cst.Call) and names.callee(loss) == "scale" and loss.args:
        loss = loss.args[0].value
    made = (
        names.definitions(code, names.dotted(loss), loss)[:1] if names.dotted(loss) and loss else []
    )
    operations = (loss, *made, *map(names.value_of, made))
    return any(isinstance(getattr(e, "operator", None), _DIVISIONS) for e in operations)


def _indenting(loop: Loop, number: int, found: list[_Waste]) -> list[Order]:
    last, step = found[0].passes[-1], found[0].step
    backward, stepper = loop.statement(last), loop.statement(step)
    between = loop.calls(last.time, step.time, ["clip", "scaled-step"])
    if backward is None or stepper is None or between or not isinstance(step, Step):
        return []
    insert = inserting("step", number, "after", (each.passes[-1] for each in found), 1)
    title, steps = "take the step after each backward pass", [waste.step for waste in found]
    return [Order(title, "stepping after each backward pass", insert, steps, when=_IF_OWN_STEP)]


def _keeping(loop: Loop, number: int, found: list[_Waste], title: str, when: str = "") -> Order:
    passes = [each for waste in found for each in waste.passes]
    wipes = list({e.stack: e for waste in found for e in waste.wipes.values()}.values())
    # One call may clear several optimizers, and each may have a call of its own beside it.
    numbers = [each for each in passes[0].feeds if _is_wiped_too(loop, found[0], each)] or [number]
    insert = tuple(
        place
        for each in numbers
        for action, when in (("clear", "before"), ("keep", "after"))
        for place in inserting(action, each, when, passes)
    )
    lost = next(iter(found[0].wipes))
    wipes += filter(None, (loop.wipe(lost, each) for each in numbers))
    return Order(title, "keeping each gradient until its step", insert, wipes, found[0].step, when)


def _is_wiped_too(loop: Loop, waste: _Waste, number: int) -> bool:
    following = loop.until_next_pass(waste.passes[-1])
    steps = any(loop.is_step(each, number) for each in following)
    return steps and loop.wipe(next(iter(waste.wipes)), number) is not None
