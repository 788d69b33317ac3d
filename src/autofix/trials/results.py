"""A run that has been made, and the requests that it answers."""

from dataclasses import dataclass

from autofix.model.trace import Trace
from autofix.trials.outcome import Outcome


@dataclass(frozen=True, eq=False)
class Result:
    outcome: Outcome
    trace: Trace
    #: The seconds of training that it was given, and the gradients that it was to give up without.
    seconds: float
    expected: tuple[float, ...]
    #: Whether it is the script as it was given, which the other runs resume from.
    is_first: bool

    def serves(self, seconds: float, expected: tuple[float, ...]) -> bool:
        if self.trace.gave_up and expected != self.expected:
            return False
        return not self.trace.ran_out_of_time or seconds <= max(self.seconds, self.trace.seconds)
