"""When to trace operations, and when a run has been watched for long enough."""

from __future__ import annotations

import math
import time
from collections import Counter
from typing import Any

#: Passes that are traced at the start, and from the pass that the host is interested in.
_TRACED = 6
#: Tracing costs by the operation. After so many, a first run stops it sooner: once each line has
#: made so many passes. It has no fault to watch yet, and a later one gets a run of its own.
_MANY_OPERATIONS, _PASSES_OF_A_LINE = 2_000, 3
#: Passes that are traced before that one.
_LEAD = 48
#: A step may take this many derivatives. A brief run waits for the step that they go into.
_MOST_DERIVATIVES = 64
#: With passes and operations this slow, in seconds, tracing costs next to nothing.
_HEAVY_PASS, _HEAVY_OPERATION = 0.4, 2e-3
#: A run that is short of time still takes this many steps past that pass, unless they are slow.
_STEPS_PAST_FOCUS, _MOST_SECONDS_PAST_FOCUS = 3, 20.0
#: It also goes on for this long: a script that then ends need not be run again for a longer watch.
_LEAST_SECONDS_PAST_FOCUS = 1.0


class Budget:
    def __init__(self, config: dict[str, Any]) -> None:
        self._passes: float = config.get("passes") or math.inf
        self._seconds: float = config.get("seconds") or math.inf
        self._least: int = config.get("least", 2)
        self._focus: int = config.get("focus", 0)
        self._is_traced: bool = config.get("traced", True)
        self._is_brief: bool = config.get("brief", False)
        self._has_taken_a_derivative = False
        self._began = self._reached_focus = math.inf
        self._steps_past_focus: Counter[int] = Counter()
        self._is_first: bool = config.get("is_first", False)
        self._passes_by_line: Counter[int] = Counter()
        #: Whether more time would have let the run go on.
        self.ran_out_of_time = False

    def start(self, passes: int, stack: int) -> None:
        """A pass begins, after so many others."""
        self._passes_by_line[stack] += 1
        self._began = min(self._began, time.monotonic())
        if passes >= self._focus:
            self._reached_focus = min(self._reached_focus, time.monotonic())

    def stepped(self, optimizer: int, passes: int) -> None:
        self._steps_past_focus[optimizer] += passes > self._focus

    def took_derivative(self) -> None:
        self._has_taken_a_derivative = True

    def _awaits_a_step(self, passes: int) -> bool:
        if not (self._is_brief and self._has_taken_a_derivative):
            return False
        has_stepped = any(self._steps_past_focus.values())
        return not has_stepped and self._focus <= passes < self._focus + _MOST_DERIVATIVES

    def continue_from(self, other: Budget, seconds_parked: float) -> None:
        self._began = other._began + seconds_parked
        self._has_taken_a_derivative = other._has_taken_a_derivative

    def can_begin_at(self, passes: int, was_traced: bool) -> bool:
        """Whether a run that has got so far can still record what this budget is for."""
        is_traced_in_time = was_traced or not self._is_traced or not self.is_near_focus(passes - 1)
        return is_traced_in_time and passes < self._passes

    @property
    def elapsed(self) -> float:
        """Seconds since the first backward pass."""
        return max(0.0, time.monotonic() - self._began)

    def traces(self, passes: int, inner: int, steps: int, operations: int) -> bool:
        """`inner` of the passes ran inside others, and say nothing of how far training is."""
        if self.elapsed > max(_HEAVY_PASS * passes, _HEAVY_OPERATION * operations):
            return True
        if self._is_first and operations > _MANY_OPERATIONS and steps >= _PASSES_OF_A_LINE - 1:
            if min(self._passes_by_line.values()) >= _PASSES_OF_A_LINE:
                return False
        if passes - inner < (5 * _TRACED if steps < 3 else _TRACED):
            return True
        is_in_focus = self._focus - _LEAD <= passes < self._focus + _TRACED - 2
        return is_in_focus or self._awaits_a_step(passes)

    def is_near_focus(self, passes: int) -> bool:
        return passes >= self._focus - _TRACED

    def is_spent(self, passes: int, inner: int) -> bool:
        if passes < self._least:
            return False
        if passes - inner >= self._passes and not self._awaits_a_step(passes):
            return True
        seconds_past_focus = time.monotonic() - self._reached_focus
        is_past_focus = seconds_past_focus > _MOST_SECONDS_PAST_FOCUS or (
            max(self._steps_past_focus.values(), default=0) >= _STEPS_PAST_FOCUS
            and seconds_past_focus > min(self._seconds, _LEAST_SECONDS_PAST_FOCUS)
        )
        self.ran_out_of_time = self.elapsed > self._seconds and is_past_focus
        return self.ran_out_of_time
