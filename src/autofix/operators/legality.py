"""What a statement that is moved or repeated must not do. Checked before anything runs."""

from collections.abc import Sequence

import libcst as cst

from autofix.flow.case import Case
from autofix.source import names, scopes
from autofix.source.code import Code, Statement

#: Nobody merges a longer copy of a forward pass.
_MOST_REPEATED_LINES = 10


def may_repeat(case: Case, statements: Sequence[Statement]) -> bool:
    """Whether they are short, and neither step, backpropagate nor print."""
    code, trace = case.code, case.trace
    stacks = {each.stack for each in trace.passes[:64] if each.call == "backward"}
    stacks |= {each.stack for each in trace.steps[:64]}
    acting = [node for stack in stacks for node in code.along(stack)]
    for statement in statements:
        if any(code.contains(statement, node) for node in acting):
            return False
        if any(names.callee(call) in ("print", "next") for call in code.find(statement, cst.Call)):
            return False
        if code.find(statement, cst.Return):
            return False
    return sum(code.text(each).count("\n") + 1 for each in statements) <= _MOST_REPEATED_LINES


def may_move(code: Code, statements: Sequence[Statement], place: Statement) -> bool:
    """Whether they would run under their conditions there, and their names mean the same."""
    holds = _conditions(code, place)
    return (
        all(_conditions(code, each) <= holds for each in statements)
        and not _rebinds_live_name(code, statements, place)
        and _means_the_same(code, statements, place)
    )


def _rebinds_live_name(code: Code, statements: Sequence[Statement], place: Statement) -> bool:
    """Whether a loop among them would overwrite the variable of a loop round the place."""
    running = {names.dotted(each) for loop in code.loops(place) for each in names.targets(loop)}
    loops = (loop for each in statements for loop in code.find(each, cst.For))
    return any(names.dotted(e) in running - {"_"} for loop in loops for e in names.targets(loop))


def _conditions(code: Code, statement: Statement) -> set[tuple[str, bool]]:
    guards = code.enclosing(statement, cst.If)
    return {(code.text(each.test), code.contains(each.body, statement)) for each in guards}


def _means_the_same(code: Code, statements: Sequence[Statement], place: Statement) -> bool:
    home, target = code.scope(statements[0]), code.scope(place)
    if code.contains(home, target):
        return True
    made = {path for each in statements for path in names.writes(code, each)}
    read = {path for each in statements for path in names.reads(code, each)} - made
    needed = read & scopes.variables(home)
    return code.source(home) is code.source(target) and needed <= set(names.parameters(target))
