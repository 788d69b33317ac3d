"""A step between a forward pass and its backward pass: `stale-weights` if that raises, else
`hidden-early-step`."""

from dataclasses import replace

from autofix.flow import optimizers
from autofix.flow.case import Case
from autofix.flow.graph import parameters, uses
from autofix.flow.slice import Slice
from autofix.intent import steps as intent
from autofix.model.decision import Effect, Level, Weight
from autofix.model.reference import TOLERANT
from autofix.model.trace import BY_HAND, Node, Update
from autofix.rules.base import Symptom


def of_update(case: Case) -> Symptom:
    code, reuse = case.code, case.reuse
    update = min((u for node in reuse.spoilt if (u := reuse.update_of(node))), key=lambda u: u.time)
    writes = [
        write for node in reuse.spoilt for write in node.writes if update.optimizer == BY_HAND
    ]
    stepping = writes[0].stack if writes else update.stack
    latest = max(reuse.spoilt, key=lambda node: node.time)
    part = Slice(values=_computed_before(case, update), conflicts=[(stepping, case.fault.stack)])
    home: set[int] = set()
    if intent.follows_a_pass(case, update):
        home = _own_optimizers(case, update)
        part = replace(part, passes=[reuse.pass_before(update)])
    if home:
        first, homes = part.passes[0], {case.fault.stack: home}
        users = optimizers.fed_by(case.survey(TOLERANT), case.trace.passes.index(first))
        if home & users and first.stack != case.fault.stack:  # the first loss strays too
            homes[first.stack] = {update.optimizer}
        part = replace(part, homes=homes)
    if home and optimizers.repeats_a_loss(case):
        first = reuse.passes[reuse.repeated_loss.passes[0]]
        part = replace(part, repeats=[first.stack, case.fault.stack])
    evidence = list(intent.weigh(case, update, home))
    concerns = Level.TIMING
    if any(piece.favours is Effect.REORDER for piece in evidence):
        concerns, part = Level.PATHS, Slice(values=part.values, conflicts=part.conflicts)
    elif update.optimizer == BY_HAND:  # no run holds such weights still
        concerns = Level.VALUES
    when = {
        Effect.RECOMPUTE: "to train against the updated network",
        Effect.REORDER: "to update both networks at once",
        Effect.APART: "to update both networks at once",
    }
    if not home:
        when[Effect.DROP] = "if one step on both losses will do, where there were two"
    question = "Should the second loss see the weights before or after the step?"
    if any(piece.kind.weight is Weight.DECIDES for piece in evidence):
        when = {}
    elif any(piece.kind is intent.SERVES_OTHERS for piece in evidence):
        question = "Should this loss train every network that it reaches?"
        when = {Effect.SAME: "if it should"}
    return Symptom(
        rule="stale-weights",
        message="the optimizer steps between a forward pass and its backward pass",
        cause=code.site(stepping, "changes the weights"),
        related=[
            code.site(latest.stack, "computed with the old weights"),
            code.site(case.fault.stack, "needs them as they were"),
        ],
        slice=part,
        concerns=concerns,
        evidence=evidence,
        question=question,
        when=when,
        advice="Backpropagate this loss before that step, or compute it after the step.",
    )


def _own_optimizers(case: Case, update: Update) -> set[int]:
    """Those that the failing loss is for, if the step that came too early is another's."""
    trace = case.trace
    reached = trace.optimizers(parameters(case.fault.nodes))
    home = (optimizers.steps_after(case.survey(TOLERANT), case.fault.passes) & reached) or reached
    own = parameters(node for node in case.fault.nodes if trace.optimizers([node.parameter]) & home)
    by_hand = update.optimizer == BY_HAND and not own.isdisjoint(update.parameters)
    return set() if by_hand or update.optimizer in home else home


def _computed_before(case: Case, update: Update) -> list[Node]:
    """What the loss has from the weights that this step, and those next to it, have changed."""
    moved = {key for step in (update, *case.reuse.stepped_since) for key in step.parameters}
    stale = uses(node for node in case.fault.nodes if node.parameter in moved)
    # Autocast shares one cast of each weight among all its uses, so the cast marks no statement.
    return [
        node
        for node in case.fault.nodes
        if node in stale and node.operation and node.time < update.time
        if not (node.kind == "ToCopy" and node.inputs[0].parameter)
    ]
