"""Ask for a derivative that autograd has: of a tensor that keeps it, or by a whole tensor."""

from collections.abc import Iterator

import libcst as cst

from autofix.flow.case import Case
from autofix.flow.selections import sliced_arguments
from autofix.flow.slice import Slice
from autofix.source import names
from autofix.source.edit import Edit


def by_the_whole(case: Case, part: Slice) -> Iterator[Edit]:
    """Turn `grad(u, x[:, 0])[0]` into `grad(u, x)[0][:, 0]`."""
    code = case.code
    found = sliced_arguments(case) if case.fault.is_selection else ()
    for call, argument, whole, selection in found:
        edit, parent = Edit(code).replace(argument, whole), code.parent(call) or call
        target = parent.targets[0].target if isinstance(parent, cst.Assign) else None
        if isinstance(parent, cst.Assign) and isinstance(target, cst.Tuple | cst.List):
            given = (names.parts(other.value) for other in call.args)
            inputs = next(parts for parts in given if argument in parts)
            result = names.assigned(parent)[inputs.index(argument)]
            yield edit.after(parent, [f"{result} = {result}{selection}"] if selection else [])
        else:
            is_picked = isinstance(parent, cst.Subscript) and names.callee(call) == "grad"
            yield edit.suffix(parent if is_picked else call, selection)


def retained(case: Case, part: Slice) -> Iterator[Edit]:
    """Call `retain_grad()`: after the tensor is made, and before the backward pass."""
    code, read = case.code, case.code.innermost(case.fault.stack)
    if read is None or case.fault.kind != "unretained":
        return
    tensors = [node.value for node in code.find(read, cst.Attribute) if node.attr.value == "grad"]
    # With gradients asked for on that line, the tensor is certain to have a graph.
    backward = code.statement_at(case.trace.passes[-1].stack, code.scope(read))
    for tensor in tensors if backward else ():
        lines = [f"{code.text(tensor)}.retain_grad()"]
        for owner in code.ancestors(tensor):  # a loop after the pass may pick the tensor
            loop = owner.for_in if isinstance(owner, cst.BaseSimpleComp | cst.DictComp) else owner
            is_after = not code.contains(owner, backward or read)
            if is_after and isinstance(loop, cst.For | cst.CompFor):
                head = f"for {code.text(loop.target)} in {code.text(loop.iter)}:"
                lines = [head, f"\t{lines[0]}"]
                break
        for made in names.definitions(code, names.dotted(tensor), backward or read)[:1]:
            if backward in code.siblings(made) and len(lines) == 1:
                yield Edit(code).after(made, lines)
        yield Edit(code).before(backward or code.statement(read), lines)
    wanted = set(map(names.last_name, tensors))
    named = case.find(cst.Assign, *wanted)
    stores = (s for s in named if wanted & set(map(names.last_name, names.targets(s))))
    # These lines may also run during evaluation, where `retain_grad()` would raise.
    for store in (*code.running(case.fault.made), *stores):
        if isinstance(store, cst.Assign) and names.dotted(store.value) != "None":
            for text in map(code.text, names.targets(store)):
                lines = [f"if {text}.requires_grad:", f"\t{text}.retain_grad()"]
                yield Edit(code).after(store, lines)
