"""Bring a Function's use of `ctx` and of its own instance in line with autograd's contract."""

import re
from collections.abc import Iterator

import libcst as cst

from autofix.flow.functions import FunctionClass
from autofix.source import names, writes
from autofix.source.edit import Edit

_SIZE = re.compile(r"\.(shape|size\(\))$")


def dirty(function: FunctionClass) -> Iterator[Edit]:
    last = function.code.body(function.forward)[-1]
    name = names.dotted(names.value_of(last))
    changed = (writes.written(function.code, e) for e in function.code.statements(function.forward))
    if (
        isinstance(last, cst.Return)
        and name in function.inputs
        and name in map(names.last_name, changed)
    ):
        yield Edit(function.case.code).before(last, [f"{function.ctx}.mark_dirty({name})"])


def static(function: FunctionClass) -> Iterator[Edit]:
    code, edit, init = function.code, Edit(function.case.code), function.methods.get("__init__")
    settings = list(init.params.params[1:]) if init else []
    if set(function.methods) - {"__init__", "forward", "backward"}:
        return
    for method in (e for e in (function.forward, function.backward) if e and not e.decorators):
        edit.decorate(method, "staticmethod")
        for name in (each for each in code.find(method, cst.Name) if each.value == "self"):
            edit.replace(name, "ctx")
    if init is not None:
        texts = (code.text(each).replace("self.", "ctx.") for each in code.body(init))
        lines = [each for each in texts if "__init__" not in each and each != "pass"]
        edit.delete(init).before(code.after_docstring(function.forward)[0], lines)
    for each in settings:
        default = f"={code.text(each.default)}" if each.default else ""
        edit.append(function.forward.params.params[-1], f", {each.name.value}{default}")
    for statement in function.returns() if settings else ():
        edit.append(statement.value or statement, ", None" * len(settings))
    for call in function.case.calls({function.facts.name}):
        _applied(function, edit, call, settings)
    yield edit


def _applied(
    function: FunctionClass, edit: Edit, made: cst.Call, settings: list[cst.Param]
) -> None:
    code, user = function.code, function.code.parent(made)
    given = {each.name.value: each.default for each in settings}
    for setting, argument in zip(settings, made.args, strict=False):
        given[(argument.keyword or setting.name).value] = argument.value
    values = [code.text(each) if each else "None" for each in given.values()]
    apply, inputs = f"{code.text(made.func)}.apply", ", ".join(function.inputs)
    if isinstance(user, cst.Call) and user.func is made:
        arguments = [code.text(each.value) for each in user.args]
        edit.replace(user, f"{apply}({', '.join([*arguments, *values])})")
    else:
        with_settings = f"lambda {inputs}: {apply}({inputs}, {', '.join(values)})"
        edit.replace(made, with_settings if values else apply)


def attributes(function: FunctionClass) -> Iterator[Edit]:
    code, saves, unpacks = function.code, function.saves(), function.unpacks()
    if len(saves) != 1 or len(unpacks) != 1 or len(names.targets(unpacks[0])) != len(saves[0].args):
        return
    shapes = dict(zip(function.inputs, function.facts.inputs, strict=False))
    pairs = zip(names.targets(unpacks[0]), saves[0].args, strict=True)
    saved = {code.text(target): code.text(argument.value) for target, argument in pairs}
    others = [
        n for n, value in saved.items() if shapes.get(value, []) is None or _SIZE.search(value)
    ]
    kept, ctx = [n for n in saved if n not in others], names.parameters(code.scope(unpacks[0]))[0]
    storing = [f"{function.ctx}.{name} = {saved[name]}" for name in others]
    loading = [f"{name} = {ctx}.{name}" for name in others]
    if kept:
        storing.insert(0, f"{function.ctx}.save_for_backward({', '.join(saved[n] for n in kept)})")
        listed = ", ".join(kept) if len(kept) > 1 else f"({kept[0]},)"
        loading.insert(0, f"{listed} = {ctx}.saved_tensors")
    if others:
        yield (
            Edit(function.case.code)
            .rewrite([code.statement(saves[0])], storing)
            .rewrite(unpacks, loading)
        )


def unpacked(function: FunctionClass) -> Iterator[Edit]:
    backward = function.backward
    for statement in function.unpacks():
        if isinstance(target := statement.targets[0].target, cst.Name):
            yield Edit(function.case.code).replace(target, f"({target.value},)")
    missing = function.facts.received + 1 - len(names.parameters(backward)) if backward else 0
    # An output that backward ignores must be one that no gradient flows through.
    if backward and 0 < missing <= function.facts.silent_outputs:
        extra = "".join(f", _unused{index or ''}" for index in range(missing))
        yield Edit(function.case.code).append(backward.params.params[-1], extra)
