"""DistributedDataParallel expects one gradient for each parameter, and gets none or two."""

from dataclasses import replace

from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.model.decision import Effect, Level, doubt
from autofix.model.reference import AVERAGED, DIRECT
from autofix.report.wording import listed
from autofix.rules.base import Symptom
from autofix.source import names
from autofix.source.code import Site

_FIND_UNUSED = "`find_unused_parameters=True`"


def diagnose(case: Case) -> Symptom | None:
    if case.fault.kind == "reduced-twice":
        return _ready_twice(case)
    return _unused(case) if case.fault.kind == "unreduced" else None


def _unused(case: Case) -> Symptom:
    code, fault, trace = case.code, case.fault, case.trace
    waited_for = listed(member.name for member in fault.members)
    # Then they are in use, and the cut may be a mistake that the usual edit would hide.
    cuts = [cut for cut in trace.cuts if set(cut.parameters) & set(fault.parameters)]
    cuts = [cut for cut in cuts if cut.kind in ("detach", "rewrap")][:1]
    related = [code.site(cut.stack, "what it computes leaves the graph here") for cut in cuts]
    why = "the script uses them, and then cuts what they compute from the graph"
    symptom = Symptom(
        message=f"DDP waits for a gradient of {waited_for}, which never comes",
        cause=_definition(case, "gets no gradient from this step's loss"),
        related=[code.site(fault.stack, "so the next forward pass fails"), *related],
        evidence=[doubt(None, why)] if cuts else [],
        question="Are these parameters meant to get no gradient?",
        when={Effect.SAME: "if they are not meant to train"},
        advice=f"Pass {_FIND_UNUSED} to DDP, or freeze or remove what is never used. "
        "Calling the inner module would leave each rank to train by itself.",
    )
    cut_off = [made for made in trace.checkpoints if made.is_cut_off]
    direct = case.survey(AVERAGED.joined(DIRECT)).checkpoints if cut_off else []
    cut_off = [c for c in cut_off if any(d.stack == c.stack and d.has_graph for d in direct)]
    if not cut_off:
        return symptom
    # Here the parameters are in use, and letting DDP skip them would leave them untrained.
    cause = code.site(cut_off[0].stack, "builds no graph, as none of its inputs requires grad")
    symptom = Symptom(message=symptom.message, cause=cause, related=[symptom.cause])
    part = Slice(checkpoints=cut_off)
    return replace(symptom, slice=part, concerns=Level.OUTPUT, advice="Pass `use_reentrant=False`.")


def _ready_twice(case: Case) -> Symptom:
    code, fault = case.code, case.fault
    reentrant = [checkpoint for checkpoint in case.trace.checkpoints if checkpoint.is_reentrant]
    cause = code.site(fault.stack, "brings it a second gradient")
    advice = "Add the losses up and call backward once, or put all but the last under `no_sync()`."
    if reentrant:
        cause = code.site(reentrant[0].stack, "each reentrant call runs a backward pass of its own")
        advice = "Pass `use_reentrant=False` to the checkpoint."
    elif any(member.gradients == 1 for member in fault.members):
        cause = code.site(fault.made, "takes it as unused, since no output of forward leads to it")
        advice = f"Use the parameter inside the model's forward, or drop {_FIND_UNUSED}."
    return Symptom(
        message=f"DDP marks {listed(m.name for m in fault.members)} as ready twice in one step",
        cause=cause,
        related=[_definition(case, "is marked twice")],
        slice=Slice(passes=case.trace.passes[-1:], checkpoints=reentrant),
        question="Should these parameters take part in one backward pass for each step?",
        advice=advice,
    )


def _definition(case: Case, label: str) -> Site:
    """Where the first of the parameters is made; failing that, where its model is wrapped."""
    code, member = case.code, case.fault.members[0]
    every = (node for owner in case.classes(member.owner) for node in code.walk(owner))
    made = next((s for s in every if f"self.{member.attribute}" in names.assigned(s)), None)
    return code.site(made or case.fault.made, f"`{member.name}` {label}")
