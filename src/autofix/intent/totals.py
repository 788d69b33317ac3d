"""Should a loss that has been backpropagated still count in the sum that holds it?"""

from autofix.flow.totals import Total
from autofix.model.decision import Effect, Evidence, decides, doubt
from autofix.source import names


def weigh(total: Total) -> list[Evidence]:
    if total.is_list:
        return [decides(Effect.RESTART, "the list holds the terms of one step's loss")]
    if total.reuse.restart is not None and total.is_running_total():
        return []
    grows = any(names.writes(total.code, s) & names.reads(total.code, s) for s in total.adds)
    if total.reuse.restart is None and not grows:
        return []
    # A count beside it, or a function that only keeps it up, may be for a running mean.
    is_kept_aside = not any(total.case.failing_in(total.code.scope(add)) for add in total.adds)
    if is_kept_aside or (total.counts and not total.divisors):
        return [doubt(Effect.RESTART, "the sum is added to one step's loss")]
    return [decides(Effect.RESTART, "the script uses the sum as one step's loss", False)]
