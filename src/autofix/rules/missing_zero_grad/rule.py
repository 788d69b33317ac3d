"""A gradient that one step used is still there at the next."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.flow.turns import Order, Turn, Turns, inserting
from autofix.model.decision import Level
from autofix.model.trace import BY_HAND, Pass, Stack
from autofix.rules.base import Symptom

_ONCE = "clear the gradients once per step"
_ALL_PASSES = "clear the gradients before the first backward pass that feeds the step"
_OWN_PASSES = "clear the gradients just before the optimizer's own backward pass"


def inspect(case: Case) -> Iterator[Symptom]:
    turns = Turns(case.trace)
    # Optimizers that take turns on one line share one fault.
    by_line: dict[Stack, list[Turn]] = defaultdict(list)
    for number in turns.steps:
        for turn in _uncleared(turns, number):
            blamed = turn.passes[-1] if number == BY_HAND else turn.step
            by_line[blamed.stack[-1:]].append(turn)
    for found in by_line.values():
        blamed = found[0].passes[-1] if found[0].step.optimizer == BY_HAND else found[0].step
        yield Symptom(
            rule="missing-zero-grad",
            severity="warning",
            message="gradients are not cleared between steps, so a step repeats earlier ones",
            cause=case.code.site(blamed.stack, "uses gradients that an earlier step has used"),
            slice=Slice(orders=_orders(turns, found)),
            concerns=Level.PATHS,
            question="Is this step to use the earlier backward passes too?",
            advice="Call `zero_grad()` once per step: before backward, or after the step.",
        )


def _uncleared(turns: Turns, number: int) -> list[Turn]:
    own = turns.of(number)
    if in_closure := [each for each in own[:6] if _piles_up_in_closure(turns, each)]:
        return [each for each in own if each.passes and each.step.stack == in_closure[0].step.stack]
    # A second step straight after the first reuses the gradient on purpose.
    again = [
        later
        for earlier, later in pairwise(own)
        if later.passes and not set(earlier.step.sources).isdisjoint(later.step.sources)
    ]
    return again if len(again) >= min(2, len(own) - 1) else []


def _piles_up_in_closure(turns: Turns, turn: Turn) -> bool:
    """Whether one line's gradients were added up while the step was moving the weights."""
    used = [e for e in turn.passes if turns.in_closure(e) and turn.step in turns.users[e]]
    moves = [each.time for each in turns.trace.updates if each.optimizer == BY_HAND]
    return any(
        a.stack == b.stack and any(a.time <= time < b.time for time in moves)
        for a, b in pairwise(used)
    )


def _orders(turns: Turns, found: list[Turn]) -> list[Order]:
    """A clearing is due before the first of the passes that are the step's own."""

    def order(title: str, chosen: list[Turn], when: str = "") -> Order:
        # With no accumulation, passes from a time when only others stepped are not its own.
        spent = (_is_spent(turns, earlier, each) for each in chosen for earlier in each.passes[:-1])
        always = any(len(each.passes) == 1 for each in chosen) and all(spent)
        places = (
            place
            for turn in chosen
            for place in inserting("clear", turn.step.optimizer, "before", turn.passes[:1], always)
        )
        how, due = "clearing the gradients once per step", tuple(dict.fromkeys(places))
        return Order(title, how, due, step=chosen[0].step, when=when)

    turn, attacks = found[0], _attacks(turns, found[0])
    own = [replace(each, passes=_own_passes(turns, each, attacks)) for each in found]
    if own[0].passes == turn.passes:
        return [order(_ONCE, own)]
    if (kept := _as_a_partner_does(turns, turn)) == turn.passes:
        return [order(_ONCE, found)]
    others = turn.passes[: -len(own[0].passes)]
    alone = not turns.other_users(turn.passes[-1], turn.step.optimizer)
    if kept is None and alone and all(_is_spent(turns, each, turn) for each in others):
        return [order(_ONCE, own)]
    return [
        order(_OWN_PASSES, own, "if the earlier passes serve something else"),
        order(_ALL_PASSES, found, "if the step is to use all of those passes"),
    ]


def _own_passes(turns: Turns, turn: Turn, attacks: set[Stack]) -> list[Pass]:
    """Those after the last that may serve something else, as a generator's or an attack's does."""
    last = turn.passes[-1]
    partners = {step.optimizer for step in turns.users[last]}
    own = [last]
    for each in reversed(turn.passes[:-1]):
        if each.stack in attacks or any(e.optimizer not in partners for e in turns.users[each]):
            if each.stack != last.stack or len(partners) == 1:
                break
        own.insert(0, each)
    return own


def _attacks(turns: Turns, turn: Turn) -> set[Stack]:
    """Passes in a loop or function of their own that reach an input, where the last does not."""
    protocol, last = turns.trace.protocol, turn.passes[-1]
    reaching = {turns.trace.passes[index].stack for index in protocol.reach_tensors}
    counts = Counter(each.stack for each in turn.passes)
    apart = {stack for stack, count in counts.items() if count > 1 or stack[:-1] != last.stack[:-1]}
    return set() if last.stack in reaching else apart & reaching


def _is_spent(turns: Turns, each: Pass, turn: Turn) -> bool:
    """Whether another optimizer had stepped on this pass before the turn's last pass."""
    users = turns.other_users(each, turn.step.optimizer)
    return any(step.time < turn.passes[-1].time for step in users)


def _as_a_partner_does(turns: Turns, turn: Turn) -> list[Pass] | None:
    """The passes since the clearing of an optimizer that steps on the same last pass."""
    last = turn.passes[-1]
    for partner in turns.other_users(last, turn.step.optimizer)[:1]:
        if clears := turns.calls(turn.began, last.time, ["clear"], partner.optimizer):
            return [each for each in turn.passes if each.time > clears[-1].time]
    return None
