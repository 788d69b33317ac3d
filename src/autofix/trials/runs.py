"""Runs of the script under the probe. Each distinct run is made once."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from autofix.model import loading, trace
from autofix.model.reference import UNCHANGED, Reference
from autofix.options import Options
from autofix.source.project import Project
from autofix.trials.outcome import Outcome
from autofix.trials.parks import Horizon
from autofix.trials.results import Result
from autofix.trials.runner import Runner
from autofix.trials.trial import Habits, Trial

#: Seconds of training: for the long watch, and for a screen. A screen also goes three steps past
#: the fault, however slow they are; a small script ends within it, and so runs only once.
SECONDS, SECONDS_TO_SCREEN = 20.0, 1.0
#: For the run with short epochs that follows a patch's long watch.
_SECONDS_FOR_EPOCHS = 3.0
#: How many passes a brief run goes on for after the fault.
_BRIEF = 6
_PINNED = "the script's own seeds were replaced by constants"
#: A unit, and the first and last line of a statement in it.
Lines = tuple[str, int, int]


@dataclass(frozen=True)
class Watch:
    """What to ask of the probe."""

    #: The pass at which a fault was met. Tracing is on round it, and the run goes on well past it.
    since: int = 0
    repairs: Reference = UNCHANGED
    #: Seconds of training, if fewer than the long watch's.
    seconds: float | None = None
    #: Stop soon after that pass.
    brief: bool = False
    #: Whether operations are traced at all. A reference needs only its steps.
    traced: bool = True
    #: Put the weights back after each step.
    held: bool = False
    #: Cut each DataLoader to a few batches.
    short_epochs: bool = False
    #: Record each expression's value: in these files.
    sightings: tuple[str, ...] | None = None
    #: Record what the script leaves behind, and what the expressions of these files hand out.
    outputs: tuple[str, ...] | None = None
    #: With the weights held, also move them a little at each step, alike in every run.
    nudged: bool = False
    #: Watch with no budget.
    unlimited: bool = False
    unscripted: bool = False
    compiled: bool = False
    #: Run eagerly, but fail as a compiled function does, which differentiates all its outputs.
    whole_calls: bool = False
    #: Statements of which to report those that never run.
    statements: tuple[Lines, ...] = ()
    #: The size of the gradient at each step. The run gives up once it is clearly another.
    expected: tuple[float, ...] = field(default=(), compare=False)
    #: Another run with the same settings, to learn how much runs differ by themselves.
    again: bool = False


@dataclass(frozen=True, eq=False)
class Run:
    project: Project
    watch: Watch
    outcome: Outcome
    trace: trace.Trace


class Trials:
    def __init__(self, runner: Runner, options: Options, progress: Callable[[str], None]) -> None:
        self._runner, self._options, self.progress = runner, options, progress
        self._started: dict[tuple[Any, float | None], Trial] = {}
        self._runs: dict[tuple[Result, float | None], Run] = {}
        self._horizon = Horizon()
        #: How far into the script the earliest run so far began, other than the first.
        self._repeats_from = math.inf
        #: Whether the script's own seeds are replaced by constants.
        self.pins_seeds = False

    @property
    def count(self) -> int:
        return len({result for result, _ in self._runs})

    @property
    def runs(self) -> list[Run]:
        return list(self._runs.values())

    @property
    def habits(self) -> Habits:
        return self._runner.habits

    @property
    def parallel(self) -> int:
        return self._runner.parallel

    @property
    def any_ran_out_of_time(self) -> bool:
        """If none did, a longer watch would show nothing new."""
        return any(run.trace.ran_out_of_time for run in self.runs)

    def prefetch(self, project: Project, watch: Watch) -> None:
        """Start a run that will be needed, if it can go on beside the next one."""
        if len(self._started) + 1 < self.parallel:
            self.start(project, watch)

    def start(self, project: Project, watch: Watch, is_first: bool = False) -> None:
        key = self._key(project, watch), watch.seconds
        if key in self._started or self.known(project, watch):
            return
        while len(self._started) >= self.parallel:
            oldest = next(iter(self._started))
            self._started.pop(oldest).cancel()
        self._started[key] = self._runner.start(
            project.files(),
            self._config(watch) | {"is_first": is_first},
            as_given=is_first,
            parks=is_first,
            begins_by=self._repeats_from if watch.again else math.inf,
            horizon=self._horizon,
        )

    def run(self, project: Project, watch: Watch, is_first: bool = False) -> Run:
        if run := self.known(project, watch):
            return run
        key = self._key(project, watch)
        self.start(project, watch, is_first)
        outcome = self._started[key, watch.seconds].result()
        del self._started[key, watch.seconds]
        reason = re.sub(r"\x1b\[[\d;]*m", "", outcome.reason).rstrip(". ")
        seen = loading.load(outcome.trace) if outcome.trace else trace.Trace()
        seen = replace(seen, ended=outcome.ended, reason=reason, stdout=outcome.stdout)
        notes = (*outcome.notes, _PINNED) if self.pins_seeds else outcome.notes
        outcome = replace(outcome, trace=None, reason=reason, notes=notes)
        result = Result(outcome, seen, self._seconds(watch), watch.expected, is_first)
        self._runner.results.setdefault(key, []).append(result)
        if watch.statements and seen.clean and not seen.not_run:
            # A verified patch is the reference for any other that should train like it.
            as_reference = self._key(project, replace(watch, statements=(), traced=False))
            self._runner.results.setdefault(as_reference, []).append(result)
        return self._as_run(result, project, watch)

    def start_first(self, project: Project) -> None:
        self.start(project, Watch(unlimited=self._options.until_error), is_first=True)

    def first(self, project: Project) -> Run:
        """The script as it was given."""
        return self.run(project, Watch(unlimited=self._options.until_error), is_first=True)

    def known(self, project: Project, watch: Watch) -> Run | None:
        """The run, if it has been made already, or one that went at least as far."""
        for result in self._runner.results.get(self._key(project, watch), ()):
            if result.serves(self._seconds(watch), watch.expected):
                return self._as_run(result, project, watch)
        return None

    def repeat(self, run: Run) -> Run:
        """Of its first steps."""
        return self.run(run.project, replace(run.watch, seconds=SECONDS_TO_SCREEN, again=True))

    def _as_run(self, result: Result, project: Project, watch: Watch) -> Run:
        if (result, watch.seconds) not in self._runs:
            self._runs[result, watch.seconds] = Run(project, watch, result.outcome, result.trace)
            if not result.is_first and not watch.again:
                self._repeats_from = min(self._repeats_from, result.outcome.resumed_at)
            if not watch.repairs.to_json():
                self._horizon.extend_to(result.trace)
        return self._runs[result, watch.seconds]

    def examine(self, run: Run) -> Run:
        """A run of the same source that shows its fault closely; the run itself if it has none."""
        run = self._closer(run)
        if run.trace.clean and (located := self._where_compiled_fails(run)):
            return located
        if run.trace.clean and not run.trace.finished and run.trace.in_first_epoch:
            is_whole_watch = run.watch.seconds is None and not run.trace.gave_up
            if is_whole_watch and not run.watch.short_epochs and not self._options.steps:
                self.progress("running again with short epochs, to reach what follows them")
                seconds = _SECONDS_FOR_EPOCHS if run.watch.statements else None
                short = self._closer(
                    self.run(run.project, Watch(seconds=seconds, short_epochs=True))
                )
                return short if short.trace.fault else run
        return run

    def compiled(self, run: Run) -> Run | None:
        """The same source with `torch.compile` on, as its author runs it; None if it has none."""
        if "compile" not in run.trace.features:
            return None
        since, seconds, unlimited = run.watch.since, run.watch.seconds, run.watch.unlimited
        as_run = Watch(since, seconds=seconds, traced=False, compiled=True, unlimited=unlimited)
        if not self.known(run.project, as_run):
            self.progress("running with torch.compile on")
        return self.run(run.project, as_run)

    def _where_compiled_fails(self, run: Run) -> Run | None:
        """An eager run that shows the lines of a fault which only the compiled script meets."""
        compiled = None if run.trace.gave_up else self.compiled(run)
        if compiled is None or not compiled.trace.met_a_spoilt_graph:
            return None
        since = len(compiled.trace.passes)
        located = self.run(run.project, Watch(since, brief=True, whole_calls=True))
        if located.trace.fault is None:
            return None
        return replace(located, trace=replace(located.trace, reason=compiled.trace.failure))

    def _closer(self, run: Run) -> Run:
        """The same run again, if it failed where operations were not being traced."""
        watch, seen = replace(run.watch, statements=()), run.trace
        unseen = "script" in seen.features and not seen.clean and not watch.unscripted
        if unseen:
            watch = replace(watch, unscripted=True)
        if seen.thread_failed is not None:
            watch, unseen = replace(watch, since=seen.thread_failed), True
        elif not seen.traced_to_the_end and (seen.fault or seen.ended == "crashed"):
            watch, unseen = replace(watch, since=len(seen.passes)), True
        if not unseen:
            return run
        self.progress("running again, to watch the failing step closely")
        again = self.run(run.project, watch)
        return again if again.trace.fault else run

    def _key(self, project: Project, watch: Watch) -> Any:
        """Runs with one key differ only in how far they go."""
        config = self._config(watch) | {"seconds": None, "expected": None}
        # A repeat shows nothing of the part of the script that it was spared.
        repeats_from = self._repeats_from if watch.again else None
        return tuple(project.files().items()), json.dumps(config), repeats_from

    def _seconds(self, watch: Watch) -> float:
        if watch.seconds is not None:
            return watch.seconds
        has_no_budget = (self._options.steps or watch.unlimited) and not watch.brief
        return math.inf if has_no_budget else SECONDS

    def _config(self, watch: Watch) -> dict[str, Any]:
        steps, seconds = self._options.steps, self._seconds(watch)
        # Faults in the first passes share one setting, and so one reference run.
        since = max(watch.since, 2)
        passes, hold = None, "nudged" if watch.nudged else "still"
        if watch.brief:
            passes = since + _BRIEF
        elif steps:
            passes = max(steps, since + _BRIEF) if watch.since > 2 else steps
        return {
            "passes": passes,
            "brief": watch.brief,
            "seconds": seconds if math.isfinite(seconds) else None,
            "least": since + 2 if watch.statements or watch.since or not steps else 1,
            "focus": since,
            "repairs": watch.repairs.to_json() | ({"hold": hold} if watch.held else {}),
            "outputs": watch.outputs,
            "sightings": watch.sightings,
            "traced": watch.traced,
            "short_epochs": watch.short_epochs,
            "unscripted": watch.unscripted,
            "compiled": watch.compiled,
            "whole_calls": watch.whole_calls,
            "statements": watch.statements,
            "expected": watch.expected,
            "pin_seeds": self.pins_seeds,
        }
