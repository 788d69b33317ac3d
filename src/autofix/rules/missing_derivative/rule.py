"""The script asks for a derivative that autograd does not have."""

from autofix.flow.case import Case
from autofix.flow.selections import calls_given_a_slice
from autofix.flow.slice import Slice
from autofix.intent import derivatives
from autofix.model.decision import Effect, Evidence, Level
from autofix.model.reference import RETAINED, Place, Reference
from autofix.model.trace import Stack
from autofix.rules.base import Symptom

RULE = "missing-derivative"
#: How many lines are tried, latest first, as the one that cuts the input off.
_MOST_SUSPECTS = 4
_NOT_USED = "a derivative is taken by a tensor that is not in the output's graph"
_NO_SILENCING = "`allow_unused=True` would only return None."


def diagnose(case: Case) -> Symptom | None:
    fault = case.fault
    if fault.kind == "unretained":
        return _unretained(case)
    if fault.kind == "underivable":
        return _underivable(case)
    if fault.kind != "not-an-input" or fault.needs_grad:
        return None
    if fault.is_selection:
        return _fresh_slice(case)
    return _earlier_derivative(case) or _not_used(case)


def _underivable(case: Case) -> Symptom:
    """Torch puts a node that only raises in the place of a kernel's missing derivative."""
    missing = (node for node in case.fault.nodes if node.kind == "NotImplemented")
    reads = [set(node.inputs) for node in missing]
    # The kernel's own node reads some of the same values, and was made before the derivative.
    kernels = [
        node
        for node in case.fault.nodes
        if node.operation and node.operation.name != "grad" and node.inputs
        if any(read >= set(node.inputs) for read in reads) and len(node.inputs) > 1
    ]
    return Symptom(
        rule=RULE,
        message="the loss needs a second derivative, which a fused kernel does not have",
        cause=case.code.site(kernels[0].stack if kernels else case.fault.stack, "uses that kernel"),
        related=[case.code.site(case.fault.stack, "needs its second derivative")],
        slice=Slice(values=kernels),
        advice="Run that call with torch's plain kernels, as under `sdpa_kernel(SDPBackend.MATH)`.",
    )


def _unretained(case: Case) -> Symptom | None:
    fault, retained = case.fault, case.survey(RETAINED)
    if not retained.clean and len(retained.passes) <= fault.passes and retained.fault is None:
        if retained.failure == case.trace.failure or retained.failure.endswith(fault.error):
            return None  # the None was not what it failed of
    return Symptom(
        rule=RULE,
        message="`.grad` is None, since backward keeps only the gradients of leaves",
        cause=case.code.site(fault.stack, "is None"),
        related=[case.code.site(fault.made, "the tensor is computed here, so it is no leaf")],
        advice="Call `retain_grad()` on the tensor before backward. Detaching it into a leaf would "
        "stop the layers before it from training.",
    )


def _fresh_slice(case: Case) -> Symptom:
    code, fault = case.code, case.fault
    calls = calls_given_a_slice(code, fault.stack, fault.made)
    cause = code.site(
        calls[0].call if calls else fault.stack, "the output was not computed from this input"
    )
    made = code.site(fault.made, "a new tensor, made from one that is in the graph")
    return Symptom(
        rule=RULE,
        message=_NOT_USED,
        cause=cause,
        related=[] if (made.unit, made.line) == (cause.unit, cause.line) else [made],
        advice="Pass the very tensor that went into the computation, and slice the derivative. "
        + _NO_SILENCING,
    )


def _earlier_derivative(case: Case) -> Symptom | None:
    """The way from the input may lead through a derivative that was taken without a graph."""
    by_line: dict[Stack, dict[Stack, None]] = {}
    for each in reversed(case.trace.passes):
        if each.call == "grad" and not each.creates:
            by_line.setdefault(each.stack[-1:], {})[each.stack] = None
    for stacks in list(by_line.values())[:_MOST_SUSPECTS]:
        title = "the original, giving that derivative a graph"
        reference = Reference(title, differentiate=tuple(map(Place, stacks)))
        if len(case.survey(reference).passes) > case.fault.passes:
            first = next(iter(stacks))
            return Symptom(
                rule=RULE,
                message="the only way from the input to the output is a derivative with no graph",
                cause=case.code.site(first, "its result is a constant"),
                related=[case.code.site(case.fault.stack, "so this input is not in the graph")],
                slice=Slice(passes=[made for made in case.trace.passes if made.stack in stacks]),
                concerns=Level.PATHS,
                advice=f"Pass `create_graph=True` to the earlier call. {_NO_SILENCING}",
            )
    return None


def _not_used(case: Case) -> Symptom:
    code, fault = case.code, case.fault
    latest = {cut.stack[-1:]: cut for cut in reversed(case.trace.cuts) if cut.kind == "detach"}
    return Symptom(
        rule=RULE,
        message=_NOT_USED,
        cause=code.site(fault.stack, "the output's graph does not lead to this input"),
        slice=Slice(routes=[[cut] for cut in list(latest.values())[:_MOST_SUSPECTS]]),
        concerns=Level.VALUES,
        evidence=[Evidence(derivatives.HELD, Effect.SAME, "the input is flagged too late")],
        question="Should the derivative go through the value that is detached?",
        advice="Pass the very tensor that went into the computation, let it require grad first, "
        f"and detach nothing on the way. {_NO_SILENCING}",
    )
