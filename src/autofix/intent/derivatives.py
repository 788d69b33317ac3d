"""Should the loss be differentiated through a derivative that `autograd.grad` took?"""

import math

from autofix.flow import optimizers
from autofix.flow.case import Case
from autofix.model.decision import Effect, Evidence, EvidenceKind, Weight
from autofix.model.reference import TOLERANT, differentiable
from autofix.model.trace import Pass, Trace
from autofix.source import names

IN_THE_LOSS = EvidenceKind("the derivative enters the loss as it is", Weight.DECIDES)
AMONG_CONSTANTS = EvidenceKind("other derivatives enter the loss as constants", Weight.DOUBT)
SETTING = EvidenceKind("a variable says whether the derivative gets a graph", Weight.DOUBT)
HELD = EvidenceKind("a value that is detached may be meant as a constant", Weight.DOUBT)
TESTED = EvidenceKind("the script looks whether the derivative has a graph", Weight.DOUBT)
INTO_THE_MODEL = EvidenceKind("the derivative goes back into the model", Weight.DOUBT)


def in_the_loss(survey: Trace) -> list[Pass]:
    """The calls of `autograd.grad` whose results go into a loss without a graph."""
    # A derivative that only weights a term, to balance it against another, is a constant.
    used = {cut for made in survey.passes for cut in made.uses if cut not in made.factors}
    if survey.fault is not None:
        used |= set(survey.fault.origins)
    sites = {cut.stack for cut in map(survey.cut, used) if cut.kind == "grad"}
    return [made for made in survey.passes if made.stack in sites]


def weigh(case: Case, survey: Trace, first: Pass) -> list[Evidence]:
    calls = in_the_loss(survey)
    if first.stack not in {made.stack for made in calls}:
        ends_a_step = case.fault.attempt is not None and case.fault.attempt.call == "backward"
        call = optimizers.backward_call(case.code, first.stack)
        given = names.keyword(call, "create_graph") if call else None
        if ends_a_step and given is not None and names.dotted(given.value) != "False":
            why = "the call has a setting for it, which is off here"
            return [Evidence(SETTING, Effect.CONNECT, why)]
        if _is_tested_for_a_graph(case, survey, first):
            why = "the loss has another value once the derivative has a graph"
            return [Evidence(TESTED, Effect.CONNECT, why)]
        return []
    layered = {survey.cut(number).stack for made in survey.passes for number in made.into_layers}
    if first.stack in layered:
        return [Evidence(INTO_THE_MODEL, Effect.CONNECT, "the derivative reaches the loss")]
    # One that would fail in the same way is the same slip. One that does not may be a choice.
    others = [made for made in calls if made.stack[-1:] != first.stack[-1:] and made.reaches]
    failing = {made.stack for made in others if made.reused and not made.retains}
    kind = IN_THE_LOSS if failing >= {made.stack for made in others} else AMONG_CONSTANTS
    return [Evidence(kind, Effect.CONNECT, "the derivative is part of the loss")]


def _is_tested_for_a_graph(case: Case, survey: Trace, first: Pass) -> bool:
    """A graph changes no value, unless the script takes another branch for it."""
    other = case.survey(differentiable([first.stack]).joined(TOLERANT))
    losses = [
        made.loss or 0.0
        for run in (survey, other)
        for made in [e for e in run.passes[case.fault.passes :] if e.call == "backward"][:1]
    ]
    return len(losses) == 2 and not math.isclose(*losses, rel_tol=1e-5)
