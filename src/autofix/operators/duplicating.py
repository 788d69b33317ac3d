"""Make a real copy where weights only got a second name, or an optimizer for the copy."""

from collections.abc import Iterator

import libcst as cst

from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.model.learning import Alias
from autofix.source import callers, names
from autofix.source.code import Code, Node
from autofix.source.edit import Edit


def real_copy(case: Case, part: Slice) -> Iterator[Edit]:
    found, code = part.observed, case.code
    if part.sharing and (handed := names.value_of(part.sharing)):
        yield Edit(code).suffix(handed, ".clone()")
    if not isinstance(found, Alias):
        return
    if isinstance(shared := code.innermost(found.made), cst.BaseExpression):
        yield Edit(code).suffix(shared, ".clone()")
        yield _deep_copy(code, shared, shared)
    written = _written(case, found)
    for statement in case.find(cst.Assign, written) if written else ():
        if written in map(names.last_name, names.targets(statement)):
            value = statement.value
            if names.dotted(value) not in ("", "None"):
                yield _deep_copy(code, value, value)
            elif isinstance(value, cst.Call) and names.callee(value) == "copy" and value.args:
                yield _deep_copy(code, value, value.args[0].value)


def _written(case: Case, found: Alias) -> str:
    """The last name of the model whose weights are written: `target`, for a loop over it."""
    code, nodes = case.code, case.code.along(found.stack)
    if not nodes:
        return ""
    statement = code.statement(nodes[0])
    target = next(iter(names.changed(statement)), names.receiver(nodes[0]))
    path = names.dotted(names.unindexed(target)) if target else ""
    for loop in (loop for loop in code.loops(statement) if isinstance(loop, cst.For)):
        if (root := path.partition(".")[0]) in (items := names.assigned(loop)):
            is_zip = isinstance(loop.iter, cst.Call) and names.callee(loop.iter) == "zip"
            over = [argument.value for argument in getattr(loop.iter, "args", ())]
            source = over[items.index(root)] if is_zip and len(over) == len(items) else loop.iter
            path = names.dotted(names.receiver(source))
    if len(nodes) > 1 and "." not in path:
        path = callers.in_caller(code, path, nodes[0], nodes[1]) or path
    return names.last_name(path)


def _deep_copy(code: Code, node: Node, value: Node) -> Edit:
    edit, module = Edit(code), code.source(node).module
    imports = [s for s in code.body(module) if isinstance(s, cst.Import | cst.ImportFrom)]
    texts = list(map(code.text, imports))
    if any(text.startswith("from copy ") and "deepcopy" in text for text in texts):
        return edit.replace(node, f"deepcopy({code.text(value)})")
    if "import copy" not in texts:
        if "copy" in names.reads(code, module):  # the name stands for something else
            return edit.void()
        ordinary = (s for s in code.after_docstring(module) if "__future__" not in code.text(s))
        edit.before(next(ordinary), ["import copy"])
    return edit.replace(node, f"copy.deepcopy({code.text(value)})")


def optimizer_after_the_copy(case: Case, part: Slice) -> Iterator[Edit]:
    code = case.code
    if part.replacing is None:
        return
    copying, building = map(code.running, part.replacing)
    for late, early in ((a, b) for a in copying for b in building if b in code.above(a)):
        yield Edit(code).move([late], early)
    # A scheduler would go on setting the rate of the old optimizer.
    if copying and building and not case.trace.learning.schedules:
        yield Edit(code).copy(building[:1], copying[0], after=True)


def same_tensor(case: Case, part: Slice) -> Iterator[Edit]:
    """For `self.weight = nn.Parameter(values)`."""
    code, call = case.code, case.code.innermost(part.remaking)
    if isinstance(call, cst.Call) and call.args:
        statement, edit = code.statement(call), Edit(code)
        paths = names.assigned(statement)
        if names.value_of(statement) is call and len(paths) == 1 and paths[0]:
            write = f"\t{paths[0]}.copy_({code.text(call.args[0].value)})"
            yield edit.rewrite([statement], [f"with {edit.torch(call)}.no_grad():", write])
