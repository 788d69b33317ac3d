"""Let a checkpoint's recomputation see what the forward pass saw."""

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
        if function and paths:
            _pin(edit, call, function, paths)
    yield edit


def called_directly(case: Case, part: Slice) -> Iterator[Edit]:
    code, edit = case.code, Edit(case.code)
    for call in _calls(code, part):
        own = [argument for argument in call.args if names.dotted(argument.keyword) not in _OPTIONS]
        if names.callee(call) == "checkpoint_sequential" or not own or own[0].star:
            return
        arguments = ", ".join(code.text(argument).rstrip(", \n") for argument in own[1:])
        edit.replace(call, f"{edit.operand(own[0].value)}({arguments})")
    yield edit


def _calls(code: Code, part: Slice) -> dict[cst.Call, Checkpoint]:
    differing = (checkpoint for checkpoint in part.checkpoints if checkpoint.differs)
    return {call: made for made in differing if (call := checkpoint_call(code, made.stack))}


def _pin(edit: Edit, call: cst.Call, function: Function, paths: list[str]) -> Edit:
    """Make each path a parameter, whose value is taken before the forward pass."""
    code, own = edit.code, function.params
    taken = {*names.reads(code, function), *(param.name.value for param in own.params)}
    added = {path: names.last_name(path) for path in paths}
    added |= {path: f"current_{n}" for path, n in added.items() if n != path and n in taken}
    for use in names.uses(code, function.body):
        if isinstance(use, cst.Attribute) and names.dotted(use) in added:
            edit.replace(use, added[names.dotted(use)])
    last = own.star_arg if isinstance(own.star_arg, cst.Param) else [None, *own.params][-1]
    if last is None or own.kwonly_params or own.star_kwarg:
        return edit.void()
    end = last.default or last.annotation or last.name
    # Defaults are evaluated where a function is made, which suits one that is made for each call.
    if code.scope(function) is code.scope(call) and code.loops(function) == code.loops(call):
        return edit.append(end, "".join(f", {name}={path}" for path, name in added.items()))
    name = function.name.value if isinstance(function, cst.FunctionDef) else ""
    # A layer is called in ways that the source does not show.
    is_named = name != "forward" and name == names.last_name(call.args[0].value)
    if last.star or last.default or not is_named:
        return edit.void()
    is_method = isinstance(code.parent(code.parent(function) or function), cst.ClassDef)
    for use in names.uses(code, code.source(function).module):
        if names.last_name(use) == name and code.parent(use) is not function:
            parent = code.parent(use)
            user = code.parent(parent) if isinstance(parent, cst.Arg) else parent
            given = [a.value for a in getattr(user, "args", ()) if not a.keyword]
            if len(given) - (user is not parent) != len(own.params) - is_method:
                return edit.void()
            owner = code.text(use.value) if isinstance(use, cst.Attribute) else "self"
            edit.append(given[-1], "".join(f", {p}".replace(" self.", f" {owner}.") for p in paths))
    return edit.append(end, "".join(f", {name}" for name in added.values()))
