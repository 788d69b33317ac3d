"""Compare what two runs leave behind: optimizers' state, buffers, what is printed and saved."""

import math
from collections import defaultdict

from autofix.model.outputs import Output, Sample
from autofix.model.trace import Trace
from autofix.verify import gradients

#: A part this far below the largest of its value is noise, like a bias before a norm layer.
_FLOOR = 1e-2
_ORDER = ("state", "kept", "saved", "handed", "computed")
_Floors = dict[tuple[str, str], float]


def differences(run: Trace, reference: Trace, tolerance: float) -> dict[tuple[str, ...], str]:
    """For each output of the reference that differs, a clause that says how. Gravest first."""
    theirs = [output for output in reference.outputs or () if output.samples]
    counterparts, floors = _Counterparts(run, reference), _floors_of_state(theirs)
    found: dict[tuple[str, ...], str] = {}
    for expected in sorted(theirs, key=lambda output: _ORDER.index(output.kind)):
        others = counterparts.of(expected)
        clauses = [_difference(got, expected, tolerance, floors) for got in others]
        if expected.kind == "saved":
            clauses = [_no_longer_saved(run, others, expected) or next(iter(clauses), "")]
        if clauses and all(clauses):
            found[expected.kind, expected.name, expected.statement] = clauses[0]
    return found


class _Counterparts:
    """A print that a patch adds or removes has none. One that it rewords has its expression."""

    def __init__(self, run: Trace, reference: Trace) -> None:
        known = {output.statement for output in reference.outputs or ()}
        self._by: dict[tuple[str, ...], list[Output]] = defaultdict(list)
        for output in (output for output in run.outputs or () if output.samples):
            self._by[output.kind, output.name, output.statement].append(output)
            if output.kind == "handed" and output.statement not in known:
                self._by["name", output.name].append(output)
                self._by["slot", output.slot].append(output)

    def of(self, output: Output) -> list[Output]:
        same = self._by[output.kind, output.name, output.statement]
        if same or output.kind != "handed":
            return same
        return self._by["slot", output.slot] or self._by["name", output.name]


def _floors_of_state(outputs: list[Output]) -> _Floors:
    """For each step and kind of state, such as a momentum, by its largest in any parameter."""
    floors: _Floors = defaultdict(float)
    for output in (output for output in outputs if output.kind == "state"):
        for step, samples in output.samples.items():
            for path, row in samples[0].items():
                floors[step, path] = max(floors[step, path], _FLOOR * abs(row[0]) if row else 0.0)
    return floors


def _difference(got: Output, expected: Output, tolerance: float, floors: _Floors) -> str:
    """A statement that is moved across the step has the same values, one step earlier or later."""
    clauses = []
    for shift in (0, 1, -1) if expected.unit else (0,):
        steps = [step for step in expected.samples if str(int(step) + shift) in got.samples]
        pairs = ((step, got.samples[str(int(step) + shift)]) for step in steps)
        found = (_in_a_step(ours, expected, step, tolerance, floors) for step, ours in pairs)
        clauses += [next(filter(None, found), "")] if steps else []
    return clauses[0] if clauses and all(clauses) else ""


def _in_a_step(
    ours: list[Sample], output: Output, step: str, tolerance: float, floors: _Floors
) -> str:
    def differing(got: Sample, expected: Sample) -> list[str]:
        least = floors if output.kind == "state" else {}
        shared = ((path, least.get((step, path), 1e-6)) for path in expected if path in got)
        return [p for p, floor in shared if _distance(got[p], expected[p], floor) > tolerance]

    theirs = output.samples[step]
    # An update that is moved across the step shows at the next pass, and the last step has none.
    is_the_last = len(output.samples) > 1 and step == max(output.samples, key=int)
    if output.kind == "kept" and is_the_last and len(ours) == 1:
        return ""
    # Logging that is added or removed may run a function more often, or less.
    if len(ours) != len(theirs) or output.kind == "kept":
        if any(not differing(got, expected) for got in ours for expected in theirs):
            return ""
    for got, expected in zip(ours, theirs, strict=False):
        if output.kind == "saved" and len(got) < len(expected):
            return f"no longer saves `{min(expected.keys() - got.keys())}`"
        for path in differing(got, expected):
            return _clause(output, path, int(step), got[path], expected[path])
    return ""


def _distance(got: list[float], expected: list[float], floor: float) -> float:
    if not all(map(math.isfinite, (*got, *expected))):
        return float(all(map(math.isfinite, got)) != all(map(math.isfinite, expected)))
    if len(got) == len(expected) == 1:
        return abs(got[0] - expected[0]) / max(abs(got[0]), abs(expected[0]), floor, 1e-30)
    return gradients.distance(got, expected, floor) if len(got) == len(expected) > 1 else 0.0


def _clause(output: Output, path: str, step: int, got: list[float], expected: list[float]) -> str:
    values = f", from {expected[0]:.6g} to {got[0]:.6g}" if len(got) == 1 else ""
    subject = {
        "state": f"the optimizer's `{path.strip('[]')[1:-1]}`",
        "saved": f"`{path}` of what is saved" if path else "what is saved",
        "computed": f"`{output.name}`, which is computed outside training,",
    }.get(output.kind, f"`{output.name}{path}`")
    return f"changes {subject} after step {step}{values}"


def _no_longer_saved(run: Trace, ours: list[Output], expected: Output) -> str:
    saves = {step for output in ours for step in output.samples}
    reached = (step for step in expected.samples if run.finished or int(step) < len(run.steps))
    missed = next((step for step in reached if step not in saves), None)
    return "" if missed is None else f"no longer saves anything after step {missed}"
