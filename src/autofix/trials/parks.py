"""The first run's parked copies, as the host sees them. `target.launch.parker` makes them."""

import contextlib
import socket
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from autofix.model.trace import Trace
from autofix.target.launch.host import socket_in
from autofix.trials.launcher import Keeper, keeper_through


@dataclass
class Horizon:
    """How far back the faults so far reach. A repair or a close look must begin before that."""

    #: When the oldest node of a failing graph was made, if one had nodes.
    time: int | None = None
    #: After this many passes, no failing graph had been begun.
    passes: int | None = None
    #: The lines that made the tensors at fault.
    lines: list[tuple[str, int]] = field(default_factory=list)

    def extend_to(self, trace: Trace) -> None:
        fault = trace.fault or trace.hidden
        if fault is None:
            return
        passes = [fault.passes - 2] if self.passes is None else [fault.passes - 2, self.passes]
        times = [node.time for node in fault.nodes if node.number is not None]
        if times and trace.traced_to_the_end:
            self.time = min(times if self.time is None else [*times, self.time])
            passes.append(sum(made.time < min(times) for made in trace.passes) - 1)
        self.passes = max(0, min(passes))
        cuts = (trace.cuts[number].stack for number in fault.origins if number >= 0)
        stacks = (stack for stack in (fault.made, *fault.lineage, *cuts) if stack)
        self.lines += [(stack[-1].unit, stack[-1].line) for stack in stacks]

    def to_json(self) -> dict[str, Any]:
        return {"time": self.time, "passes": self.passes or 0, "lines": sorted(set(self.lines))}


@dataclass(frozen=True)
class Park:
    folder: str
    #: How long the script had run, how many backward passes it had made, and what it had printed.
    seconds: float
    passes: int
    stdout: str
    #: Whether other processes had run its code.
    had_helpers: bool

    def launch(self) -> Keeper | None:
        """A keeper that waits for its request; None if the copy is gone."""
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
            with socket_in(self.folder) as address:
                connection.connect(address)
            return keeper_through(connection)
        return None


class Parks:
    """They live for as long as the first run's keeper is kept on the line."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._keeper: Keeper | None = None
        self.latest_first: list[Park] = []
        #: The files that are not on the disk as the first run had them.
        self.edited: list[Path] = []
        #: Why there is no later copy than the latest, if that is known.
        self.hazard = ""
        #: The crashes that a cold run has shown to be the script's own, and not a fork's doing.
        self.seen_cold: set[str] = set()

    def take_over(self, keeper: Keeper, account: dict[str, Any], edited: Iterable[str]) -> None:
        self.close()
        with self._lock:
            self._keeper, self.hazard = keeper, account["hazard"]
            self.latest_first = [Park(**park) for park in reversed(account["parks"])]
            self.edited = list(map(Path, edited))
            self.seen_cold = set()

    def give_up(self, park: Park, reason: str) -> None:
        """And the later ones, which have all that this one had."""
        self.latest_first = [other for other in self.latest_first if other.seconds < park.seconds]
        self.hazard = reason

    def close(self) -> None:
        """Returns once their processes and files are gone."""
        with self._lock:
            keeper, self._keeper = self._keeper, None
            self.latest_first, self.edited, self.hazard = [], [], ""
        if keeper is not None:
            keeper.close()
