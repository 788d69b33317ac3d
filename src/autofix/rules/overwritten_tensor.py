"""The script writes to a tensor that backward needs, or to a view that may not be written to."""

from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.intent import values
from autofix.intent import writes as intent
from autofix.model.decision import Effect, Level, doubt
from autofix.rules.base import Symptom

_SHOWS = "Should the write show through the tensor's other names?"
_ADVICE = "Make the write out of place, or clone the tensor where it is read."


def diagnose(case: Case) -> Symptom | None:
    code, fault = case.code, case.fault
    if fault.kind == "view-write" and not (fault.function and code.editable(fault.function.unit)):
        return _of_view(case)
    if case.reuse.kind != "overwritten":
        return None
    victims = case.reuse.overwritten
    writes = [write for node in victims for write in node.writes]
    if not writes:
        message = "a tensor that backward needs was overwritten where the probe cannot see"
        cause = code.site(victims[0].stack, "saves the tensor")
        return Symptom(message=message, cause=cause, advice=_ADVICE)
    write = min(writes, key=lambda operation: operation.time)
    spoilt = [node for node in victims if any(other.stack == write.stack for other in node.writes)]
    readers = list(dict.fromkeys(node.stack for node in sorted(spoilt, key=lambda node: node.time)))
    blamed = write.setting if code.innermost(write.setting) else write.stack
    question, when = _SHOWS, "if its other names should see the write"
    if case.reuse.spoilt_targets:
        question, when = "Should the loss train through its target?", "if it should"
    saves = code.site(readers[0], "saves the tensor for backward")
    return Symptom(
        message="an in-place operation overwrites a tensor that backward needs",
        cause=code.site(blamed, "overwrites it"),
        related=[saves, code.site(fault.stack, "needs it as it was")],
        slice=Slice(write=write, readers=readers, conflicts=[(readers[0], write.stack)]),
        evidence=[*intent.weigh(case, write), *values.weigh_target(case)],
        question=question,
        when={Effect.SAME: when},
        advice=_ADVICE,
        extent=len(victims),
    )


def _of_view(case: Case) -> Symptom:
    code, fault = case.code, case.fault
    message = "an in-place operation writes to a view that autograd cannot follow"
    can_run_as_written = fault.origin in ("MULTI_OUTPUT_NODE", "IN_CUSTOM_FUNCTION")
    evidence = []
    if fault.origin == "OUT":
        message = "`out=` cannot record a graph"
    elif not can_run_as_written:
        evidence = [doubt(None, "no run can show the write as it stands")]
    blamed = fault.setting if code.innermost(fault.setting) else fault.stack
    return Symptom(
        message=message,
        cause=code.site(blamed, "writes in place"),
        related=[code.site(fault.made, "the view is made here")] if fault.made else [],
        slice=Slice(write=fault.operation),
        concerns=Level.NOTHING if can_run_as_written else Level.VALUES,
        evidence=evidence,
        question=_SHOWS,
        when={} if can_run_as_written else {Effect.SAME: Effect.NEW_TENSOR.when},
        advice="Make the write out of place, or clone the view first.",
    )
