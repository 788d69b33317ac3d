"""Edits that let a recomputation see what the forward pass saw."""

from collections.abc import Iterator

import libcst as cst

from autofix.flow.case import Case
from autofix.flow.checkpoints import Function, changed_inputs, checkpoint_call, definition
from autofix.flow.slice import Slice
from autofix.model.checkpoints import Checkpoint
from autofix.source import names
from autofix.source.code import Code
from autofix.source.edit import Edit

_OPTIONS = "use_reentrant preserve_rng_state context_fn determinism_check debug early_stop".split()


def pinned(case: Case, part: Slice) -> Iterator[Edit]:
    code, edit = case.code, Edit(case.code)
    for call, checkpoint in _calls(code, part).items():
        if argument := names.keyword(call, "preserve_rng_state"):
            edit.drop_argument(call, argument)
        function, paths = definition(code, checkpoint), changed_inputs(code, checkpoint)
        if function is not None and paths:
            _pin(edit, call, function, paths)
    yield edit


def called_directly(case: Case, part: Slice) -> Iterator[Edit]:
    code, edit = case.code, Edit(case.code)
    for call in _calls(code, part):
        own = [each for each in call.args if names.dotted(each.keyword) not in _OPTIONS]
        if names.callee(call) == "checkpoint_sequential" or not own or own[0].star:
            return
        arguments = ", ".join(_argument_text(code, each) for each in own[1:])
        edit.replace(call, f"{edit.operand(own[0].value)}({arguments})")
    yield edit


def _calls(code: Code, part: Slice) -> dict[cst.Call, Checkpoint]:
    differing = (checkpoint for checkpoint in part.checkpoints if checkpoint.differs)
    return {call: each for each in differing if (call := checkpoint_call(code, each.stack))}


def _argument_text(code: Code, argument: cst.Arg) -> str:
    start = f"{argument.keyword.value}=" if argument.keyword else argument.star
    return start + code.text(argument.value, brackets=True)


def _pin(edit: Edit, call: cst.Call, function: Function, paths: list[str]) -> None:
    """Make each path a parameter, whose value is taken before the forward pass."""
    code, own = edit.code, function.params
    added = {path: _parameter_name(code, function, path) for path in paths}
    for use in names.uses(code, function.body):
        if isinstance(use, cst.Attribute) and names.dotted(use) in added:
            edit.replace(use, added[names.dotted(use)])
    last = own.star_arg if isinstance(own.star_arg, cst.Param) else [None, *own.params][-1]
    if last is None or own.kwonly_params or own.star_kwarg:
        edit.void()
        return
    end = code.span(last.default or last.annotation or last.name, brackets=True)[1]
    # Defaults are evaluated where a function is made, which suits one that is made for each call.
    if code.scope(function) is code.scope(call) and code.loops(function) == code.loops(call):
        text = "".join(f", {name}={path}" for path, name in added.items())
        edit.splice(function, end, end, text)
    elif isinstance(function, cst.FunctionDef) and not last.star and last.default is None:
        edit.splice(function, end, end, "".join(f", {name}" for name in added.values()))
        _hand_over(edit, call, function, paths)
    else:
        edit.void()


def _parameter_name(code: Code, function: Function, path: str) -> str:
    if "." not in path:
        return path
    taken = {*names.reads(code, function), *(each.name.value for each in function.params.params)}
    name = names.last_name(path)
    return f"current_{name}" if name in taken else name


def _hand_over(edit: Edit, call: cst.Call, function: cst.FunctionDef, paths: list[str]) -> None:
    """Pass the new arguments wherever the function is called or checkpointed."""
    code, name = edit.code, function.name.value
    if names.last_name(call.args[0].value) != name or name == "forward":
        edit.void()  # a layer is called in ways that the source does not show
    is_method = isinstance(code.parent(code.block(function)), cst.ClassDef)
    own_self = function.params.params[0].name.value if is_method else None
    for module in dict.fromkeys(code.source(each).module for each in (call, function)):
        for use in (each for each in names.uses(code, module) if names.last_name(each) == name):
            if use is function.name or isinstance(use, cst.Attribute) != is_method:
                continue
            parent = code.parent(use)
            user = code.parent(parent) if isinstance(parent, cst.Arg) else parent
            if not isinstance(user, cst.Call) or not (
                user.func is use or user.func.deep_equals(call.func)
            ):
                edit.void()
                return
            positional = [each.value for each in user.args if not each.keyword]
            if len(positional) - (user.func is not use) != len(function.params.params) - is_method:
                edit.void()
                return
            owner = code.text(use.value) if isinstance(use, cst.Attribute) else ""
            text = "".join(f", {_as_seen_outside(path, own_self, owner)}" for path in paths)
            end = code.span(positional[-1], brackets=True)[1]
            edit.splice(user, end, end, text)


def _as_seen_outside(path: str, own_self: str | None, owner: str) -> str:
    head, dot, rest = path.partition(".")
    return f"{owner}{dot}{rest}" if head == own_self else path
