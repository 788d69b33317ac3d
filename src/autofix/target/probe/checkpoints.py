"""Watch `torch.utils.checkpoint`: whether it builds a graph, and recomputes what it computed."""

from __future__ import annotations

import inspect
import math
import os
import traceback
from contextlib import suppress
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Callable

import torch
import torch.utils.checkpoint

from . import graph, private
from .reading import Readings

if TYPE_CHECKING:
    from .watcher import Watcher

#: The keywords that are checkpoint's own, and not the function's.
_OPTIONS = {*inspect.signature(torch.utils.checkpoint.checkpoint).parameters, "preserve_rng_state"}
#: Kernels may round differently when no graph is built, but by less than this.
_ROUNDING = 1e-3
_PLAIN = (bool, int, float, str, type(None))


class Checkpoints:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self.records: dict[int, dict[str, Any]] = {}

    def call(
        self, checkpoint: Callable[..., Any], /, function: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        options = {name: kwargs.pop(name) for name in _OPTIONS & kwargs.keys()}
        if function is None and not args:
            checkpoint(**options, **kwargs)  # before torch 2.14 it is no decorator, and raises
            return partial(self._decorate, checkpoint, options)

        def run(function: Any, **options: Any) -> Any:
            return checkpoint(function, *args, **kwargs, **options)

        return self._watch(run, options, function, args, kwargs)

    def _decorate(
        self, checkpoint: Callable[..., Any], options: dict[str, Any], function: Any
    ) -> Callable[..., Any]:
        @wraps(checkpoint(**options)(function))
        def checkpointed(*args: Any, **kwargs: Any) -> Any:
            def run(function: Any, **options: Any) -> Any:
                return checkpoint(**options)(function)(*args, **kwargs)

            return self._watch(run, options, function, args, kwargs)

        return checkpointed

    def _watch(
        self,
        run: Callable[..., Any],
        options: dict[str, Any],
        function: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        """`run` checkpoints a function, with options, on these arguments."""
        wanted = self._watcher.repairs.wanted
        record = None
        if self._watcher.is_tracing and torch.is_grad_enabled():
            record = self._record(options.get("use_reentrant") is not False, args)
        if "no_checkpoints" in wanted:
            result = function(*args, **kwargs)
        elif "compare_recomputed" in wanted and record is not None:
            if "early_stop" in _OPTIONS:
                options = options | {"early_stop": False}
            with torch.utils.checkpoint.set_checkpoint_early_stop(False):
                result = run(_Compared(function, record, self._watcher.readings), **options)
        else:
            result = run(function, **options)
        if record is not None:
            record["has_graph"] |= any(output.requires_grad for output in _tensors(result))
        return result

    def _record(self, is_reentrant: bool, args: tuple[Any, ...]) -> dict[str, Any]:
        stack = self._watcher.stacks.current()
        record = self.records.setdefault(
            stack,
            {"stack": stack, "is_reentrant": is_reentrant, "is_cut_off": False, "has_graph": False}
            | {"differs": False, "changed": [], "unit": "", "line": 0},
        )
        if is_reentrant and not any(tensor.requires_grad for tensor in graph.tensors_in(args, 0)):
            record["is_cut_off"] = True
        return record


def fault_behind(watcher: Watcher, error: BaseException) -> dict[str, Any] | None:
    """For an error that a recomputation raised, or torch's check of one."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    modules = [frame.f_globals.get("__name__") for frame in frames]
    if "torch.autograd" in modules:
        if "torch.utils.checkpoint" in modules[modules.index("torch.autograd") :]:
            return {"kind": "recomputed", "stack": watcher.stacks.of_traceback(error.__traceback__)}
    return None


class _Compared:
    """A checkpointed function that compares each later call with its first."""

    def __init__(self, function: Any, record: dict[str, Any], readings: Readings) -> None:
        self._function, self._record, self._readings = function, record, readings
        self._variables = _variables(function)
        self._first: list[list[float] | None] | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        now = _variables(self._function)
        try:
            result = self._function(*args, **kwargs)
        except Exception:
            self._note_difference(now)
            raise
        with private.unobserved():
            values = self._readings.sketches(out for out in _tensors(result) if out.numel())
        if self._first is None:
            self._first = values
        elif len(values) != len(self._first) or not all(map(_agree, values, self._first)):
            self._note_difference(now)
        return result

    def _note_difference(self, now: dict[str, Any]) -> None:
        before = self._variables.items()
        changed = [path for path, value in before if not _is_same(value, now.get(path))]
        self._record["differs"] = True
        self._record["changed"] = list(dict.fromkeys([*self._record["changed"], *changed]))
        code = getattr(_plain_function(self._function), "__code__", None)
        if code is not None:
            self._record.update(unit=os.path.realpath(code.co_filename), line=code.co_firstlineno)


def _tensors(result: Any) -> list[torch.Tensor]:
    return list(graph.tensors_in(result.values() if isinstance(result, dict) else (result,)))


def _agree(ours: list[float] | None, theirs: list[float] | None) -> bool:
    if ours is None or theirs is None:
        return ours is theirs
    return math.dist(ours, theirs) <= _ROUNDING * max(ours[0], theirs[0])


def _is_same(old: Any, new: Any) -> bool:
    return old is new or (isinstance(old, _PLAIN) and isinstance(new, _PLAIN) and old == new)


def _plain_function(function: Any) -> Any:
    return function.forward if isinstance(function, torch.nn.Module) else function


def _variables(function: Any) -> dict[str, Any]:
    """What a function can read besides its arguments, by the paths that it would spell."""
    function = _plain_function(function)
    code = getattr(function, "__code__", None)
    if code is None:
        return {}
    found = {
        name: function.__globals__[name] for name in code.co_names & function.__globals__.keys()
    }
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # not assigned yet
            found[name] = cell.cell_contents
    if inspect.ismethod(function) and code.co_argcount:
        found[code.co_varnames[0]] = function.__self__
    pending = [(path, value, 0) for path, value in found.items()]
    for path, value, depth in pending:
        found[path] = value
        if isinstance(value, torch.nn.Module):
            members = private.module_members(value) | {"training": value.training}
        elif inspect.ismodule(value) or callable(value):
            members = {}
        else:
            members = getattr(value, "__dict__", {})
        if depth < 3:
            pending += [(f"{path}.{name}", member, depth + 1) for name, member in members.items()]
    return found
