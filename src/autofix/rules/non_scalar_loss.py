"""`backward()` is called on a loss with one value per example."""

from autofix.flow.case import Case
from autofix.intent import reductions
from autofix.model.decision import Effect, Level
from autofix.rules.base import Symptom


def diagnose(case: Case) -> Symptom | None:
    if case.fault.kind != "not-scalar":
        return None
    return Symptom(
        message="the loss has more than one value, so backward has nothing to start from",
        cause=case.code.site(case.fault.stack, "needs a single number"),
        concerns=Level.VALUES,
        evidence=[reductions.weigh(case)],
        question="Should the values be averaged or added up?",
        when={Effect.OTHER_VALUE: "if the rate is for a mean", Effect.SAME: "if it is for a sum"},
        advice="Reduce the loss with `mean()` or `sum()`.",
    )
