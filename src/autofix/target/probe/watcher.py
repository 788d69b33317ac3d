"""One run's record of backward passes and steps."""

from __future__ import annotations

import gc
import itertools
import threading
import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, Callable, NoReturn

import torch

from . import faults, graph, holders, measures, non_finite, numbering, private, switches
from .blaming import Blame
from .budget import Budget
from .callbacks import Callbacks
from .catching import Catching
from .checkpoints import Checkpoints
from .compiling import Compiling
from .coverage import Coverage
from .cuts import Cuts
from .feeding import Feeding
from .functions import Functions
from .history import History
from .learning import Learning
from .ledger import Ledger
from .loaders import Loaders
from .operations import Operations
from .outputs import Outputs
from .precision import Precision
from .protocol import Protocol
from .reading import Readings
from .replicas import Replicas
from .sightings import Sightings
from .stacks import Stacks
from .steps import Steps

if TYPE_CHECKING:
    from ..repairs.semantics import Repairs

_WITH_INNER_PASSES = 2


class Watcher:
    """`config` is made by `autofix.trials.runs.Trials`."""

    def __init__(
        self,
        config: dict[str, Any],
        stop: Callable[[dict[str, Any]], NoReturn],
        repairs: type[Repairs],
        trains: Callable[[], None],
    ) -> None:
        self.config, self._stop, self._trains = config, stop, trains
        self.has_trained = False
        self.protocol, self.readings = Protocol(self), Readings()
        self.stacks, self.ledger = Stacks(), Ledger(self.protocol.orphans.rank, self.readings)
        self.cuts = Cuts(self.stacks, self.ledger)
        self.feeding, self._precision = Feeding(self.readings), Precision()
        self.operations = Operations(self)
        self.functions, self.blame = Functions(self), Blame(self)
        self.checkpoints, self.replicas = Checkpoints(self), Replicas(self)
        self.compiling, self._catching = Compiling(self), Catching(self)
        self.repairs = repairs(self, config.get("repairs", {}))
        #: Whether every operation is recorded now. It is slow, so the budget chooses the passes.
        self.is_tracing: bool = config.get("traced", True)
        self.retired = False
        self.lock = threading.Lock()
        self.loaders, self._callbacks = Loaders(self.readings), Callbacks()
        self.stepping, self.only_updates = 0, False
        self.features: set[str] = set()
        #: Where optimizers were made.
        self.built: set[int] = set()
        self.history, self.budget = History(self), Budget(config)
        self.holders: deque[list[dict[str, Any]]] = deque(maxlen=20)
        #: For each parameter, the first sequence number after it last moved.
        self.stepped: dict[str, int] = {}
        self._passes: list[dict[str, Any]] = []
        self._steps = Steps(self)
        #: How many of the passes are derivatives that a custom backward or a hook took.
        self._inner = 0
        self._outer_with_inner: set[int] = set()
        self._clock, self._retains = itertools.count(1), False
        self._thread = threading.local()
        self._is_postponed = False
        self.learning = Learning(self)
        gc.freeze()
        self.now = 0
        #: When Python's or NumPy's generator shuffled or picked, while operations were traced.
        self.draws: dict[str, deque[int]] = {k: deque(maxlen=256) for k in ("shuffles", "picks")}
        self.has_always_traced = self.is_tracing
        self.enter_thread()
        self._look_as_asked()

    def resume(self, config: dict[str, Any], seconds_parked: float) -> None:
        """Go on in a copy of this process with another watch, if `resuming` allows it."""
        saw_operations, first_repairs, first_budget = (
            self.sees_operations,
            self.repairs,
            self.budget,
        )
        self.config, self.budget = config, Budget(config)
        self.budget.continue_from(first_budget, seconds_parked)
        self.repairs = type(first_repairs)(self, config.get("repairs", {}))
        self.repairs.calls.scaler = first_repairs.calls.scaler
        for optimizer, number in self.ledger.optimizers():
            self.repairs.calls.optimizer_made(optimizer, number)
        self._decide_on_tracing()
        self.repairs.enter_thread()
        if self.sees_operations and not saw_operations:
            private.insert_mode(self.operations, 0)
        elif not self.sees_operations:
            private.remove_mode(self.operations)
        self._look_as_asked()

    def _look_as_asked(self) -> None:
        self.loaders.cuts_epochs = bool(self.config.get("short_epochs"))
        detailed = self.config.get("sightings")
        self._sightings = None if detailed is None else Sightings(self, detailed)
        files = self.config.get("outputs")
        self.outputs = None if files is None else Outputs(self, files)
        self._coverage = Coverage(self.config.get("statements", []), lambda: len(self._passes))

    @property
    def is_busy(self) -> bool:
        """Whether this thread is inside a backward pass or a step."""
        return bool(self.stepping) or getattr(self._thread, "within", None) is not None

    @property
    def sees_operations(self) -> bool:
        """Whether the function mode has anything to do."""
        return not self.retired and (self.is_tracing or self.repairs.per_operation)

    @property
    def pass_count(self) -> int:
        return len(self._passes)

    @property
    def step_count(self) -> int:
        return len(self._steps.records)

    @property
    def epsilon(self) -> float:
        return self._precision.epsilon(self.operations.types | self.ledger.types)

    def tick(self) -> int:
        self.now = next(self._clock)
        return self.now

    def enter_thread(self) -> None:
        if not self.retired:
            self.repairs.enter_thread()
        if self.sees_operations:
            private.insert_mode(self.operations, private.mode_count())

    def note_training(self) -> None:
        self.has_trained = True
        self._trains()

    def stop_if_spent(self) -> None:
        if self._steps.disagrees or self.budget.is_spent(len(self._passes), self._inner):
            self._stop(self._trace(None))

    def retire(self) -> None:
        self.retired = True
        self._callbacks.stop()
        private.remove_mode(self.operations)

    def forked(self) -> None:
        """Start afresh in a forked child that trains for itself."""
        self._passes = []
        self._steps.forget()
        self.history, self._inner = History(self), 0

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.learning.modes.stop_following()
        traced, position = self.sees_operations, private.remove_mode(self.operations)
        try:
            yield
        finally:
            if self.sees_operations and (position >= 0 or not traced):
                private.remove_mode(self.operations)  # an inner pause may have put it back
                private.insert_mode(self.operations, max(position, 0))

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """Watch a custom backward, which may recompute a checkpointed forward."""
        if self.sees_operations:
            private.insert_mode(self.operations, 0)
        try:
            yield
        finally:
            private.remove_mode(self.operations)

    def forward_began(self) -> bool:
        if torch.is_grad_enabled():
            self._note_holders()
        return torch.is_grad_enabled()

    def backward(self, original: Callable[..., Any], arguments: dict[str, Any]) -> Any:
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
                entry = self._before_pass(roots, arguments)
            elif subject == "outputs":
                entry = self._before_inner_pass(roots, arguments)
            if outer is not None and entry is None and self._retains:
                self.history.add_nested(self._passes, roots)
        self._thread.within = private.running_pass()
        try:
            result = self.repairs.lenient(roots, arguments)
            if result is None:
                # On a device's own thread, the script's frames would be missing from every stack.
                with torch.autograd.set_multithreading_enabled(False):
                    result = self.repairs.run_pass(original, roots, arguments)
        except Exception as error:
            with private.unobserved():
                self.blame.backward_failed(roots, arguments, error, entry)
            raise
        finally:
            self._thread.within = outer
        if entry is not None:
            with private.unobserved():
                self._after_pass(entry, roots, arguments, result)
        return result

    def before_step(self, optimizer: torch.optim.Optimizer, has_closure: bool) -> None:
        """A home-made step that is given a closure may call it with recording off."""
        self.note_training()
        self.stepping += 1
        is_torchs = type(optimizer).__module__.startswith("torch.")
        self.only_updates = is_torchs or not has_closure
        if self.stepping == 1:
            with private.unobserved():
                self._is_postponed = self.repairs.postpones(optimizer)
                if self.repairs.hold is not None:
                    self.repairs.hold.before_step(optimizer, has_closure)
                if self.learning.is_on:
                    self.learning.updates.before_step(optimizer)

    def after_step(self, optimizer: torch.optim.Optimizer) -> None:
        self.stepping -= 1
        if self.stepping:
            return
        self.only_updates = False
        self._callbacks.stop()
        with private.unobserved():
            if self.repairs.hold is not None:
                self.repairs.hold.after_step()
            # A GradScaler calls a fused step off from inside.
            if self._is_postponed or getattr(optimizer, "found_inf", False):
                return
            step = self._steps.taken(optimizer)
            self.repairs.stepped(list(step["gradients"]))
            self.learning.stepped(step)
            if self.outputs is not None:
                self.outputs.stepped(optimizer, step["optimizer"])
            if self.is_tracing:
                self._note_holders()

    def fail(self, fault: faults.Fault) -> NoReturn:
        self._stop(self._trace(fault))

    def end(self, error: BaseException | None) -> dict[str, Any]:
        self.retire()
        fault = None
        if isinstance(error, Exception):
            fault = self.blame.fault_behind(error)
            if fault is None and non_finite.may_have_raised(self):
                self.features.add("nan")
            if private.spoilt_state(error):
                self.features.add("spoilt")
        elif not self._passes:
            fault = self.blame.suspected
        return self._trace(fault, error)

    def _before_pass(self, roots: list[torch.Tensor], arguments: dict[str, Any]) -> dict[str, Any]:
        self._callbacks.stop()
        self.note_training()
        self._steps.note_moves(self._passes[-1] if self._passes else None)
        self.stop_if_spent()
        self.loaders.passed()
        if self.outputs is not None:
            self.outputs.before_pass()
        entry = self._entry(roots, arguments)
        self.budget.start(len(self._passes), entry["stack"])
        self._precision.before_pass(entry["stack"], roots)
        if not self.ledger.has_optimizer:
            self.ledger.keys(graph.leaves(graph.walk(map(private.node_of, roots))))
            self.ledger.moved()
        self.ledger.before_pass(entry["time"])
        if self.is_tracing:
            self._note_holders()
            self.compiling.before_pass(roots, entry)
        self.learning.before_pass(entry, roots)
        return entry

    def _before_inner_pass(
        self, roots: list[torch.Tensor], arguments: dict[str, Any]
    ) -> dict[str, Any] | None:
        """An adjoint solver takes thousands, so only those of its first passes are recorded."""
        entry = self._entry(roots, arguments) | {"is_inner": True}
        self._outer_with_inner.add(len(self._passes) - self._inner)
        return entry if len(self._outer_with_inner) <= _WITH_INNER_PASSES else None

    def _entry(self, roots: list[torch.Tensor], arguments: dict[str, Any]) -> dict[str, Any]:
        """The record of a pass as the script asks for it. Repairs then change its arguments."""
        entry: dict[str, Any] = {
            "time": self.tick(),
            "stack": self.stacks.current(),
            "call": "backward" if "tensors" in arguments else "grad",
            "retains": bool(arguments.get("retain_graph")),
            "creates": bool(arguments.get("create_graph")),
            "loss": None,
            "is_number": all(root.numel() == 1 for root in roots),
        }
        measures.note_loss(entry, roots, self.readings)
        if self.repairs.hold:
            measures.note_draws(entry, self.readings)
        self.repairs.backward(entry["stack"], arguments)
        return entry

    def _after_pass(
        self,
        entry: dict[str, Any],
        roots: list[torch.Tensor],
        arguments: dict[str, Any],
        result: Any,
    ) -> None:
        is_inner = entry.get("is_inner", False)
        index, results = len(self._passes), list(graph.tensors_in((result,)))
        if self.repairs.averaging is not None and entry["call"] == "backward":
            self.repairs.averaging.after_pass()
        entry["feeds"] = [] if is_inner else self.ledger.after_pass(index, results)
        self._inner += is_inner
        self._retains |= entry["retains"] and not entry["creates"]
        self._passes.append(entry)
        self.feeding.passes = index + 1
        if self.is_tracing or self._retains or self.repairs.needs_graphs:
            self.history.add(
                self._passes, roots, list(graph.tensors_in((arguments.get("inputs"),)))
            )
        if entry["call"] == "grad":
            if not is_inner:
                self.budget.took_derivative()
            given = result if isinstance(result, tuple) else ()
            entry["unused"] = [
                place for place, derivative in enumerate(given) if derivative is None
            ]
            if self.is_tracing:
                self.operations.note("grad", numbering.claim(map(private.node_of, results)))
                origins = self.cuts.add("grad", "grad", [], frozenset())
                for derivative in results:
                    if not derivative.requires_grad:
                        self.cuts.mark(derivative, origins)
        else:
            if self.is_tracing and entry["creates"]:
                filled = (e.grad for e in self.ledger.every_tensor() if e.grad is not None)
                self.operations.note("grad", numbering.claim(map(private.node_of, filled)))
            self.cuts.next_pass(entry["stack"])
        if not is_inner:
            self._decide_on_tracing()
            self.operations.after_pass(self.is_tracing)
            self.protocol.after_pass(index, entry, roots)
            if index == 0:
                self._callbacks.start(self.stacks.user_frames())

    def _decide_on_tracing(self) -> None:
        wanted = self.config.get("traced", True) and self.budget.traces(
            len(self._passes), self._inner, len(self._steps.records), len(self.operations.log)
        )
        if wanted and not self.is_tracing:
            # Otherwise the next operation would be taken as the maker of these nodes.
            numbering.claim(graph.live_nodes())
        self.is_tracing = wanted
        self.has_always_traced &= wanted

    def _note_holders(self) -> None:
        if self.budget.is_near_focus(len(self._passes)):
            found = map(holders.describe, holders.find(self.stacks.user_frames()))
            where = {"time": self.tick(), "stack": self.stacks.current()}
            self.holders.append([holder | where for holder in found if holder is not None])

    def _trace(
        self, fault: faults.Fault | None, error: BaseException | None = None
    ) -> dict[str, Any]:
        with private.unobserved():
            with suppress(RuntimeError):  # after a device-side assertion, every CUDA call fails
                self.readings.catch_up()
            if self.retired and error is None:
                self._steps.note_moves(self._passes[-1] if self._passes else None)
            if fault is not None:
                fault.setdefault("passes", len(self._passes))
                self.ledger.models.look(self.stacks.user_frames())
                raised = traceback.walk_tb(error.__traceback__ if error else None)
                unwound = [frame for frame, _ in raised]
                fault["evaluating"] = self.learning.modes.left_in_evaluation()
                fault["switches"] = switches.find(unwound or self.stacks.user_frames())
            protocol = self.protocol.export()
        return {
            **self.stacks.export(),
            **self._steps.export(),
            "protocol": protocol,
            "learning": self.learning.export(),
            "frozen": sum(self.ledger.models.frozen.values()),
            "passes": self._passes,
            "parameters": self.ledger.export(),
            "cuts": self.cuts.records,
            "losses": sorted(self.cuts.losses),
            "batches": list(self.loaders.batches),
            "digests": self.loaders.digests,
            "in_first_epoch": self.loaders.in_first_epoch,
            "epsilon": self.epsilon,
            "not_run": sorted(self._coverage.missing),
            "covered_at": self._coverage.covered_at,
            **{name: list(times) for name, times in self.draws.items()},
            "sightings": self._sightings.export() if self._sightings else [],
            "outputs": self.outputs and self.outputs.export(),
            "seconds": self.budget.elapsed,
            "ran_out_of_time": self.budget.ran_out_of_time,
            "thread_failed": self.blame.thread_failed_at,
            "callbacks": self._callbacks.found,
            "built": sorted(self.built),
            "random": sorted(self.operations.random),
            "features": sorted(self.features),
            "traced_to_the_end": self.is_tracing,
            "fault": fault,
            "caught": self._catching.export(),
            "hidden": self.history.hidden,
            "checkpoints": list(self.checkpoints.records.values()),
            "non_finite": self.repairs.examiner and self.repairs.examiner.found,
        }
