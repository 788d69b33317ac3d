"""The loss has no graph, or cannot have one."""

import libcst as cst

from autofix.flow import severing, variables
from autofix.flow.case import Case
from autofix.flow.severing import Chain
from autofix.flow.slice import Slice
from autofix.intent.doubts import doubt
from autofix.model.decision import Level
from autofix.model.reference import LENIENT
from autofix.model.trace import Cut
from autofix.rules.base import Symptom
from autofix.source import names

RULE = "severed-graph"
_NOTHING = "so there is nothing to backpropagate"
_HOW = {
    "detach": "detaches the value",
    "rewrap": "copies the numbers and drops their graph",
    "escape": "leaves torch, and the graph with it",
    "no-grad": "switches recording off",
    "frozen": "freezes the parameters",
    "grad": "takes a derivative without a graph",
}


def diagnose(case: Case) -> Symptom | None:
    if case.fault.kind == "inference":
        return _inference(case)
    if case.fault.kind == "reentrant":
        return _reentrant(case)
    if case.fault.kind == "not-an-input" and case.fault.needs_grad:
        return _not_an_input(case)
    if case.fault.kind != "no-graph" or severing.earlier_updates(case):
        return None
    code, fault = case.code, case.fault
    every = severing.chains(case, fault.origins, fault.stack)
    trained = [e for e in every if e[0][-1].kind == "grad" or e[0][-1].parameters] or every
    if fault.unrecorded and not (trained and all(e[0][-1].kind == "grad" for e in trained)):
        return _unrecorded(case)
    if all(cuts[-1].kind == "frozen" for cuts, _ in trained) and _is_now_and_then(case):
        return _some_batches(case)
    if not trained:
        return _never_required(case)
    suspects = _suspects(case, trained)
    cut = suspects[0][-1]
    hopeless = next((each for each in reversed(suspects[0]) if each.kind == "discrete"), None)
    related = [code.site(fault.stack, _NOTHING)]
    if hopeless is not None:
        return Symptom(
            rule=RULE,
            message=f"the only route to the loss is `{hopeless.name}`, which has no gradient",
            cause=code.site(hopeless.stack, "has no gradient"),
            related=related,
            slice=None,
            advice="No rewrite with this loss's values can train. Use a smooth stand-in, such "
            "as probabilities for counts, and keep this one as a metric.",
        )
    routes = _routes(case, suspects)
    cuts = [cut for route in routes for cut in route]
    cancels = any(severing.weights_itself(case, cut) for cut in cuts)
    # `rsample` draws in another way than `sample`.
    is_redrawn = any(cut.name == "normal" for cut in cuts)
    unrecording = [made for made in case.trace.checkpoints if made.is_cut_off]
    cause = code.site(severing.blame(case, cut), _HOW.get(cut.kind, ""))
    for checkpoint in unrecording:
        if cut.kind == "no-grad" and cut.stack[: len(checkpoint.stack)] == checkpoint.stack:
            label = "runs a reentrant checkpoint, none of whose inputs requires grad"
            cause = code.site(checkpoint.stack, label)
    return Symptom(
        rule=RULE,
        message="the loss is cut off from the parameters",
        cause=cause,
        related=related,
        slice=Slice(routes=routes, checkpoints=unrecording),
        concerns=Level.VALUES if is_redrawn else _concerns(case),
        evidence=doubt("several values are cut off, perhaps some on purpose")
        if cancels or len(routes) > 1
        else [],
        question="Which value should the loss train through?",
        advice="Keep the value a tensor with its graph all the way to the loss. Code outside torch "
        "needs a differentiable replacement. `requires_grad_()` on the loss would train nothing.",
    )


def _suspects(case: Case, chains: list[Chain]) -> list[tuple[Cut, ...]]:
    """The chains least likely to be meant: targets and older steps' values are cut on purpose."""

    same_line = (each for each in case.trace.passes if each.stack == case.fault.stack)
    harmless = {case.trace.cut(n).stack for each in same_line for n in each.uses}

    def innocence(chain: Chain) -> tuple[bool, ...]:
        cuts, target = chain
        kinds = {each.kind for each in cuts}
        old = cuts[-1].passes < cuts[0].passes or cuts[-1].spent
        stale = cuts[-1].passes < max(c[0][-1].passes for c in chains) and "frozen" not in kinds
        return (
            "discrete" in kinds,
            cuts[-1].stack in harmless and "frozen" not in kinds,
            target,
            old or stale or not _is_in_loop(case, cuts[-1]),
            "no-grad" in kinds and _in_block(case, cuts),
        )

    best = min(map(innocence, chains))
    found = sorted((c[0] for c in chains if innocence(c) == best), key=len, reverse=True)
    return [cuts for cuts in found if not any(_is_branch(cuts, other) for other in found)]


def _is_branch(cuts: tuple[Cut, ...], other: tuple[Cut, ...]) -> bool:
    """Whether a value that also reaches the loss as it is was detached for one use of it."""
    ours, theirs = ({each for each in chain if each.kind == "detach"} for chain in (cuts, other))
    return cuts[-1] is other[-1] and ours > theirs


def _is_in_loop(case: Case, cut: Cut) -> bool:
    """Whether training makes this cut each time round. A freeze acts on every step from outside."""
    loop, along = variables.training_loop(case), case.code.along(cut.stack)
    return loop is None or cut.kind == "frozen" or any(case.code.contains(loop, n) for n in along)


def _in_block(case: Case, cuts: tuple[Cut, ...]) -> bool:
    found = (severing.switch(case, each) for each in cuts if each.kind == "no-grad")
    return any(isinstance(each, cst.With | cst.Decorator) for each in found)


def _routes(case: Case, suspects: list[tuple[Cut, ...]]) -> list[list[Cut]]:
    """One, unless several lead to the same parameters."""
    groups: dict[object, list[Cut]] = {}
    for cuts in suspects:
        # Values that are converted the same way, or gathered by one call, stand or fall together.
        gathered = cuts[0].kind in ("rebuilt", "rewrap", "grad", "frozen")
        alone = cuts[-1].kind == "detach" and not gathered
        # A product of derivatives that is differentiated again may be meant through either.
        alone = alone or (cuts[-1].kind == "grad" and _is_derivative(case))
        groups.setdefault(cuts[-1].stack if alone else None, []).extend(cuts)
    chosen = list(groups.values())
    reached = [key for cuts in chosen for key in set(cuts[-1].parameters)]
    overlapping = len(reached) > len(set(reached))
    together = [cut for cuts in chosen for cut in cuts]
    if len(chosen) > 1 and all(cuts[-1].kind == "grad" for cuts in chosen):
        chosen.append(together)
    elif not overlapping:
        chosen = [together]
    return [group + _side_routes(case, group) for group in chosen]


def _concerns(case: Case) -> Level:
    """The source has no value for a derivative that fails, so its later losses may differ."""
    return Level.VALUES if _is_derivative(case) else Level.PATHS


def _is_derivative(case: Case) -> bool:
    return case.fault.attempt is not None and case.fault.attempt.call == "grad"


def _unrecorded(case: Case) -> Symptom:
    """The backward pass itself runs with recording off, so the cause is a switch further out."""
    code, fault = case.code, case.fault
    every = severing.chains(case, fault.origins, fault.stack)
    cuts = [each for chain, _ in every for each in chain if each.kind == "no-grad"][:1]
    cause = severing.blame(case, cuts[0] if cuts else Cut("no-grad", "", fault.stack, 0))
    label = "is computed unrecorded" if isinstance(cause, tuple) else _HOW["no-grad"]
    related = [code.site(fault.stack, _NOTHING)]
    return Symptom(
        rule=RULE,
        message="a gradient is taken while recording is switched off",
        cause=code.site(cause, label),
        related=related if cause != fault.stack else [],
        slice=Slice(routes=[cuts] if cuts else []),
        concerns=Level.VALUES,
        advice="Wrap this computation in `torch.enable_grad()`. That does not undo inference mode, "
        "which has to be switched off where it is asked for.",
    )


def _side_routes(case: Case, cuts: list[Cut]) -> list[Cut]:
    """Numbers that go into a rebuilt value, such as `math.cos(x)`, as a parameter's only route."""
    reached = {key for each in cuts for key in each.parameters}
    made = [each for each in cuts if each.kind == "rewrap"]
    return [
        each
        for each in case.trace.cuts
        if each.kind == "escape" and not reached.issuperset(each.parameters)
        if any(
            each.passes == e.passes and severing.flows(case.code, each.stack, e.stack) for e in made
        )
    ]


def _is_now_and_then(case: Case) -> bool:
    """Whether the same line trains both before the failing pass and after it."""
    index, stack = case.fault.passes, case.fault.stack
    every = case.survey(LENIENT).passes if index else []
    trains = [bool(each.feeds) and each.stack == stack for each in every]
    return any(trains[:index]) and any(trains[index:])


def _some_batches(case: Case) -> Symptom:
    earlier = [made for made in case.trace.passes if made.stack == case.fault.stack]
    return Symptom(
        rule=RULE,
        message="for some batches, the loss depends on nothing that trains",
        cause=case.code.site(case.fault.stack, "has no graph this time"),
        slice=Slice(passes=earlier[-1:]),
        evidence=doubt("the batch may have been meant to teach something"),
        question="Is there nothing to learn from such a batch?",
        advice="Skip such a batch, or make its loss from the output, as in `0 * output.sum()`.",
    )


def _never_required(case: Case) -> Symptom:
    code, wanted = case.code, set(case.fault.frozen)
    every = case.find(cst.Assign, *wanted)
    made = [each for each in every if names.dotted(each.targets[0].target) in wanted]
    label = "is optimized, but does not require grad" if made else "has no graph"
    return Symptom(
        rule=RULE,
        message="nothing that the loss depends on requires grad",
        cause=code.site(made[0] if made else case.fault.stack, label),
        slice=Slice(stores=made),
        concerns=Level.PATHS,
        advice="Check that the loss is computed, in torch, from tensors that require grad.",
    )


def _not_an_input(case: Case) -> Symptom:
    freezes = [cut for cut in case.trace.cuts if cut.kind == "frozen" and cut.parameters]
    return Symptom(
        rule=RULE,
        message="a derivative is taken by a tensor that is not in the output's graph",
        cause=case.code.site(case.fault.stack, "this input does not require grad"),
        slice=Slice(routes=[freezes[-1:]] if freezes else []),
        concerns=Level.VALUES,
        advice="Pass the very tensor that went into the computation, not a slice or copy of it, "
        "and let it require grad first. `allow_unused=True` would only return None.",
    )


def _reentrant(case: Case) -> Symptom:
    cut = Cut("no-grad", "", case.fault.made or case.fault.stack, 0)
    return Symptom(
        rule=RULE,
        message="a reentrant checkpoint keeps no graph for `autograd.grad` to go through",
        cause=case.code.site(cut.stack, "computes without a graph"),
        related=[case.code.site(case.fault.stack, "needs one")],
        slice=Slice(checkpoints=[made for made in case.trace.checkpoints if made.is_reentrant]),
        concerns=Level.OUTPUT,
        advice="Pass `use_reentrant=False`.",
    )


def _inference(case: Case) -> Symptom:
    code, fault = case.code, case.fault
    found = severing.switch(case, Cut("no-grad", "", fault.made, 0))
    words = code.find(found, cst.Name) if found else []
    mode = next((each for each in words if each.value == "inference_mode"), None)
    return Symptom(
        rule=RULE,
        message="a tensor made under `inference_mode` is used in training",
        cause=code.site(mode or fault.made or fault.stack, "its tensors can never enter a graph"),
        related=[code.site(fault.stack, "used here")],
        concerns=Level.VALUES,
        advice="Use `torch.no_grad()` instead, or clone the tensor outside inference mode.",
    )
