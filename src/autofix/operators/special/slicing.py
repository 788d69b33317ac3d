"""Turn `grad(u, x[:, 0])[0]` into `grad(u, x)[0][:, 0]`."""

from collections.abc import Iterator

import libcst as cst

from autofix.flow.case import Case
from autofix.flow.selections import calls_given_a_slice
from autofix.flow.slice import Slice
from autofix.source import names
from autofix.source.code import Code
from autofix.source.edit import Edit


def by_the_whole(case: Case, part: Slice) -> Iterator[Edit]:
    code, fault = case.code, case.fault
    for each in calls_given_a_slice(code, fault.stack, fault.made) if fault.is_selection else ():
        edit = Edit(code).replace(each.argument, each.whole)
        parent = code.parent(each.call)
        if not each.selection:
            yield edit
        elif isinstance(parent, cst.Subscript) and names.callee(each.call) == "grad":
            yield edit.suffix(parent, each.selection)
        elif isinstance(parent, cst.Assign) and (result := _unpacked(code, parent, each.argument)):
            yield edit.after(parent, [f"{result} = {result}{each.selection}"])
        else:
            yield edit.suffix(each.call, each.selection)


def _unpacked(code: Code, statement: cst.Assign, argument: cst.BaseExpression) -> str:
    """The variable that gets this input's derivative, as in `du, dv = grad(y, (u, v))`."""
    if not isinstance(statement.targets[0].target, cst.Tuple | cst.List):
        return ""
    element = code.parent(argument)
    inputs = element and code.parent(element)
    position = 0
    if isinstance(inputs, cst.Tuple | cst.List):
        position = [each.value for each in inputs.elements].index(argument)
    return names.dotted(names.targets(statement)[position])
