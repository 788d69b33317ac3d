"""Wrap a value in `requires_grad_`, or update a leaf in place so that it stays one."""

from collections.abc import Iterator
from itertools import groupby, islice

import libcst as cst

from autofix.flow import severing, variables
from autofix.flow.case import Case
from autofix.flow.graph import sources
from autofix.flow.slice import Slice
from autofix.model.trace import Stack
from autofix.operators import spots, tensors
from autofix.source import names, stepping
from autofix.source.code import Statement
from autofix.source.edit import Edit

_COPIES = ("clone", "to", "cuda", "float", "double")


def requiring(case: Case, part: Slice) -> Iterator[Edit]:
    """In the function that takes the derivative; else where the input, or its source, is made."""
    code, fault = case.code, case.fault
    if fault.kind == "no-graph" and part.stores:
        edit = Edit(case.code, "let the optimized tensors require grad")
        for value in filter(None, map(names.value_of, part.stores)):
            edit.suffix(value, ".requires_grad_()")
        yield edit
    if fault.kind != "not-an-input" or not fault.needs_grad:
        return
    named = [spot for spot in case.provenance.aliases() if names.dotted(spot.expression)]
    for spot in spots.inside(case, named, code.along(fault.stack)[:1])[-1:]:
        value, path = spot.expression, names.dotted(spot.expression)
        lines, item = [f"{path}.requires_grad_()"], names.unused_name(code, value, ("t", "tensor"))
        if spot.form != "tensor":
            lines = [f"for {item} in {path}:", f"\t{item}.requires_grad_()"]
        for start in names.definitions(code, path, value)[:1]:
            yield Edit(case.code).after(start, lines)
        if first := variables.first_use(code, code.body(code.scope(value)), [path]):
            yield Edit(case.code).before(first, lines)
    makers = (node for stack in fault.lineage for node in code.along(stack)[:1])
    kept = (node for node in makers if names.value_of(code.statement(node)) is node)
    for made in islice(dict.fromkeys(kept), 6):
        yield Edit(case.code).suffix(made, ".requires_grad_()")
    yield from islice(spots.on_aliases(case, ".requires_grad_()"), 6)


def make_leaf(case: Case, part: Slice) -> Iterator[Edit]:
    """Make a finished tensor the leaf, in place of the one that it was computed from."""
    fault = case.fault
    if fault.kind in ("not-a-leaf", "rebound") and not part.stores:
        yield from _flagged_last(case, fault.made or fault.stack)
    for value in part.values:
        if any(leaf.is_lost for leaf in sources([value])):
            yield from _flagged_last(case, value.stack)


def _flagged_last(case: Case, made: Stack) -> Iterator[Edit]:
    code, statement, edit = case.code, case.code.statement_at(made), Edit(case.code)
    if not isinstance(statement, cst.Assign | cst.Return) or not statement.value:
        return
    if code.loops(statement):
        return
    value, calls = statement.value, code.find(statement.value, cst.Call)
    flags = [(call, flag) for call in calls if (flag := names.keyword(call, "requires_grad"))]
    if wrapped := next((c for c in calls if names.callee(c) == "Parameter" and c.args), None):
        inner = code.respelled(value, {wrapped: edit.operand(wrapped.args[0].value)})
        yield edit.replace(value, f"{code.text(wrapped.func)}({inner})")
    elif flags:
        for call, flag in flags:
            edit.drop_argument(call, flag)
        yield edit.suffix(value, ".requires_grad_()")
    elif names.callee(value) in _COPIES or names.mentions(code, value, "requires_grad_"):
        yield edit.suffix(value, ".detach().requires_grad_()")


def in_place(case: Case, part: Slice) -> Iterator[Edit]:
    """For `w = w - rate * w.grad`, and the like updates beside it."""
    for statement in part.stores[:1]:
        if case.fault.kind in ("rebound", "no-graph") and severing.replaces_itself(case, statement):
            yield _updated_in_place(case, statement)


def _updated_in_place(case: Case, statement: Statement) -> Edit:
    code, edit, siblings = case.code, Edit(case.code), case.code.siblings(statement)

    def is_update(other: Statement) -> bool:
        reads_gradient = names.mentions(code, other, "grad")
        return other is statement or (reads_gradient and severing.replaces_itself(case, other))

    runs = (list(run) for _, run in groupby(siblings, is_update))
    run = [s for s in next(run for run in runs if statement in run) if isinstance(s, cst.Assign)]
    rest = code.statements(code.scope(statement))
    clears = any(stepping.clearing(code, other) for other in rest)
    lines = []
    for update in run:
        path, value = code.text(names.targets(update)[0]), update.value
        if isinstance(value, cst.BinaryOperation) and code.text(value.left) == path:
            symbol = code.text(value.operator).strip()
            lines.append(f"{path} {symbol}= {code.text(value.right, brackets=True)}")
        else:
            lines.append(f"{path}.copy_({code.text(value)})")
        # The new tensor had no old gradient; the updated one must not keep its own.
        if f"{path}.grad" in code.text(value) and not clears:
            lines.append(f"{path}.grad = None")
    if not names.is_unrecorded(code, statement):
        lines = [tensors.no_grad(edit, statement), *("\t" + line for line in lines)]
    return edit.rewrite(run, lines)
