"""Make a custom Function keep autograd's contract."""

from collections.abc import Iterator
from itertools import permutations

import libcst as cst

from autofix.flow.case import Case
from autofix.flow.functions import FunctionClass, failing, wrong
from autofix.flow.slice import Slice
from autofix.model.decision import Prediction
from autofix.model.learning import WrongBackward
from autofix.model.reference import Reference
from autofix.source import names, writes
from autofix.source.edit import Edit

#: All that a backward calls if it only hands on autograd's own gradient.
_PLUMBING = """grad backward view reshape view_as reshape_as range len tuple list enumerate zip
    append iter next contiguous enable_grad""".split()


def by_contract(case: Case, part: Slice) -> Iterator[Edit]:
    if function := failing(case):
        edits, title = _BY_PROBLEM[function.facts.problem]
        yield from (edit.named(title) for edit in edits(function))


def true_derivative(case: Case, part: Slice) -> Iterator[Edit]:
    """Each edit must train exactly as the forward does under autograd, so a guess is safe."""
    function = wrong(case, part.observed) if isinstance(part.observed, WrongBackward) else None
    if function is None or function.backward is None:
        return
    title = "the original, with the forward run as a plain function"
    prediction = Prediction(Reference(title, inline=function.facts.name), when="if it should")
    returned = [value for s in function.returns() for value in names.parts(s.value)]
    values = [value for value in returned if names.dotted(value) != "None"]
    factors = {
        f"{name} * ": "apply the chain rule" for name in names.parameters(function.backward)[1:2]
    }
    for prefix, what in (factors | {"-": "turn its sign"}).items():
        for chosen in dict.fromkeys((tuple(values), *((value,) for value in values))):
            edit = Edit(case.code, what).predicting(prediction)
            for value in chosen:
                edit.replace(value, prefix + edit.operand(value))
            yield edit
    for edit in _plain(function):
        yield edit.named("let autograd differentiate the forward").predicting(prediction)


def _needless(function: FunctionClass) -> Iterator[Edit]:
    if function.backward is not None and not _adds_its_own(function, function.backward):
        yield from _plain(function)


def _plain(function: FunctionClass) -> Iterator[Edit]:
    """Keep the class as a home for `apply`, so that no caller has to change."""
    code, forward, backward = function.code, function.forward, function.backward
    if backward is None or not function.inputs or "setup_context" in function.methods:
        return
    colon = code.source(forward).text.index(":", code.span(function.definition.bases[-1].value)[1])
    edit = Edit(code).replace(forward.name, "apply")
    edit.splice(forward, code.span(function.definition.name)[1], colon, "")
    context, first = forward.params.params[:2]
    edit.splice(forward, code.start(context), code.start(first), "")
    for block in code.find(forward, cst.With):
        if len(block.items) == 1 and "enable_grad" in code.text(block.items[0]):
            edit.unwrap(block)
    bookkeeping = [s for s in code.statements(forward) if names.mentions(code, s, function.ctx)]
    yield edit.delete(backward).delete(*bookkeeping)


def _adds_its_own(function: FunctionClass, backward: cst.FunctionDef) -> bool:
    """Such as a reversed or clipped gradient."""
    for node in function.code.walk(backward):
        if isinstance(node, cst.BinaryOperation | cst.UnaryOperation):
            parts = function.code.walk(node)
            on_lists = any(isinstance(part, cst.List | cst.Tuple | cst.Not) for part in parts)
            if not on_lists and not isinstance(getattr(node, "expression", None), cst.BaseNumber):
                return True
    return not set(map(names.callee, function.code.find(backward, cst.Call))) <= set(_PLUMBING)


def _aligned(function: FunctionClass) -> Iterator[Edit]:
    """Return one gradient for each input, if their shapes and names leave one way to deal them."""
    code, facts, returns = function.code, function.facts, function.returns()
    given = [index for index, shape in enumerate(facts.returned) if shape is not None]
    values = names.parts(returns[-1].value) if returns else []
    is_known = len(facts.inputs) == len(facts.needed) and len(values) == len(facts.returned)
    if not is_known or len(given) > 6:
        return

    def is_named(value: cst.BaseExpression, place: int) -> bool:
        return not set(function.inputs[place : place + 1]).isdisjoint(code.text(value).split("_"))

    def merit(places: dict[int, int]) -> tuple[int, ...]:
        exact = sum(facts.returned[i] == facts.inputs[p] for p, i in places.items())
        named = sum(is_named(values[i], p) for p, i in places.items())
        idle = sum(place for place in places if not facts.needed[place])
        return exact, named, list(places) == sorted(places), -idle

    # Each way to deal the gradients out: for an input's place, the gradient's present one.
    orders = permutations(range(len(facts.inputs)), len(given))
    ways = (dict(zip(order, given, strict=True)) for order in orders)
    ways = (way for way in ways if all(p in way for p, need in enumerate(facts.needed) if need))
    fits = [w for w in ways if all(_fits(facts.returned[i], facts.inputs[p]) for p, i in w.items())]
    best, edit = [way for way in fits if merit(way) == max(map(merit, fits))], Edit(code)
    for returned in (statement.value for statement in returns) if len(best) == 1 else ():
        if returned and len(parts := names.parts(returned)) == len(values):
            # A gradient that this run did not need was None, and must keep a place too.
            spare, texts = [part for index, part in enumerate(parts) if index not in given], []
            for place in range(max(len(facts.inputs), len(function.inputs))):
                named = [part for part in spare if is_named(part, place)]
                own = [parts[best[0][place]]] if place in best[0] else named
                texts.append(code.text(own[0], brackets=True) if own else "None")
            edit.replace(returned, ", ".join(texts))
    yield edit


def _fits(gradient: list[int] | None, shape: list[int] | None) -> bool:
    if gradient is None or shape is None or len(gradient) < len(shape):
        return False
    return all(want in (1, have) for want, have in zip(shape[::-1], gradient[::-1], strict=False))


def _dirty(function: FunctionClass) -> Iterator[Edit]:
    code, last = function.code, function.code.body(function.forward)[-1]
    name = names.dotted(names.value_of(last))
    changed = (names.last_name(writes.written(code, s)) for s in code.statements(function.forward))
    if isinstance(last, cst.Return) and name in function.inputs and name in changed:
        yield Edit(code).before(last, [f"{function.ctx}.mark_dirty({name})"])


def _static(function: FunctionClass) -> Iterator[Edit]:
    code, edit, init = function.code, Edit(function.code), function.methods.get("__init__")
    settings = list(init.params.params[1:]) if init else []
    if set(function.methods) - {"__init__", "forward", "backward"}:
        return
    for method in (m for m in (function.forward, function.backward) if m and not m.decorators):
        edit.decorate(method, "staticmethod")
        for name in (word for word in code.find(method, cst.Name) if word.value == "self"):
            edit.replace(name, "ctx")
    if init is not None:
        texts = (code.text(statement).replace("self.", "ctx.") for statement in code.body(init))
        lines = [text for text in texts if "__init__" not in text and text != "pass"]
        edit.delete(init).before(code.after_docstring(function.forward)[0], lines)
    for setting in settings:
        default = f"={code.text(setting.default)}" if setting.default else ""
        edit.append(function.forward.params.params[-1], f", {setting.name.value}{default}")
    for statement in function.returns() if settings else ():
        edit.append(statement.value or statement, ", None" * len(settings))
    for made in function.case.calls({function.facts.name}):
        given = {setting.name.value: setting.default for setting in settings}
        for setting, argument in zip(settings, made.args, strict=False):
            given[(argument.keyword or setting.name).value] = argument.value
        values = "".join(f", {code.text(value) if value else None}" for value in given.values())
        apply, user = f"{code.text(made.func)}.apply", code.parent(made)
        inputs = ", ".join(function.inputs)
        if isinstance(user, cst.Call) and user.func is made:
            arguments = ", ".join(code.text(argument.value) for argument in user.args)
            edit.replace(user, f"{apply}({arguments}{values})")
        else:
            edit.replace(made, f"lambda {inputs}: {apply}({inputs}{values})" if values else apply)
    yield edit


def _attributes(function: FunctionClass) -> Iterator[Edit]:
    code, saves, unpacks = function.code, function.saves(), function.unpacks()
    if len(saves) != 1 or len(unpacks) != 1 or len(names.targets(unpacks[0])) != len(saves[0].args):
        return
    shapes = dict(zip(function.inputs, function.facts.inputs, strict=False))
    values = (code.text(argument.value) for argument in saves[0].args)
    saved = dict(zip(names.assigned(unpacks[0]), values, strict=True))
    sizes = (".shape", ".size()")
    others = [n for n, text in saved.items() if shapes.get(text, 0) is None or text.endswith(sizes)]
    kept = [name for name in saved if name not in others]
    ctx = names.parameters(code.scope(unpacks[0]))[0]
    storing = [f"{function.ctx}.{name} = {saved[name]}" for name in others]
    loading = [f"{name} = {ctx}.{name}" for name in others]
    if kept:
        storing.insert(0, f"{function.ctx}.save_for_backward({', '.join(saved[n] for n in kept)})")
        unpacked = ", ".join(kept) if len(kept) > 1 else f"({kept[0]},)"
        loading.insert(0, f"{unpacked} = {ctx}.saved_tensors")
    if others:
        yield Edit(code).rewrite([code.statement(saves[0])], storing).rewrite(unpacks, loading)


def _unpacked(function: FunctionClass) -> Iterator[Edit]:
    for target in (statement.targets[0].target for statement in function.unpacks()):
        if isinstance(target, cst.Name):
            yield Edit(function.code).replace(target, f"({target.value},)")
    if backward := function.backward:
        missing = function.facts.received + 1 - len(names.parameters(backward))
        # An output that backward ignores must be one that no gradient flows through.
        if 0 < missing <= function.facts.silent_outputs:
            extra = "".join(f", _unused{index or ''}" for index in range(missing))
            yield Edit(function.code).append(backward.params.params[-1], extra)


_BY_PROBLEM = {
    "own-output": (_needless, "let autograd differentiate the forward"),
    "gradients": (_aligned, "return each gradient in its input's place"),
    "instance": (_static, "make it a static Function"),
    "view": (_dirty, "mark the overwritten input"),
    "forward": (_attributes, "keep what is not a tensor on `ctx`"),
    "backward": (_unpacked, "unpack what backward is given"),
}
