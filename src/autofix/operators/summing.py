"""Keep a spent loss out of a sum: drop it, detach it, or start the sum afresh."""

from collections.abc import Iterator
from dataclasses import replace

import libcst as cst

from autofix.flow import variables
from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.flow.totals import Total
from autofix.operators import loops, spots
from autofix.operators.restarting import restart
from autofix.source import names
from autofix.source.code import Node, Scope, Statement
from autofix.source.edit import Edit

_LEAVE_OUT = "leave the spent loss out of the sum"


def counted(case: Case, part: Slice) -> Iterator[Edit]:
    """Keep the spent loss in the sum's value."""
    code, total = case.code, part.total
    if total is None or total.is_list:
        return
    additions = list(_additions(total))
    for statement, path, _, new in additions if case.reuse.restart else ():
        backward = case.failing_in(code.scope(statement))
        read = names.uses(code, backward) if backward else []
        for use in [use for use in read if names.dotted(use) == path][:1]:
            edit = Edit(code)
            name = names.dotted(new) or names.unused_name(code, statement, ("loss", "part"))
            if not names.dotted(new):
                value = edit.operand(new) if code.lines(new) > 1 else code.text(new)
                edit.before(statement, [f"{name} = {value}"])
            edit.splice(new, *code.span(new, brackets=True), f"{name}.detach()")
            yield edit.replace(use, name)
    for _, _, old, _ in additions if case.reuse.restart else ():
        yield Edit(code).suffix(old, ".detach()") if old else Edit(code)
    yield spots.detached(case, spots.inside(case, case.provenance.spots(total.terms), total.adds))
    for scope, group in total.groups:
        spell = loops.template("{0} = {0}.detach()")
        for spent in _spenders(total, scope):
            yield Edit(code).after(spent, loops.for_each(group, [h.path for h in group], spell)[0])


def left_out(case: Case, part: Slice) -> Iterator[Edit]:
    if part.total is not None and part.total.is_list:
        yield from _emptied(part.total)
    elif part.total is not None:
        yield from (_drops if case.reuse.restart is None else _restarts)(part.total)


def _emptied(total: Total) -> Iterator[Edit]:
    code, case, title = total.code, total.case, "empty the list after each backward pass"
    for scope, group in total.groups:
        for param in scope.params.params if isinstance(scope, cst.FunctionDef) else ():
            name, default = param.name.value, code.text(param.default or param)
            if param.default and default in ("[]", "{}") and name == group[0].path:
                edit = Edit(code, "give each call a list of its own").replace(param.default, "None")
                lines = [f"if {name} is None:", f"\t{name} = {default}"]
                yield edit.before(code.after_docstring(scope)[0], lines)
    for scope, group in sorted(total.groups, key=lambda pair: -pair[1][0].depth):
        if (backward := case.failing_in(scope)) is None:
            continue
        paths = [holder.path for holder in group] + total.companions(backward, group[0])
        end = total.last_use(backward, paths)
        for lines in loops.for_each(group, paths, loops.template("{0}.clear()")):
            yield from (Edit(code, title).before(s, lines) for s in total.first_addition(backward))
            yield Edit(code, title).after(end, lines)
        # Or its slots are sums.
        blank = "[0] * len({0})" if group[0].container == "list" else "dict.fromkeys({0}, 0)"
        yield Edit(code).after(end, [f"{h.path} = {blank.format(h.path)}" for h in group])


def _drops(total: Total) -> Iterator[Edit]:
    code = total.code
    for statement, path, old, new in _additions(total):
        for pair in (
            code.meet(statement, spent) for spent in _spenders(total, code.scope(statement))
        ):
            if pair and pair[0] is not statement:
                yield Edit(code).before(pair[0], [f"{path} = 0"])
        if _holds_other_terms(total, path, statement):
            continue
        if isinstance(statement, cst.AugAssign) and old is None:
            yield Edit(code, _LEAVE_OUT).replace(statement.operator, "=")
        elif whole := old and code.parent(old):
            yield Edit(code, _LEAVE_OUT).replace(whole, code.text(new, brackets=True))


def _restarts(total: Total) -> Iterator[Edit]:
    code, case, users = total.code, total.case, total.reuse.consumers(*total.terms)
    for scope, group in total.groups:
        if (backward := case.failing_in(scope)) is None:
            continue
        group = [*group, *(replace(group[0], path=path) for path in total.divisors)]
        paths = [holder.path for holder in group]
        adding = next(filter(None, (code.statement_at(user.stack, scope) for user in users)), None)
        if (pair := adding and code.meet(adding, backward)) and pair[1] is backward:
            early = variables.first_use(code, code.above(pair[0]), paths) or pair[0]
            yield restart(case, group, early, computed=total.has_base)
        yield restart(case, group, total.last_use(backward, paths), True, total.has_base)


def _additions(total: Total) -> Iterator[tuple[Statement, str, Node | None, Node]]:
    """Each adding statement, the sum's path, its old operand (None for `+=`) and its new one."""
    for statement in total.adds:
        is_own = total.names.issuperset(map(names.last_name, names.targets(statement)))
        if is_own and isinstance(statement, cst.AugAssign):
            yield statement, names.dotted(statement.target), None, statement.value
        for added in total.code.find(statement, cst.BinaryOperation):
            for old, new in ((added.left, added.right), (added.right, added.left)):
                is_the_sum = names.dotted(old) and names.last_name(old) in total.names
                if is_the_sum and isinstance(added.operator, cst.Add):
                    yield statement, names.dotted(old), old, new


def _spenders(total: Total, scope: Scope) -> list[Statement]:
    """In a function, the statement that last backpropagated the spent loss."""
    stacks = (total.reuse.passes[index].stack for index in total.terms[0].passes[-1:])
    return list(filter(None, (total.code.statement_at(stack, scope) for stack in stacks)))


def _holds_other_terms(total: Total, path: str, statement: Statement) -> bool:
    """Whether, on a path that did not run, the variable may hold something not yet spent."""
    code, made = total.code, total.code.running(total.terms[0].stack)
    for start in names.definitions(code, path, statement):
        spenders = _spenders(total, code.scope(start))
        is_spent = start in made or any(code.contains(code.block(start), s) for s in spenders)
        if not is_spent and not variables.is_start(code, start, names.last_name(path)):
            return True
        if code.contains(code.block(start), statement):
            break
    return False
