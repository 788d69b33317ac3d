"""DistributedDataParallel expects one gradient for each parameter, and gets none or two."""

import libcst as cst

from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.intent.doubts import doubt
from autofix.model.decision import Effect, Level
from autofix.model.reference import AVERAGED, DIRECT
from autofix.model.replicas import Member
from autofix.rules.base import Symptom
from autofix.source import names
from autofix.source.code import Site

RULE = "distributed"
_DIRECT = AVERAGED.joined(DIRECT)
_FIND_UNUSED = "find_unused_parameters"


def diagnose(case: Case) -> Symptom | None:
    if case.fault.kind == "unreduced":
        return _behind_checkpoint(case) or _unused(case)
    if case.fault.kind == "reduced-twice":
        return _ready_twice(case)
    return None


def _unused(case: Case) -> Symptom:
    fault = case.fault
    related = [case.code.site(fault.stack, "so the next forward pass fails")]
    evidence = []
    for cut in case.trace.cuts:
        # Then they are in use, and the cut may be a mistake that the usual edit would hide.
        if cut.kind in ("detach", "rewrap") and set(cut.parameters) & set(fault.parameters):
            related.append(case.code.site(cut.stack, "what it computes leaves the graph here"))
            evidence = doubt("the script uses them, and then cuts what they compute from the graph")
            break
    return Symptom(
        rule=RULE,
        message=f"DDP waits for a gradient of {_listed(fault.members)}, which never comes",
        cause=_definition(case, "gets no gradient from this step's loss"),
        related=related,
        evidence=evidence,
        question="Are these parameters meant to get no gradient?",
        when={Effect.SAME: "if they are not meant to train"},
        advice=f"Pass `{_FIND_UNUSED}=True` to DDP, or freeze or remove what is never used. "
        "Calling the inner module would leave each rank to train by itself.",
    )


def _behind_checkpoint(case: Case) -> Symptom | None:
    """Here the parameters are in use, and letting DDP skip them would leave them untrained."""
    cut_off = [checkpoint for checkpoint in case.trace.checkpoints if checkpoint.is_cut_off]
    if cut_off:
        trained = {each.stack for each in case.survey(_DIRECT).checkpoints if each.has_graph}
        cut_off = [checkpoint for checkpoint in cut_off if checkpoint.stack in trained]
    if not cut_off:
        return None
    return Symptom(
        rule=RULE,
        message=f"DDP waits for a gradient of {_listed(case.fault.members)}, which never comes",
        cause=case.code.site(
            cut_off[0].stack, "builds no graph, as none of its inputs requires grad"
        ),
        related=[_definition(case, "gets no gradient")],
        slice=Slice(checkpoints=cut_off),
        concerns=Level.OUTPUT,
        advice="Pass `use_reentrant=False`.",
    )


def _ready_twice(case: Case) -> Symptom:
    code, fault = case.code, case.fault
    reentrant = [checkpoint for checkpoint in case.trace.checkpoints if checkpoint.is_reentrant]
    was_written_off = any(each.gradients == 1 for each in fault.members)
    cause = code.site(fault.stack, "brings it a second gradient")
    advice = "Add the losses up and call backward once, or put all but the last under `no_sync()`."
    if was_written_off:
        cause = code.site(fault.made, "takes it as unused, since no output of forward leads to it")
        advice = f"Use the parameter inside the model's forward, or drop `{_FIND_UNUSED}=True`."
    if reentrant:
        cause = code.site(reentrant[0].stack, "each reentrant call runs a backward pass of its own")
        advice = "Pass `use_reentrant=False` to the checkpoint."
    return Symptom(
        rule=RULE,
        message=f"DDP marks {_listed(fault.members)} as ready twice in one step",
        cause=cause,
        related=[_definition(case, "is marked twice")],
        slice=Slice(passes=case.trace.passes[-1:], checkpoints=reentrant),
        advice=advice,
    )


def _listed(members: list[Member]) -> str:
    shown = [f"`{each.name}`" for each in members[:3]]
    if len(members) > 3:
        shown.append(f"{len(members) - 3} more")
    return shown[0] if len(shown) == 1 else f"{', '.join(shown[:-1])} and {shown[-1]}"


def _definition(case: Case, label: str) -> Site:
    """Where the first of the parameters is made; failing that, where its model is wrapped."""
    code, member = case.code, case.fault.members[0]
    label = f"`{member.name}` {label}"
    modules = code.modules([member.unit] if member.unit else [])
    for owner in (each for module in modules for each in code.find(module, cst.ClassDef)):
        for statement in code.find(owner, cst.BaseSmallStatement):
            targets = (e for e in names.targets(statement) if isinstance(e, cst.Attribute))
            if owner.name.value == member.owner and member.attribute in map(
                names.last_name, targets
            ):
                return code.site(statement, label)
    return code.site(case.fault.made, label)
