"""Edits that keep an operation's input away from where it goes wrong, plainest first.

The plain ones move a value by their epsilon. The last for each kind keeps every value as it is, and
only takes the gradient from the elements at fault.
"""

import math
import re
from collections.abc import Iterator

import libcst as cst

from autofix.flow import non_finite
from autofix.flow.case import Case
from autofix.flow.non_finite import Expression, Hazard
from autofix.flow.slice import Slice
from autofix.model.non_finite import NonFinite
from autofix.source import names
from autofix.source.edit import Edit

_HALF = 65504.0
_INFINITY = re.compile(r"""-?float\(["']-?inf["']\)|-?(math|torch|np|numpy)\.inf""")
#: What is inside these may run later, several times or never.
_DEFERS = cst.Lambda | cst.BaseComp | cst.IfExp | cst.BooleanOperation | cst.BaseCompoundStatement


def guarded(case: Case, part: Slice) -> Iterator[Edit]:
    found = part.non_finite
    if found is None:
        return
    for expression in non_finite.expressions(case.code, found):
        guards = _Guards(case, found, expression)
        spellings = {
            Hazard.POSITIVE: guards.above_zero,
            Hazard.UNIT_RANGE: guards.inside_unit_range,
            Hazard.DIVISOR: guards.divisor,
            Hazard.ORIGIN: guards.off_the_origin,
            Hazard.OVERFLOW: guards.below_overflow,
            Hazard.EMPTY_ROW: guards.empty_rows,
            Hazard.INFINITE_MASK: guards.finite_mask,
            Hazard.DATA: guards.missing_data,
        }
        if expression.operands and non_finite.hazard(found) in spellings:
            yield from spellings[non_finite.hazard(found)]()


class _Guards:
    def __init__(self, case: Case, found: NonFinite, expression: Expression) -> None:
        self._code, self._found = case.code, found
        self._node, self._operands = expression.node, expression.operands
        self._name = non_finite.plain_name(found)
        self._floors = ["1e-7"] if found.largest <= _HALF else ["1e-12", "1e-30"]

    def above_zero(self) -> Iterator[Edit]:
        operand, edge = self._operands[0], "-1" if self._name == "log1p" else "0"
        # A power such as x ** -1 is as good below zero as above.
        is_signed = self._name == "pow" and float(self._found.operands[0].value or 0) == 0
        is_signed = is_signed and self._found.operands[0].has_negatives
        title = f"keep the argument of `{self._name}` above {edge}"
        for floor in ["-1 + 1e-7"] if self._name == "log1p" else self._floors:
            if not is_signed:
                yield self._suffixed(title, operand, f".clamp_min({floor})")
        yield self._without_gradient(operand, "{} == 0" if is_signed else f"{{}} <= {edge}")

    def inside_unit_range(self) -> Iterator[Edit]:
        operand = self._operands[0]
        margin = "1e-3" if self._found.largest <= _HALF else "1e-7"
        title = f"keep the argument of `{self._name}` inside -1 and 1"
        yield self._suffixed(title, operand, f".clamp(-1 + {margin}, 1 - {margin})")
        yield self._without_gradient(operand, "{}.abs() >= 1")

    def divisor(self) -> Iterator[Edit]:
        position = 0 if non_finite.is_reflected(self._found) or self._name == "reciprocal" else 1
        if position >= len(self._operands) or not self._found.operands[position].is_tensor:
            return
        operand = self._operands[position]
        edit = Edit(self._code, "divide by 1 where the divisor is 0")
        name = self._named(edit, operand, "divisor")
        yield edit.replace(operand, f"{name}.masked_fill({name} == 0, 1)")
        if not self._found.operands[position].has_negatives:
            title = "keep the divisor above 0"
            yield self._suffixed(title, operand, f".clamp_min({self._floors[0]})")
        yield self._without_gradient(operand, "{} == 0")

    def off_the_origin(self) -> Iterator[Edit]:
        if len(self._operands) < 2:
            return
        edit = Edit(self._code, f"take no gradient from `{self._name}` at the origin")
        pair = self._named(edit, self._operands[0], "u"), self._named(edit, self._operands[1], "v")
        origin = self._assigned(edit, "at_origin", f"({pair[0]} == 0) & ({pair[1]} == 0)")
        for operand, name in zip(self._operands, pair, strict=False):
            edit.replace(operand, f"{edit.torch(operand)}.where({origin}, {name}.detach(), {name})")
        yield edit

    def below_overflow(self) -> Iterator[Edit]:
        limit = int(0.91 * math.log(self._found.largest))
        bounds = f"max={limit}" if self._name.startswith("exp") else f"-{limit}, {limit}"
        title = f"keep `{self._name}` from overflowing"
        yield self._suffixed(title, self._operands[0], f".clamp({bounds})")

    def empty_rows(self) -> Iterator[Edit]:
        operand, dim = self._operands[0], self._found.dim
        if self._name == "multi_head_attention_forward":
            if isinstance(self._node, cst.Call):  # from torch 2.5, the fused kernel gives zeros
                edit = Edit(self._code, "use the kernel that allows a wholly masked row")
                yield edit.set_keyword(self._node, "need_weights", "False")
            return
        if self._name == "softmax" and dim is not None:
            edit = Edit(self._code, "give a row that is wholly masked no weights")
            scores = self._named(edit, operand, "scores")
            empty = self._assigned(edit, "empty", f"{scores}.isneginf().all({dim}, keepdim=True)")
            edit.replace(operand, f"{scores}.masked_fill({empty}, 0)")
            yield edit.suffix(self._node, f".masked_fill({empty}, 0)")
        if self._found.loss_is_finite:
            yield self._without_gradient(operand, "{}.isneginf()")
        yield self._suffixed("mask with a finite number", operand, f".clamp_min({self._lowest})")

    def finite_mask(self) -> Iterator[Edit]:
        for operand in self._operands:
            if _INFINITY.fullmatch(text := self._code.text(operand)):
                number = self._lowest if text.count("-") == 1 else self._lowest.lstrip("-")
                yield Edit(self._code, "mask with a finite number").replace(operand, number)

    def missing_data(self) -> Iterator[Edit]:
        pairs = list(zip(self._operands, self._found.operands, strict=False))
        data = next((node for node, seen in pairs if not seen.is_finite), None)
        is_infinite = any("inf" in operand.value for operand in self._found.operands)
        fill = ".nan_to_num(0, 0, 0)" if is_infinite else ".nan_to_num()"
        title = "fill in the missing values first; the mask still leaves them out"
        if data is None:  # given by keyword, or to a layer that orders its operands otherwise
            for argument in self._node.args if isinstance(self._node, cst.Call) else ():
                if not argument.star and not isinstance(argument.value, cst.BaseString):
                    yield self._suffixed(title, argument.value, fill)
            return
        yield self._suffixed(title, data, fill)
        # The mask may be made from the result's own NaN, as that of `nanmean` is.
        for operand in (node for node, seen in pairs if seen.has_graph):
            edit = Edit(self._code, "take no gradient where a value is missing")
            given, name = self._named(edit, data, "given"), self._named(edit, operand, "value")
            guarded = f"{edit.torch(operand)}.where({given}.isfinite(), {name}, {name}.detach())"
            if given != self._code.text(data):
                edit.replace(data, given)
            yield edit.replace(operand, guarded)

    @property
    def _lowest(self) -> str:
        return "-1e4" if self._found.largest <= _HALF else "-1e9"

    def _suffixed(self, title: str, operand: cst.BaseExpression, call: str) -> Edit:
        edit = Edit(self._code, title).suffix(operand, call)
        return edit.void() if self._is_written_to(operand) else edit

    def _without_gradient(self, operand: cst.BaseExpression, condition: str) -> Edit:
        edit = Edit(self._code, f"take no gradient from `{self._name}` where it has none")
        name = self._named(edit, operand, "argument")
        guarded = f"{edit.torch(operand)}.where({condition.format(name)}, {name}.detach(), {name})"
        return edit.replace(operand, guarded)

    def _is_written_to(self, operand: cst.BaseExpression) -> bool:
        """A guard makes a copy, so an operation in place would no longer change the variable."""
        in_place = isinstance(self._node, cst.AugAssign) or names.is_in_place(self._found.name)
        return in_place and operand is self._operands[0] and not isinstance(operand, cst.Call)

    def _named(self, edit: Edit, operand: cst.BaseExpression, wish: str) -> str:
        """A name for an operand that is to be read twice, and computed once."""
        if self._is_written_to(operand):
            edit.void()
        if names.dotted(operand):
            return self._code.text(operand)
        text = self._code.text(operand)
        return self._assigned(edit, wish, f"({text})" if "\n" in text else text)

    def _assigned(self, edit: Edit, wish: str, value: str) -> str:
        statement = self._code.statement(self._node)
        inside = (e for e in self._code.ancestors(self._node) if self._code.contains(statement, e))
        if any(isinstance(node, _DEFERS) for node in (statement, *inside)):
            edit.void()
        name = names.unused_name(self._code, self._node, [wish])
        edit.before(statement, [f"{name} = {value}"])
        return name
