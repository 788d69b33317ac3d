"""Keep a tensor from a write: go out of place, or wrap it in `clone` where it is made or read."""

from collections.abc import Iterator
from itertools import islice

import libcst as cst

from autofix.flow import variables
from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.model.decision import Prediction
from autofix.model.trace import Operation
from autofix.operators import flags, spots, tensors
from autofix.source import names, writes
from autofix.source.code import Statement
from autofix.source.edit import Edit

_NEW_TENSOR = "compute a new tensor instead of writing in place"


def new_tensor(case: Case, part: Slice) -> Iterator[Edit]:
    """At the write itself. The tensor's other names then keep the old values."""
    code, fault, write = case.code, case.fault, part.write
    if write is None:
        return
    needs = Prediction(needs=frozenset(fault.parameters))
    for edit in flags.out_of_place_layer(case, write):
        yield edit.predicting(needs)
    for node in code.along(write.stack)[:1]:
        if fault.kind == "leaf-write":
            yield from (edit.predicting(needs) for edit in _for_leaf(case, node))
        elif not writes.caller_sees(code, node):
            yield tensors.out_of_place(Edit(case.code, _NEW_TENSOR), node)
            yield tensors.clone_first(Edit(case.code, "write to a copy"), node)
    if fault.kind in ("leaf-write", "view-write"):
        yield from (edit.predicting(needs) for edit in _anywhere(case, None))


def keeping_values(case: Case, part: Slice) -> Iterator[Edit]:
    code, write = case.code, part.write
    if write is None or case.fault.kind == "leaf-write":
        return
    if not part.readers:
        yield from islice(new_tensor(case, part), 3)
        yield from _views_by_index(case)
        yield from _anywhere(case, None)
        return
    node = code.innermost(write.stack)
    target = writes.written(code, node) if node else None
    loops = (code.loops(read)[:1] for stack in part.readers for read in code.along(stack)[:1])
    is_repeated = node is not None and bool(code.loops(node)) and code.loops(node)[:1] in loops
    is_slice = write.name == "__setitem__" or isinstance(target, cst.Subscript)
    is_buffer = target is not None and variables.is_attribute(code.text(target))
    if node and is_slice and not is_buffer and isinstance(code.statement(node), cst.AugAssign):
        yield tensors.out_of_place(Edit(case.code, _NEW_TENSOR), node)
    ways = [new_tensor(case, part), _at_readers(case, part, write)]
    # A buffer must stay the same tensor, and a copy of a whole table for each row is wasteful.
    for way in reversed(ways) if is_buffer or (is_slice and is_repeated) else ways:
        yield from way


def elsewhere(case: Case, part: Slice) -> Iterator[Edit]:
    """At any expression that shares the tensor's memory, in whichever function or file."""
    if part.readers or case.fault.kind == "inference" or case.fault.name == "detach_":
        yield from _anywhere(case, part.write)


def in_place_of_a_deep_copy(case: Case, part: Slice) -> Iterator[Edit]:
    fault = case.fault
    for node in case.code.along(fault.stack)[:1] if fault.name == "__deepcopy__" else ():
        for call in names.calls_at(case.code, node, "deepcopy"):
            edit = Edit(case.code).predicting(Prediction(needs=frozenset(fault.parameters)))
            yield edit.replace(call, f"{edit.operand(call.args[0].value)}.clone()")


def _anywhere(case: Case, write: Operation | None) -> Iterator[Edit]:
    for edit in islice(spots.on_aliases(case, ".clone()", write), 10):
        yield edit.named("work on a copy")


def _at_readers(case: Case, part: Slice, write: Operation) -> Iterator[Edit]:
    """In the expressions that saved the tensor, then in the calls that lead to them."""
    code = case.code
    chains = [chain for stack in part.readers if (chain := code.along(stack))]
    aliases = [spot for spot in case.provenance.aliases(write) if spot.form == "tensor"]
    views = {spot.expression for spot in aliases if isinstance(spot.expression, cst.Subscript)}
    for depth in range(min(3, max(map(len, chains), default=0))):
        places = [chain[min(depth, len(chain) - 1)] for chain in chains]
        read = [spot.expression for spot in spots.inside(case, aliases, places)]
        # A view that has a name is better copied once, where it gets the name.
        latest = (d for e in read for d in names.definitions(code, names.dotted(e) or "?", e)[:1])
        named = [e for start in latest for e in code.find(start, cst.Subscript) if e in views]
        for chosen in (named, read):
            edit = Edit(case.code, "read a copy of the tensor")
            for expression in dict.fromkeys(chosen):
                edit.suffix(expression, ".clone()")
            yield edit


def _views_by_index(case: Case) -> Iterator[Edit]:
    """Take the views one at a time. Unlike those of `unbind` or a loop, they may be written to."""
    code, title = case.code, "take each view by its index"
    for node in code.along(case.fault.made)[:1]:
        index = names.unused_name(code, node, ("i", "k", "index"))
        whole = names.dotted(names.receiver(node))
        if isinstance(node, cst.Call) and names.callee(node) == "unbind" and whole:
            axis = code.text(node.args[0].value) if node.args else "0"
            views = f"[{whole}.select({axis}, {index}) for {index} in range({whole}.size({axis}))]"
            yield Edit(case.code, title).replace(node, views)
            continue
        statement = code.statement(node)
        header = statement.iter if isinstance(statement, cst.For) else statement
        for spot in case.provenance.aliases():
            if (whole := names.dotted(spot.expression)) and code.contains(header, spot.expression):
                views = f"[{whole}[{index}] for {index} in range(len({whole}))]"
                yield Edit(case.code, title).replace(spot.expression, views)


def _for_leaf(case: Case, node: cst.CSTNode) -> Iterator[Edit]:
    code, statement, fault = case.code, case.code.statement(node), case.fault
    target = writes.written(code, node)
    whole = target and names.unindexed(target)
    if whole is not target and not fault.trained:
        for start in names.definitions(code, names.dotted(whole), statement)[:1]:
            for call in code.find(start, cst.Call):
                flag = names.keyword(call, "requires_grad")
                if flag and variables.is_blank(code, call):
                    yield Edit(case.code, "let the buffer start without a graph").drop_argument(
                        call, flag
                    )
    if isinstance(whole, cst.Attribute) and fault.trained:
        yield _on_a_local_copy(case, statement, whole)
    elif not fault.through_view:  # else the write must still show in the tensor that is viewed
        if target is whole or fault.is_whole:
            yield tensors.out_of_place(Edit(case.code), node)
        yield tensors.clone_first(Edit(case.code, "write to a copy"), node)


def _on_a_local_copy(case: Case, statement: Statement, weight: cst.Attribute) -> Edit:
    """For the rest of the function, as a module's parameter cannot be replaced by a tensor."""
    code, edit, path, scope = (
        case.code,
        Edit(case.code),
        names.dotted(weight),
        case.code.scope(weight),
    )
    local = names.unused_name(code, statement, (weight.attr.value,))
    named = (use for use in code.find(scope, cst.Attribute) if names.dotted(use) == path)
    later = [use for use in named if code.start(use) >= code.start(statement)]
    if all(code.contains(statement, use) for use in later) or statement not in code.body(scope):
        return edit.void()
    for use in later:
        edit.replace(use, local)
    return edit.before(statement, [f"{local} = {path}.clone()"])
