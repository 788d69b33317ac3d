"""Should a loss that has been backpropagated still count in the sum that holds it?"""

from autofix.flow.totals import Total
from autofix.model.decision import Effect, Evidence, EvidenceKind, Weight
from autofix.source import names

PILES_UP = EvidenceKind("losses pile up in a list", Weight.DECIDES)
COUNTED = EvidenceKind("a count grows beside the sum, as for a running mean", Weight.DOUBT)
ONE_STEPS = EvidenceKind("the sum is one step's loss", Weight.DECIDES, rules_out=False)


def weigh(total: Total) -> list[Evidence]:
    code = total.code
    if total.is_list:
        return [Evidence(PILES_UP, Effect.RESTART, "the list holds the terms of one step's loss")]
    if total.reuse.restart is None:
        is_total = not any(names.writes(code, add) & names.reads(code, add) for add in total.adds)
    else:
        is_total = total.is_running_total() and not total.has_base
    if is_total:
        return []
    if total.is_counted and not total.counters:
        return [Evidence(COUNTED, Effect.RESTART, "the sum is added to one step's loss")]
    return [Evidence(ONE_STEPS, Effect.RESTART, "the script uses the sum as one step's loss")]
