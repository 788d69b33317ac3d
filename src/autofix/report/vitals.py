"""The vitals in words: a line for each optimizer, and the details for formats that have room."""

from collections.abc import Iterator

from autofix.model.vitals import LoopVitals, ModuleVitals, Reach, Vitals
from autofix.report.wording import count

_MOST_LINES = 2


def brief(vitals: Vitals) -> list[str]:
    lines = [_summary(loop) for loop in vitals.loops[:_MOST_LINES]]
    if more := vitals.loops[_MOST_LINES:]:
        lines[-1] += f"; and {count(len(more), 'more optimizer')}"
    if lines:
        lines[0] += f"; {_weights(vitals)}"
    return lines


def details(vitals: Vitals) -> Iterator[str]:
    if vitals.loops:
        yield _weights(vitals)
    for loop in vitals.loops:
        yield _summary(loop)
        if loop.modules:
            modules = "; ".join(map(_module, loop.modules))
            yield f"norms at step {loop.measured_at}: {modules}"
        for term in loop.terms:
            cell = "" if term.cell is None else f" cell {term.cell}"
            reached = ", ".join(map(_reach, term.reaches)) or "none of these modules"
            yield f"the term `{term.expression}` ({term.path}{cell}:{term.line}) reaches {reached}"


def warnings(vitals: Vitals) -> list[str]:
    return [f"torch warns: {warning}" for warning in vitals.warnings]


def _weights(vitals: Vitals) -> str:
    frozen = f", {vitals.frozen:,} frozen" if vitals.frozen else ""
    return f"{vitals.trainable:,} trainable weights{frozen}"


def _summary(loop: LoopVitals) -> str:
    parts = [f"{loop.optimizer}, {count(loop.steps_taken, 'step')}"]
    parts.append(f"loss {from_to(loop.first_loss, loop.last_loss)}")
    if loop.first_rate is not None:
        parts.append(f"rate {from_to(loop.first_rate, loop.last_rate)}")
    idle = [module.name for module in loop.modules if module.gradient == 0]
    if idle:
        others = f" and {len(idle) - 1} more" if idle[1:] else ""
        parts.append(f"zero gradient in `{idle[0]}`{others} at step {loop.measured_at}")
    return ", ".join(parts)


def from_to(first: float | None, last: float | None) -> str:
    return number(first) if first == last else f"{number(first)} to {number(last)}"


def _module(module: ModuleVitals) -> str:
    update = "" if module.update is None else f", update {number(module.update)}"
    return f"`{module.name}` gradient {number(module.gradient)}{update}"


def _reach(reach: Reach) -> str:
    strength = "" if reach.gradient is None else f" ({number(reach.gradient)})"
    return f"`{reach.module}`{strength}"


def number(value: float | None) -> str:
    return "none" if value is None else f"{value:.4g}"
