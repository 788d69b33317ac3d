"""Places for `retain_grad()`: after the tensor is made, and before the backward pass."""

from collections.abc import Iterator

import libcst as cst

from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.source import names
from autofix.source.code import Code, Node, Statement
from autofix.source.edit import Edit


def retained(case: Case, part: Slice) -> Iterator[Edit]:
    code, read = case.code, case.code.innermost(case.fault.stack)
    if read is None or case.fault.kind != "unretained":
        return
    tensors = [each.value for each in code.find(read, cst.Attribute) if each.attr.value == "grad"]
    # With gradients asked for on that line, the tensor is certain to have a graph.
    for node in code.along(case.trace.passes[-1].stack):
        if code.scope(node) is code.scope(read):
            for tensor in tensors:
                yield from _before_backward(case, tensor, code.statement(node))
    for node in code.along(case.fault.made):
        yield from _where_stored(case, code.statement(node))
    wanted = {names.last_name(each) for each in tensors}
    for statement in case.find(cst.Assign, *wanted):
        if wanted & set(map(names.last_name, names.targets(statement))):
            yield from _where_stored(case, statement)


def _before_backward(case: Case, tensor: Node, backward: Statement) -> Iterator[Edit]:
    code = case.code
    call = f"{code.text(tensor)}.retain_grad()"
    loop = _loop_over(code, tensor, backward)
    if loop is not None:
        head = f"for {code.text(loop.target)} in {code.text(loop.iter)}:"
        yield Edit(case.code).before(backward, [head, f"\t{call}"])
        return
    made = names.definitions(code, names.dotted(tensor), backward)[:1]
    if made and code.block(made[0]) is code.block(backward):
        yield Edit(case.code).after(made[0], [call])
    yield Edit(case.code).before(backward, [call])


def _loop_over(code: Code, tensor: Node, backward: Statement) -> cst.For | cst.CompFor | None:
    """The loop after the backward pass whose variable picks the tensor."""
    for each in code.ancestors(tensor):
        loop = each.for_in if isinstance(each, cst.BaseSimpleComp | cst.DictComp) else each
        if isinstance(loop, cst.For | cst.CompFor) and not code.contains(each, backward):
            if any(names.mentions(code, tensor, e.value) for e in code.find(loop.target, cst.Name)):
                return loop
    return None


def _where_stored(case: Case, statement: Statement) -> Iterator[Edit]:
    """This line may also run during evaluation, where `retain_grad()` would raise."""
    if names.dotted(names.value_of(statement)) == "None":
        return
    for target in names.targets(statement) if isinstance(statement, cst.BaseSmallStatement) else ():
        text = case.code.text(target)
        yield Edit(case.code).after(
            statement, [f"if {text}.requires_grad:", f"\t{text}.retain_grad()"]
        )
