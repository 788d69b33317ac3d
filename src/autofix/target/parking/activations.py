"""What the points call. Once a call is taken over, a point runs the rest of the edited block.

The old code then only unwinds: it leaves its `with` and `try` statements, and goes round its loops.
"""

from __future__ import annotations

import builtins
import enum
import sys
import weakref
from collections.abc import Callable
from types import CellType
from typing import TYPE_CHECKING, Any

from .points import ACTIVATIONS, Point

if TYPE_CHECKING:
    from .units import Unit


class Flow(enum.Enum):
    """How the rest of a block ended."""

    ONWARD = enum.auto()
    BREAK = enum.auto()
    CONTINUE = enum.auto()
    RETURN = enum.auto()


class Activation:
    """One call of a function that has points, or the run of a main script."""

    def __init__(self, owner: Activations, unit: int, variables: Any) -> None:
        self._owner, self.unit = owner, unit
        self._passed = owner.units[unit].passed if unit < len(owner.units) else set()
        frame = sys._getframe(2)
        self.code, self.globals = frame.f_code, frame.f_globals
        #: A function's variables; None for a script.
        self.cells: dict[str, CellType] | None = None
        if variables is not None:
            self.cells = dict(zip(variables.__code__.co_freevars, variables.__closure__ or ()))
        #: Once it is taken over: runs the edited block from a point on.
        self.run_rest: Callable[[Activation, Point], Any] | None = None
        self.result: Any = None
        self._flow = Flow.ONWARD
        self._is_skipping = self._has_begun = False

    def reaches(self, point: Point) -> bool:
        """Whether the old statement is to run."""
        if self.run_rest is None:
            self._owner.at_point()  # It may return in another process, and taken over.
        if self.run_rest is None:
            self._passed.add(point)
            return True
        if not self._is_skipping:
            self._flow, self._has_begun = Flow.ONWARD, False
            value = self.run_rest(self, point)
            if value is not self:
                self._flow, self.result = Flow.RETURN, value
            self._is_skipping = True
        return False

    def ends(self, point: Point) -> None:
        self.reaches(point)
        self._is_skipping = self._flow is not Flow.ONWARD

    def leaves_loop(self) -> bool:
        flow = self._flow
        if flow in (Flow.BREAK, Flow.CONTINUE):
            self._flow, self._is_skipping = Flow.ONWARD, False
        return flow in (Flow.BREAK, Flow.RETURN)

    # The rest of a block runs inside `while run.once(): ...; run.falls_through(); break`.
    def once(self) -> bool:
        self._flow = Flow.CONTINUE if self._has_begun else Flow.BREAK
        self._has_begun = True
        return self._flow is Flow.BREAK

    def falls_through(self) -> None:
        self._flow = Flow.ONWARD


class Activations:
    """Every process of a trial has one, since a function with points may be pickled and sent."""

    def __init__(self) -> None:
        self.units: list[Unit] = []
        self.at_point: Callable[[], None] = lambda: None
        self.running: weakref.WeakSet[Activation] = weakref.WeakSet()
        self._of_modules: dict[int, Activation] = {}
        vars(builtins)[ACTIVATIONS] = self

    def enter(self, unit: int, variables: Callable[[], object]) -> Activation:
        activation = Activation(self, unit, variables)
        self.running.add(activation)
        return activation

    def takes(self, unit: int, branch: Point) -> None:
        if unit < len(self.units):
            self.units[unit].passed.add(branch)

    def of_module(self, unit: int) -> Activation:
        if unit not in self._of_modules:
            self._of_modules[unit] = Activation(self, unit, None)
            self.running.add(self._of_modules[unit])
        return self._of_modules[unit]
