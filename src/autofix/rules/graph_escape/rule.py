"""A tensor with a graph goes where graphs cannot: into NumPy or a deep copy."""

from dataclasses import replace

from autofix.flow import severing, variables
from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.intent import values
from autofix.model.decision import Effect, Evidence, Level
from autofix.model.reference import DETACHED, SHIFTED
from autofix.model.trace import Cut
from autofix.rules.base import Symptom
from autofix.source.code import Statement
from autofix.verify import gradients

RULE = "graph-escape"


def diagnose(case: Case) -> Symptom | None:
    fault = case.fault
    if fault.kind != "escape":
        return None
    if fault.name in ("requires_grad_", "detach_"):
        return _flagged(case)
    is_copy = fault.name == "__deepcopy__"
    part = Slice(values=fault.nodes[:1], stores=_stores(case))
    symptom = Symptom(
        rule=RULE,
        message=f"a tensor with a graph goes into {'a deep copy' if is_copy else 'NumPy'}",
        cause=case.code.site(fault.stack, "still has its graph"),
        slice=part,
        question="Should the loss also train through this value?",
        when={Effect.SAME: "if its other uses should train"},
        advice="Detach the value where it is stored or converted.",
    )
    goes_back = [Evidence(values.GOES_BACK, Effect.CONNECT, "the loss depends on it")]
    if is_copy:
        if "tensor" not in fault.names.values() or case.survey(DETACHED).trained >= {
            *fault.parameters
        }:
            return symptom
        message = "the loss depends on a deep copy, which cannot carry a graph"
        symptom = replace(symptom, message=message, advice="Use `clone()`.")
        return replace(symptom, slice=Slice(), concerns=Level.VALUES, evidence=goes_back, when={})
    escape = Cut("escape", fault.name, fault.stack, fault.passes, parameters=fault.parameters)
    if _should_train(case):
        return replace(
            symptom,
            message="the loss depends on a value that goes through NumPy, which has no gradients",
            slice=Slice(routes=[[*_rebuilt(case)[:1], escape]]),
            concerns=Level.VALUES,
            evidence=goes_back,
            when={},
            advice="Do this in torch, in a differentiable library, or in an `autograd.Function` "
            "with its own backward. `detach()` would run, and train nothing through it.",
        )
    if case.survey(DETACHED).ended == "crashed":  # torch may not take an array back
        part = replace(part, routes=[[*_rebuilt(case)[:1], escape]])
        return replace(symptom, slice=part, concerns=Level.VALUES)
    return replace(symptom, slice=part, evidence=list(values.weigh_escape(case)))


def _stores(case: Case) -> list[Statement]:
    """Where an object or a list keeps the value."""
    return [
        store
        for path, form in case.fault.names.items()
        if variables.is_attribute(path) or form.startswith(("list", "deque"))
        for frame in dict.fromkeys(case.fault.stack)
        for store in variables.stores(case, path, frame)
    ]


def _should_train(case: Case) -> bool:
    """Whether the value comes back into a loss, where a detached one would lose a gradient."""
    fault, plain = case.fault, case.survey(DETACHED)
    if plain.fault is not None and plain.fault.kind == "no-graph":
        later = replace(case, trace=plain)
        chains = severing.chains(later, plain.fault.origins, plain.fault.stack)
        through = any(cut.name in ("numpy", "__array__") for cuts, _ in chains for cut in cuts)
        return through or not plain.fault.origins or bool(_rebuilt(case))
    starved = not set(fault.parameters) <= plain.trained
    if plain.steps and starved and _rebuilt(case):
        return True
    # Other values that change the loss and no gradient are a dead term of it.
    shifted = case.survey(SHIFTED)
    pairs = list(zip(plain.passes, shifted.passes, strict=False))[fault.passes :][:2]
    matters = any(a.loss != b.loss for a, b in pairs)
    return matters and bool(plain.steps) and (starved or gradients.compare(shifted, plain).agrees)


def _rebuilt(case: Case) -> list[Cut]:
    """Where something that may be derived from the array is made a tensor again."""
    cuts, here = case.survey(DETACHED).cuts, case.fault.stack
    outer = (each for each in cuts if each.kind == "rebuilt" and len(each.stack) <= len(here))
    return [each for each in outer if severing.flows(case.code, here, each.stack)]


def _flagged(case: Case) -> Symptom:
    fault = case.fault
    message = "only a leaf's `requires_grad` can be set, and this tensor is computed"
    return Symptom(
        rule=RULE,
        message="a view cannot be detached in place" if fault.name == "detach_" else message,
        cause=case.code.site(fault.stack, "this tensor is computed"),
        evidence=list(values.weigh_flag(case)),
        question="Should the tensor keep its graph?",
        when={Effect.SAME: "if gradients should go on through it"} if fault.wanted else {},
        advice="Use `detach()` to make a leaf of it. If it should keep its graph, delete the line.",
    )
