"""Which tensor a statement writes to in place, by the way that torch spells such writes."""

import libcst as cst

from autofix.source import names, scopes
from autofix.source.code import Code, Node


def written(code: Code, node: Node) -> cst.BaseExpression | None:
    """The expression for the tensor that an in-place statement or call writes to."""
    if call := writing_call(code, node):
        return target(code, call)
    statement = code.statement(node)
    found = names.changed(statement)
    rebinds = isinstance(statement, cst.Assign) and not isinstance(found[0], cst.Subscript)
    return found[0] if found and not rebinds else None


def writing_call(code: Code, node: Node) -> cst.Call | None:
    calls = [node] if isinstance(node, cst.Call) else code.find(code.statement(node), cst.Call)
    return next((call for call in calls if target(code, call)), None)


def target(code: Code, call: cst.Call) -> cst.BaseExpression | None:
    owner = names.receiver(call)
    if argument := names.keyword(call, "out"):
        return argument.value
    is_in_place = names.is_in_place(names.callee(call))
    if names.keyword(call, "inplace") or (is_in_place and is_function(code, owner)):
        return call.args[0].value if call.args else None
    while names.is_in_place(names.callee(owner)):
        owner = names.receiver(owner)
    return owner if is_in_place else None


def is_function(code: Code, owner: Node | None) -> bool:
    """Whether a call on this owner is of one of torch's functions, and not of a method."""
    return owner is None or scopes.package(code, owner) == "torch"


def caller_sees(code: Code, node: Node) -> bool:
    """Whether the write is made for someone else's sake, so that a new tensor would be lost."""
    scope, tensor = code.scope(node), written(code, node)
    name = names.dotted(names.unindexed(tensor)) if tensor else ""
    if any(name in map(names.dotted, names.targets(loop)) for loop in code.loops(node)):
        end = code.span(code.statement(node))[1]
        later = (use for use in names.uses(code, scope) if code.start(use) > end)
        return name not in map(names.dotted, later)
    returns = any(statement.value for statement in code.find(scope, cst.Return))
    return name in names.parameters(scope) and not returns
