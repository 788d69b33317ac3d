"""How the source trains as it is written, were autograd to let it. Edits are measured by that."""

from dataclasses import replace

from autofix.flow.case import Case
from autofix.flow.graph import parameters
from autofix.flow.slice import Slice
from autofix.model import reference as references
from autofix.model.reference import Reference

_BY_REUSE = {
    "carried": references.CUT_AT_STEP,
    "accumulated": references.CUT_AT_STEP,
    "overwritten": references.COPY_ON_SAVE,
    "shared": references.KEEP_GRAPHS,
}


def reference(case: Case, part: Slice) -> Reference:
    fault = case.fault
    if part.non_finite is not None:
        return references.ABSORBING
    if fault.kind == "spoilt" and (case.trace.fault or part.conflicts):
        return _BY_REUSE.get(case.spoilt_by, references.TOLERANT)
    if case.trace.fault is None:
        return references.DIRECT if part.checkpoints else references.UNCHANGED
    if fault.kind == "unreduced" and part.checkpoints:
        title = f"{references.AVERAGED.title}, and without checkpoints"
        return replace(references.AVERAGED, title=title, no_checkpoints=True)
    if fault.function is not None and fault.function.problem == "own-output":
        title = "the original, with the forward run as a plain function"
        return Reference(title, inline=fault.function.name)
    if fault.is_selection:
        return Reference("the original, slicing the derivative by the whole tensor", select=True)
    if fault.kind == "escape" and fault.name in ("requires_grad_", "detach_"):
        # A line that has flagged a leaf before wants a leaf again, and not that one's history.
        if fault.wanted and not fault.again:
            return references.FLAG_IGNORED
        return references.DETACHED_FIRST
    return references.past(fault)


def needed_parameters(case: Case, part: Slice) -> frozenset[str]:
    """Those that the failing loss reaches, other than through what an earlier step left."""
    fault = case.trace.fault
    if fault is None:
        return frozenset()
    is_next_step = fault.kind == "spoilt" and case.reuse.restart and case.spoilt_by != "stale"
    if is_next_step or part.total is not None:
        return parameters(case.reuse.fresh)
    if fault.kind == "escape":
        return frozenset(
            fault.parameters if fault.name in ("numpy", "__array__", "refusal") else ()
        )
    return parameters(fault.nodes) if fault.kind == "spoilt" and not part.passes else frozenset()
