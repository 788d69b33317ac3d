"""Keep each loss out of the other optimizers' parameters: by a cut, or by `inputs=`."""

from collections.abc import Iterator
from itertools import islice

import libcst as cst

from autofix.flow import optimizers
from autofix.flow.case import Case
from autofix.flow.graph import parameters, sources, uses
from autofix.flow.slice import Homes, Slice
from autofix.model.decision import Prediction
from autofix.model.reference import ROUTED, TOLERANT, Place, Reference, constant
from autofix.model.trace import Stack
from autofix.operators import detaching, flags
from autofix.source import names, stepping
from autofix.source.edit import Edit


def apart(case: Case, part: Slice) -> Iterator[Edit]:
    if not part.homes:
        return
    nodes, home = case.fault.nodes, part.homes.get(case.fault.stack, set())
    own = uses(node for node in nodes if case.trace.optimizers([node.parameter]) & home)
    if part.conflicts and not own.isdisjoint(case.reuse.spoilt):
        return  # the way to its own parameters is outdated
    prediction = routed(case, part.homes)
    for edit in islice(_cuts(case, part), 10):
        yield edit.predicting(prediction)
    if targets := [value for value in part.values if value.target_of and not part.conflicts]:
        yield _targets_detached(case, part).predicting(Prediction(constant(targets)))
        yield _targets_detached(case, part).predicting(prediction)
    # A pass that is restricted may stop short of the shared part, and then frees none of it.
    for retains in (False, True):
        edit = Edit(case.code)
        for earlier in part.passes[:1] if retains else ():
            flags.retaining(edit, case, earlier)
        for stack, home in part.homes.items():
            restrict(edit, case, stack, home)
        yield edit.predicting(prediction)


def to_its_users(case: Case, part: Slice) -> Iterator[Edit]:
    """Keep the failing pass to the optimizers that step on it, if it is spoilt only elsewhere."""
    if case.fault.kind == "spoilt" and not (part.state or part.total):
        if (home := optimizers.idle_part(case)) and home != part.homes.get(case.fault.stack):
            edit = restrict(Edit(case.code), case, case.fault.stack, home)
            yield edit.predicting(Prediction(TOLERANT))


def routed(case: Case, homes: Homes) -> Prediction:
    if case.reuse.previous is not None and not case.reuse.restart:
        return Prediction(TOLERANT)  # one line serves several optimizers in turn
    route = tuple(Place(stack, tuple(sorted(home))) for stack, home in homes.items())
    return Prediction(Reference(ROUTED, copy=True, keep=True, route=route))


def _cuts(case: Case, part: Slice) -> Iterator[Edit]:
    homes = part.homes
    if part.conflicts:
        yield from detaching.foreign_part(case, homes[case.fault.stack])
    elif not all(value.target_of for value in part.values):
        owners = case.trace.optimizers(parameters(sources(part.values)))
        yield from detaching.for_readers(case, part, [h for h in homes.values() if not owners <= h])


def _targets_detached(case: Case, part: Slice) -> Edit:
    edit = Edit(case.code)
    for call in (case.code.innermost(v.target_of.stack) for v in part.values if v.target_of):
        given = call.args[1:2] if isinstance(call, cst.Call) else []
        edit.suffix(given[0].value, ".detach()") if given else edit.void()
    return edit


def restrict(edit: Edit, case: Case, stack: Stack, home: set[int]) -> Edit:
    """Let one call of backward fill only the gradients of the given optimizers."""
    call, survey = optimizers.backward_call(case.code, stack), case.survey(TOLERANT)
    steps = {step.optimizer: stepping.stepped(case.code, step.stack) for step in survey.steps[:64]}
    lists = [_parameter_list(case, spelt) for n in sorted(home) if (spelt := steps.get(n))]
    return edit.set_keyword(call, "inputs", " + ".join(lists)) if call and lists else edit.void()


def _parameter_list(case: Case, optimizer: cst.BaseExpression) -> str:
    """An expression for an optimizer's parameters, in the words it was built with if they fit."""
    code, path = case.code, case.code.text(optimizer)
    for statement in case.find(cst.Assign, path):
        call, scope = statement.value, code.scope(statement)
        if path in map(names.dotted, names.targets(statement)) and isinstance(call, cst.Call):
            given = call.args[0].value if call.args else None
            nearby = scope is code.scope(optimizer) or isinstance(scope, cst.Module)
            if given and names.callee(given) == "parameters":
                if nearby or code.text(given).startswith("self."):
                    return f"list({code.text(given)})"
    return f'[p for group in {path}.param_groups for p in group["params"]]'
