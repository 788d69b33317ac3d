"""An optimizer holds a parameter whose output enters the loss, but only without its graph."""

from collections import defaultdict
from collections.abc import Iterator

import libcst as cst

from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.intent.doubts import doubt
from autofix.model.decision import Effect, Level
from autofix.model.trace import Cut, Stack, Trace
from autofix.report.wording import listed
from autofix.rules.base import Symptom
from autofix.rules.untrained_parameter.wording import RULE
from autofix.source import names
from autofix.source.code import Code, Node


def inspect(case: Case) -> Iterator[Symptom]:
    trace = case.trace
    idle = _idle(trace)
    found: dict[Stack, list[Cut]] = defaultdict(list)
    for cut in _feeding_the_loss(trace) if idle else ():
        if idle.intersection(cut.parameters) and _is_beyond_doubt(case, cut):
            found[cut.stack].append(cut)
    for stack, cuts in found.items():
        keys = idle.intersection(key for each in cuts for key in each.parameters)
        if not keys:
            continue
        idle -= keys
        subject = listed([trace.name(key) for key in trace.parameters if key in keys])
        yield Symptom(
            rule=RULE,
            severity="warning",
            message=f"an optimizer holds {subject}, which got no gradient in any step",
            cause=case.code.site(stack, "cuts the loss off from the parameters before it"),
            slice=Slice(routes=[cuts]),
            concerns=Level.PATHS,
            evidence=doubt("a cut is also a way to freeze them"),
            when={Effect.CONNECT: "unless they are meant to stay fixed"},
            question=f"Should {subject} train?",
            advice="Keep the graph here. To freeze them on purpose, use `requires_grad_(False)`.",
        )


def _idle(trace: Trace) -> set[str]:
    """Parameters that need a gradient, never got one and never changed, as their optimizer ran."""
    stepping = {step.optimizer for step in trace.steps}
    fed = {key for step in trace.steps for key in step.gradients}
    fed.update(key for each in trace.passes for key in each.reaches)
    candidates = trace.protocol.unchanged - trace.protocol.look_fixed - fed
    candidates -= _behind_checkpoints(trace)
    return {key for key in candidates if stepping.intersection(trace.parameters[key].optimizers)}


def _behind_checkpoints(trace: Trace) -> set[str]:
    """Parameters inside a checkpoint that builds no graph. The rule `checkpointing` mends those."""
    calls = [each.stack for each in trace.checkpoints if each.is_cut_off]
    inside = (cut for cut in trace.cuts if any(cut.stack[: len(each)] == each for each in calls))
    return {key for cut in inside for key in cut.parameters}


def _feeding_the_loss(trace: Trace) -> list[Cut]:
    """Cuts whose values a loss is computed from, other than as its target or a constant term."""
    passes = [each for each in trace.passes if each.call == "backward"]
    terms = _with_parents(trace, {cut for each in passes for cut, _ in each.constants})
    used = _with_parents(trace, {c for each in passes for c in each.uses if c not in each.factors})
    lines = {trace.cuts[each].stack for each in terms}
    return [cut for cut in (trace.cuts[each] for each in sorted(used)) if cut.stack not in lines]


def _with_parents(trace: Trace, numbers: set[int]) -> set[int]:
    found = [each for each in numbers if each >= 0]
    for each in found:
        found += [e for e in trace.cuts[each].parents if e >= 0 and e not in found]
    return set(found)


def _is_beyond_doubt(case: Case, cut: Cut) -> bool:
    """Not so under a condition, which is a setting or a schedule that the run has not got past."""
    code, nodes = case.code, case.code.along(cut.stack)
    if cut.kind in ("frozen", "grad") or cut.spent:
        return False
    if cut.kind not in ("detach", "no-grad"):
        return True
    tests = (each.test for node in nodes for each in code.enclosing(node, cst.If))
    if not all(names.mentions(code, each, "__name__") for each in tests):
        return False
    if any(code.enclosing(node, cst.IfExp) for node in nodes):
        return False
    return cut.kind == "detach" or any(_is_never_recorded(code, node) for node in nodes)


def _is_never_recorded(code: Code, node: Node) -> bool:
    """Recording is also off in a reentrant checkpoint, which has a rule of its own."""
    scope = code.scope(node)
    contexts = [item.item for each in code.enclosing(node, cst.With) for item in each.items]
    if isinstance(scope, cst.FunctionDef):
        contexts += [each.decorator for each in scope.decorators]
    used = (names.callee(each) or names.last_name(each) for each in contexts)
    return not {"no_grad", "inference_mode"}.isdisjoint(used)
