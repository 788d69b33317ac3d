"""Keep a spent loss out of a sum: drop it, detach it, or start the sum afresh."""

from collections.abc import Iterator
from dataclasses import replace

import libcst as cst

from autofix.flow import variables
from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.flow.totals import Total
from autofix.model.trace import Holder
from autofix.operators import loops, spots
from autofix.operators.restarting import restart
from autofix.source import names
from autofix.source.code import Node, Scope, Statement
from autofix.source.edit import Edit

_LEAVE_OUT = "leave the spent loss out of the sum"


def counted(case: Case, part: Slice) -> Iterator[Edit]:
    """Keep the spent loss in the sum's value."""
    if part.total is not None and not part.total.is_list:
        if case.reuse.restart is not None:
            yield from _parts(part.total)
        yield from _detaches(part.total)


def left_out(case: Case, part: Slice) -> Iterator[Edit]:
    if part.total is not None and part.total.is_list:
        yield from _emptied(part.total)
    elif part.total is not None:
        yield from (_drops if case.reuse.restart is None else _restarts)(part.total)


def _emptied(total: Total) -> Iterator[Edit]:
    code, case = total.code, total.case
    for scope, group in total.groups:
        for param in scope.params.params if isinstance(scope, cst.FunctionDef) else ():
            name, default = param.name.value, code.text(param.default or param)
            if param.default and default in ("[]", "{}") and name == group[0].path:
                edit = Edit(case.code, "give each call a list of its own").replace(
                    param.default, "None"
                )
                lines = [f"if {name} is None:", f"\t{name} = {default}"]
                yield edit.before(code.after_docstring(scope)[0], lines)
    for scope, group in sorted(total.groups, key=lambda pair: -pair[1][0].depth):
        if (backward := code.statement_at(case.fault.stack, scope)) is None:
            continue
        paths = [holder.path for holder in group] + total.companions(backward, group[0])
        end, title = total.last_use(backward, paths), "empty the list after each backward pass"
        yield Edit(case.code, "start the sums afresh").after(end, _zeroed(total, scope, group))
        for lines in loops.for_each(group, paths, lambda path, _: [f"{path}.clear()"]):
            if forward := total.first_addition(backward):
                yield Edit(case.code, title).before(forward, lines)
            yield Edit(case.code, title).after(end, lines)


def _zeroed(total: Total, scope: Scope, group: list[Holder]) -> list[str]:
    """For a container whose slots are sums: one slot, if its key is fixed, or all of them."""
    code = total.code
    sums = (*(code.statement_at(node.stack, scope) for node in total.terms), *total.adds)
    targets = (statement.target for statement in sums if isinstance(statement, cst.AugAssign))
    slots = [target for target in targets if isinstance(target, cst.Subscript)]
    constants = cst.SimpleString | cst.Integer
    if keyed := [
        s for s in slots if isinstance(getattr(s.slice[0].slice, "value", None), constants)
    ]:
        return list(dict.fromkeys(f"{code.text(slot)} = 0.0" for slot in keyed))
    spelling = {"list": "{0} = [0] * len({0})", "dict": "{0} = dict.fromkeys({0}, 0)"}
    return [
        spelling[h.container].format(h.path) for h in group if slots and h.container in spelling
    ]


def _drops(total: Total) -> Iterator[Edit]:
    code, case = total.code, total.case
    for statement, path, old, new in _split(total):
        if _holds_other_terms(total, path, statement):
            continue
        for index in total.terms[0].passes[-1:]:
            spent = code.statement_at(total.reuse.passes[index].stack, code.scope(statement))
            if spent and (pair := code.meet(statement, spent)) and pair[0] is not statement:
                yield Edit(case.code).before(pair[0], [f"{path} = 0"])
        if isinstance(statement, cst.AugAssign) and old is None:
            yield Edit(case.code, _LEAVE_OUT).replace(statement.operator, "=")
        elif whole := old and code.parent(old):
            yield Edit(case.code, _LEAVE_OUT).replace(whole, code.text(new, brackets=True))


def _detaches(total: Total) -> Iterator[Edit]:
    code, case = total.code, total.case
    for _, _, old, _ in _split(total) if case.reuse.restart is not None else ():
        yield Edit(code).suffix(old, ".detach()") if old else Edit(code).void()
    yield spots.detached(case, spots.inside(case, case.provenance.spots(total.terms), total.adds))
    for statement, path, _, _ in _split(total):
        for index in total.terms[0].passes[-1:]:
            if spent := code.statement_at(total.reuse.passes[index].stack, code.scope(statement)):
                yield Edit(case.code).after(spent, [f"{path} = {path}.detach()"])


def _parts(total: Total) -> Iterator[Edit]:
    code = total.code
    for statement, path, _, new in _split(total):
        backward = code.statement_at(total.case.fault.stack, code.scope(statement))
        read = names.uses(code, backward) if backward else []
        for each in [use for use in read if names.dotted(use) == path][:1]:
            edit, part = Edit(total.case.code), names.dotted(new)
            if not part:
                part = names.unused_name(code, statement, ("loss", "part"))
                value = edit.operand(new) if "\n" in code.text(new) else code.text(new)
                edit.before(statement, [f"{part} = {value}"])
            edit.splice(new, *code.span(new, brackets=True), f"{part}.detach()")
            yield edit.replace(each, part)


def _restarts(total: Total) -> Iterator[Edit]:
    code, case = total.code, total.case
    stacks = [user.stack for node in total.terms for user in total.reuse.consumers(node)]
    for scope, group in total.groups:
        if (backward := code.statement_at(case.fault.stack, scope)) is None:
            continue
        group = [*group, *(replace(group[0], path=path) for path in total.counters)]
        paths = [each.path for each in group]
        adding = next(filter(None, (code.statement_at(each, scope) for each in stacks)), None)
        if (pair := adding and code.meet(adding, backward)) and pair[1] is backward:
            early = variables.first_use(code, code.siblings(backward), paths) or pair[0]
            yield restart(case, group, min(pair[0], early, key=code.start), computed=total.has_base)
        yield restart(case, group, total.last_use(backward, paths), True, total.has_base)


def _split(total: Total) -> Iterator[tuple[Statement, str, Node | None, Node]]:
    """Each adding statement, the sum's path, its old operand (None for `+=`) and its new one."""
    for statement in total.adds:
        if (
            isinstance(statement, cst.AugAssign)
            and names.last_name(statement.target) in total.names
        ):
            yield statement, names.dotted(statement.target), None, statement.value
        for each in total.code.find(statement, cst.BinaryOperation):
            for old, new in ((each.left, each.right), (each.right, each.left)):
                is_the_sum = names.dotted(old) and names.last_name(old) in total.names
                if is_the_sum and isinstance(each.operator, cst.Add):
                    yield statement, names.dotted(old), old, new


def _holds_other_terms(total: Total, path: str, statement: Statement) -> bool:
    """Whether, on a path that did not run, the variable may hold something not yet spent."""
    code, term = total.code, total.terms[0]
    spent = [node for each in term.passes for node in code.along(total.reuse.passes[each].stack)]
    made = set(map(code.statement, code.along(term.stack)))
    for each in names.definitions(code, path, statement):
        with_its_pass = each in made or any(code.contains(code.block(each), node) for node in spent)
        if not with_its_pass and not variables.is_start(code, each, names.last_name(path)):
            return True
        if code.contains(code.block(each), statement):
            break
    return False
