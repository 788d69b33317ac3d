"""Turn a Function that only calls autograd on its own forward into a plain function."""

from collections.abc import Iterator

import libcst as cst

from autofix.flow.functions import FunctionClass
from autofix.source import names
from autofix.source.code import Node, Statement
from autofix.source.edit import Edit

_PLUMBING = """grad backward view reshape view_as reshape_as range len tuple list enumerate zip
    append iter next contiguous enable_grad""".split()


def plain(function: FunctionClass) -> Iterator[Edit]:
    """Keep the class as a home for `apply`, so that no caller has to change."""
    code, edit, forward = function.code, Edit(function.case.code), function.forward
    backward, ctx = function.backward, function.ctx
    if backward is None or not _only_calls_autograd(function, backward) or not function.inputs:
        return
    colon = code.source(forward).text.index(":", code.span(function.definition.bases[-1].value)[1])
    edit.splice(forward, code.span(function.definition.name)[1], colon, "")
    edit.replace(forward.name, "apply")
    first, second = map(code.start, forward.params.params[:2])
    edit.splice(forward, first, second, "")
    bookkeeping = [each for each in code.statements(forward) if names.mentions(code, each, ctx)]
    removed: list[Node] = list(bookkeeping)
    for block in code.find(forward, cst.With):
        if len(block.items) == 1 and "enable_grad" in code.text(block.items[0]):
            edit.unwrap(block)
            removed.append(block.items[0])
    yield edit.delete(backward).delete(*bookkeeping).delete(*_serving(function, removed))


def _serving(function: FunctionClass, removed: list[Node]) -> list[Statement]:
    """The statements of forward that call nothing, and only set variables for removed code."""
    code, found = function.code, []
    wanted = {path for each in removed for path in names.reads(code, each)}
    for each in code.body(function.forward):
        counters = names.targets(each) if isinstance(each, cst.For) else []
        made = names.writes(code, each) - set(map(names.dotted, counters))
        if made and made <= wanted and not code.find(each, cst.Call):
            found.append(each)
    every = names.uses(code, function.forward)
    gone = {node for each in (*removed, *found) for node in code.walk(each)}
    rest = {names.dotted(each) for each in every if each not in gone}
    return [each for each in found if not names.writes(code, each) & rest & wanted]


def _only_calls_autograd(function: FunctionClass, backward: cst.FunctionDef) -> bool:
    """Whether it adds nothing of its own, such as a reversed or clipped gradient."""
    code = function.code
    for each in code.walk(backward):
        if isinstance(each, cst.BinaryOperation | cst.UnaryOperation):
            on_lists = any(isinstance(e, cst.List | cst.Tuple | cst.Not) for e in code.walk(each))
            if not on_lists and not isinstance(getattr(each, "expression", None), cst.BaseNumber):
                return False
    return all(names.callee(call) in _PLUMBING for call in code.find(backward, cst.Call))
