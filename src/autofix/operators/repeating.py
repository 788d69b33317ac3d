"""Compute a value again after the step that outdated it: move its statements, or repeat them."""

from collections.abc import Iterator

import libcst as cst

from autofix.flow import optimizers, variables
from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.model.trace import Node, Stack
from autofix.operators import legality
from autofix.source import names
from autofix.source.code import Scope, Statement
from autofix.source.edit import Edit


def after_the_step(case: Case, part: Slice) -> Iterator[Edit]:
    """Also for a value that an earlier pass of the same step has spent."""
    events = [early for early, _ in part.conflicts] or [made.stack for made in part.passes]
    if events and part.values and not part.write and case.fault.kind == "spoilt":
        yield from _recomputes(case, events[0], set(part.values))


def _recomputes(case: Case, step: Stack, stale: set[Node]) -> Iterator[Edit]:
    """Move the statements that used the old weights below the step; repeat those still needed."""
    code = case.code
    stepping = [code.statement(each) for each in code.along(step)]
    # The statements that lead to the failing pass once the step is over, innermost first.
    failing = map(code.statement, code.along(case.fault.stack))
    later = [statement for statement in failing if statement not in stepping]
    # So do those that go on from an outdated value, in a function that has returned since.
    users = (user for node in stale for user in node.users if user.time >= case.reuse.boundary)
    first_user = min(users, key=lambda user: user.time, default=None)
    using = map(code.statement, code.along(first_user.stack if first_user else ()))
    running = set(map(code.scope, code.along(case.fault.stack)))
    later += [s for s in using if code.scope(s) not in running and s not in stepping]
    making = dict.fromkeys(code.scope(e) for node in stale for e in code.along(node.stack))
    for backward in later:
        scope = code.scope(backward)
        if scope in making and (made := _makers(case, stale, scope)):
            pairs = (code.meet(s, backward) for s in stepping if code.scope(s) is scope)
            outer = [pair[1] for pair in pairs if pair and pair[0] is not pair[1]]
            for place in dict.fromkeys([backward, *outer]):
                yield _within(case, made, backward, optimizers.with_clearing(code, place))
            yield _from_the_same_input(case, set(made.values()), backward)
    for backward in reversed(later):
        for scope in making:
            if scope is not code.scope(backward) and (made := _makers(case, stale, scope)):
                yield _from_elsewhere(case, made, backward)


def _makers(case: Case, stale: set[Node], scope: Scope) -> dict[Node, Statement]:
    """For each value, the statement of one function that made it; nothing if it misses any."""
    made = {n: s for n in stale if (s := case.code.statement_at(n.stack, scope))}
    return made if len(made) == len(stale) else {}


def _within(
    case: Case, made: dict[Node, Statement], backward: Statement, target: Statement
) -> Edit:
    code = case.code
    chain, between = _chain(case, set(made.values()), backward, target)
    staying = [each for each in between if each not in chain]
    for statement in reversed(chain):
        shared = any(node.passes for node, own in made.items() if code.contains(statement, own))
        later = [each for each in staying if code.start(each) > code.start(statement)]
        if shared or names.fed_by(code, [statement], later):
            staying.append(statement)
    repeated = [each for each in chain if each in staying]
    if not legality.may_repeat(case, repeated) or not legality.may_move(code, chain, target):
        return Edit(case.code).void()
    contexts = [e for e in code.enclosing(chain[-1], cst.With) if not code.contains(e, target)]
    header = f"with {', '.join(map(code.text, contexts[0].items))}:" if contexts else ""
    edit = Edit(case.code).delete(*(each for each in chain if each not in staying))
    # A repeated `a, b = losses()` must not overwrite the loss that is already spent.
    read = {path for each in (*chain, backward) for path in names.reads(code, each)}
    unpacked = map(names.targets, repeated)
    spare = {t for each in unpacked if len(each) > 1 for t in each if names.dotted(t) not in read}
    if not spare:
        return edit.copy(chain, target, header=header)
    lines = [code.respelled(e, dict.fromkeys(spare & {*names.targets(e)}, "_")) for e in chain]
    return edit.before(target, [header, *("\t" + line for line in lines)] if header else lines)


def _from_the_same_input(case: Case, makers: set[Statement], user: Statement) -> Edit:
    """For `x = f(x)`, which can be repeated only if the first `x` is kept under another name."""
    code, edit = case.code, Edit(case.code)
    pairs = [code.meet(maker, user) for maker in sorted(makers, key=code.start)]
    chain = list(dict.fromkeys(pair[0] for pair in pairs if pair and pair[0] is not pair[1]))
    paths = {path for s in chain[:1] for path in names.writes(code, s) & names.reads(code, s)}
    if len(paths) != 1 or len(chain) != len(makers) or not legality.may_repeat(case, chain):
        return edit.void()
    (path,) = paths
    first = names.unused_name(code, user, [f"first_{names.last_name(path)}"])
    edit.before(chain[0], [f"{first} = {path}"]).before(user, [f"{path} = {first}"])
    return edit.copy(chain, user)


def _from_elsewhere(case: Case, made: dict[Node, Statement], backward: Statement) -> Edit:
    """Repeat another method's statements, where they name nothing but attributes."""
    code, chain = case.code, sorted(set(made.values()), key=case.code.start)
    made_here = [path for each in chain for path in names.writes(code, each)]
    first = variables.first_use(code, code.siblings(backward), made_here)
    target = min(first or backward, backward, key=code.start)
    if legality.may_move(code, chain, target) and legality.may_repeat(case, chain):
        return Edit(case.code).before(target, [code.text(each) for each in chain])
    return Edit(case.code).void()


def _chain(
    case: Case, makers: set[Statement], backward: Statement, target: Statement
) -> tuple[list[Statement], list[Statement]]:
    """The statements that compute the loss, and the other simple ones before `target`."""
    code, core = case.code, set[Statement]()
    for each in makers:
        loops = [loop for loop in code.loops(each) if not code.contains(loop, target)]
        core.add(loops[-1] if loops else each)
    first, every = min(map(code.start, core)), code.statements(code.scope(target))
    later = (each for each in every if first < code.start(each) < code.start(target))
    between: list[Statement] = [each for each in later if not code.lift(each, core)]
    earlier = variables.earlier_values(code, core)
    starts = [
        e
        for e in earlier
        for t in names.targets(e)
        if variables.is_start(code, e, names.last_name(t))
    ]
    derived = set(names.fed_by(code, core, between)) & set(names.feeding(code, backward))
    return sorted({*core, *starts, *derived}, key=code.start), between
