"""When two losses share a graph, should each train both optimizers' parameters, or only its own?"""

from typing import NamedTuple

from autofix.flow import optimizers
from autofix.flow.case import Case
from autofix.flow.graph import parameters, sources, uses
from autofix.flow.slice import Homes
from autofix.model.decision import Effect, Evidence, EvidenceKind, Weight
from autofix.model.trace import Node, Pass, Trace

REPEATED = EvidenceKind("one loss is backpropagated twice", Weight.DECIDES)
DOWNSTREAM = EvidenceKind("one loss also reaches a network that reads the other's", Weight.DOUBT)
OWN_STEP = EvidenceKind("each loss is followed by its own optimizer's step", Weight.DECIDES)
OWN_CLEARING = EvidenceKind("one optimizer is cleared between the two losses", Weight.DOUBT)
NESTED = EvidenceKind("one loss reaches a network that the other trains alone", Weight.DECIDES)
JUDGE = EvidenceKind("one network judges data and another's output", Weight.DECIDES)
PEERS = EvidenceKind("each loss takes the other network's output as a target", Weight.DECIDES)


class Split(NamedTuple):
    """Which optimizers the losses are meant for, the values that lead them astray, and why."""

    homes: Homes
    values: list[Node]
    evidence: Evidence


class _Sides(NamedTuple):
    """The optimizers of the first loss and of the second."""

    first: set[int]
    second: set[int]
    evidence: Evidence


def split(case: Case, survey: Trace, first: Pass, shared: list[Node]) -> Split | None:
    trace, failing = case.trace, case.fault.stack
    if case.fault.attempt is None or case.fault.attempt.call != "backward":
        return None
    sides = _sides(case, survey, first, sources(shared))
    if sides is None and (targets := _peers_targets(case, first)):
        theirs = trace.optimizers(parameters(sources(targets[:1])))
        why = Evidence(PEERS, Effect.APART, "each loss takes the other's output as a target")
        homes = {first.stack: theirs, failing: trace.optimizers(first.reaches) - theirs}
        return Split(homes, targets, why)
    owners = trace.optimizers(parameters(sources(shared)))
    if sides is None or (owners <= sides.first and owners <= sides.second):
        return None
    # While the first loss's optimizer has yet to step, the second loss can reach it too.
    is_pending = not any(first.time < step.time for step in trace.steps)
    homes = {first.stack: sides.first, failing: sides.second}
    homes = {stack: home for stack, home in homes.items() if is_pending or not owners <= home}
    return Split(homes, shared, sides.evidence)


def _sides(case: Case, survey: Trace, first: Pass, shared: set[Node]) -> _Sides | None:
    trace, index = case.trace, case.trace.passes.index(first)
    ours, theirs = trace.optimizers(first.reaches), trace.optimizers(parameters(case.fault.nodes))
    fed_first, fed_second = (optimizers.fed_by(survey, e) for e in (index, case.fault.passes))
    fed = fed_first | fed_second
    if len(ours | theirs) < 2 or first.stack == case.fault.stack or len(fed) == 1:
        return None
    if any(first.time < step.time for step in trace.steps):
        after = [optimizers.steps_after(survey, each) for each in (index, case.fault.passes)]
        why = Evidence(OWN_STEP, Effect.APART, "each loss is followed by its own optimizer's step")
        return _Sides(after[0] & ours, (after[1] & theirs) or theirs, why)
    if (cleared := (ours - fed_first) & fed_second) and fed_first:
        why = Evidence(
            OWN_CLEARING, Effect.APART, "the second loss follows its own optimizer's clearing"
        )
        return _Sides(fed_first, cleared, why)
    if ours == theirs and not fed:
        return None
    if ours == theirs:
        return _adversaries(case, ours, shared)
    if ours - theirs and theirs - ours:
        return None
    wide, narrow = (ours, theirs) if ours > theirs else (theirs, ours)
    # A network that reads the shared output, as a decoder does, may be meant to train it.
    both = survey.passes[: case.fault.passes + 1]
    is_downstream = any((wide - narrow) & set(made.downstream) for made in both)
    kind = DOWNSTREAM if is_downstream or not fed else NESTED
    why = Evidence(kind, Effect.APART, "one network is trained by a loss of its own")
    return (
        _Sides(wide - narrow, narrow, why) if ours > theirs else _Sides(narrow, wide - narrow, why)
    )


def _adversaries(case: Case, both: set[int], shared: set[Node]) -> _Sides | None:
    """Each loss ran a critic for itself; the one that ran it more often also judged real data."""
    trace, nodes = case.trace, case.fault.nodes
    direct = (n for n in nodes if n.parameter and any(user not in shared for user in n.users))
    critic = trace.optimizers(parameters(direct)) - trace.optimizers(parameters(shared))
    if not critic or len(both) != 2 or critic == both:
        return None
    maker = both - critic
    made = uses(node for node in nodes if trace.optimizers([node.parameter]) & maker)
    judges_data = any(
        node not in made
        and len(node.inputs) > 1
        and any(trace.optimizers([each.parameter]) & critic for each in node.inputs)
        for node in nodes
    )
    why = Evidence(
        JUDGE, Effect.APART, "each loss runs one network on the other's output for itself"
    )
    return _Sides(maker, critic, why) if judges_data else _Sides(critic, maker, why)


def _peers_targets(case: Case, first: Pass) -> list[Node]:
    """The outputs that each of two losses takes from the other's network, as its target."""
    trace, nodes, found = case.trace, case.fault.nodes, []
    if trace.optimizers(first.reaches) != trace.optimizers(parameters(nodes)):
        return []
    for target in nodes:
        if (call := target.target_of) is not None:
            sides = sources(node for node in nodes if node.operation is call) - sources([target])
            ours, theirs = (trace.optimizers(parameters(e)) for e in (sides, sources([target])))
            if ours and theirs and ours.isdisjoint(theirs):
                found.append(target)
    return found
