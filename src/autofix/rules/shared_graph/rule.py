"""Two backward passes of one step go through the same graph, and the first frees it."""

from dataclasses import replace

from autofix.flow import optimizers
from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.intent import derivatives, routes, values
from autofix.model.decision import Effect, Evidence
from autofix.model.reference import TOLERANT
from autofix.model.trace import Pass
from autofix.rules.base import Symptom

RULE = "shared-graph"


def diagnose(case: Case) -> Symptom | None:
    first, code = case.reuse.event, case.code
    if case.fault.kind == "spoilt" and not case.spoilt_by:
        # Of the derivatives that a hook or a solver takes, only a sample is recorded.
        tried = (case.fault.attempt, *(made for made in case.trace.passes if made.is_inner))
        derivatives_taken = [made for made in tried if made and made.call == "grad"]
        if case.fault.attempt is None:
            derivatives_taken.append(Pass(0, case.fault.stack, "grad", False, False, None))
        return Symptom(
            rule=RULE,
            message="backward needs a graph that is spent, and the probe did not see by what",
            cause=code.site(case.fault.stack, "fails here"),
            slice=Slice(passes=derivatives_taken[-1:]),
            advice="Look for an earlier backward pass through the same values. The probe traces "
            "only code that runs in Python.",
        )
    if case.spoilt_by != "shared" or not isinstance(first, Pass):
        return None
    index = case.trace.passes.index(first)
    shared = [node for node in case.fault.nodes if index in node.passes]
    again = [code.site(case.fault.stack, "needs it again")]
    symptom = Symptom(
        rule=RULE,
        message="two backward passes share a graph, and the first frees it",
        cause=code.site(first.stack, "frees the graph"),
        related=again if first.stack != case.fault.stack else [],
        slice=Slice(values=shared, passes=[first]),
        question="Should both losses train the part that they share?",
        when={Effect.SAME: "if both losses are meant to train the part that they share"},
        advice="If both losses should train the shared part, add them and backpropagate once. "
        "If not, detach the shared value in the loss that should leave it alone.",
    )
    if first.call == "grad":
        return _of_derivative(case, first, symptom)
    if optimizers.repeats_a_loss(case):
        why = "the second pass would only double the gradients"
        return replace(
            symptom,
            message="the same loss is backpropagated twice",
            slice=Slice(repeats=[first.stack, case.fault.stack]),
            evidence=[Evidence(routes.REPEATED, Effect.DROP, why)],
            advice="Backpropagate it once.",
        )
    if split := routes.split(case, case.survey(TOLERANT), first, shared):
        return replace(
            symptom,
            message="one optimizer's loss backpropagates through, and frees, another's graph",
            slice=Slice(values=split.values, passes=[first], homes=split.homes),
            evidence=[split.evidence],
        )
    return replace(symptom, evidence=values.weigh_target(case))


def _of_derivative(case: Case, first: Pass, symptom: Symptom) -> Symptom:
    survey = case.survey(TOLERANT)
    evidence = derivatives.weigh(case, survey, first)
    if not evidence or symptom.slice is None:
        return symptom
    if evidence[0].kind not in (derivatives.SETTING, derivatives.TESTED):
        message = "a derivative is part of the loss, but is taken without a graph"
        symptom = replace(symptom, message=message)
    return replace(
        symptom,
        slice=Slice(passes=[first, *derivatives.in_the_loss(survey)]),
        evidence=evidence,
        question="Should the loss train through this derivative?",
        when={Effect.SAME: "if the derivative is a constant, which only steers the step"},
    )
