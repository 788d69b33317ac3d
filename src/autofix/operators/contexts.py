"""Put a statement, a run of them or a function under `no_grad`, `enable_grad` or the like."""

from collections.abc import Iterator
from itertools import takewhile

import libcst as cst

from autofix.flow import severing
from autofix.flow.case import Case
from autofix.flow.graph import sources
from autofix.flow.slice import Slice
from autofix.model.decision import Prediction
from autofix.model.trace import Cut
from autofix.operators import tensors
from autofix.source import names, writes
from autofix.source.code import Node, Statement
from autofix.source.edit import Edit

_MOST_WRAPPED_LINES = 40


def write_unrecorded(case: Case, part: Slice) -> Iterator[Edit]:
    """Round a write to a leaf; or for the whole function, first if that is the shorter edit."""
    code, fault = case.code, case.fault
    if fault.kind != "leaf-write":
        return
    for statement in map(code.statement, code.along(fault.stack)[:1]):
        near, leaf = _neighbours(case, statement), names.writes(code, statement)
        apart = (other for other in code.statements(code.scope(statement)) if other not in near)
        again = any(leaf & names.writes(code, s) and writes.written(code, s) for s in apart)
        is_long = "\n" in code.text(statement) and not code.find(code.scope(statement), cst.Return)
        # What an update computes on its way to the write is recorded too, and may pile up.
        trains = any(code.scope(calls[0]) is code.scope(statement) for calls in _passes(case))
        records = fault.computed and part.write is None and not (trains or fault.in_forward)
        if again or is_long or records:
            yield _whole_function(case, statement)
        for run in (near, [statement]):
            loops = [loop for loop in code.loops(statement)[:1] if code.body(loop) == run]
            edit = Edit(case.code)
            yield edit.wrap(loops or run, tensors.no_grad(edit, statement))
        for loop in code.loops(statement)[-1:]:
            if not any(code.contains(loop, node) for calls in _passes(case) for node in calls):
                edit = Edit(case.code)
                yield edit.wrap([loop], tensors.no_grad(edit, statement))
    for node in code.along(fault.stack)[:4]:
        yield _whole_function(case, node)


def value_unrecorded(case: Case, part: Slice) -> Iterator[Edit]:
    """Round a statement or a function that makes all of a value's graph, and none of the rest."""
    code, behind = case.code, [node for node in sources(part.values) if node.operation]
    training = set(map(code.statement, code.along(case.fault.stack)))
    if not behind or len(behind) > 2000:
        return
    for node in code.along(max(part.values, key=lambda value: value.time).stack):
        scope = code.scope(node)
        made = {code.statement_at(value.stack, scope) for value in behind}
        statements = sorted(filter(None, made), key=code.start)
        pair = code.meet(statements[0], statements[-1])
        if pair is None or (None in made and case.fault.kind != "escape"):
            continue
        block = code.siblings(pair[0])
        run = block[block.index(pair[0]) : block.index(pair[1]) + 1]
        trains = any(code.contains(s, inner) for s in run for inner in training)
        if (case.fault.kind == "escape" or not trains) and _lines(case, run) <= _MOST_WRAPPED_LINES:
            edit = Edit(case.code)
            yield edit.wrap(run, tensors.no_grad(edit, node))
        if case.fault.kind == "escape" or all(code.scope(s) is not scope for s in training):
            yield _whole_function(case, node)


def recorded(case: Case, part: Slice) -> Iterator[Edit]:
    """From where a value is computed to where it is differentiated, in any function on the way."""
    code, fault = case.code, case.fault
    cuts = [cut for route in part.routes for cut in route if cut.kind == "no-grad"][:1]
    if case.trace.fault is None or not (cuts or fault.unrecorded):
        return
    failing = code.along(fault.stack)
    # A function that only takes a derivative of what it is handed has nothing to record.
    starts = [node for cut in cuts for node in code.along(cut.stack)] or failing[1:]
    needs = Prediction(needs=frozenset(key for cut in cuts for key in cut.parameters))
    for start in sorted(starts, key=lambda n: code.scope(n) not in map(code.scope, failing)):
        end = next((node for node in failing if code.scope(node) is code.scope(start)), start)
        function = code.scope(start)
        if run := _up_to_its_derivative(case, start, end):
            if isinstance(function, cst.FunctionDef) and len(run) > 2 and not function.decorators:
                edit = Edit(case.code).predicting(needs)
                yield edit.decorate(function, f"{edit.torch(start)}.enable_grad()")
            # The next statement may gather a gradient that is to have a graph of its own.
            following = code.siblings(run[-1])[code.siblings(run[-1]).index(run[-1]) + 1 :][:1]
            # A derivative can be taken outside the block, which spares a long call its indent.
            shorter = run[:-1] if _lines(case, run[-1:]) > 3 else []
            for wrapped in (shorter, run, run + following):
                if 0 < _lines(case, wrapped) <= _MOST_WRAPPED_LINES:
                    edit = Edit(case.code).predicting(needs)
                    yield edit.wrap(wrapped, f"with {edit.torch(start)}.enable_grad():")


def no_grad_for_inference(case: Case, part: Slice) -> Iterator[Edit]:
    if case.fault.kind != "inference":
        return
    code, switch = case.code, severing.switch(case, Cut("no-grad", "", case.fault.made, 0))
    for word in code.find(switch, cst.Name) if switch else ():
        if word.value == "inference_mode":
            edit, is_dotted = Edit(case.code), isinstance(code.parent(word), cst.Attribute)
            yield edit.replace(word, "no_grad" if is_dotted else f"{edit.torch(word)}.no_grad")


def unfused(case: Case, part: Slice) -> Iterator[Edit]:
    """Round the call of a fused kernel, which has no second derivative."""
    if case.fault.kind != "underivable":
        return
    code = case.code
    for depth in range(3):
        # Each header serves other kernels, or another release of torch.
        for header in (
            "{0}.nn.attention.sdpa_kernel({0}.nn.attention.SDPBackend.MATH)",
            "{0}.backends.cuda.sdp_kernel(enable_flash=False, enable_mem_efficient=False)",
            "{0}.backends.cudnn.flags(enabled=False)",
        ):
            edit = Edit(case.code)
            calls = (code.along(value.stack)[depth : depth + 1] for value in part.values)
            for statement in dict.fromkeys(
                code.statement(node) for found in calls for node in found
            ):
                edit.wrap([statement], f"with {header.format(edit.torch(statement))}:")
            yield edit


def _passes(case: Case) -> list[list[Node]]:
    """For each of the latest backward passes, the calls that lead to it, innermost first."""
    return [calls for made in case.trace.passes[-4:] if (calls := case.code.along(made.stack))]


def _lines(case: Case, run: list[Statement]) -> int:
    return sum(case.code.text(statement).count("\n") + 1 for statement in run)


def _neighbours(case: Case, statement: Statement) -> list[Statement]:
    """The statement, and the writes in place that directly follow it."""
    code, siblings = case.code, case.code.siblings(statement)

    def belongs(other: Statement) -> bool:
        if not isinstance(other, cst.BaseSmallStatement) or not writes.written(code, other):
            return False
        same = names.writes(code, other) & names.writes(code, statement)
        return bool(same) or case.fault.in_forward or names.mentions(code, other, "grad")

    return [statement, *takewhile(belongs, siblings[siblings.index(statement) + 1 :])]


def _up_to_its_derivative(case: Case, start: Node, end: Node) -> list[Statement]:
    """The statements of one block from `start` to `end`, and on to the last that differentiates."""
    code = case.code
    if (pair := code.meet(start, end)) is None:
        return []
    block = code.siblings(pair[0])
    low, high = sorted(map(block.index, pair))
    fed = names.fed_by(code, block[low : high + 1], block[high + 1 :])
    later = [s for s in fed if {"grad", "backward"} & set(map(names.callee, code.walk(s)))]
    if pair[1] is pair[0] and not later:
        later = [statement for statement in fed if not isinstance(statement, cst.Return)][-1:]
    return block[low : max([high, *map(block.index, later)]) + 1]


def _whole_function(case: Case, node: Node) -> Edit:
    """`no_grad` for the function round a node. A closure that it is handed must still record."""
    code, function, edit = case.code, case.code.scope(node), Edit(case.code)
    if not isinstance(function, cst.FunctionDef):
        return edit.void()
    torch, called = edit.torch(node), {names.dotted(c.func) for c in code.find(function, cst.Call)}
    if not names.mentions(code, function, "enable_grad"):
        for name in sorted(called & set(names.parameters(function))):
            line = f"{name} = {name} and {torch}.enable_grad()({name})"
            edit.before(code.after_docstring(function)[0], [line])
    return edit.decorate(function, f"{torch}.no_grad()")
