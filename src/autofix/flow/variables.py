"""Where the source stores, starts and reads a variable that the probe found holding a graph."""

import re
from collections.abc import Iterable, Iterator

import libcst as cst

from autofix.flow.case import Case
from autofix.model.trace import Frame, Holder, Stack
from autofix.source import names, scopes
from autofix.source.code import Code, Loop, Node, Scope, Statement

_CONSTRUCTOR = re.compile(r"(new_)?(zeros|ones|empty|full|rand)\w*|list|dict|deque|[tT]ensor")
#: Calls that spread a learned first value over a batch.
_SPREADS = frozenset({"expand", "repeat", "tile"})
#: How many calls deep a helper that makes a first value is followed.
_DEEPEST = 3


def scope_of(code: Code, frame: Frame) -> Scope | None:
    node = code.at(frame)
    return code.scope(node) if node else None


def is_constructor(scope: Scope) -> bool:
    return isinstance(scope, cst.FunctionDef) and scope.name.value == "__init__"


def is_attribute(path: str) -> bool:
    return "." in re.sub(r"\[[^]]*\]", "", path)


def changes(case: Case, path: str, frame: Frame) -> list[cst.BaseSmallStatement]:
    """Every statement that assigns to the variable or adds to it."""
    code, name, scope = case.code, names.last_name(path), scope_of(case.code, frame)
    if is_attribute(path) or isinstance(scope, cst.Module):
        roots: list[Node] = list(case.find(cst.Module, name))
    elif scope is not None and name not in scopes.variables(scope):
        roots = [code.source(scope).module]
    else:
        roots = [scope] if scope else []
    found = []
    for each in (s for root in roots for s in code.find(root, cst.BaseSmallStatement)):
        named = [t for t in map(names.unindexed, names.changed(each)) if names.last_name(t) == name]
        if any(isinstance(target, cst.Attribute) == is_attribute(path) for target in named):
            home = code.scope(each)
            if is_attribute(path) or home is scope or name not in scopes.variables(home):
                found.append(each)
    return found


def is_start(code: Code, statement: Node, name: str) -> bool:
    """Whether it gives the variable a first value: `None`, a number, zeros, an empty list."""
    value = start_value(code, statement, name) or names.value_of(statement)
    if not isinstance(statement, cst.Assign | cst.AnnAssign) or value is None:
        return False
    renewed = names.mentions(code, value, name) and "_like" not in code.text(value)
    return is_blank(code, value) and not renewed


def is_blank(code: Code, value: Node, depth: int = _DEEPEST) -> bool:
    """Whether an expression makes a value that owes nothing to the data."""
    if isinstance(value, cst.Tuple | cst.List | cst.Dict):
        return all(is_blank(code, each.value, depth) for each in value.elements)
    if isinstance(value, cst.ListComp | cst.GeneratorExp):
        return is_blank(code, value.elt, depth)
    if isinstance(value, cst.BinaryOperation):
        return isinstance(value.operator, cst.Multiply) and any(
            is_blank(code, side, depth) and not isinstance(side, cst.BaseNumber)
            for side in (value.left, value.right)
        )
    if isinstance(value, cst.Name) and depth < _DEEPEST and value.value != "None":
        made = [names.value_of(each) for each in names.definitions(code, value.value, value)]
        return len(made) == 1 and made[0] is not None and is_blank(code, made[0], depth)
    if not isinstance(value, cst.Call):
        return isinstance(value, cst.BaseNumber) or names.dotted(value) == "None"
    name, owner = names.callee(value), names.receiver(value)
    if name in ("Variable", "tuple", "list") and value.args:
        return is_blank(code, value.args[0].value, depth)
    if _CONSTRUCTOR.fullmatch(name) or name == "zero_":
        return True
    if isinstance(owner, cst.Call) and is_blank(code, owner, depth):
        return True
    functions = code.find(code.source(value).module, cst.FunctionDef)
    helpers = (each for each in functions if each.name.value == name)
    returns = [each.value for helper in helpers for each in code.find(helper, cst.Return)]
    return bool(depth and returns) and all(e and is_blank(code, e, depth - 1) for e in returns)


def stores(
    case: Case, path: str, frame: Frame, made: Iterable[Stack] = ()
) -> list[cst.BaseSmallStatement]:
    """The statements that put a computed value into it; first those that made the held nodes."""
    code, name = case.code, names.last_name(path)
    every = changes(case, path, frame)
    found = [
        each
        for each in every
        if not is_start(code, each, name) and not is_constructor(code.scope(each))
    ]
    looping = {code.scope(each) for each in found if code.loops(each)}
    running = [node for stack in made for node in code.along(stack)]
    direct, functions = set(map(code.statement, running)), set(map(code.scope, running))
    found = [e for e in found if code.loops(e) or e in direct or code.scope(e) not in looping]
    return sorted(found, key=lambda each: (each not in direct, code.scope(each) not in functions))


def starts(case: Case, path: str, frame: Frame) -> list[cst.BaseSmallStatement]:
    return [e for e in changes(case, path, frame) if is_start(case.code, e, names.last_name(path))]


def first_values(case: Case, holder: Holder) -> list[cst.BaseSmallStatement]:
    """A state's starts, with those that compute it: above the loop, or from a learned value."""
    code, name = case.code, names.last_name(holder.path)
    loops = {code.scope(n): code.loops(n)[0] for n in code.along(case.fault.stack) if code.loops(n)}

    def is_computed(statement: cst.BaseSmallStatement) -> bool:
        if not isinstance(statement, cst.Assign) or names.mentions(code, statement.value, name):
            return False
        if (loop := loops.get(code.scope(statement))) is not None:
            return len(names.targets(statement)) == 1 and code.start(statement) < code.start(loop)
        if is_constructor(code.scope(statement)):
            return True
        value: Node | None = statement.value
        while names.callee(value) in ("clone", "contiguous"):
            value = names.receiver(value)
        spread = names.receiver(value) if names.callee(value) in _SPREADS else None
        return spread is not None and code.text(spread).startswith("self.")

    every = changes(case, holder.path, holder.frame)
    return [each for each in every if is_start(code, each, name) or is_computed(each)]


def reset_functions(case: Case, holders: Iterable[Holder]) -> set[str]:
    """The methods and functions that start one of these attributes afresh, and do little else."""
    code, found = case.code, set()
    for holder in {each.path: each for each in holders}.values():
        found |= {method.name for method in holder.methods if method.starts}
        starts = first_values(case, holder) if is_attribute(holder.path) else []
        every = changes(case, holder.path, holder.frame) if is_attribute(holder.path) else []
        starts += [s for s in every if names.callee(names.value_of(s)) in ("zero_", "fill_")]
        renewing = {code.scope(each) for each in every if each not in starts}
        for scope in set(map(code.scope, starts)) - renewing:
            if isinstance(scope, cst.FunctionDef) and not scope.name.value.startswith("__"):
                if all(map(_only_sets, code.statements(scope))):
                    found.add(scope.name.value)
    return found


def _only_sets(statement: cst.BaseSmallStatement) -> bool:
    """Whether it is a docstring or an assignment to something that outlives the function."""
    kept = names.changed(statement)
    documents = isinstance(names.value_of(statement), cst.BaseString)
    return documents or (bool(kept) and not any(isinstance(each, cst.Name) for each in kept))


def reset_calls(case: Case, holders: Iterable[Holder]) -> list[cst.Call]:
    return case.calls(reset_functions(case, holders))


def start_value(code: Code, start: Node, name: str) -> cst.BaseExpression | None:
    """The variable's own part of a statement such as `total, count = 0, 0`."""
    value, every = names.value_of(start), names.targets(start)
    if not isinstance(start, cst.Assign) or not isinstance(start.targets[0].target, cst.Tuple):
        return value
    if not isinstance(value, cst.Tuple) or len(value.elements) != len(every):
        return None
    pairs = zip(value.elements, every, strict=True)
    return next((part.value for part, target in pairs if names.last_name(target) == name), None)


def is_read_first(code: Code, loop: Loop, name: str) -> bool:
    """Whether an iteration may read the value that the one before left in a local variable."""
    assigned: list[Node] = []
    for statement in code.statements(loop):
        covered = any(code.contains(block, statement) for block in assigned)
        if not covered and name in names.reads(code, statement):
            return True
        if name in map(names.dotted, names.targets(statement)):
            assigned.append(code.block(statement))
    return False


def earlier_values(code: Code, statements: Iterable[Statement]) -> list[cst.BaseSmallStatement]:
    """The assignments on which statements such as `total += x` build."""
    pairs = ((e, path) for e in statements for path in names.writes(code, e) & names.reads(code, e))
    return [start for each, path in pairs for start in names.definitions(code, path, each)[:1]]


def first_use(code: Code, among: Iterable[Statement], wanted: Iterable[str]) -> Statement | None:
    every = list(map(names.last_name, wanted))
    among = (each for each in among if not isinstance(each, cst.Global | cst.Nonlocal))
    return next((each for each in among if any(names.mentions(code, each, n) for n in every)), None)


def by_frame(code: Code, holders: Iterable[Holder]) -> Iterator[tuple[Scope, list[Holder]]]:
    """Holders grouped by the function whose code names them, each path once."""
    groups: dict[Scope, dict[str, Holder]] = {}
    for each in holders:
        if (scope := scope_of(code, each.frame)) is not None:
            groups.setdefault(scope, {}).setdefault(each.path, each)
    for scope, group in groups.items():
        yield scope, list(group.values())


def training_loop(case: Case) -> Loop | None:
    """The innermost loop round the failing pass, in whichever function has one."""
    loops = (loop for node in case.code.along(case.fault.stack) for loop in case.code.loops(node))
    return next(loops, None)


def end_of_step(case: Case, scope: Scope) -> Statement | None:
    """In one function, the statement that backpropagates, or the later one beside it that steps."""
    code = case.code
    anchor = code.statement_at(case.fault.stack, scope)
    if anchor is None:
        return None
    stacks = [each.stack for each in case.reuse.passes[-4:]]
    stacks += [each.stack for each in case.reuse.updates[-4:]]
    later = (code.lift(node, code.siblings(anchor)) for each in stacks for node in code.along(each))
    return max((anchor, *filter(None, later)), key=code.start)
