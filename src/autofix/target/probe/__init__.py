"""Watch one run of a training script and describe it as JSON (see `autofix.model.trace`)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable, NoReturn

from ..system import stack_size
from . import hooks, threads
from .seeding import seed_everything
from .watcher import Watcher

if TYPE_CHECKING:
    from ..repairs.semantics import Repairs


def prepare() -> None:
    """Wrap torch's entry points, before any library keeps a reference to the bare ones."""
    hooks.install()


def begin(
    config: dict[str, Any],
    stop: Callable[[dict[str, Any]], NoReturn],
    repairs: type[Repairs],
    trains: Callable[[], None],
) -> Watcher:
    """Start watching. `stop` is called with the trace at the first fault or at the budget.

    `trains` is called before each backward pass and step, and in the first forward pass.
    """
    prepare()
    stack_size.deepen()
    seed_everything(pin=bool(config.get("pin_seeds")))
    watcher = Watcher(config, stop, repairs, trains)
    hooks.activate(watcher)
    threads.follow(watcher.enter_thread, watcher.blame.thread_failed)
    return watcher


def resume(watcher: Watcher, config: dict[str, Any], seconds_parked: float) -> None:
    """Go on watching in a copy of the process, for another trial."""
    watcher.resume(config, seconds_parked)
    hooks.activate(watcher)
