"""Start a carried value afresh: by a method of an object that holds it, or by its first value."""

import re
from collections.abc import Iterator, Sequence

import libcst as cst

from autofix.flow import variables
from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.flow.state import State
from autofix.model.decision import Prediction
from autofix.model.trace import Holder, Method
from autofix.operators import loops
from autofix.source import names, scopes
from autofix.source.code import Scope, Statement
from autofix.source.edit import Edit

_UNSURE = Prediction(is_sure=False)


def per_step(case: Case, part: Slice) -> Iterator[Edit]:
    state = part.state
    if state is None or not state.is_recurrent or state.is_statistic or state.is_store:
        return
    places = _places(state)
    for group, place in places:
        yield from _by_method(state, group, place, starts=True)
    outer = [place for _, place in places if state.backward_in(state.code.scope(place))]
    for place in outer:
        yield from _as_elsewhere(state, place)
    for scope, cover in state.groups:
        if (state.backward_in(scope) or not outer) and (first := _place(state, scope)):
            yield restart(case, cover, first)
    for scope, cover in state.groups:
        if end := variables.end_of_step(case, scope):
            yield from _blanked(state, cover, end)


def per_sequence(case: Case, part: Slice) -> Iterator[Edit]:
    """At the top of an outer loop. The graph is still to be cut within a sequence."""
    state = part.state
    if state is None or state.outer_loop is None:
        return
    scope, place = state.code.scope(state.outer_loop), state.code.body(state.outer_loop)[0]
    for cover in (cover for own, cover in state.groups if own is scope):
        yield from _by_method(state, cover, place, starts=True)
        yield from _as_elsewhere(state, place)
        yield restart(case, cover, place)


def by_other_methods(case: Case, part: Slice) -> Iterator[Edit]:
    """Those that seem to keep the value, and so may be the program's own way to detach it."""
    for group, place in _places(part.state) if part.state else ():
        assert part.state is not None
        yield from _by_method(part.state, group, place, starts=False)


def _places(state: State) -> list[tuple[list[Holder], Statement]]:
    """In each function that names the value, where a step begins to use it. Outermost first."""
    frames = list(variables.by_frame(state.code, state.holders))
    outer = [frame for frame in frames if state.backward_in(frame[0])]
    inner = [f for f in frames if f not in outer and names.parameters(f[0])[:1] == ["self"]]
    return [(group, place) for scope, group in outer + inner if (place := _place(state, scope))]


def _blanked(state: State, cover: list[Holder], end: Statement) -> Iterator[Edit]:
    """Where the source has no first value to copy: None, or zeros, after the step."""
    paths = [holder.path for holder in cover]
    yield Edit(state.case.code).after(
        end, loops.for_each(cover, paths, lambda p, _: [f"{p} = None"])[0]
    )
    if all(holder.form == "tensor" for holder in cover):
        edit = Edit(state.case.code)
        torch = edit.torch(end)
        ways = loops.for_each(
            cover, paths, lambda path, _: [f"{path} = {torch}.zeros_like({path})"]
        )
        yield edit.after(end, ways[0])


def _place(state: State, scope: Scope) -> Statement | None:
    first, backward = state.first_use(scope), state.backward_in(scope)
    if first is None:
        return None
    pair = state.code.meet(first, backward) if backward else None
    return pair[0] if pair else state.once_per_step(first)


def _by_method(
    state: State, group: Sequence[Holder], place: Statement, starts: bool
) -> Iterator[Edit]:
    """Only a run shows what a method does. The program's own choice among them is tried first."""
    methods = [
        m for holder in group for m in holder.methods if m.starts == starts and not m.is_hook
    ]
    called = {names.callee(call) for call in state.case.calls({method.name for method in methods})}

    def order(method: Method) -> tuple[int, ...]:
        # An outer object's method also reaches the state of its other parts.
        return len(method.required), method.name not in called, len(method.owner), len(method.name)

    usable = sorted((method for method in methods if len(method.required) <= starts), key=order)
    for name in list(dict.fromkeys(method.name for method in usable))[:3]:
        first, *others = (method for method in usable if method.name == name)
        owners = {first.owner, *(m.owner for m in others if not m.owner.startswith(first.owner))}
        for argument in _sizes(state, place) if first.required else [""]:
            call = f"{name}({argument})"
            for lines in loops.for_each(group, sorted(owners), lambda p, _, c=call: [f"{p}.{c}"]):  # type: ignore[misc]
                yield Edit(state.case.code).before(place, lines).predicting(_UNSURE)


def _sizes(state: State, place: Statement) -> list[str]:
    """For a method with one parameter: the number of rows of what the step is about to read."""
    local = scopes.variables(state.code.scope(place)) - {"self"}
    read = (names.dotted(use) for use in names.uses(state.code, place))
    return [f"{name}.shape[0]" for name in dict.fromkeys(read) if name in local][:3]


def _as_elsewhere(state: State, place: Statement) -> Iterator[Edit]:
    """Repeat a call with which the program resets the value somewhere else."""
    code, scope = state.code, state.code.scope(place)
    calls = variables.reset_calls(state.case, state.holders)
    for call in sorted(calls, key=lambda each: code.scope(each) is not scope):
        theirs = names.reads(code, call) & scopes.variables(code.scope(call))
        if code.source(call) is code.source(place) and theirs <= scopes.variables(scope):
            statement, pair = code.statement(call), code.meet(call, place)
            if pair and pair[0] is statement and isinstance(statement, cst.Expr):
                block = code.siblings(statement)
                if block.index(pair[1]) == block.index(statement) + 1 and pair[1] is not place:
                    yield Edit(state.case.code).move([statement], place)
            yield Edit(state.case.code).before(place, [code.text(call)]).predicting(_UNSURE)


def restart(
    case: Case, holders: list[Holder], beside: Statement, after: bool = False, computed: bool = True
) -> Edit:
    """Give variables their first values again, beside a statement; `computed` ones too."""
    code, edit, scope = case.code, Edit(case.code), case.code.scope(beside)
    wanted = {names.last_name(each.path) for each in holders}
    done: set[Statement] = set()
    for holder in holders:
        name = names.last_name(holder.path)
        starts = variables.first_values(case, holder)
        starts = [each for each in starts if computed or variables.is_start(code, each, name)]
        local = [s for s in starts if code.scope(s) is scope and code.start(s) < code.start(beside)]
        start = local[-1] if local else next(iter(starts), None)
        if start in done:
            continue
        if start and local and set(map(names.last_name, names.targets(start))) <= wanted:
            done.add(start)
            between = (
                s
                for s in code.statements(scope)
                if code.start(start) < code.start(s) < code.start(beside)
            )
            needed = after or code.loops(start) == code.loops(beside)
            keep = edit.copy if needed or variables.first_use(code, between, wanted) else edit.move
            keep([start], beside, after)
            continue
        value = start and variables.start_value(code, start, name)
        blank = "0" if start is None and case.reuse.kind == "accumulated" else ""
        if not (text := _respelled(case, value, holder, beside) if value else blank):
            return edit.void()
        (edit.after if after else edit.before)(beside, [f"{holder.path} = {text}"])
    return edit


def _respelled(case: Case, value: cst.BaseExpression, holder: Holder, beside: Statement) -> str:
    """A first value's text as another function must write it."""
    code, home, text = case.code, case.code.scope(value), case.code.text(value, brackets=True)
    if home is code.scope(beside):
        return text
    local = scopes.variables(home) - {"self"} if isinstance(home, cst.FunctionDef) else set()
    if names.reads(code, value) & local:
        is_zeros = "zeros" in text and holder.form == "tensor"
        return f"{holder.path}.new_zeros({holder.path}.shape)" if is_zeros else ""
    return re.sub(r"\bself\b", holder.path.rpartition(".")[0] or "self", text)
