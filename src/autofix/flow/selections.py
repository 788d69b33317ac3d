"""Find the slice in `grad(u, x[:, 0])`, and the whole tensor that it is taken from."""

from collections.abc import Iterator
from dataclasses import dataclass

import libcst as cst

from autofix.model.trace import Stack
from autofix.source import names
from autofix.source.code import Code, Node

_SPLITS = ("unbind", "split", "chunk")
_COPIES = ("clone", "contiguous", "requires_grad_")
_SELECTS = (
    "view reshape flatten squeeze unsqueeze select narrow t transpose permute float double to"
)


@dataclass(frozen=True)
class SlicedArgument:
    call: cst.Call
    argument: cst.BaseExpression
    #: The text of the whole tensor, and what follows it to make the slice.
    whole: str
    selection: str


def calls_given_a_slice(code: Code, stack: Stack, made: Stack) -> list[SlicedArgument]:
    """The calls on the way to `autograd.grad` that are handed the slice which was made there."""
    maker = code.innermost(made)
    found = []
    for node in code.along(stack) if maker else ():
        for call in [node] if isinstance(node, cst.Call) else code.find(node, cst.Call):
            for argument in _arguments(call):
                value, index = _value(code, argument)
                if maker and (code.contains(value, maker) or code.contains(maker, value)):
                    whole, selection = _taken_apart(code, value)
                    if whole and whole != code.text(argument):
                        found.append(SlicedArgument(call, argument, whole, selection + index))
    return found


def _arguments(call: cst.Call) -> Iterator[cst.BaseExpression]:
    for value in (each.value for each in call.args):
        if isinstance(value, cst.List | cst.Tuple):
            yield from (each.value for each in value.elements)
        else:
            yield value


def _value(code: Code, argument: cst.BaseExpression) -> tuple[Node, str]:
    """What a variable was last assigned; with an index, if that was unpacked."""
    path = names.dotted(argument)
    for statement in names.definitions(code, path, argument)[:1] if path else ():
        value, targets = (
            names.value_of(statement),
            list(map(names.dotted, names.targets(statement))),
        )
        if value is None or isinstance(statement, cst.AugAssign):
            break
        if isinstance(value, cst.Tuple) and len(value.elements) == len(targets):
            return value.elements[targets.index(path)].value, ""
        return value, f"[{targets.index(path)}]" if len(targets) > 1 else ""
    return argument, ""


def _taken_apart(code: Code, node: Node) -> tuple[str, str]:
    """("x", "[:, 0]") for `x[:, 0].clone()`; ("", "") if it is no selection from a variable."""
    if isinstance(node, cst.Subscript):
        inner = node.value
    elif (owner := names.receiver(node)) is not None:
        if names.callee(node) not in (*_SELECTS.split(), *_SPLITS, *_COPIES):
            return "", ""
        inner = owner
    else:
        return names.dotted(node), ""
    whole, selection = _taken_apart(code, inner)
    if names.callee(node) not in _COPIES:
        selection += code.text(node)[len(code.text(inner, brackets=True)) :]
    return whole, selection
