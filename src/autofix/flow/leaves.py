"""Whether a write to a leaf is an update, or part of a forward pass."""

import libcst as cst

from autofix.flow.case import Case
from autofix.model.reference import UNRECORDED
from autofix.source import names, writes
from autofix.source.code import Node

_ARITHMETIC = frozenset({"add_", "sub_", "mul_", "div_"})


def is_in_forward(case: Case, node: Node) -> bool:
    code, fault = case.code, case.fault
    if _is_differentiated(case):
        return True
    if any(read.attr.value == "grad" for read in code.find(code.statement(node), cst.Attribute)):
        return False
    if fault.in_forward:
        return not _happens_once(case, node)
    if fault.has_gradient or (fault.trained and fault.passes):
        return False
    target = writes.written(code, node)
    if _is_looped_over(case, target):
        return False
    if not fault.trained:
        return fault.takes_graph or _is_in_training(case)
    computes = fault.name in _ARITHMETIC or fault.takes_graph
    return computes and _is_alias(case, target) and _is_in_training(case)


def _happens_once(case: Case, node: Node) -> bool:
    """Whether the write is under an `if` whose own block ends its condition."""
    code, own = case.code, names.writes(case.code, case.code.statement(node))
    guards = code.enclosing(node, cst.If) if case.fault.trained else []
    return any(names.reads(code, e.test) & (names.writes(code, e.body) - own) for e in guards)


def _is_differentiated(case: Case) -> bool:
    """Whether it is an inner step, whose gradient has a graph for an outer loss to go through."""
    passes = case.trace.passes
    if not passes or not passes[-1].creates or not case.fault.computed:
        return False
    later = case.survey(UNRECORDED).passes[len(passes) :]
    return any(not each.creates and each.stack != passes[-1].stack for each in later)


def _is_in_training(case: Case) -> bool:
    """Whether one loop holds both the write and a backward pass."""
    code = case.code
    loops = [loop for each in code.along(case.fault.stack) for loop in code.loops(each)]
    if not loops:
        return False
    passes = [n for each in case.survey(UNRECORDED).passes[:4] for n in code.along(each.stack)]
    return not passes or any(code.contains(loop, each) for loop in loops for each in passes)


def _is_looped_over(case: Case, target: Node | None) -> bool:
    """Whether the tensor is one of many, as in `for weight in weights:`."""
    root = names.dotted(names.unindexed(target)).partition(".")[0] if target else ""
    loops = case.code.loops(target)[:1] if target else []
    return any([root] == list(map(names.dotted, names.targets(e)))[-1:] for e in loops)


def _is_alias(case: Case, target: Node | None) -> bool:
    """Whether a name is a function's own handle on the leaf, as in `state = self.start`."""
    if not isinstance(target, cst.Name):
        return False
    found = names.definitions(case.code, target.value, target)
    values = (each.value for each in found if isinstance(each, cst.Assign))
    is_given = target.value in names.parameters(case.code.scope(target))
    handles = cst.Name | cst.Attribute | cst.Subscript | cst.Tuple
    return is_given or any(isinstance(each, handles) for each in values)
