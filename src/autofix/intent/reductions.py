"""Should a loss of several values be averaged, or added up?"""

import libcst as cst

from autofix.flow.case import Case
from autofix.model.decision import Effect, Evidence, decides, doubt
from autofix.source import names


def weigh(case: Case) -> Evidence:
    code, fault, made = case.code, case.fault, case.code.innermost(case.fault.made)
    if fault.call == "grad" or _divides_by_count((made and names.value_of(made)) or made):
        return decides(Effect.SAME, "the script treats the values as parts of a sum")
    if any(_divides_by_count(code.innermost(node.stack)) for node in fault.nodes if node.term):
        return doubt(None, "some terms are divided by a count already, and some are not")
    if any(names.calls(code, function, "sum") for function in code.functions(fault.stack)[:1]):
        losses = {path for node in code.along(fault.stack)[:1] for path in names.reads(code, node)}
        if any(names.dotted(names.receiver(call)) in losses for call in case.calls({"sum"})):
            return doubt(Effect.SAME, "the script adds the values up elsewhere")
    if fault.has_zeros:
        return doubt(None, "some values are zero, as under a mask, and may not be meant to count")
    why = "no value is divided by a count, and torch's own losses take the mean"
    return decides(Effect.OTHER_VALUE, why, rules_out=False)


def _divides_by_count(node: cst.CSTNode | None) -> bool:
    """By a count of the whole batch. One for each row, as in `mask.sum(1)`, gives row means."""
    if not isinstance(node, cst.BinaryOperation) or not isinstance(node.operator, cst.Divide):
        return False
    count, name = node.right, names.callee(node.right)
    per_row = isinstance(count, cst.Call) and names.receiver(count) and count.args
    return name in ("len", "numel", "size") or (name == "sum" and not per_row)
