"""What a run shows of learning: facts, with no verdict. A number that is not finite is None."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ModuleVitals:
    name: str
    #: The norms of its gradient, and of the change that the step made to its weights.
    gradient: float | None = None
    update: float | None = None


@dataclass(frozen=True, kw_only=True)
class Reach:
    module: str
    #: The norm of the gradient that the term gives it, where that was measured.
    gradient: float | None = None


@dataclass(frozen=True, kw_only=True)
class TermVitals:
    """One of the values that a loss adds up."""

    expression: str
    path: str
    cell: int | None = None
    line: int
    reaches: tuple[Reach, ...] = ()


@dataclass(frozen=True, kw_only=True)
class LoopVitals:
    """The steps of one optimizer."""

    #: Its class, or "by hand".
    optimizer: str
    steps_taken: int
    first_loss: float | None = None
    last_loss: float | None = None
    #: (step, loss) at up to 100 evenly spaced steps.
    losses: tuple[tuple[int, float], ...] = ()
    #: The largest of its groups' learning rates.
    first_rate: float | None = None
    last_rate: float | None = None
    #: The step at which the modules were measured.
    measured_at: int = 0
    modules: tuple[ModuleVitals, ...] = ()
    #: Empty for a loss of one term.
    terms: tuple[TermVitals, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Vitals:
    #: Numbers of weights: those that are optimized and need a gradient, and those that need none.
    trainable: int = 0
    frozen: int = 0
    loops: tuple[LoopVitals, ...] = ()
    #: Torch's own, each after the place that led to it.
    warnings: tuple[str, ...] = ()
