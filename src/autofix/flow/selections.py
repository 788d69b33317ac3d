"""Find the slice in `grad(u, x[:, 0])`, and the whole tensor that it is taken from."""

from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from autofix.flow.case import Case
from autofix.source import names
from autofix.source.code import Code, Node

#: These change no element's place, so the derivative needs no like call.
_COPIES = ("clone", "contiguous", "requires_grad_")


class SlicedArgument(NamedTuple):
    call: cst.Call
    argument: cst.BaseExpression
    #: The text of the whole tensor, and what follows it to make the slice.
    whole: str
    selection: str


def sliced_arguments(case: Case) -> Iterator[SlicedArgument]:
    """Of the calls on the way to the failing derivative: those that are its stray input."""
    code, maker = case.code, case.code.innermost(case.fault.made)
    for node in code.along(case.fault.stack):
        for call in [node] if isinstance(node, cst.Call) else code.find(node, cst.Call):
            for argument in (part for given in call.args for part in names.parts(given.value)):
                value, index = _value(code, argument)
                if maker and (code.contains(value, maker) or code.contains(maker, value)):
                    whole, selection = _taken_apart(code, value)
                    if whole and whole != code.text(argument):
                        yield SlicedArgument(call, argument, whole, selection + index)


def _value(code: Code, argument: cst.BaseExpression) -> tuple[Node, str]:
    """What a variable was last assigned; with an index, if that was unpacked."""
    path = names.dotted(argument)
    for statement in names.definitions(code, path, argument)[:1] if path else ():
        if isinstance(statement, cst.Assign):
            values, targets = names.parts(statement.value), names.assigned(statement)
            if len(values) == len(targets):
                return values[targets.index(path)], ""
            return statement.value, f"[{targets.index(path)}]"
    return argument, ""


def _taken_apart(code: Code, node: Node) -> tuple[str, str]:
    """("x", "[:, 0]") for `x[:, 0].clone()`."""
    inner = node.value if isinstance(node, cst.Subscript) else names.receiver(node)
    if inner is None:
        return names.dotted(node), ""
    whole, selection = _taken_apart(code, inner)
    if names.callee(node) not in _COPIES:
        selection += code.text(node)[len(code.text(inner, brackets=True)) :]
    return whole, selection
