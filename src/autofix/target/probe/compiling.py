"""Stand in for `torch.compile`. Compiled code hides its lines, so most runs call it eagerly."""

from __future__ import annotations

import sys
from collections import deque
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Callable, NamedTuple

import torch

from .. import FOLDER
from . import faults, graph, numbering, private

if TYPE_CHECKING:
    from .watcher import Watcher

#: These call `torch.compile` on the script's behalf.
_FORWARDERS = (torch.nn.Module.compile.__code__, torch.compiler.compile.__code__)
_MOST_CALLS = 256


class _Call(NamedTuple):
    """A call of a compiled function: the numbers of its nodes, and those that it left behind."""

    numbers: range
    outputs: list[private.Node]


class Compiling:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._calls: deque[_Call] = deque(maxlen=_MOST_CALLS)
        self.was_asked = False
        self._backends: dict[Callable[..., Any], Callable[..., Any]] = {}

    def compile(self, original: Callable[..., Any], model: Any, options: dict[str, Any]) -> Any:
        watcher = self._watcher
        if options.get("disable"):
            return original(model, **options)
        if _is_called_by_torch():  # such as `torch.cond`, which cannot work without it
            return self._for_an_operator(original, model, options)
        self.was_asked = True
        if model is None:
            return partial(self.compile, original, options=options)
        if watcher.config.get("compiled"):
            return original(model, **self._within_reach(options))
        if not isinstance(model, torch.nn.Module):
            return self._eager(model)
        # A copy of the module gets a new `forward`, so its calls may go unseen.
        watcher.features.add("compile")
        module = private.uncompiled(model)
        module.forward = self._eager(module.forward)
        return module

    def before_pass(self, roots: list[torch.Tensor], entry: dict[str, Any]) -> None:
        """A compiled call is one node, so a pass through any part of it goes through all of it."""
        if not self._calls:
            return
        nodes = graph.walk(map(private.node_of, roots))
        reached = set(map(numbering.known, nodes))
        calls = (call for call in self._calls if not reached.isdisjoint(call.numbers))
        self._check(roots, [node for call in calls for node in call.outputs], entry)

    def _within_reach(self, options: dict[str, Any]) -> dict[str, Any]:
        """Without a C++ compiler, every stage can still run but the last, which builds kernels."""
        if options.get("backend") not in (None, "inductor") or private.can_build_kernels():
            return options
        self._watcher.features.add("no-compiler")
        kept = {name: value for name, value in options.items() if name not in ("mode", "options")}
        return kept | {"backend": "aot_eager"}

    def _for_an_operator(
        self, original: Callable[..., Any], model: Any, options: dict[str, Any]
    ) -> Any:
        """The probe stands aside while it compiles, and sees the graph's run as one operation."""
        backend = options.get("backend")
        if self._watcher.config.get("compiled") or model is None or not callable(backend):
            return original(model, **options)
        # Another backend would make torch compile the operator again at each call.
        if backend not in self._backends:
            self._backends[backend] = partial(self._observed, backend)
        compiled = original(model, **options | {"backend": self._backends[backend]})

        def call(*args: Any, **kwargs: Any) -> Any:
            with self._watcher.paused():
                return compiled(*args, **kwargs)

        return call

    def _observed(self, backend: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """The graph's inputs include the tensors that a branch takes from its closure."""
        watcher, run = self._watcher, backend(*args, **kwargs)

        def call(*inputs: Any) -> Any:
            if watcher.sees_operations and not private.is_compiling():
                return watcher.operations.observe("operator", run, inputs, {})
            return run(*inputs)

        return call

    def _eager(self, function: Callable[..., Any]) -> Callable[..., Any]:
        watcher = self._watcher

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if private.is_compiling():
                return function(*args, **kwargs)
            watcher.features.add("compile")
            first = numbering.upcoming()
            result = function(*args, **kwargs)
            if watcher.is_tracing and watcher.config.get("whole_calls"):
                with private.unobserved():
                    self._note_call(range(first, numbering.upcoming()))
            return result

        return call

    def _note_call(self, numbers: range) -> None:
        """Its outputs are all that outlive it: what it returns, and what it stores anywhere."""
        outputs = [node for node in graph.live_roots() if numbering.known(node) in numbers]
        self._calls.append(_Call(numbers, outputs))
        # The compiler differentiates them at once, whether or not a backward pass follows.
        own = [node for node in graph.walk(outputs) if numbering.known(node) in numbers]
        if any(state == "overwritten" for node in own for _, state in private.spoilt(node)):
            self._check([], outputs, None)

    def _check(
        self, roots: list[torch.Tensor], outputs: list[private.Node], entry: dict[str, Any] | None
    ) -> None:
        if fault := faults.of_outputs(self._watcher, roots, outputs):
            self._watcher.fail(fault | {"stack": self._watcher.stacks.current(), "attempt": entry})


def _is_called_by_torch() -> bool:
    frame = sys._getframe()
    while frame.f_back and (
        frame.f_code.co_filename.startswith(FOLDER) or frame.f_code in _FORWARDERS
    ):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).startswith("torch.")
