"""When a step falls between a forward pass and its backward pass, which should give way?"""

from collections.abc import Iterator

from autofix.flow import optimizers
from autofix.flow.case import Case
from autofix.flow.graph import parameters, uses
from autofix.intent import values
from autofix.intent.routes import REPEATED
from autofix.model.decision import Effect, Evidence, EvidenceKind, Weight
from autofix.model.reference import TOLERANT
from autofix.model.trace import BY_HAND, Trace, Update

NO_PASS = EvidenceKind("no pass precedes the step", Weight.DECIDES, rules_out=False)
UNUSED = EvidenceKind("no step follows the second loss", Weight.DECIDES)
ONCE_MORE = EvidenceKind("one loss is used on both sides of a step", Weight.DECIDES)
SERVES_OTHERS = EvidenceKind("the loss also feeds a third optimizer", Weight.DOUBT)
ONE_TERM = EvidenceKind("only one term of the loss is outdated", Weight.DOUBT)
FOREIGN = EvidenceKind("the loss needs none of the moved weights", Weight.DECIDES, rules_out=False)


def weigh(case: Case, update: Update, home: set[int]) -> Iterator[Evidence]:
    """`home` holds the optimizers of the failing loss, if the step is another's."""
    trace, nodes = case.trace, case.fault.nodes
    if not follows_a_pass(case, update):
        yield Evidence(NO_PASS, Effect.REORDER, "the step comes before any gradient of its batch")
        return
    survey, reached = case.survey(TOLERANT), trace.optimizers(parameters(nodes))
    if len(survey.passes) > case.fault.passes + 1 and update.optimizer in reached:
        if not _is_used(survey, case.fault.passes):
            yield Evidence(UNUSED, Effect.REORDER, "no step follows this loss")
            return
    own = uses(node for node in nodes if trace.optimizers([node.parameter]) & home)
    if home and optimizers.repeats_a_loss(case):
        yield Evidence(REPEATED, Effect.DROP, "one pass fills the gradients of both optimizers")
    elif optimizers.repeats_a_loss(case):
        why = "before the step, a second pass of the same loss would show nothing new"
        yield Evidence(ONCE_MORE, Effect.RECOMPUTE, why)
    elif home and own.isdisjoint(case.reuse.spoilt):
        why = "the weights that moved are another optimizer's, and this loss needs none of them"
        serves_others = optimizers.fed_by(survey, case.fault.passes) - home - {update.optimizer}
        yield Evidence(SERVES_OTHERS if serves_others else FOREIGN, Effect.APART, why)
    elif case.reuse.spoilt_targets:
        yield from values.weigh_target(case)
    elif case.reuse.spoilt_terms:
        why = "another term of the loss needs none of the weights that moved"
        yield Evidence(ONE_TERM, Effect.CUT, why)


def follows_a_pass(case: Case, update: Update) -> bool:
    """Whether a pass for the step's optimizer came between the forward pass and the step."""
    made = min(node.time for node in case.reuse.spoilt)
    between = (earlier for earlier in case.reuse.passes if made < earlier.time <= update.time)
    return any(
        update.optimizer in (BY_HAND, *earlier.feeds) or earlier.call == "grad"
        for earlier in between
    )


def _is_used(survey: Trace, index: int) -> bool:
    """Whether a step or the script uses a pass, before the one just before it is made again."""
    earlier, began = survey.passes[index - 1].stack, survey.passes[index].time
    again = next((made.time for made in survey.passes[index + 1 :] if made.stack == earlier), 0)
    times = [call.time for call in survey.protocol.calls if call.kind == "read"]
    times += [step.time for step in survey.steps if index in step.sources]
    return not again or any(began < time < again for time in times)
