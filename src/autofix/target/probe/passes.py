"""The record of a run's backward passes, and all that is done just before and after each."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Callable

import torch

from . import graph, measures, numbering, private

if TYPE_CHECKING:
    from .watcher import Watcher

_WITH_INNER_PASSES = 2


class Passes:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self.records: list[dict[str, Any]] = []
        #: How many of them are derivatives that a custom backward or a hook took.
        self.inner = 0
        self._outer_with_inner: set[int] = set()
        #: Whether any has kept its graph.
        self._retains = False
        self._thread = threading.local()

    @property
    def is_running(self) -> bool:
        """Whether this thread is inside one."""
        return getattr(self._thread, "within", None) is not None

    def forget(self) -> None:
        self.records, self.inner = [], 0

    def run(self, original: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        watcher = self._watcher
        outer = getattr(self._thread, "within", None)
        # A default device or a tensor subclass hands the call back to `torch.autograd`.
        if outer == private.running_pass():
            return original(**arguments)
        subject = "tensors" if "tensors" in arguments else "outputs"
        for name in (subject, "inputs"):
            if isinstance(arguments.get(name), Iterator):
                arguments[name] = tuple(arguments[name])
        roots = list(graph.tensors_in((arguments[subject],)))
        entry = None
        with private.unobserved():
            if outer is None:
                entry = self._before(roots, arguments)
            elif subject == "outputs":
                entry = self._before_inner(roots, arguments)
            if outer is not None and entry is None and self._retains:
                watcher.history.add_nested(self.records, roots)
        self._thread.within = private.running_pass()
        try:
            result = watcher.repairs.lenient(roots, arguments)
            if result is None:
                # On a device's own thread, the script's frames would be missing from every stack.
                with torch.autograd.set_multithreading_enabled(False):
                    result = watcher.repairs.run_pass(original, roots, arguments)
        except Exception as error:
            with private.unobserved():
                watcher.blame.backward_failed(roots, arguments, error, entry)
            raise
        finally:
            self._thread.within = outer
        if entry is not None:
            with private.unobserved():
                self._after(entry, roots, arguments, result)
        return result

    def _before(self, roots: list[torch.Tensor], arguments: dict[str, Any]) -> dict[str, Any]:
        watcher = self._watcher
        watcher.callbacks.stop()
        watcher.note_training()
        watcher.steps.note_moves(self.records[-1] if self.records else None)
        watcher.stop_if_spent()
        watcher.loaders.passed()
        if watcher.outputs is not None:
            watcher.outputs.before_pass()
        entry = self._entry(roots, arguments)
        watcher.budget.start(len(self.records), entry["stack"])
        watcher.precision.before_pass(entry["stack"], roots)
        if not watcher.ledger.has_optimizer:
            watcher.ledger.keys(graph.leaves(graph.walk(map(private.node_of, roots))))
            watcher.ledger.moved()
        watcher.ledger.before_pass(entry["time"])
        if watcher.is_tracing:
            watcher.note_holders()
            watcher.compiling.before_pass(roots, entry)
        watcher.learning.before_pass(entry, roots)
        return entry

    def _before_inner(
        self, roots: list[torch.Tensor], arguments: dict[str, Any]
    ) -> dict[str, Any] | None:
        """An adjoint solver takes thousands, so only those of its first passes are recorded."""
        entry = self._entry(roots, arguments) | {"is_inner": True}
        self._outer_with_inner.add(len(self.records) - self.inner)
        return entry if len(self._outer_with_inner) <= _WITH_INNER_PASSES else None

    def _entry(self, roots: list[torch.Tensor], arguments: dict[str, Any]) -> dict[str, Any]:
        """The record of a pass as the script asks for it. Repairs then change its arguments."""
        watcher = self._watcher
        entry: dict[str, Any] = {
            "time": watcher.tick(),
            "stack": watcher.stacks.current(),
            "call": "backward" if "tensors" in arguments else "grad",
            "retains": bool(arguments.get("retain_graph")),
            "creates": bool(arguments.get("create_graph")),
            "loss": None,
            "is_number": all(root.numel() == 1 for root in roots),
        }
        measures.note_loss(entry, roots, watcher.readings)
        if watcher.repairs.hold:
            measures.note_draws(entry, watcher.readings)
        watcher.repairs.backward(entry["stack"], arguments)
        return entry

    def _after(
        self,
        entry: dict[str, Any],
        roots: list[torch.Tensor],
        arguments: dict[str, Any],
        result: Any,
    ) -> None:
        watcher = self._watcher
        is_inner = entry.get("is_inner", False)
        index, results = len(self.records), list(graph.tensors_in((result,)))
        if watcher.repairs.averaging is not None and entry["call"] == "backward":
            watcher.repairs.averaging.after_pass()
        entry["feeds"] = [] if is_inner else watcher.ledger.after_pass(index, results)
        self.inner += is_inner
        self._retains |= entry["retains"] and not entry["creates"]
        self.records.append(entry)
        watcher.feeding.passes = index + 1
        if watcher.is_tracing or self._retains or watcher.repairs.needs_graphs:
            watcher.history.add(
                self.records, roots, list(graph.tensors_in((arguments.get("inputs"),)))
            )
        if entry["call"] == "grad":
            if not is_inner:
                watcher.budget.took_derivative()
            given = result if isinstance(result, tuple) else ()
            entry["unused"] = [
                place for place, derivative in enumerate(given) if derivative is None
            ]
            if watcher.is_tracing:
                watcher.operations.note("grad", numbering.claim(map(private.node_of, results)))
                origins = watcher.cuts.add("grad", "grad", [], frozenset())
                for derivative in results:
                    if not derivative.requires_grad:
                        watcher.cuts.mark(derivative, origins)
        else:
            if watcher.is_tracing and entry["creates"]:
                filled = (e.grad for e in watcher.ledger.every_tensor() if e.grad is not None)
                watcher.operations.note("grad", numbering.claim(map(private.node_of, filled)))
            watcher.cuts.next_pass(entry["stack"])
        if not is_inner:
            watcher.decide_on_tracing()
            watcher.operations.after_pass(watcher.is_tracing)
            watcher.protocol.after_pass(index, entry, roots)
            if index == 0:
                watcher.callbacks.start(watcher.stacks.user_frames())
