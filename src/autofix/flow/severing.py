"""Follow cuts back from a loss to the graph."""

import re

import libcst as cst

from autofix.flow import variables
from autofix.flow.case import Case
from autofix.model.trace import Cut, Stack
from autofix.source import names
from autofix.source.code import Code, Node, Statement

#: Cuts of one value, from the loss back to the graph, and whether it is a loss function's target.
Chain = tuple[tuple[Cut, ...], bool]


def chains(case: Case, origins: list[int], sink: Stack) -> list[Chain]:
    found: list[Chain] = []
    pending: list[tuple[int, tuple[Cut, ...], bool]] = [(each, (), False) for each in origins]
    while pending and len(found) < 64:
        number, path, target = pending.pop()
        cut = case.trace.cut(number)
        if cut in path or len(path) > 8:
            continue
        is_rebuilt = path and path[-1].kind == "rebuilt"
        if is_rebuilt and not flows(case.code, cut.stack, path[-1].stack or sink):
            continue
        path, target = (*path, cut), target or number < 0
        if cut.parameters or cut.spent or (not cut.parents and cut.kind != "rebuilt"):
            found.append((path, target))
        pending += [(parent, path, target) for parent in cut.parents]
    return found


def flows(code: Code, source: Stack, sink: Stack) -> bool:
    """Whether, by the names in the source, a value made at one place may reach another."""
    for start in code.along(source):
        for end in code.along(sink):
            if code.scope(start) is code.scope(end):
                first, last = code.statement(start), code.statement(end)
                # Other values on a constructor's line may come from elsewhere.
                made = names.callee(end).lower().endswith(("tensor", "from_numpy"))
                return first is last or first in names.feeding(code, end if made else last)
    return False


SWITCHES = ("no_grad", "inference_mode", "set_grad_enabled")


def switch(case: Case, cut: Cut) -> Node | None:
    """What turned recording off where a value was computed."""
    code = case.code
    for node in code.along(cut.stack):
        for call in names.calls_at(code, node, "checkpoint", "checkpoint_sequential", "sample"):
            return call
        for block in code.enclosing(node, cst.With):
            if any(names.callee(item.item) in SWITCHES for item in block.items):
                return block
        scope = code.scope(node)
        for decorator in scope.decorators if isinstance(scope, cst.FunctionDef) else ():
            if any(names.mentions(code, decorator, each) for each in SWITCHES):
                return decorator
    everywhere = re.compile(r"set_grad_enabled\((mode=)?False\)$|no_grad\(\).__enter__")
    statements = case.find(cst.Expr, "set_grad_enabled", "__enter__")
    return next((each for each in statements if everywhere.search(code.text(each))), None)


def weights_itself(case: Case, cut: Cut) -> bool:
    """Whether the value is multiplied by a factor that divides by it. With a graph, they cancel."""
    code, node = case.code, case.code.innermost(cut.stack)
    if node is None:
        return False
    value = names.writes(code, code.statement(node))
    every = code.find(code.scope(node), cst.BinaryOperation)
    factors = {
        path
        for each in every
        if isinstance(each.operator, cst.Divide) and value & names.reads(code, each.right)
        for path in names.writes(code, code.statement(each)) - value
    }
    products = (each for each in every if isinstance(each.operator, cst.Multiply))
    operands = ({names.dotted(each.left), names.dotted(each.right)} for each in products)
    return any(sides & value and sides & factors for sides in operands)


def blame(case: Case, cut: Cut) -> Node | Stack:
    found = switch(case, cut) if cut.kind == "no-grad" else None
    return found.items[0] if isinstance(found, cst.With) else found or cut.stack


def replaces_itself(case: Case, statement: Statement) -> bool:
    if not isinstance(statement, cst.Assign) or len(names.targets(statement)) != 1:
        return False
    path, text = case.code.text(names.targets(statement)[0]), case.code.text(statement.value)
    return path in text and (case.fault.kind == "rebound" or _has_been_trained(case, statement))


def _has_been_trained(case: Case, statement: Statement) -> bool:
    """Whether it runs after a backward pass, and outside the forward pass of the next."""
    code, loop = case.code, variables.training_loop(case)
    backward = code.statement_at(case.fault.stack, code.scope(statement))
    if backward is None or loop is None or not code.contains(loop, statement):
        return "grad" in {node.attr.value for node in code.find(statement, cst.Attribute)}
    return code.start(statement) > code.start(backward)


def earlier_updates(case: Case) -> list[Stack]:
    """Where a trained tensor was replaced, unrecorded, by one that the loss now finds cut off."""
    if not case.fault.passes:
        return []
    origins = (cuts[-1] for cuts, _ in chains(case, case.fault.origins, case.fault.stack))
    found = {e.stack: case.code.innermost(e.stack) for e in origins if e.kind == "no-grad"}
    return [s for s, n in found.items() if n and replaces_itself(case, case.code.statement(n))]
