"""A loss that has been backpropagated is added to a later one."""

from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.flow.state import State
from autofix.flow.totals import Total
from autofix.intent import totals as intent
from autofix.model.decision import Effect
from autofix.model.trace import Node
from autofix.rules.base import Symptom


def diagnose(case: Case) -> Symptom | None:
    if case.spoilt_by == "carried" and (state := State(case)).is_scratch_list:
        return _of_terms(case, state.old)
    return _of_terms(case, case.reuse.spent_terms) if case.spoilt_by == "accumulated" else None


def _of_terms(case: Case, terms: list[Node]) -> Symptom:
    code, reuse, total = case.code, case.reuse, Total(case, terms)
    name = f"`{total.carriers[0].path}`" if total.carriers else "the loss"
    spent = reuse.passes[terms[0].passes[0]] if terms[0].passes else reuse.passes[-1]
    adding = total.adds[0] if total.adds else terms[0].users[0].stack
    related = [code.site(spent.stack, "spent here")]
    if spent.stack != case.fault.stack:
        related.append(code.site(case.fault.stack, "and needed again here"))
    return Symptom(
        rule="accumulated-loss",
        message=f"{name} still holds a loss that has been backpropagated",
        cause=code.site(adding, "added to what is already spent"),
        related=related,
        slice=Slice(holders=total.carriers, total=total),
        evidence=intent.weigh(total),
        question=f"Should the spent loss still count in the value of {name}?",
        when={
            Effect.SAME: "if it should report the total",
            Effect.RESTART: "if it should report only the new loss",
        },
        advice=f"Backpropagate each loss once: start {name} afresh after each backward pass.",
    )
