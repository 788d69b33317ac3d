"""A GradScaler's calls are out of order: scale, unscale_ (once), step (once), update."""

from collections.abc import Sequence
from dataclasses import replace

import libcst as cst

from autofix.flow.protocol import SCALER_METHODS, Loop
from autofix.flow.slice import Slice
from autofix.flow.turns import END, Event, Order, inserting, kind, omitting
from autofix.model.decision import Level
from autofix.model.protocol import Call
from autofix.model.reference import Place, Reference
from autofix.model.trace import Frame, Stack, Step
from autofix.rules.base import Symptom
from autofix.rules.step_protocol.wording import RULE
from autofix.source import names, stepping

_ORDER = (
    "For each step: `scale(loss).backward()`, `unscale_` at most once and after the last backward "
    "pass, then the scaler's `step` and `update`."
)


def refusal(loop: Loop) -> Symptom:
    """Why the scaler raised, from the calls since its last update."""
    fault = loop.case.fault
    calls = [each for each in loop.trace.protocol.calls if each.kind in SCALER_METHODS]
    refused = calls[-1] if calls and calls[-1].stack == fault.stack else None
    if fault.origin == "half":
        advice = "Keep the weights in float32, and let `autocast` do the casting."
        return _explained(
            loop, fault.stack, "a GradScaler cannot unscale float16 gradients", advice
        )
    found = refused and _out_of_order(loop, refused, calls[:-1])
    if found:
        return found
    if fault.name == "scaled-step" and fault.origin == "none":
        message = "the GradScaler is to step an optimizer whose parameters have no gradients"
        return _explained(loop, fault.stack, message, "Backpropagate a loss that reaches them.")
    return _explained(loop, fault.stack, "the GradScaler refuses this call", _ORDER)


def inspect(loop: Loop, number: int) -> Symptom | None:
    """Scaled gradients reach a plain step."""
    turns = [e for e in loop.of(number)[:8] if e.passes and loop.is_recorded(e.step)]
    if not turns or loop.every("scaled-step", number) or loop.every("unscale", number):
        return None
    last = turns[0].passes[-1]
    began = max((each.time for each in loop.trace.passes if each.time < last.time), default=0)
    if not loop.calls(began, last.time, ["scale"]):
        return None
    if loop.case.calls({"get_scale"}) or loop.may_be_read(turns[0].passes, number):
        return None  # it may divide the gradients itself
    return replace(_bypassed(loop, turns[0].step), severity="warning")


def _out_of_order(loop: Loop, refused: Call, earlier: list[Call]) -> Symptom | None:
    if not any(each.kind == "scale" for each in earlier):
        return _unscaled_loss(loop, refused)
    since = max((each.time for each in earlier if each.kind == "update"), default=0)
    if refused.kind == "update":
        plain = [each for each in loop.between(since, END) if isinstance(each, Step)]
        return _bypassed(loop, plain[-1]) if plain else _early_update(loop, refused)
    own = [e for e in earlier if e.time > since and e.optimizers == refused.optimizers]
    steps = [each for each in own if each.kind == "scaled-step"]
    if steps and loop.passes(steps[-1].time, END, refused.optimizers[0]):
        if refused.stack not in {each.stack for each in own} and _is_one_passed_over(loop, since):
            return None  # the call may name the wrong optimizer
        return _missing_update(loop, refused, steps[-1], since)
    if refused.kind != "unscale" or not own:
        return None
    if steps:
        message = "`unscale_` comes after the step that it is meant for"
    elif loop.passes(own[-1].time, END):
        message = "`unscale_` runs for each backward pass of an accumulation, not once per step"
    else:
        return _unscaled_twice(loop, refused, since)
    return _explained(loop, refused.stack, message, _ORDER, _unscale_last(loop, refused))


def _unscaled_twice(loop: Loop, refused: Call, since: int) -> Symptom:
    """While some optimizer's gradients are still scaled, the call may have been meant for it."""
    passes = loop.passes(since, END)
    fed = {number: made for made in passes for number in made.feeds}
    waiting = [number for number in sorted(fed) if not loop.calls(since, END, ["unscale"], number)]
    orders = [
        Order(
            "unscale the other optimizer",
            "unscaling each optimizer once",
            inserting("unscale", number, "after", [fed[number]]),
            [refused],
            when="if the call was meant for it",
        )
        for number in waiting[:1]
    ]
    orders.append(
        Order("unscale only once", "unscaling once", (), [refused], when="if it is a leftover")
    )
    found = _explained(loop, refused.stack, "the gradients are unscaled twice", _ORDER, orders)
    return replace(found, question="Which optimizer should this call unscale?")


def _is_one_passed_over(loop: Loop, since: int) -> bool:
    fed = {number for each in loop.passes(since, END) for number in each.feeds}
    return not all(loop.calls(since, END, ["scaled-step"], number) for number in fed)


def _explained(
    loop: Loop, cause: Stack, message: str, advice: str, orders: Sequence[Order] = ()
) -> Symptom:
    code, raised = loop.code, loop.case.fault.stack
    elsewhere = raised and raised != cause
    return Symptom(
        rule=RULE,
        message=message,
        cause=code.site(cause, "out of the GradScaler's order"),
        related=[code.site(raised, "the GradScaler refuses this")] if elsewhere else [],
        slice=Slice(orders=orders),
        concerns=Level.TIMING,
        advice=advice,
    )


def _unscaled_loss(loop: Loop, refused: Call) -> Symptom | None:
    passes = loop.passes(0, END)
    if not passes:
        return None
    insert: tuple[Place, ...] = ()
    for each in {each.stack: each for each in passes if each.feeds}.values():
        insert += inserting("scale", each.feeds[0], "before", [each])
    order = Order("scale the loss", "scaling the loss", insert)
    message = "the GradScaler is used on the gradients of a loss that it never scaled"
    return _explained(loop, passes[-1].stack, message, _ORDER, [order])


def _bypassed(loop: Loop, step: Step) -> Symptom:
    updates = loop.every("update")
    insert = inserting("scaled-step", step.optimizer, "before", [step])
    if not updates:
        scaled = Call(step.time, step.stack, "scaled-step", [step.optimizer])
        insert += inserting("update", step.optimizer, "after", [scaled])
    order = Order("step through the GradScaler", "stepping by the scaler", insert)
    message = "the optimizer steps past the GradScaler, on gradients that are still scaled"
    return _explained(loop, step.stack, message, _ORDER, [order])


def _missing_update(loop: Loop, refused: Call, step: Call, since: int) -> Symptom:
    # With several optimizers, the update follows the step of the last.
    steps = loop.calls(since, refused.time, ["scaled-step"])
    last = steps[-1]
    stray = [Call(END, stack, "update", []) for stack in _later_updates(loop, last)]
    insert = inserting("update", last.optimizers[0], "after", [last])
    order = Order("update the scaler after each step", "updating", insert, stray)
    message = "the GradScaler is not updated between two steps"
    return _explained(loop, step.stack, message, _ORDER, [order])


def _later_updates(loop: Loop, step: Call) -> list[Stack]:
    """Where the function that steps calls `update`, which the run has not got to."""
    code, statement = loop.code, loop.statement(step)
    scaler = names.dotted(names.receiver(stepping.call_at(code, step.stack, "step")))
    calls = code.find(code.scope(statement), cst.Call) if statement else []
    return [
        (*step.stack[:-1], Frame(*step.stack[-1][:2], code.site(call).line))
        for call in calls
        if names.dotted(call.func) == f"{scaler}.update"
    ]


def _ahead(loop: Loop, call: Call) -> list[Event]:
    """The calls from this one on, in a run where it does nothing."""
    skipping = Reference("the original, without one call", omit=omitting([call]))
    trace = loop.case.survey(skipping)
    events: list[Event] = [*trace.passes, *trace.protocol.calls]
    return sorted(events, key=lambda each: each.time)


def _early_update(loop: Loop, refused: Call) -> Symptom:
    steps = [each for each in _ahead(loop, refused) if kind(each) == "scaled-step"]
    orders = []
    if steps:
        last = list({each.stack: each for each in steps}.values())[-1]
        assert isinstance(last, Call)
        insert = inserting("update", last.optimizers[0], "after", [last])
        orders = [
            Order("update the scaler only after a step", "updating after steps", insert, [refused])
        ]
    message = "the GradScaler is updated though it has taken no step since its last update"
    return _explained(loop, refused.stack, message, _ORDER, orders)


def _unscale_last(loop: Loop, refused: Call) -> list[Order]:
    """Move `unscale_`, with the clip that follows it, to just before the step."""
    number, events = refused.optimizers[0], _ahead(loop, refused)
    calls = [each for each in events if isinstance(each, Call) and number in each.optimizers]
    step = next((each for each in calls if each.kind == "scaled-step"), None)
    start = next((i for i, each in enumerate(calls) if each.stack == refused.stack), None)
    if step is None or start is None:
        return []
    code, unscale = loop.code, loop.statement(refused)
    moved, insert = [refused], inserting("unscale", number, "before", [step])
    for clip in calls[start + 1 : start + 2]:
        statement = loop.statement(clip)
        if clip.kind == "clip" and unscale and statement:
            if code.contains(code.block(unscale), statement):
                moved.append(clip)
                arguments = (clip.function, tuple(clip.parameters), tuple(clip.bounds))
                insert += inserting("clip", number, "before", [step], *arguments)
    return [
        Order(
            "unscale once, just before the step", "unscaling just before each step", insert, moved
        )
    ]
