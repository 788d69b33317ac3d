"""Take out an activation that is applied twice, or let a gradient through one that has none."""

from collections.abc import Iterator

import libcst as cst

from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.model.decision import Prediction
from autofix.model.learning import Squashing, Zeroing
from autofix.source import names, writes
from autofix.source.code import Code, Node
from autofix.source.edit import Edit


def applied_once(case: Case, part: Slice) -> Iterator[Edit]:
    """Leave the first one out; or keep it for its other readers, and undo it for the loss."""
    found, code = part.observed, case.code
    if not isinstance(found, Squashing):
        return
    dropped = Prediction(variant="dropped", when="if they should")
    for edit in _without_the_first(case, found):
        yield edit.named(f"leave the {found.first} out").predicting(dropped)
    given = _input(code, code.innermost(found.stack), found.name)
    if given is not None:
        edit = Edit(code, f"undo the {found.first} for the loss alone")
        # A probability may round to 0 or 1, where its logarithm has no slope.
        undo = ".logit(1e-7)" if found.first == "sigmoid" else ".clamp_min(1e-30).log()"
        when = "if they should go on getting probabilities"
        yield edit.suffix(given, undo).predicting(Prediction(variant="undone", when=when))


def _without_the_first(case: Case, found: Squashing) -> Iterator[Edit]:
    code, call = case.code, case.code.innermost(found.made)
    layer = found.first.capitalize()
    for made in (made for made in case.calls({layer}) if names.dotted(made.func) != layer.lower()):
        holder = code.parent(made)
        owner = code.parent(holder) if holder else None
        if isinstance(holder, cst.Arg) and isinstance(owner, cst.Call) and owner.args[-1] is holder:
            if len(owner.args) > 1:
                yield Edit(code).drop_argument(owner, holder)
        elif isinstance(holder, cst.Element):
            yield Edit(code).replace(made, f"{code.text(made.func).removesuffix(layer)}Identity()")
    given = _input(code, call, found.first)
    if call is not None and given is not None:
        statement, edit = code.statement(call), Edit(code)
        is_whole = names.value_of(statement) is call
        if is_whole and names.assigned(statement) == [code.text(given)]:
            yield edit.delete(statement)
        else:
            yield edit.replace(call, code.text(given) if is_whole else edit.operand(given))


def straight_through(case: Case, part: Slice) -> Iterator[Edit]:
    found, code = part.observed, case.code
    if not isinstance(found, Zeroing) or not found.is_flat:
        return
    call = code.innermost(found.stack)
    given = _input(code, call, found.name)
    if call is None or given is None or found.name == "div":
        return
    edit, statement = Edit(code), code.statement(call)
    name = names.dotted(given)
    if not name:  # it must not be computed twice
        if any(isinstance(outer, cst.BaseComp | cst.Lambda) for outer in code.ancestors(call)):
            return
        name = names.unused_name(code, call, ["smooth"])
        edit.before(statement, [f"{name} = {code.text(given, brackets=True)}"])
    text = f"{name} + ({code.respelled(call, {given: name})} - {name}).detach()"
    edit.replace(call, text if names.value_of(statement) is call else f"({text})")
    yield edit.predicting(Prediction(when="if what comes before it is to train"))


def through_a_choice(case: Case, part: Slice) -> Iterator[Edit]:
    """`(x > 0.5).float()`, or the one-hot of `x.argmax()`, keeps its value and gets a slope."""
    code = case.code
    cuts = (cut for route in part.routes for cut in route if cut.kind == "discrete")
    for cut in cuts if case.trace.fault is None else ():
        choice, sign = code.innermost(cut.stack), "+"
        given = _input(code, choice, cut.name)
        if isinstance(choice, cst.Comparison):
            is_falling = isinstance(
                choice.comparisons[0].operator, cst.LessThan | cst.LessThanEqual
            )
            given, sign = choice.left, "-" if is_falling else "+"
        if choice is None or not (soft := names.dotted(given)):
            continue
        # Which call round it has the shape of the input again, only a run can tell.
        statement = code.statement(choice)
        calls = (n for n in code.ancestors(choice) if isinstance(n, cst.Call))
        for hard in [call for call in calls if code.contains(statement, call)][:3][::-1]:
            text = f"{code.text(hard)} {sign} ({soft} - {soft}.detach())"
            edit = Edit(code).replace(
                hard, text if names.value_of(statement) is hard else f"({text})"
            )
            yield edit.predicting(Prediction(needs=frozenset(cut.parameters), overrides=True))


def _input(code: Code, call: Node | None, operation: str) -> cst.BaseExpression | None:
    """`x` in `x.softmax(1)`, `torch.softmax(x, 1)` and `layer(x)`."""
    if not isinstance(call, cst.Call):
        return None
    owner = names.receiver(call)
    first = call.args[0].value if call.args and not call.args[0].keyword else None
    takes_an_axis = first is None or isinstance(first, cst.BaseNumber | cst.UnaryOperation)
    if owner and names.callee(call) == operation and not writes.is_function(code, owner):
        return owner if takes_an_axis else first
    return first
