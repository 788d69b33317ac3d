"""The calls round each step: clearing, clipping, a GradScaler's, and reads of `.grad`."""

from __future__ import annotations

import sys
import traceback
from collections import Counter
from collections.abc import Iterable
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Callable

import torch

from . import graph, private
from .orphans import Orphans
from .stacks import is_user_file

if TYPE_CHECKING:
    from .watcher import Watcher

Wrapper = Callable[..., Any]
#: After this many calls a script has shown its habits, and they pass straight through.
_MOST_CALLS = 4_000
#: Each line's first passes are watched. Later ones are looked at ever more rarely.
_FIRST_PASSES, _SPACING = 6, 1.25
_SCALER: Any = getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler)
_GRAD: Any = torch.Tensor.grad
_is_user_file = cache(is_user_file)


class Protocol:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self.orphans = Orphans(watcher)
        self._calls: list[dict[str, Any]] = []
        self._horizon: int | None = None
        self._optimizers: dict[int, dict[str, Any]] = {}
        self._watched: list[int] = []
        self._reach_tensors: list[int] = []
        self._in_closure: list[int] = []
        self._visits: Counter[int] = Counter()
        self._next_look = 0.0
        self._sees_reads = False
        #: Whether one of these calls is running. The calls that it makes are not the script's.
        self.busy = False

    @property
    def is_idle(self) -> bool:
        return self.busy or (self._horizon is not None and not self._watcher.repairs.calls.wanted)

    def optimizer_made(self, optimizer: torch.optim.Optimizer) -> None:
        watcher, groups = self._watcher, optimizer.param_groups
        number, stack = watcher.ledger.number(optimizer), watcher.stacks.current()
        watcher.repairs.adoption.optimizer_made(optimizer, stack)
        watcher.repairs.calls.optimizer_made(optimizer, number)
        defaults = optimizer.defaults.items()
        self._optimizers[number] = {
            "time": watcher.tick(),
            "stack": stack,
            "groups": [watcher.ledger.keys(group["params"]) for group in groups],
            "inherits_unchanged": watcher.ledger.inherited_unchanged(optimizer),
            "plain_groups": [
                index
                for index, group in enumerate(groups)
                if all(repr(group.get(name)) == repr(value) for name, value in defaults)
            ],
        }

    def after_pass(self, index: int, entry: dict[str, Any], roots: list[torch.Tensor]) -> None:
        if self._watcher.stepping:
            self._in_closure.append(index)
        self._visits[entry["stack"]] += 1
        is_new = self._visits[entry["stack"]] <= _FIRST_PASSES
        watches = is_new and self._watcher.config.get("traced", True)
        if watches or (index >= self._next_look and self._watcher.config.get("traced", True)):
            self._next_look = index * _SPACING
            nodes = graph.walk(map(private.node_of, roots))
            self.orphans.look(index, nodes, entry["call"] == "backward")
            plain = (e for e in graph.leaves(nodes) if not isinstance(e, torch.nn.Parameter))
            if not all(self._watcher.ledger.owners([tensor]) for tensor in plain):
                self._reach_tensors.append(index)
        if watches:
            self._watched.append(index)
        self._see_reads(watches)
        self._watcher.repairs.calls.after("pass", entry["stack"], entry["feeds"])

    def make(self, kind: str, call: Callable[[], Any], optimizers: list[int], **facts: Any) -> Any:
        """Record one of the script's calls, and make it as a reference run wants it made."""
        stack, repairs = self._watcher.stacks.current(), self._watcher.repairs.calls
        self._note(kind, stack, optimizers, facts)
        if repairs.omits(kind, stack):
            return torch.zeros(())  # in place of a clip's norm
        repairs.before(kind, stack, optimizers)
        self.busy = True
        try:
            result = call()
        finally:
            self.busy = False
        repairs.after(kind, stack, optimizers)
        return result

    def export(self) -> dict[str, Any]:
        return self.orphans.export() | {
            "calls": self._calls,
            "horizon": self._horizon,
            "optimizers": list(self._optimizers.items()),
            "watched": self._watched,
            "reach_tensors": self._reach_tensors,
            "in_closure": self._in_closure,
        }

    def _note(self, kind: str, stack: int, optimizers: list[int], facts: dict[str, Any]) -> None:
        if self._horizon is None:
            where = {"time": self._watcher.tick(), "stack": stack}
            self._calls.append(where | facts | {"kind": kind, "optimizers": optimizers})
            if len(self._calls) == _MOST_CALLS:
                self._horizon = where["time"]

    def _see_reads(self, wanted: bool) -> None:
        """A property in front of `Parameter.grad` slows every use, so it is there only briefly."""
        if wanted and not self._sees_reads:
            seen = property(self._read, self._write, _GRAD.__delete__)
            setattr(torch.nn.Parameter, "grad", seen)  # noqa: B010
        elif self._sees_reads and not wanted:
            delattr(torch.nn.Parameter, "grad")
        self._sees_reads = wanted

    def _read(self, parameter: torch.Tensor) -> Any:
        self._note_use("read", parameter)
        return _GRAD.__get__(parameter)

    def _write(self, parameter: torch.Tensor, value: Any) -> None:
        self._note_use("write", parameter)
        _GRAD.__set__(parameter, value)

    def _note_use(self, kind: str, parameter: torch.Tensor) -> None:
        if self.busy or not _is_user_file(sys._getframe(2).f_code.co_filename):
            return
        if kind == "read":
            self.orphans.read.add(id(parameter))
        stack, optimizers = self._watcher.stacks.current(), self._watcher.ledger.owners([parameter])
        # A loop over the parameters is one call.
        for latest in self._calls[-4:]:
            if latest["stack"] == stack and latest["time"] > self._watcher.ledger.passed_at:
                latest["optimizers"] = sorted({*latest["optimizers"], *optimizers})
                return
        self._note(kind, stack, optimizers, {})


def _optimizer_cleared(
    watcher: Watcher, original: Wrapper, optimizer: Any, /, *args: Any, **kwargs: Any
) -> Any:
    call = partial(original, optimizer, *args, **kwargs)
    if watcher.protocol.is_idle:
        return call()
    numbers = watcher.ledger.sharing(optimizer)
    return watcher.protocol.make("clear", call, numbers, by_optimizer=True)


def _group_added(
    watcher: Watcher, original: Wrapper, optimizer: Any, /, *args: Any, **kwargs: Any
) -> None:
    """Another run knows these parameters by their values, so look before a step changes them."""
    original(optimizer, *args, **kwargs)
    if watcher.ledger.sharing(optimizer):  # or else it is still being made
        watcher.ledger.enrol(optimizer)


def _module_cleared(
    watcher: Watcher, original: Wrapper, module: Any, /, *args: Any, **kwargs: Any
) -> Any:
    call = partial(original, module, *args, **kwargs)
    if watcher.protocol.is_idle:
        return call()
    tensors = list(module.parameters())
    watcher.protocol.orphans.handled.update(map(id, tensors))
    return watcher.protocol.make("clear", call, watcher.ledger.owners(tensors))


def _clipped(
    watcher: Watcher, original: Wrapper, /, parameters: Any, *args: Any, **kwargs: Any
) -> Any:
    if watcher.protocol.is_idle or not isinstance(parameters, Iterable):
        return original(parameters, *args, **kwargs)
    tensors = [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
    watcher.protocol.orphans.handled.update(map(id, tensors))
    named = (kwargs.get(name) for name in ("max_norm", "clip_value", "norm_type"))
    numbers = (
        argument for argument in (*args[:2], *named) if isinstance(argument, (int, float, str))
    )
    return watcher.protocol.make(
        "clip",
        # An empty generator is passed on as it is, for torch to warn of.
        partial(original, tensors or parameters, *args, **kwargs),
        watcher.ledger.owners(tensors),
        function=original.__name__,
        parameters=[
            parameter.key
            for parameter in map(watcher.ledger.find, tensors)
            if parameter is not None
        ],
        bounds=[float(number) for number in numbers],
    )


def _scaler_made(
    watcher: Watcher, original: Wrapper, scaler: Any, /, *args: Any, **kwargs: Any
) -> None:
    original(scaler, *args, **kwargs)
    if scaler.is_enabled():
        watcher.repairs.calls.scaler = scaler


def _scaler_called(
    kind: str, watcher: Watcher, original: Wrapper, scaler: Any, /, *args: Any, **kwargs: Any
) -> Any:
    call = partial(original, scaler, *args, **kwargs)
    if watcher.protocol.busy or not scaler.is_enabled():
        return call()
    watcher.repairs.calls.scaler = scaler
    given = [e for e in (*args, *kwargs.values()) if isinstance(e, torch.optim.Optimizer)]
    try:
        if watcher.protocol.is_idle:
            return call()
        return watcher.protocol.make(kind, call, list(map(watcher.ledger.number, given)))
    except (AssertionError, RuntimeError, ValueError) as error:
        raiser, _ = list(traceback.walk_tb(error.__traceback__))[-1]
        if raiser.f_globals.get("__name__") == _SCALER.__module__:
            fault = {"kind": "scaler", "name": kind, "stack": watcher.stacks.current()}
            with private.unobserved():
                watcher.blame.suspect(error, fault | {"origin": _gradient_type(given)})
        raise


def _gradient_type(optimizers: list[torch.optim.Optimizer]) -> str:
    """ "half" if a gradient is in float16, "none" if there is no gradient, and otherwise ""."""
    groups = (group for optimizer in optimizers for group in optimizer.param_groups)
    types = {p.grad.dtype for group in groups for p in group["params"] if p.grad is not None}
    if torch.float16 in types:
        return "half"
    return "" if types else "none"


def _parameter_made(
    watcher: Watcher, original: Wrapper, /, *args: Any, **kwargs: Any
) -> torch.Tensor:
    made: torch.Tensor = original(*args, **kwargs)
    watcher.protocol.orphans.made(made, sys._getframe(2).f_code)
    return made


def _state_loaded(
    watcher: Watcher, original: Wrapper, module: Any, /, *args: Any, **kwargs: Any
) -> Any:
    result = original(module, *args, **kwargs)
    watcher.protocol.orphans.loaded.update(map(id, module.parameters()))
    with private.unobserved():
        watcher.learning.aliases.state_loaded(module, args[0] if args else None)
    return result


#: (owner, name, wrapper) for `hooks` to install.
WRAPPERS: list[tuple[Any, str, Wrapper]] = [
    (torch.optim.Optimizer, "zero_grad", _optimizer_cleared),
    (torch.optim.Optimizer, "add_param_group", _group_added),
    (torch.nn.Module, "zero_grad", _module_cleared),
    (torch.nn.Module, "load_state_dict", _state_loaded),
    (torch.nn.Parameter, "__new__", _parameter_made),
    *(
        (owner, name, _clipped)
        for owner in (torch.nn.utils, torch.nn.utils.clip_grad)
        for name in ("clip_grad_norm_", "clip_grad_value_")
    ),
    (_SCALER, "__init__", _scaler_made),
    (_SCALER, "scale", partial(_scaler_called, "scale")),
    (_SCALER, "unscale_", partial(_scaler_called, "unscale")),
    (_SCALER, "step", partial(_scaler_called, "scaled-step")),
    (_SCALER, "update", partial(_scaler_called, "update")),
]
