"""An optimizer gets gradients and never steps; or one backward pass has no step of its own."""

from functools import partial

from autofix.flow.protocol import Loop, spellings
from autofix.flow.slice import Slice
from autofix.flow.turns import END, Event, Order, inserting
from autofix.intent.doubts import doubt
from autofix.model.decision import Level
from autofix.model.protocol import Call
from autofix.model.trace import Pass, Step
from autofix.rules.base import Symptom
from autofix.rules.step_protocol.wording import RULE
from autofix.source import names, scopes
from autofix.source.code import Statement


def inspect(loop: Loop, number: int) -> Symptom | None:
    if loop.steps.get(number) or loop.every("scaled-step", number):
        return None
    end = _idle_until(loop, number)
    fed = [each for each in loop.passes(0, end, number) if loop.is_recorded(each)]
    # A pass that another optimizer steps on reaches a GAN's critic, say, only in passing.
    used = {each.stack for each in fed if loop.users[each]}
    misnamed = _misnamed_steps(loop, number, fed)
    used -= {each.stack for each in misnamed}
    own = [each for each in fed if each.stack not in used] or fed
    wipes = [loop.wipe(each, number) for each in own[:64]]
    is_cleared = len(set(wipes) - {None}) > 1
    # A run that was stopped may yet step on gradients that it has kept.
    if len(own) < 2 or not (is_cleared or loop.trace.finished) or loop.may_be_read(own, number):
        return None
    spelt = spellings(loop, number)
    if loop.has_hooks(own[0]) or _awaits_its_step(loop, number, spelt):
        return None
    alone = own[0].stack not in used
    by_name = any(each.by_optimizer for each in loop.every("clear", number))
    is_plain = alone or by_name or bool(misnamed and spelt)
    whose = f"`{spelt[0]}`" if spelt else "an optimizer"
    so_far = "" if loop.trace.finished else f" in {len(loop.trace.passes)} backward passes"
    last = last_of_each_turn(loop, number, own)
    made = loop.trace.protocol.optimizers[number].stack
    cause = loop.code.site(last[0].stack if alone else made, "no step follows for it")
    title = "step the optimizer after its backward pass"
    order = stepping_order(loop, number, own, title, "if its parameters are to train")
    if misnamed and spelt:
        steps = list(misnamed.values())
        cause = loop.code.site(steps[0].stack, "steps another optimizer a second time")
        title = "step the optimizer that this backward pass is for"
        order = Order(title, "with the step taken by the other optimizer", order.due, steps)
    return Symptom(
        rule=RULE,
        severity="warning",
        message=f"{whose} gets gradients but never stepped{so_far}, so it trains nothing",
        cause=cause,
        related=[loop.code.site(made, "made here")] if alone else [],
        slice=Slice(orders=[order]),
        concerns=Level.STEPS,
        evidence=[] if is_plain else doubt("another optimizer steps on the same passes"),
        question="Is this optimizer to step?",
        advice="Call its `step()` after its backward pass, before its gradients are cleared.",
    )


def _misnamed_steps(loop: Loop, number: int, fed: list[Pass]) -> dict[Pass, Step]:
    """Passes for which this optimizer was cleared, and after which another takes an extra step."""
    found = {}
    for each in fed[:64]:
        for step in loop.until_next_pass(each):
            if (
                isinstance(step, Step)
                and len({e.stack for e in loop.steps[step.optimizer][:8]}) > 1
            ):
                began = max((e.time for e in loop.passes(0, each.time)), default=0)
                ours = loop.calls(began, each.time, ["clear"], number)
                theirs = loop.calls(began, each.time, ["clear"], step.optimizer)
                if step not in loop.users[each] or (ours and not theirs):
                    found[each] = step
    return found


def _idle_until(loop: Loop, number: int) -> int:
    """How long its weights stay as they are: to the end, or until a later optimizer takes them.

    0 if they change, as they do where another optimizer wraps it or they are updated by hand.
    """
    trace, protocol = loop.trace, loop.trace.protocol
    own = {key for key, each in trace.parameters.items() if number in each.optimizers}
    if number not in protocol.optimizers:
        return 0
    later = (each for other, each in protocol.optimizers.items() if other > number)
    heir = next((each for each in later if own.intersection(each.inherits_unchanged)), None)
    if heir is None and own.isdisjoint(protocol.unchanged):
        return 0
    end = heir.time if heir else END
    changed = {key for each in trace.steps if each.time < end for key in each.gradients}
    written = {key for each in trace.updates if each.time < end for key in each.parameters}
    changed |= written - set(protocol.unchanged)
    return end if own.isdisjoint(changed) else 0


def _awaits_its_step(loop: Loop, number: int, spelt: list[str]) -> bool:
    """Whether the source has a step for it that never ran, as in a warm-up."""
    code, wanted = loop.code, {names.last_name(each) for each in spelt}
    events: list[Event] = [*loop.trace.steps, *loop.every("scaled-step")]
    ran = {
        code.statement(node) for stack in {e.stack for e in events} for node in code.along(stack)
    }
    passed = {
        code.statement(n) for s in {e.stack for e in loop.trace.passes} for n in code.along(s)
    }
    stacks = {each.stack for each in loop.every("clear", number)}
    stacks.add(loop.trace.protocol.optimizers[number].stack)
    functions = {code.scope(node) for stack in stacks for node in code.along(stack)}
    functions |= set(map(code.scope, passed))
    for call in loop.case.calls({"step"}):
        statement, scope = code.statement(call), code.scope(call)
        given = [names.receiver(call), *(each.value for each in call.args[:1])]
        # A local name in a function that has never had this optimizer stands for another.
        local = scopes.variables(scope) if scope not in functions else frozenset()
        mentioned = {names.last_name(each) for each in given if names.dotted(each) not in local}
        if statement not in ran and (wanted & mentioned or not wanted):
            siblings = code.siblings(statement)
            above = siblings[: siblings.index(statement)]
            # One that follows a backward call which never ran either belongs to that call, unless
            # the run was stopped before it could get there.
            elsewhere = any(_is_backward(each) and each not in passed for each in above)
            if not (elsewhere and loop.trace.finished):
                return True
    return False


def _is_backward(statement: Statement) -> bool:
    return names.callee(names.value_of(statement)) == "backward"


def last_of_each_turn(loop: Loop, number: int, own: list[Pass]) -> list[Pass]:
    """Of passes whose gradients add up until one clearing, the last."""
    by_wipe: dict[Event, Pass] = {loop.wipe(each, number) or each: each for each in own[:64]}
    cleared = [each for wipe, each in by_wipe.items() if wipe is not each]
    return cleared or list(by_wipe.values())


def stepping_order(loop: Loop, number: int, own: list[Pass], title: str, when: str) -> Order:
    last = last_of_each_turn(loop, number, own)
    anchors = list(
        {each.stack: each for each in map(partial(_anchor, loop, number), last)}.values()
    )
    every = 1
    if isinstance(anchors[0], Pass):
        every = sum(e.stack == last[0].stack and e.time <= last[0].time for e in own)
    insert = inserting("step", number, "after", anchors, every)
    return Order(title, "with the missing step taken", insert, when=when)


def _anchor(loop: Loop, number: int, last: Pass) -> Event:
    """What the step must follow: the pass, its clipping, or a partner's step on the same pass."""
    anchor: Event = last
    for event in loop.until_next_pass(last):
        if loop.clears(event, number):
            break
        if isinstance(event, Step) and event in loop.users[last]:
            if _misnamed_steps(loop, number, [last]):
                break
            anchor = loop.scaled_step(event) or event
        elif isinstance(event, Call) and event.kind in ("clip", "unscale"):
            if number in event.optimizers:
                anchor = event
    return anchor
