"""Gradients are clipped before they exist, after their step, or while they are still scaled."""

from collections import defaultdict

from autofix.flow.protocol import Loop
from autofix.flow.slice import Slice
from autofix.flow.turns import Order, Turn, inserting
from autofix.model.decision import Level
from autofix.model.protocol import Call
from autofix.model.reference import Place
from autofix.model.trace import Stack, Step
from autofix.rules.base import Symptom
from autofix.rules.step_protocol.wording import RULE
from autofix.source import names

_MOVE = "clip the gradients just before their step"
#: A clip with a bound this high is there to measure the norm.
_NO_BOUND = 1e6
_TURNS = 32


def inspect(loop: Loop, number: int) -> Symptom | None:
    turns = [e for e in loop.of(number)[:_TURNS] if e.passes and loop.is_recorded(e.step)]
    by_line: dict[Stack, list[Call]] = defaultdict(list)
    for each in loop.every("clip", number):
        if each.bounds and each.bounds[0] < _NO_BOUND:
            by_line[each.stack].append(each)
    if not turns or not by_line:
        return None
    for turn in turns:
        clips = loop.calls(turn.passes[-1].time, turn.step.time, ["clip"], number)
        if clips := [each for each in clips if each.stack in by_line]:
            return _while_scaled(loop, turn, clips[0], turns)
    # One that follows the first of a step's losses each time bounds that loss alone.
    for clips in by_line.values():
        seen = [each for each in clips if each.time < turns[-1].step.time]
        if not all(_meets_gradients(loop, each, turns) for each in seen or clips):
            if found := _misplaced(loop, clips, turns):
                return found
    return None


def _meets_gradients(loop: Loop, clip: Call, turns: list[Turn]) -> bool:
    return any(
        each.time < clip.time < turn.step.time and turn.step in loop.users[each]
        for turn in turns
        for each in turn.passes
    )


def _misplaced(loop: Loop, clips: list[Call], turns: list[Turn]) -> Symptom | None:
    clip, turn = clips[0], turns[0]
    is_late = clip.time > turn.step.time
    if is_late:
        turn = next(each for each in reversed(turns) if each.step.time < clip.time)
        if loop.passes(turn.step.time, clip.time):
            return None
    elif any(isinstance(each, Step) for each in loop.between(clip.time, turn.passes[-1].time)):
        return None  # it belongs with another optimizer, and was given the wrong parameters
    steps = [each for each in turns if each.step.stack[:-1] == turn.step.stack[:-1]]
    order = Order(_MOVE, "clipping just before each step", _clipping(loop, clip, steps), clips)
    when = "after their step" if is_late else "before the backward pass"
    return Symptom(
        rule=RULE,
        severity="warning",
        message=f"gradients are clipped {when}, so the step is not bounded",
        cause=loop.code.site(clip.stack, "comes too late" if is_late else "comes too early"),
        related=[loop.code.site(turn.step.stack, "uses gradients that are not clipped")],
        slice=Slice(orders=[order]),
        concerns=Level.TIMING,
        advice="Clip after the last backward pass and before the step.",
    )


def _clipping(loop: Loop, clip: Call, turns: list[Turn]) -> tuple[Place, ...]:
    """This clip, just before the first step on the parameters that it covers."""
    arguments = (clip.function, tuple(clip.parameters), tuple(clip.bounds))
    places: list[Place] = []
    for turn in {each.step.stack: each for each in turns}.values():
        step = _first_step(loop, clip, turn)
        if loop.in_closure(turn.passes[-1]):
            places += inserting("clip", step.optimizer, "after", turn.passes[-1:], *arguments)
        elif scaled := loop.scaled_step(step):
            places += inserting("unscale", step.optimizer, "before", [scaled])
            places += inserting("clip", step.optimizer, "before", [scaled], *arguments)
        else:
            places += inserting("clip", step.optimizer, "before", [step], *arguments)
    return tuple(places)


def _first_step(loop: Loop, clip: Call, turn: Turn) -> Step:
    users = loop.users[turn.passes[-1]]
    return next((each for each in users if each.optimizer in clip.optimizers), turn.step)


def _while_scaled(loop: Loop, turn: Turn, clip: Call, turns: list[Turn]) -> Symptom | None:
    number, code = turn.step.optimizer, loop.code
    scaled = loop.scaled_step(turn.step)
    unscales = loop.calls(turn.began, turn.step.time, ["unscale"], number)
    statement = loop.statement(clip)
    if scaled is None or statement is None or any(each.time < clip.time for each in unscales):
        return None
    if names.mentions(code, code.scope(statement), "get_scale"):  # the bound may be scaled too
        return None
    clips = [each for each in loop.every("clip", number) if each.stack[-1:] == clip.stack[-1:]]
    early = [e for e in clips if turn.began < e.time < turn.passes[-1].time]
    if early:  # it also runs for earlier passes, after which nothing may be unscaled
        order = Order(_MOVE, "clipping once", _clipping(loop, clip, turns), clips)
    else:
        title, due = (
            "unscale the gradients before they are clipped",
            inserting("unscale", number, "before", clips),
        )
        order = Order(title, "unscaling before the clip", due, unscales)
    return Symptom(
        rule=RULE,
        severity="warning",
        message="gradients are clipped while they still carry the GradScaler's factor",
        cause=code.site(clip.stack, "bounds the scaled gradients"),
        related=[code.site((unscales or [scaled])[0].stack, "unscales them only afterwards")],
        slice=Slice(orders=[order]),
        concerns=Level.TIMING,
        advice="Call the scaler's `unscale_(optimizer)` after the last backward pass, then clip.",
    )
