"""Watch DistributedDataParallel: which of its parameters get gradients, and how many."""

from __future__ import annotations

import inspect
import os
import traceback
import weakref
from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Any, Callable

import torch

from ..system.origins import is_installed
from . import graph, private
from .stacks import is_user_file

if TYPE_CHECKING:
    from .watcher import Watcher


class _Replica:
    def __init__(self, made: int) -> None:
        self.made = made
        self.hooks: list[Any] = []
        #: Gradients for each parameter since the last forward pass that was to be synchronised.
        self.gradients: Counter[str] = Counter()
        #: The parameters that DDP took as unused in that pass, and so as ready from the start.
        self.written_off: set[str] = set()


class Replicas:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._all: weakref.WeakKeyDictionary[Any, _Replica] = weakref.WeakKeyDictionary()
        self._synchronises = False

    def made(self, model: Any) -> None:
        self._all[model] = _Replica(self._watcher.stacks.current())
        _free_the_group_last(model)

    def forward(self, model: Any, run: Callable[[], Any]) -> Any:
        replica = self._all.get(model)
        if replica is None or not (torch.is_grad_enabled() and model.require_backward_grad_sync):
            return run()
        self._synchronises = True
        averaging = self._watcher.repairs.averaging
        result = averaging.forward(model, run) if averaging else run()
        for hook in replica.hooks:
            hook.remove()
        replica.hooks = []
        if self._watcher.is_tracing:
            with private.unobserved():
                _count_afresh(replica, model, result)
        return result

    def take_synchronised(self) -> bool:
        """Whether any gradients were to be synchronised since this was last asked."""
        answer, self._synchronises = self._synchronises, False
        return answer

    def fault_behind(self, error: BaseException) -> dict[str, Any] | None:
        """For an error of DDP's reducer, which runs in DDP's forward and inside backward."""
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        if not self._all or not frames or not isinstance(error, RuntimeError):
            return None
        raiser = frames[-1].f_globals.get("__name__", "")
        for model, replica in self._all.items():
            counts = replica.gradients
            if not replica.hooks:
                continue
            if frames[-1].f_locals.get("self") is model:
                kind, names = "unreduced", [name for name in _trained(model) if not counts[name]]
            elif raiser.startswith("torch.autograd"):
                kind = "reduced-twice"
                names = [n for n in counts if counts[n] > 1 or n in replica.written_off]
            else:
                continue
            if names:
                return {
                    "kind": kind,
                    "stack": self._watcher.stacks.of_traceback(error.__traceback__),
                    "made": replica.made,
                    "parameters": self._watcher.ledger.keys(
                        map(_trained(model).__getitem__, names)
                    ),
                    "members": [_member(model.module, name, counts[name]) for name in names],
                }
        return None


def _free_the_group_last(model: Any) -> None:
    """Keep the process group until DDP's reducer, and the logger that holds it, are gone.

    Freeing a group waits for Gloo's threads, which may need the GIL to drop the last step. Python
    lets go of the GIL for that and the reducer does not, so the script's end could deadlock.
    """
    for holder in (getattr(model, "reducer", None), model.logger):
        if holder is not None:
            weakref.finalize(holder, lambda group: None, model.process_group).atexit = False


def _trained(model: Any) -> dict[str, torch.Tensor]:
    return {
        name: weight
        for name, weight in model.module.named_parameters()
        if weight.requires_grad and name not in model.parameters_to_ignore
    }


def _count_afresh(replica: _Replica, model: Any, result: Any) -> None:
    def count(name: str, _: torch.Tensor) -> None:
        replica.gradients[name] += 1

    trained = _trained(model)
    replica.gradients = Counter()
    replica.hooks = [
        weight.register_post_accumulate_grad_hook(partial(count, name))
        for name, weight in trained.items()
    ]
    if model.find_unused_parameters:
        outputs = graph.tensors_in(result.values() if isinstance(result, dict) else (result,))
        reached = set(map(id, graph.leaves(graph.walk(map(private.node_of, outputs)))))
        replica.written_off = {
            name for name, weight in trained.items() if id(weight) not in reached
        }


def _member(model: torch.nn.Module, name: str, gradients: int) -> dict[str, Any]:
    found = {"name": name, "gradients": gradients, "unit": "", "owner": "", "attribute": ""}
    holder = model
    for attribute in name.split("."):
        for kind in type(holder).__mro__:
            code = getattr(inspect.unwrap(vars(kind).get("__init__", len)), "__code__", None)
            if code is not None and attribute in code.co_names:
                if is_user_file(code.co_filename) and not is_installed(code.co_filename):
                    unit = os.path.realpath(code.co_filename)
                    found.update(unit=unit, owner=kind.__name__, attribute=attribute)
                    break
        holder = getattr(holder, attribute)
    return found
