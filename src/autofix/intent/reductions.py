"""Should a loss of several values be averaged, or added up?"""

import libcst as cst

from autofix.flow import optimizers
from autofix.flow.case import Case
from autofix.model.decision import Effect, Evidence, EvidenceKind, Weight
from autofix.source import names

SUMMED = EvidenceKind("the values are shares of one number", Weight.DECIDES)
PER_EXAMPLE = EvidenceKind("the values are one loss each", Weight.DECIDES, rules_out=False)
MIXED = EvidenceKind("only some terms are shares of a mean", Weight.DOUBT)


def weigh(case: Case) -> Evidence:
    if _is_meant_as_sum(case):
        return Evidence(SUMMED, Effect.SAME, "the script treats the values as parts of a sum")
    if any(_divides_by_count(case.code.innermost(n.stack)) for n in case.fault.nodes if n.term):
        return Evidence(MIXED, None, "some terms are divided by a count already, and some are not")
    why = "no value is divided by a count, and torch's own losses take the mean"
    return Evidence(PER_EXAMPLE, Effect.OTHER_VALUE, why)


def _is_meant_as_sum(case: Case) -> bool:
    """Whether it is a derivative, is divided by a count already, or is summed elsewhere."""
    code, fault = case.code, case.fault
    if fault.attempt is not None and fault.attempt.call == "grad":
        return True
    for node in code.along(fault.made)[:1]:
        if _divides_by_count(names.value_of(node) or node):
            return True
    call = optimizers.backward_call(code, fault.stack)
    loss = names.dotted(names.receiver(call))
    calls = code.find(code.scope(call), cst.Call) if call and loss else []
    reductions = {names.callee(e) for e in calls if names.dotted(names.receiver(e)) == loss}
    return "sum" in reductions and "mean" not in reductions


def _divides_by_count(node: cst.CSTNode | None) -> bool:
    """By a count of the whole batch. One for each row, as in `mask.sum(1)`, gives row means."""
    if not isinstance(node, cst.BinaryOperation) or not isinstance(node.operator, cst.Divide):
        return False
    count, name = node.right, names.callee(node.right)
    per_row = isinstance(count, cst.Call) and names.receiver(count) and count.args
    return name in ("len", "numel", "size") or (name == "sum" and not per_row)
