"""Compute a hoisted or cached value again for each step."""

from collections.abc import Iterator
from functools import partial
from itertools import takewhile

import libcst as cst

from autofix.flow import optimizers, variables
from autofix.flow.case import Case
from autofix.flow.graph import parameters, sources, uses
from autofix.flow.slice import Slice
from autofix.model.trace import Holder, Node, Stack
from autofix.operators import legality, loops
from autofix.source import names, scopes
from autofix.source.code import Loop, Scope, Statement
from autofix.source.edit import Edit


def for_each_step(case: Case, part: Slice) -> Iterator[Edit]:
    values = list(part.values)
    if not values or part.conflicts or part.passes or part.total or case.fault.kind != "spoilt":
        return
    if part.state is not None or not parameters(sources(values)):
        return
    code, reuse, behind = case.code, case.reuse, sources(values)
    old = behind & uses(node for node in behind if node.parameter)
    consumers = sorted((c for node in values for c in reuse.consumers(node)), key=lambda c: c.time)
    users = code.along(consumers[0].stack if consumers else case.fault.stack)
    running = set(map(code.statement, code.along(case.fault.stack)))
    draws = any(node.stack in case.trace.random for node in behind)
    yield from _uncached(case, values)
    # A constructor also makes the parameters, so its call must never move into the loop.
    stack = values[0].stack
    depth = max((i for i, frame in enumerate(stack) if frame.function == "__init__"), default=0)
    for scope in dict.fromkeys(map(code.scope, reversed(code.along(stack[depth:])))):
        chain = {s for node in old if (s := code.statement_at(node.stack, scope))}
        if not chain or chain & running:
            continue
        if isinstance(scope, cst.FunctionDef) and variables.is_constructor(scope) and not draws:
            yield _on_demand(case, scope, chain)
        for user in map(code.statement, reversed(users)):
            if place := _place(case, user, chain, draws):
                yield _moved(case, scope, chain, place)
    yield from _by_method(case, values, consumers[0].stack if consumers else case.fault.stack)


def _by_method(case: Case, values: list[Node], first_use: Stack) -> Iterator[Edit]:
    """An object that holds the value may have a method that makes it anew."""
    code = case.code
    for scope, group in variables.by_frame(code, case.reuse.holders(values)):
        user = code.statement_at(first_use, scope)
        if user is None or code.statement_at(case.fault.stack, scope) is None:
            continue
        methods = {(m.owner, m.name) for holder in group for m in holder.methods if not m.required}
        for owner, name in sorted(methods)[:3]:
            edit = Edit(code, f"let `{name}` compute it again for each step")
            yield edit.before(user, [f"{owner}.{name}()"])


def _on_demand(case: Case, constructor: cst.FunctionDef, chain: set[Statement]) -> Edit:
    """Turn attributes that a constructor computed into expressions at their uses, or properties."""
    code, edit, body = case.code, Edit(case.code), case.code.body(constructor)
    every = [each for each in body if each in chain or each in names.fed_by(code, chain, body)]
    local, owner = scopes.variables(constructor) - {"self"}, code.block(constructor)
    # An argument that the constructor keeps, as in `self.model = model`, has a name later on too.
    kept = {
        names.dotted(each.value): names.dotted(each.targets[0].target)
        for each in body
        if isinstance(each, cst.Assign) and names.dotted(each.targets[0].target).startswith("self.")
        if names.dotted(each.value) in local - names.writes(code, constructor)
    }
    for statement in every:
        if not isinstance(statement, cst.Assign) or not chain <= set(body):
            return edit.void()
        target, value = statement.targets[0].target, statement.value
        lost = (names.reads(code, value) & local) - kept.keys()
        if lost or not isinstance(target, cst.Attribute):
            return edit.void()
        lasting = {
            e: kept[names.dotted(e)] for e in names.uses(code, value) if names.dotted(e) in kept
        }
        text = edit.operand(value).replace(code.text(value), code.respelled(value, lasting))
        name = target.attr.value
        read = {e for e in case.find(cst.Attribute, name) if e.attr.value == name} - {target}
        in_methods = all(code.contains(owner, e) and code.scope(e) is not constructor for e in read)
        if set(every) == chain and len(read) < 3 and in_methods:
            for use in read:
                edit.replace(use, text)
        else:
            whole = text if "\n" in text else code.respelled(value, lasting)
            edit.after(constructor, ["", "@property", f"def {name}(self):", f"\treturn {whole}"])
    return edit.delete(*every)


def _place(case: Case, user: Statement, chain: set[Statement], at_top: bool) -> Statement | None:
    """Where in the user's function a value can be made once per step, before its first use."""
    code, scope = case.code, case.code.scope(user)
    backward = code.statement_at(case.fault.stack, scope)
    around = [loop for loop in code.loops(user) if backward and code.contains(loop.body, backward)]
    if not around and (scope is code.scope(next(iter(chain))) or isinstance(scope, cst.Module)):
        return None
    body = code.body(around[0]) if around else code.after_docstring(scope)
    if any(code.lift(each, body) for each in chain):
        return None
    made = {path for each in chain for path in names.writes(code, each)}
    first = filter(None, (code.lift(user, body), variables.first_use(code, body, made)))
    return body[0] if at_top else min(first, key=code.start, default=None)


def _moved(case: Case, scope: Scope, chain: set[Statement], place: Statement) -> Edit:
    code, edit = case.code, Edit(case.code)
    block = code.siblings(min(chain, key=lambda each: len(list(code.ancestors(each)))))
    outer = code.parent(code.block(block[0]))
    if isinstance(outer, Loop) and not code.contains(outer, place):
        block = code.siblings(outer)
    block = list(takewhile(lambda each: not code.contains(each, place), block))
    moving = _makers(case, chain, block, place)
    if not moving or not legality.may_move(code, moving, place):
        return edit.void()
    others = [each for each in block[block.index(moving[0]) :] if each not in moving]
    if isinstance(scope, cst.FunctionDef) and variables.is_constructor(scope):
        others += [each for each in code.siblings(scope) if each is not scope]
    elif code.scope(place) is not scope:
        rest = (each for each in code.body(scope) if not isinstance(each, cst.FunctionDef))
        others += [each for each in rest if each not in block]
    if not names.fed_by(code, moving, (each for each in others if not code.contains(each, place))):
        return edit.move(moving, place)
    return edit.copy(moving, place) if legality.may_repeat(case, moving) else edit.void()


def _makers(
    case: Case, chain: set[Statement], block: list[Statement], place: Statement
) -> list[Statement]:
    """Those of a block that make the value, start it, or derive from it what the place reads."""
    code = case.code
    core = [each for each in block if any(code.contains(each, link) for link in chain)]
    wanted = {names.last_name(p) for each in code.siblings(place) for p in names.reads(code, each)}
    found = {*core, *variables.earlier_values(code, core)}
    for each in names.fed_by(code, core, block[block.index(core[0]) :]) if core else ():
        calls = map(names.callee, code.find(each, cst.Call))
        drops_graph = any(name in ("detach", "item", "numpy") or "_like" in name for name in calls)
        is_read = not wanted.isdisjoint(map(names.last_name, names.writes(code, each)))
        if isinstance(each, cst.Assign) and is_read and not drops_graph:
            found |= set() if optimizers.is_built(case, each) else {each}
    return [each for each in block if each in found]


def _uncached(case: Case, values: list[Node]) -> Iterator[Edit]:
    """Compute a lazily cached value every time."""
    code, holders = case.code, case.reuse.holders(values)
    is_lazy = any(code.enclosing(node, cst.If) for node in code.along(values[0].stack)[:1])
    for scope, group in variables.by_frame(code, holders) if is_lazy else ():
        caches = {holder.path: holder for holder in group if variables.is_attribute(holder.path)}
        if caches and (end := variables.end_of_step(case, scope)):
            for lines in loops.for_each(group, caches, partial(_dropped, caches)):
                yield Edit(case.code, "drop the cached value after each step").after(end, lines)
    for node in code.along(values[0].stack):
        statement, scope = code.statement(node), code.scope(node)
        kept = set(map(names.last_name, names.writes(code, code.block(statement))))
        for guard in code.enclosing(statement, cst.If)[:1]:
            if guard.orelse is None and any(name in code.text(guard.test) for name in kept):
                yield Edit(case.code).unwrap(guard)
        yield _not_kept(case, statement)
        for decorator in scope.decorators if isinstance(scope, cst.FunctionDef) else ():
            name = names.callee(decorator.decorator) or names.last_name(decorator.decorator)
            if name == "cached_property":
                yield Edit(case.code).replace(decorator.decorator, "property")
            elif name in ("cache", "lru_cache"):
                yield Edit(case.code).delete_line(decorator)


def _not_kept(case: Case, making: Statement) -> Edit:
    """For a function that returns early with what an earlier call of it put by."""
    code, edit = case.code, Edit(case.code, "compute it at each call, and do not keep it")
    made, function = names.writes(code, making), code.scope(making)
    for statement in code.statements(function) if isinstance(function, cst.FunctionDef) else ():
        if isinstance(statement, cst.Assign) and names.dotted(statement.value) in made:
            if not isinstance(statement.targets[0].target, cst.Name):
                guards = code.enclosing(statement, cst.If)[:1]
                alone = [g for g in guards if code.body(g) == [statement] and g.orelse is None]
                edit.delete(alone[0] if alone else statement)
    return edit


def _dropped(caches: dict[str, Holder], path: str, found_as: str) -> list[str]:
    return [path + (".clear()" if caches[found_as].container == "dict" else " = None")]
