"""What a trial's watch needs of the past, if it is to begin in the middle of another run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from . import graph
from .budget import Budget

if TYPE_CHECKING:
    from .watcher import Watcher

#: These repairs would have changed passes that raised nothing, or count passes from the first.
_FROM_THE_FIRST_PASS = frozenset(
    "hold adopt examine inline no_checkpoints compare_recomputed absorb check_functions".split()
)


class Requirements:
    """`horizon` is the host's `trials.parks.Horizon`: how far back the faults so far reach."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._has_a_graph = bool(graph.live_roots())

    def unmet(self, config: dict[str, Any], horizon: dict[str, Any]) -> str:
        """Why the watch cannot begin here; "" if it can."""
        watcher, repairs = self._watcher, config.get("repairs", {})
        if bool(config.get("pin_seeds")) != bool(watcher.config.get("pin_seeds")):
            return "the script's seeds must be replaced"
        if config.get("compiled") and watcher.compiling.was_asked:
            return "`torch.compile` had been called"
        if config.get("unscripted") and "script" in watcher.features:
            return "TorchScript had been used"
        if config.get("short_epochs") and watcher.loaders.has_fetched:
            return "a DataLoader had been read"
        if "register" in repairs and watcher.protocol.orphans.any_were_made:
            return "the model had been built"
        if watcher.pass_count:
            if not _FROM_THE_FIRST_PASS.isdisjoint(repairs):
                return "training had begun"
            if not Budget(config).can_begin_at(watcher.pass_count, watcher.has_always_traced):
                return "training had gone past the steps to watch"
        looks_into_graphs = repairs.keys() - {"hold"} or config.get("sightings") is not None
        if (looks_into_graphs or config.get("whole_calls")) and not self._is_before(horizon):
            return "the graph at fault had been begun"
        return ""

    def lines_that_must_not_have_run(
        self, config: dict[str, Any], horizon: dict[str, Any]
    ) -> list[tuple[str, int]]:
        lines = [(unit, first) for unit, first, _ in config.get("statements", ())]
        for places in config.get("repairs", {}).values():
            if isinstance(places, list):
                stacks = (place[0] for place in places if isinstance(place, list))
                lines += [(stack[-1][0], stack[-1][1]) for stack in stacks if stack]
        if config.get("sightings") is not None:
            lines += [(unit, line) for unit, line in horizon["lines"]]
        return lines

    def _is_before(self, horizon: dict[str, Any]) -> bool:
        watcher = self._watcher
        if watcher.pass_count:
            return bool(watcher.pass_count <= horizon["passes"])
        is_earlier = horizon["time"] is not None and watcher.now < horizon["time"]
        return is_earlier or not self._has_a_graph
