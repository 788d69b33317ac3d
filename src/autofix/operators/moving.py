"""Move a statement past the one that it conflicts with, or delete one that is repeated."""

from collections.abc import Iterator
from functools import cache

import libcst as cst

from autofix.flow import optimizers, variables
from autofix.flow.case import Case
from autofix.flow.graph import parameters
from autofix.flow.slice import Slice
from autofix.flow.turns import Event, kind
from autofix.model.decision import Prediction
from autofix.model.reference import TOLERANT, Place, Reference
from autofix.model.trace import Stack
from autofix.operators import flags, routing
from autofix.source import names, scopes
from autofix.source.code import Code, Statement
from autofix.source.edit import Edit

#: Calls that need the gradients of the pass before them, and prepare them for a step.
_HANDLING = {"clip", "unscale", "read", "write"}


def swapped(case: Case, part: Slice) -> Iterator[Edit]:
    """The later statement goes above the earlier one, or the earlier below the later."""
    if part.homes and _reaches_the_step(case):
        return
    for early, late in part.conflicts:
        for first, second in _in_one_block(case.code, early, late)[:2]:
            if part.write:
                yield Edit(case.code, "write before the tensor is read").move([first], second, True)
            else:
                yield from _swaps(case, part, first, second)


def swapped_apart(case: Case, part: Slice) -> Iterator[Edit]:
    """The same, where the second loss would then reach the first one's step."""
    if not part.homes or not _reaches_the_step(case):
        return
    for early, late in part.conflicts:
        for first, second in _in_one_block(case.code, early, late)[:2]:
            yield from (_restricted(edit, case, part) for edit in _swaps(case, part, first, second))


def _reaches_the_step(case: Case) -> bool:
    moved = {key for update in case.reuse.stepped_since for key in update.parameters}
    return not moved.isdisjoint(parameters(case.fault.nodes))


def write_elsewhere(case: Case, part: Slice) -> Iterator[Edit]:
    """After the backward pass, or once before the first read."""
    if part.write is None or not part.readers:
        return
    code = case.code
    writing = [code.statement(node) for node in code.along(part.write.stack)]
    for statement in writing:
        rebinds = any(isinstance(target, cst.Name) for target in names.targets(statement))
        end = variables.end_of_step(case, code.scope(statement))
        if not rebinds or isinstance(statement, cst.AugAssign):
            if end is not None and end is not statement and end in code.siblings(statement):
                yield Edit(case.code, "write after the backward pass").move(
                    [statement], end, after=True
                )
    for depth, statement in enumerate(writing):
        local = names.reads(code, statement) & scopes.variables(code.scope(statement))
        for outer in writing[depth + 1 :][:2] if isinstance(statement, cst.Expr) else ():
            first = code.statement_at(part.readers[0], code.scope(outer))
            in_reach = code.source(statement) is code.source(outer)
            if first not in (None, outer) and in_reach and local <= names.reads(code, outer):
                assert first is not None
                yield Edit(case.code, "write once, before the first read").move([statement], first)


def flag_earlier(case: Case, part: Slice) -> Iterator[Edit]:
    """Move `x.requires_grad_()` up to before the first use of `x`."""
    code, fault = case.code, case.fault
    for node in code.along(fault.stack) if fault.kind == "not-an-input" else ():
        read = names.reads(code, node)
        for statement in code.statements(code.scope(node)):
            path = _made_to_require(code, statement)
            if path in read and code.start(statement) < code.start(node):
                if first := _first_use(code, path, statement):
                    edit = Edit(case.code).blame(statement, "comes after the output was computed")
                    yield edit.move([statement], first)
        for call in code.find(node, cst.Call):
            path = names.dotted(names.receiver(call))
            if path and names.callee(call) == "requires_grad_":
                if first := _first_use(code, path, code.statement(call)):
                    yield Edit(case.code).before(first, [code.text(call)]).replace(call, path)


def repeat_deleted(case: Case, part: Slice) -> Iterator[Edit]:
    """Of two passes of one loss. The other fills every gradient, so all clearing comes first."""
    code = case.code
    statements = [code.statement_at(stack) for stack in part.repeats]
    if len(statements) == 2 and statements[0] and statements[1] in code.siblings(statements[0]):
        early, late = statements[0], statements[1] or statements[0]
        block = code.siblings(early)
        between = block[block.index(early) + 1 : block.index(late)]
        stepped = {_called_on(code, statement, "step") for statement in between}
        clears = [s for s in between if _called_on(code, s, "zero_grad") not in {"", *stepped}]
        edit = Edit(case.code).delete(late)
        yield edit.move(clears, early) if clears else edit
    # The statement that goes must be the call itself, and not a library's entry to all training.
    for stack, statement in reversed(list(zip(part.repeats, statements, strict=True))):
        if statement is not None and code.at(stack[-1]) is not None:
            yield Edit(case.code).delete(statement)


def flag_deleted(case: Case, part: Slice) -> Iterator[Edit]:
    fault = case.fault
    if fault.kind == "escape" and fault.name == "requires_grad_" and fault.wanted:
        statement = case.code.statement_at(fault.stack)
        if statement and not fault.again and len(case.code.find(statement, cst.Call)) <= 1:
            yield Edit(case.code).delete(statement)


def store_deleted(case: Case, part: Slice) -> Iterator[Edit]:
    for store in part.stores[:2] if part.state and part.state.is_revisited else ():
        yield Edit(case.code).delete(store)


def step_deleted(case: Case, part: Slice) -> Iterator[Edit]:
    """The first of two steps of one optimizer, and the clearing that follows it."""
    code = case.code
    for early, late in part.conflicts if part.passes and not part.homes else ():
        for step, backward in _in_one_block(code, early, late)[:1]:
            block = code.siblings(step)
            between = block[block.index(step) + 1 : block.index(backward)]
            clears = [
                statement for statement in between if _called_on(code, statement, "zero_grad")
            ]
            title = "the original, with the first step's gradients handed on to the second"
            merged = Reference(title, keep=True, copy=True, postponed=(Place(early),))
            when = "if one step on both losses will do, where there were two"
            edit = Edit(case.code).predicting(Prediction(merged, when=when))
            if isinstance(step, cst.Expr):
                yield flags.retaining(edit.delete(step, *clears), case, part.passes[0])


def step_after_its_loop(case: Case, part: Slice) -> Iterator[Edit]:
    """For a loop that steps on each of several losses, which one forward pass made before it."""
    code, reuse = case.code, case.reuse
    if case.fault.kind != "spoilt" or part.state or not reuse.stepped_since or not part.values:
        return
    step = code.statement_at(reuse.stepped_since[0].stack)
    loops = code.loops(step) if step else []
    if step is None or len(loops) < 2 or step not in code.body(loops[0]):
        return
    if any(code.contains(loops[1], node) for node in code.along(part.values[0].stack)):
        when = "if one step on all of these losses will do, where each had its own"
        edit = Edit(code).move([step], loops[0], after=True).predicting(Prediction(when=when))
        clears = [s for s in code.body(loops[0]) if _called_on(code, s, "zero_grad")]
        yield flags.retaining(
            edit.move(clears, loops[0]) if clears else edit, case, reuse.passes[-1]
        )


def _in_one_block(code: Code, early: Stack, late: Stack) -> list[tuple[Statement, Statement]]:
    pairs = (
        code.meet(first, second)
        for first in code.along(early)
        for second in code.along(late)
        if code.scope(first) is code.scope(second)
    )
    ordered = (pair for pair in pairs if pair and code.start(pair[0]) < code.start(pair[1]))
    return [pair for pair in dict.fromkeys(ordered) if not _makes_the_input(code, *pair)]


def _makes_the_input(code: Code, first: Statement, second: Statement) -> bool:
    return bool(
        {names.dotted(target) for target in names.targets(first)} & names.reads(code, second)
    )


def _swaps(case: Case, part: Slice, first: Statement, second: Statement) -> Iterator[Edit]:
    code, block = case.code, case.code.siblings(first)

    @cache
    def kinds() -> dict[Statement, set[str]]:
        """What each statement of the block does with gradients, in a run past the fault."""
        survey, found = case.survey(TOLERANT), {statement: set[str]() for statement in block}
        events: list[Event] = [*survey.protocol.calls[:256], *survey.steps[:64]]
        for stack, what in {(event.stack, kind(event)) for event in events}:
            for statement in filter(None, (code.lift(node, block) for node in code.along(stack))):
                found[statement].add(what)
        return found

    def only(statement: Statement, allowed: set[str]) -> bool:
        return bool(kinds()[statement]) and kinds()[statement] <= allowed

    top, middle, bottom = block.index(first), block.index(second), block.index(second)
    while top and isinstance(block[top - 1], cst.Expr) and only(block[top - 1], _HANDLING):
        top -= 1
    while bottom + 1 < len(block) and only(block[bottom + 1], _HANDLING):
        bottom += 1
    crossed, moving = block[top:middle], block[middle : bottom + 1]
    if not names.fed_by(code, crossed, moving):
        if part.passes and len(crossed) > 1 and only(crossed[-1], {"clear"}):
            yield Edit(case.code).move(
                block[top : block.index(first) + 1], block[bottom], after=True
            )
        yield Edit(case.code).move(moving, block[top])
    elif len(moving) == 1:
        yield from _without_its_flag(case, second, crossed)
    yield Edit(case.code).move([first], block[bottom], after=True)
    stepping = [statement for statement in crossed if statement is first or kinds()[statement]]
    yield Edit(case.code).move(stepping, block[bottom], after=True)


def _restricted(edit: Edit, case: Case, part: Slice) -> Edit:
    homes = part.homes
    routing.restrict(edit, case, case.fault.stack, homes[case.fault.stack])
    for earlier in part.passes[:1]:
        flags.retaining(edit, case, earlier)
    return edit.predicting(routing.routed(case, homes))


def _without_its_flag(case: Case, backward: Statement, crossed: list[Statement]) -> Iterator[Edit]:
    """For `retain_graph=flag`, where the code that the call moves above sets the flag."""
    code, call = case.code, optimizers.backward_call(case.code, case.fault.stack)
    flag = call and code.statement(call) is backward and names.keyword(call, "retain_graph")
    if not call or not flag:
        return
    name = names.dotted(flag.value)
    assignments = (found for block in crossed for found in code.find(block, cst.Assign))
    settings = [statement for statement in assignments if name in names.writes(code, statement)]
    if settings and sum(names.dotted(u) == name for u in names.uses(code, code.scope(call))) == 1:
        start, (low, high) = code.start(backward), Edit(case.code).argument_span(call, flag)
        text = code.text(backward)
        edit = Edit(case.code).before(crossed[0], [text[: low - start] + text[high - start :]])
        yield edit.delete(backward, *settings)


def _called_on(code: Code, statement: Statement, method: str) -> str:
    call = names.value_of(statement)
    owner = names.receiver(call) if names.callee(call) == method else None
    return code.text(owner) if owner else ""


def _made_to_require(code: Code, statement: cst.BaseSmallStatement) -> str:
    targets, value = names.targets(statement), names.value_of(statement)
    if value is not None and not targets and names.callee(value) == "requires_grad_":
        return names.dotted(names.receiver(value))
    if isinstance(value, cst.Call) and len(targets) == 1:  # `x = x.clone().requires_grad_()`
        path = names.dotted(targets[0])
        is_flagged = names.callee(value) == "requires_grad_" or names.keyword(
            value, "requires_grad"
        )
        return path if is_flagged and path in names.reads(code, value) else ""
    path, _, attribute = names.dotted(targets[0] if targets else None).rpartition(".")
    return path if attribute == "requires_grad" and names.dotted(value) == "True" else ""


def _first_use(code: Code, path: str, later: Statement) -> Statement | None:
    """The first statement of the same block that reads the value which `later` sees."""
    siblings, first = code.siblings(later), None
    for statement in reversed(siblings[: siblings.index(later)]):
        if path in names.writes(code, statement):
            break
        if path in names.reads(code, statement):
            first = statement
    return first
