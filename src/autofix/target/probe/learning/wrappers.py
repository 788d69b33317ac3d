"""Wrappers for the calls that matter to learning, and that come after tracing has ended."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Callable

import torch
from torch.optim import lr_scheduler

from .. import private

if TYPE_CHECKING:
    from ..watcher import Watcher

Wrapper = Callable[..., Any]


def _mode_set(watcher: Watcher, original: Wrapper, module: Any, /, mode: bool = True) -> Any:
    run = partial(original, module, mode)
    return watcher.learning.modes.switch(module, mode, run) if watcher.learning.is_on else run()


def _dropped_out(watcher: Watcher, original: Wrapper, /, *args: Any, **kwargs: Any) -> Any:
    result = original(*args, **kwargs)
    if len(args) == 3 and args[1] and watcher.learning.is_on:
        watcher.learning.modes.layer_ran(args[2], result)
    return result


def _normalised(watcher: Watcher, original: Wrapper, /, *args: Any, **kwargs: Any) -> Any:
    result = original(*args, **kwargs)
    has_statistics = len(args) > 5 and args[3] is not None
    if has_statistics and watcher.learning.is_on:
        watcher.learning.modes.layer_ran(args[5], result)
    return result


def _rate_stepped(
    watcher: Watcher, original: Wrapper, scheduler: Any, /, *args: Any, **kwargs: Any
) -> Any:
    run = partial(original, scheduler, *args, **kwargs)
    return watcher.learning.schedules.step(scheduler, run) if watcher.learning.is_on else run()


def _sequence_layer_made(
    watcher: Watcher, original: Wrapper, layer: Any, /, *args: Any, **kwargs: Any
) -> None:
    original(layer, *args, **kwargs)
    watcher.learning.mixing.layer_made(layer)


def _state_taken(watcher: Watcher, original: Wrapper, /, *args: Any, **kwargs: Any) -> Any:
    state = original(*args, **kwargs)
    if "destination" not in kwargs:  # which it is given when it calls itself for a layer
        watcher.learning.aliases.state_taken(state)
    return state


_SCHEDULERS = {kind for kind in vars(lr_scheduler).values() if isinstance(kind, type)}
_DROPOUTS = ("dropout", "dropout_", "feature_dropout", "feature_dropout_", "alpha_dropout")
#: (owner, name, wrapper) for `hooks` to install.
WRAPPERS: list[tuple[Any, str, Wrapper]] = [
    (torch.nn.Module, "train", _mode_set),
    (torch.nn.Module, "state_dict", _state_taken),
    (torch.nn.MultiheadAttention, "__init__", _sequence_layer_made),
    (torch.nn.RNNBase, "__init__", _sequence_layer_made),
    (torch, "batch_norm", _normalised),
    *((private.kernels, name, _dropped_out) for name in _DROPOUTS),
    *(
        (kind, "step", _rate_stepped)
        for kind in _SCHEDULERS
        if kind.__module__ == lr_scheduler.__name__ and "step" in vars(kind)
    ),
]
