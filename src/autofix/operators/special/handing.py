"""Edits that give an optimizer the parameters that it lacks."""

from collections.abc import Iterator

import libcst as cst

from autofix.flow.case import Case
from autofix.flow.orphans import (
    first_argument,
    in_one_block,
    maker,
    parameters_of,
    spare,
    stepping_on,
)
from autofix.flow.slice import Slice
from autofix.model.decision import Prediction
from autofix.model.protocol import Orphan
from autofix.model.reference import Place, Reference
from autofix.model.trace import Stack, Trace
from autofix.source import names, scopes, stepping
from autofix.source.code import Code, Node, Statement
from autofix.source.edit import Edit


def handed_over(case: Case, part: Slice) -> Iterator[Edit]:
    """Each optimizer, and each of its groups, is a behaviour of its own."""
    trace, orphans = case.trace, list(part.orphans)
    if not orphans or orphans[0].hiding:
        return
    numbers = stepping_on(trace, orphans[0])
    for optimizer in (trace.protocol.optimizers[number].stack for number in numbers):
        if group := spare(case, optimizer, orphans[0]):
            place = Place(optimizer, case.code.text(group.value))
            reference = Reference("the original, with the spare group added", add_group=(place,))
            for edit in _spare_added(case, optimizer, group):
                yield edit.named("add the group to the others").predicting(Prediction(reference))
            return
    homes = [(number, index) for number in numbers for index in _groups(trace, number, orphans[0])]
    for number, index in homes:
        line = case.code.site(trace.protocol.optimizers[number].stack).line
        title = f"hand it to the optimizer of line {line}"
        if sum(other == number for other, _ in homes) > 1:
            title += f", in group {index + 1}"
        place = Place((), (number, index, tuple(orphan.identity for orphan in orphans)))
        reference = Reference("the original, with these parameters optimized", adopt=(place,))
        for edit in _into_group(case, number, index, orphans):
            yield edit.named(title).predicting(Prediction(reference, title, "if it is to train"))


def _groups(trace: Trace, number: int, orphan: Orphan) -> list[int]:
    """The group of the layer that it replaced; or else any."""
    optimizer = trace.protocol.optimizers[number]
    fed = {key for step in trace.steps[:32] for key in step.gradients}
    unfed = [index for index, keys in enumerate(optimizer.groups) if not fed.issuperset(keys)]
    if orphan.time > optimizer.time and len(unfed) == 1:
        return unfed
    every = range(len(optimizer.groups))
    return sorted(every, key=lambda index: index not in optimizer.plain_groups)


def _spare_added(case: Case, optimizer: Stack, group: cst.Assign) -> Iterator[Edit]:
    code, name = case.code, case.code.text(group.targets[0].target)
    given = first_argument(code, optimizer)
    if isinstance(given, cst.List) and given.elements:
        end = code.span(given.elements[-1].value, brackets=True)[1]
        yield Edit(case.code).splice(given, end, end, f", {name}")
    elif given is not None and names.dotted(given):
        line = [f"{code.text(given)}.append({name})"]
        yield Edit(case.code).after(group, line)
        yield Edit(case.code).before(code.statement(given), line)


def _into_group(case: Case, number: int, group: int, orphans: list[Orphan]) -> Iterator[Edit]:
    code, optimizer = case.code, case.trace.protocol.optimizers[number]
    latest = max(orphans, key=lambda each: each.time)
    is_late = latest.time > optimizer.time
    pair = in_one_block(case, optimizer.stack, latest) if is_late else None
    if pair:
        moved = _with_dependents(code, *pair)
        yield Edit(case.code, "make the optimizer after the parameters").move(
            moved, pair[1], after=True
        )
    given = first_argument(code, optimizer.stack)
    if given is not None and (pair or not is_late):
        for items in _spellings(code, given, orphans):
            edit = _extend(Edit(case.code), given, group, items)
            yield edit.move([pair[1]], pair[0]) if pair else edit
    if is_late:
        yield from _adding_a_group(case, number, maker(case, optimizer.stack, latest), orphans)


def _adding_a_group(
    case: Case, number: int, made: Statement | None, orphans: list[Orphan]
) -> Iterator[Edit]:
    step = next(each for each in case.trace.steps if each.optimizer == number)
    optimizer = stepping.stepped(case.code, step.stack)
    if made and optimizer:
        for items in _spellings(case.code, made, orphans):
            line = f'{case.code.text(optimizer)}.add_param_group({{"params": {_as_list(items)}}})'
            yield Edit(case.code).after(made, [line])


def _with_dependents(code: Code, optimizer: Statement, until: Statement) -> list[Statement]:
    """The optimizer's statement and those that use it before `until`, such as a scheduler's."""
    siblings = code.siblings(optimizer)
    between = siblings[siblings.index(optimizer) + 1 : siblings.index(until)]
    return [optimizer, *names.fed_by(code, [optimizer], between)]


def _spellings(code: Code, given: Node, orphans: list[Orphan]) -> list[list[str]]:
    """Ways to write the orphans as list items, in the function that holds `given`."""
    options = (_models(code, given, each) for each in orphans)
    return [
        list(dict.fromkeys(map(_item, models, orphans))) for models in zip(*options, strict=False)
    ]


def _models(code: Code, given: Node, orphan: Orphan) -> list[str]:
    scope = code.scope(given)
    function = scope.name.value if isinstance(scope, cst.FunctionDef) else "<module>"
    found = [path for where, path in orphan.variables if where == function]
    if any(
        isinstance(e, cst.ClassDef) and e.name.value == orphan.model for e in code.ancestors(given)
    ):
        found.append("self")
    visible = scopes.variables(scope) | scopes.variables(code.source(given).module)
    paths = [path for _, path in orphan.variables]
    found += [each for each in paths if each.partition(".")[0].partition("[")[0] in visible]
    if "self" in visible:
        found += [f"self.{each.partition('.')[2]}" for each in paths if "." in each]
    if orphan.beside:  # the optimizer's other parameters come from the same model
        found += [each for each in names.parameters(scope) if names.mentions(code, given, each)]
    return list(dict.fromkeys(found))[:3]


def _item(model: str, orphan: Orphan) -> str:
    path = model + orphan.part
    by_form = {
        "tensor": path,
        "tensors": f"*{path}",
        "module": f"*{path}.parameters()",
        "modules": f"*(p for part in {path} for p in part.parameters())",
    }
    return by_form[orphan.form]


def _as_list(items: list[str]) -> str:
    if len(items) == 1 and items[0].startswith("*"):
        return items[0][1:]
    return f"[{', '.join(items)}]"


def _extend(edit: Edit, given: cst.BaseExpression, group: int, items: list[str]) -> Edit:
    code = edit.code
    # Groups are often listed in a variable of their own.
    for definition in names.definitions(code, names.dotted(given), given)[:1]:
        value = names.value_of(definition)
        if isinstance(value, cst.List) and value.elements:
            given = value
    if isinstance(given, cst.List) and group < len(given.elements):
        given = parameters_of(code, given.elements[group].value) or given
    if isinstance(given, cst.List) and given.elements:
        end = code.span(given.elements[-1].value, brackets=True)[1]
        return edit.splice(given, end, end, ", " + ", ".join(items))
    start, end = code.span(given, brackets=True)
    own = edit.operand(given) if not isinstance(given, cst.ListComp) else code.text(given)
    return edit.splice(given, start, end, f"[*{own}, {', '.join(items)}]")
