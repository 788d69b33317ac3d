"""Should a value that is computed once be a constant, or be computed again for each step?"""

from collections.abc import Iterator

from autofix.flow.case import Case
from autofix.flow.graph import LAYERS, parameters, reach, sources, uses
from autofix.model.decision import Effect, Evidence, EvidenceKind, Weight
from autofix.model.reference import (
    DETACHED,
    DETACHED_FIRST,
    FLAG_IGNORED,
    SHIFTED,
    TOLERANT,
    constant,
)
from autofix.model.trace import Node
from autofix.verify import gradients

STEERS = EvidenceKind("the value steers training from outside torch", Weight.DOUBT)
NEW_LEAF = EvidenceKind("a new leaf would train the same parameters", Weight.DOUBT)
LOST = EvidenceKind("the value is made from a parameter that nothing holds", Weight.DOUBT)
ONLY_COMPARED = EvidenceKind("the value only meets a fresh run of its network", Weight.DECIDES)
DERIVED = EvidenceKind("the value is a target made from a trained one", Weight.DECIDES)
RECORDED = EvidenceKind("the value was written into a buffer of records", Weight.DECIDES)
IDLE = EvidenceKind("no step uses the gradient behind it", Weight.DECIDES, rules_out=False)
GOES_BACK = EvidenceKind("the value comes back into the loss", Weight.DECIDES)
TARGET = EvidenceKind("only the target of the loss is spoilt", Weight.DOUBT)
ONLY_ROUTE = EvidenceKind("the value is some parameter's only route to a loss", Weight.HINT)

#: Operations that compare a value with a fresh one, or weight it.
_COMPARES = frozenset(
    "Sub Rsub Div Mul Xlogy KlDiv BinaryCrossEntropy BinaryCrossEntropyWithLogits".split()
)
_SELECTS = frozenset({"Add", "Minimum", "Maximum", "Where", "Clamp"})
_LAYERS = LAYERS | {"Index"}


def weigh(case: Case, value: Node) -> Iterator[Evidence]:
    old = sources([value])
    if value.term or not value.users:
        return
    if _is_derived(case, value):
        yield Evidence(DERIVED, Effect.CUT, "it is a target made from a value that the loss trains")
    elif _is_only_route(case, value, old):
        yield Evidence(
            ONLY_ROUTE, Effect.RECOMPUTE, "some parameters get their gradient only through it"
        )
    elif _is_only_compared(case, value, old):
        yield Evidence(
            ONLY_COMPARED, Effect.CUT, "it is only compared with a fresh run of its network"
        )
    elif sum(node.kind in ("CopySlices", "Copy") for node in old) > 2:
        yield Evidence(RECORDED, Effect.CUT, "it is a record that was copied into a buffer")


def weigh_target(case: Case) -> list[Evidence]:
    """A target that has a graph is more often an oversight than a way to train."""
    if not case.reuse.spoilt_targets:
        return []
    return [
        Evidence(TARGET, Effect.CUT, "backward fails only on its way through the loss's target")
    ]


def weigh_escape(case: Case) -> Iterator[Evidence]:
    """A value that acts through NumPy and also has a gradient may be meant to have none."""
    plain, shifted = case.survey(DETACHED), case.survey(SHIFTED)
    losses = ([each.loss for each in run.passes] for run in (plain, shifted))
    if not case.fault.nodes or all(a == b for a, b in zip(*losses, strict=False)):
        return
    fixed = case.survey(constant(case.fault.nodes[:1]))
    is_term = any(
        len(a.constants) > len(b.constants)
        for a, b in zip(fixed.passes, plain.passes, strict=False)
    )
    # Runs that end before the first step agree, and show nothing by it.
    may_have_gradient = not plain.steps or not gradients.compare(fixed, plain).agrees
    trains_no_more = case.fault.is_number or fixed.trained == plain.trained
    if fixed.clean and may_have_gradient and trains_no_more and not is_term:
        yield Evidence(STEERS, Effect.CUT, "the value also steers training through NumPy")


def weigh_flag(case: Case) -> Iterator[Evidence]:
    """`requires_grad = True` on a computed tensor is idle, or stands where a leaf was meant."""
    if not case.fault.wanted or case.fault.again:
        return
    kept, cut = case.survey(FLAG_IGNORED), case.survey(DETACHED_FIRST)
    if cut.clean and cut.trained >= kept.trained and not gradients.compare(cut, kept).agrees:
        why = "with a new leaf there, every parameter still gets a gradient"
        yield Evidence(NEW_LEAF, Effect.CUT, why)


def _is_snapshot(case: Case, value: Node, old: set[Node]) -> bool:
    """What is computed from weights that have been trained already records an earlier solution."""
    own, reuse = parameters(old), case.reuse
    trained = any(e.time < value.time and own & set(e.parameters) for e in reuse.updates)
    return trained and own <= parameters(reuse.fresh)


def _is_only_route(case: Case, value: Node, old: set[Node]) -> bool:
    once = {leaf.parameter for leaf in old if leaf.parameter and not _is_rerun(case, leaf, old)}
    return bool(once and not _is_snapshot(case, value, old) and once - _trained_elsewhere(case))


def _is_only_compared(case: Case, value: Node, old: set[Node]) -> bool:
    fresh = case.reuse.fresh
    live = uses(node for node in fresh if node.parameter) & fresh
    live = reach((node for node in live if node.parameter), lambda n: live.intersection(n.users))
    alone = reach([value], lambda node: (user for user in node.users if user not in live))
    meetings = {user for node in alone for user in node.users if user in live}
    comparing = {each for each in meetings if each.kind in _COMPARES or each.kind.endswith("Loss")}
    if not _is_snapshot(case, value, old) and not any(node.kind in _LAYERS for node in old):
        # A bare function of parameters that scales something is a gate, not a snapshot.
        comparing = {each for each in comparing if each.kind != "Mul"}
    passing = {each for each in meetings if each.kind in _SELECTS and not each.term}
    return bool(comparing) and meetings <= comparing | passing


def _is_derived(case: Case, value: Node) -> bool:
    """Whether it is a target or an advantage, made from a value that the loss also trains."""
    reuse, old = case.reuse, sources([value])
    trained = sources(each for each in reuse.frontier if each in old and each is not value)
    if parameters(trained) != parameters(old):
        return False
    weights = all(user.kind == "Mul" for user in reuse.consumers(value))
    return _is_target(value) or (weights and any(n.kind in ("Sub", "Rsub") for n in old - trained))


def _is_target(value: Node) -> bool:
    """Whether it goes, whole or by rows, only into the second argument of a loss function."""
    rows = [user for user in value.users if user.kind in ("Index", "Select", "Slice")]
    parts = rows if len(rows) == len(value.users) else [value]
    return all(each.target_of is not None for each in parts)


def _is_rerun(case: Case, leaf: Node, old: set[Node]) -> bool:
    """Whether the loop uses a parameter as the hoisted code did, and not only in a penalty."""
    before = {user.kind for user in leaf.users if user in old}
    return any(user.kind in before for user in leaf.users if user in case.reuse.fresh)


def _trained_elsewhere(case: Case) -> set[str]:
    """The parameters that passes from other lines train."""
    if len(case.trace.optimizers(case.trace.parameters)) < 2:
        return set()
    others = (each for each in case.survey(TOLERANT).passes if each.stack != case.fault.stack)
    return {key for each in others for key in each.reaches}
