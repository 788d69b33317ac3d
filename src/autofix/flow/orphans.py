"""Where the source makes parameters that no optimizer holds, and the optimizers that lack them."""

from functools import lru_cache
from itertools import product

import libcst as cst

from autofix.flow.case import Case
from autofix.model.protocol import Hiding, Orphan
from autofix.model.trace import Stack, Trace
from autofix.source import names
from autofix.source.code import Code, Statement


def spare(case: Case, optimizer: Stack, orphan: Orphan) -> cst.Assign | None:
    """`name = {"params": ...}` above the optimizer, where nothing reads that value of `name`."""
    code, made = case.code, case.code.innermost(optimizer)
    if made is None or not orphan.beside:
        return None
    statements = code.statements(code.scope(made))
    for index, each in enumerate(statements):
        if isinstance(each, cst.Assign) and code.start(each) < code.start(made):
            if is_group(code, each.value) and not _is_read(code, each, statements[index + 1 :]):
                return each
    return None


def is_group(code: Code, value: cst.BaseExpression) -> bool:
    return parameters_of(code, value) is not None


def parameters_of(code: Code, group: cst.BaseExpression) -> cst.BaseExpression | None:
    if isinstance(group, cst.Call) and names.dotted(group.func) == "dict":
        argument = names.keyword(group, "params")
        return argument.value if argument else None
    for each in group.elements if isinstance(group, cst.Dict) else ():
        if isinstance(each, cst.DictElement) and code.text(each.key)[1:-1] == "params":
            return each.value
    return None


def _is_read(code: Code, assignment: cst.Assign, later: list[cst.BaseSmallStatement]) -> bool:
    name = names.dotted(assignment.targets[0].target)
    for each in later:
        if name in names.reads(code, each):
            return True
        if name in map(names.dotted, names.targets(each)):
            return False
    return not name


def first_argument(code: Code, optimizer: Stack) -> cst.BaseExpression | None:
    node = code.innermost(optimizer)
    call = node if isinstance(node, cst.Call) else node and names.value_of(node)
    if not isinstance(call, cst.Call) or not call.args:
        return None
    return (names.keyword(call, "params") or call.args[0]).value


def maker(case: Case, optimizer: Stack, orphan: Orphan) -> Statement | None:
    """The statement that made the orphan: beside the optimizer's, or else the innermost."""
    if pair := in_one_block(case, optimizer, orphan):
        return pair[1]
    return case.code.statement_at(orphan.stack)


def in_one_block(
    case: Case, optimizer: Stack, orphan: Orphan
) -> tuple[Statement, Statement] | None:
    """Two statements that make the optimizer and the orphan, and do no training."""
    code = case.code
    stacks = {each.stack for each in case.trace.passes}
    training = [node for stack in stacks for node in code.along(stack)]
    for ours, theirs in product(code.along(optimizer), code.along(orphan.stack)):
        pair = code.meet(ours, theirs) if code.scope(ours) is code.scope(theirs) else None
        if pair and pair[0] is not pair[1]:
            return None if any(code.lift(each, pair) for each in training) else pair
    return None


def registering(hiding: Hiding) -> str:
    contents = "Module" if hiding.holds_layers else "Parameter"
    return contents + ("Dict" if hiding.container == "dict" else "List")


def assignments(case: Case, hiding: Hiding) -> list[cst.Assign | cst.AnnAssign]:
    """The statements of the module's class that set the attribute to a container."""
    return [
        each
        for owner in classes(case, hiding)
        for each in case.code.walk(owner)
        if isinstance(each, cst.Assign | cst.AnnAssign)
        and f"self.{hiding.attribute}" in map(names.dotted, names.targets(each))
        and names.dotted(each.value) != "None"
    ]


def wraps_one_argument(case: Case, assignment: cst.Assign | cst.AnnAssign) -> bool:
    """`self.teacher = [teacher]` may be meant to hide it."""
    value = assignment.value
    if not isinstance(value, cst.List | cst.Tuple) or len(value.elements) != 1:
        return False
    return names.dotted(value.elements[0].value) in names.parameters(case.code.scope(value))


def classes(case: Case, hiding: Hiding) -> list[cst.ClassDef]:
    found = case.find(cst.ClassDef, *hiding.classes)
    return [each for each in found if each.name.value in hiding.classes]


def stepping_on(trace: Trace, orphan: Orphan) -> list[int]:
    """The optimizers that stepped on a pass that reached it; the model's own, if it has any."""
    found = _users(trace, frozenset(orphan.passes))
    return sorted(found.intersection(orphan.beside) or found)


@lru_cache(maxsize=4)  # a frozen backbone asks the same for each of its parameters
def _users(trace: Trace, passes: frozenset[int]) -> set[int]:
    found = {step.optimizer for step in trace.steps if passes.intersection(step.sources)}
    if not any(trace.passes[index].feeds for index in passes):
        found = {step.optimizer for step in trace.steps if not step.gradients}
    return found.intersection(trace.protocol.optimizers)
