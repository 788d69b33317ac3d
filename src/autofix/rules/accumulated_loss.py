"""A loss that has been backpropagated is added to a later one."""

from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.flow.state import State
from autofix.flow.totals import Total
from autofix.intent import totals as intent
from autofix.model.decision import Effect
from autofix.rules.base import Symptom

_WHEN = {Effect.SAME: "if it is the total", Effect.RESTART: "if it is only the new loss"}


def diagnose(case: Case) -> Symptom | None:
    code, reuse = case.code, case.reuse
    if case.spoilt_by == "carried" and (state := State(case)).is_scratch_list:
        terms = state.old
    elif case.spoilt_by == "accumulated":
        terms = reuse.spent_terms
    else:
        return None
    total = Total(case, terms)
    name = f"`{total.carriers[0].path}`" if total.carriers else "the loss"
    spent = reuse.passes[terms[0].passes[0] if terms[0].passes else -1]
    adding = total.adds[0] if total.adds else terms[0].users[0].stack
    related = [code.site(spent.stack, "spent here")]
    if spent.stack != case.fault.stack:
        related.append(code.site(case.fault.stack, "and needed again here"))
    return Symptom(
        message=f"{name} still holds a loss that has been backpropagated",
        cause=code.site(adding, "added to what is already spent"),
        related=related,
        slice=Slice(holders=total.carriers, total=total),
        evidence=intent.weigh(total),
        question=f"Should the spent loss still count in the value of {name}?",
        when=_WHEN,
        advice=f"Backpropagate each loss once: start {name} afresh after each backward pass.",
    )
