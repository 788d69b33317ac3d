"""What kind of operation is guilty, and where it and its operands stand in the source."""

from enum import Enum
from typing import NamedTuple

import libcst as cst

from autofix.model.non_finite import NonFinite
from autofix.source import names
from autofix.source.code import Code, Node


class Hazard(Enum):
    """Where an operation goes wrong, with the operations that do so there."""

    POSITIVE = "sqrt rsqrt pow log log2 log10 log1p"
    UNIT_RANGE = "acos arccos asin arcsin atanh arctanh"
    DIVISOR = "div divide true_divide reciprocal"
    ORIGIN = "atan2 arctan2 hypot"
    OVERFLOW = "exp expm1 sinh cosh"
    EMPTY_ROW = "softmax log_softmax logsumexp multi_head_attention_forward"
    INFINITE_MASK = "masked_fill where"
    DATA = "(any)"
    OTHER = "(none)"


_OPERATORS: dict[str, tuple[type, ...]] = {
    "add": (cst.Add, cst.AddAssign),
    "sub": (cst.Subtract, cst.SubtractAssign),
    "mul": (cst.Multiply, cst.MultiplyAssign),
    "div": (cst.Divide, cst.DivideAssign),
    "pow": (cst.Power, cst.PowerAssign),
    "matmul": (cst.MatrixMultiply,),
}


class Expression(NamedTuple):
    node: Node
    #: In the order of `NonFinite.operands`, as far as the source spells them out.
    operands: list[cst.BaseExpression]


def plain_name(found: NonFinite) -> str:
    """ "div" for `div_`, `__truediv__` and `__rdiv__` too."""
    name = found.name.strip("_")
    if found.name.startswith(("__r", "__i")):
        name = name[1:]
    return name.replace("truediv", "div")


def is_reflected(found: NonFinite) -> bool:
    """`1 / x` is a method of `x`."""
    return found.name.startswith("__r")


def hazard(found: NonFinite) -> Hazard:
    if found.origin == "data":
        return Hazard.DATA
    name = plain_name(found)
    if name == "pow" and (is_reflected(found) or float(found.operands[0].value or 0) > 1):
        return Hazard.OTHER  # too large, not too small
    return next((kind for kind in Hazard if name in kind.value.split()), Hazard.OTHER)


def expressions(code: Code, found: NonFinite) -> list[Expression]:
    """One, unless Python gave only the line, and the line has several of the kind."""
    node = code.innermost(found.stack)
    if node is None:
        return []
    if own := _expression(node, found):
        return [own]
    if not isinstance(node, cst.BaseExpression):
        return list(filter(None, (_expression(inner, found) for inner in code.walk(node))))
    if isinstance(node, cst.Call) and hazard(found) in (Hazard.DATA, Hazard.EMPTY_ROW):
        return [Expression(node, _positional(node))]  # a layer, which hands its arguments on
    return []


def _expression(node: Node, found: NonFinite) -> Expression | None:
    name = plain_name(found)
    if isinstance(node, cst.Call) and names.callee(node).strip("_") == name:
        owner = names.receiver(node) if found.is_method else None
        return Expression(node, [owner, *_positional(node)] if owner else _positional(node))
    if not isinstance(getattr(node, "operator", None), _OPERATORS.get(name, ())):
        return None
    if isinstance(node, cst.AugAssign):
        return Expression(node, [node.target, node.value])
    if isinstance(node, cst.BinaryOperation):
        pair = [node.left, node.right]
        return Expression(node, pair[::-1] if is_reflected(found) else pair)
    return None


def _positional(call: cst.Call) -> list[cst.BaseExpression]:
    if any(argument.star == "*" for argument in call.args):
        return []
    return [argument.value for argument in call.args if not argument.keyword and not argument.star]
