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
    code, passes = case.code, (p.stack for p in case.trace.passes[:64] if p.call == "backward")
    if code.running_among(statements, *passes, *(step.stack for step in case.trace.steps[:64])):
        return False
    acts = any(names.calls(code, s, "print", "next") for s in statements)
    acts |= any(code.find(statement, cst.Return) for statement in statements)
    return not acts and code.lines(*statements) <= _MOST_REPEATED_LINES


def may_move(code: Code, statements: Sequence[Statement], place: Statement) -> bool:
    """Whether they would run under their conditions there, and their names mean the same."""
    running = {name for loop in code.loops(place) for name in names.assigned(loop)} - {"_"}
    rebinds = any(running & {*names.assigned(e)} for s in statements for e in code.find(s, cst.For))
    if rebinds or not all(_conditions(code, s) <= _conditions(code, place) for s in statements):
        return False
    home, target = code.scope(statements[0]), code.scope(place)
    made = {path for statement in statements for path in names.writes(code, statement)}
    read = {path for statement in statements for path in names.reads(code, statement)} - made
    is_given = read & scopes.variables(home) <= set(names.parameters(target))
    return code.contains(home, target) or (code.source(home) is code.source(target) and is_given)


def _conditions(code: Code, statement: Statement) -> set[tuple[str, bool]]:
    guards = code.enclosing(statement, cst.If)
    return {(code.text(guard.test), code.contains(guard.body, statement)) for guard in guards}
