"""Make two shapes agree, or have an operation work along the other axis."""

from collections.abc import Iterator

import libcst as cst

from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.model.decision import Prediction
from autofix.model.learning import Broadcast, Mixing
from autofix.source import names
from autofix.source.code import Node
from autofix.source.edit import Edit

_SQUEEZE = ".squeeze(-1)"


def squeezed(case: Case, part: Slice) -> Iterator[Edit]:
    """An evaluation may have the same fault, where nothing is traced. The runs then differ."""
    found, code = part.observed, case.code
    if not isinstance(found, Broadcast):
        return
    node = code.innermost(found.stack)
    if node is None or len(operands := _operands(node)) < 2:
        return
    edit = Edit(code, "drop the axis of one in the loss").suffix(operands[found.column], _SQUEEZE)
    yield edit.predicting(Prediction(variant="here", when="if nowhere else"))
    if isinstance(node, cst.Call):
        alike = [call for call in case.calls({names.callee(node)}) if len(_operands(call)) > 1]
        edit = Edit(code, f"drop it in every call of `{names.callee(node)}`")
        for call in alike if len(alike) > 1 else ():
            edit.suffix(_operands(call)[found.column], _SQUEEZE)
        yield edit.predicting(Prediction(variant="alike", when="if in those calls too"))
    everywhere = Prediction(variant="source", when="if wherever the model's output is read")
    returns = [s for s in code.running(found.made) if isinstance(s, cst.Return)]
    for value in filter(None, map(names.value_of, returns[-1:])):
        edit = Edit(code, "drop it from the model's output")
        yield edit.suffix(value, _SQUEEZE).predicting(everywhere)


def _operands(node: Node) -> list[cst.BaseExpression]:
    if isinstance(node, cst.BinaryOperation):
        return [node.left, node.right]
    given = node.args if isinstance(node, cst.Call) else []
    return [argument.value for argument in given if not argument.keyword and not argument.star]


def along_the_other(case: Case, part: Slice) -> Iterator[Edit]:
    found, code = part.observed, case.code
    if not isinstance(found, Mixing):
        return
    call = code.innermost(found.made if found.kind == "layer" else found.stack)
    if not isinstance(call, cst.Call):
        return
    if found.kind == "layer":
        setting = str(not found.batch_first)
        yield Edit(code, f"pass `batch_first={setting}`").set_keyword(call, "batch_first", setting)
    elif found.kind == "reshape" and isinstance(call.func, cst.Attribute):
        edit = Edit(code, "swap the axes before the reshape")
        yield edit.replace(call.func.attr, "transpose(0, 1).reshape")
    else:
        for own in [call, *case.calls({"Softmax", "LogSoftmax"})]:
            for axis in (a.value for a in own.args if code.text(a.value) in ("0", "-2")):
                yield Edit(code, "take it along the classes").replace(axis, "1")
