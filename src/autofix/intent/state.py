"""Should a recurrent state carry over from one step to the next, or start afresh?"""

from collections.abc import Iterator

from autofix.flow import data
from autofix.flow.data import Order
from autofix.flow.state import State
from autofix.model.decision import Effect, Evidence, EvidenceKind, Weight

LATER_FRAMES = EvidenceKind("the batch starts where the last one ended", Weight.DECIDES)
SIMULATED = EvidenceKind("the data are computed from the last step's", Weight.DECIDES)
WIPED = EvidenceKind("the script resets the state in place", Weight.DECIDES)
HANDED_ON = EvidenceKind("a statement does nothing but hand the state on", Weight.DECIDES)
PARTLY_CUT = EvidenceKind("the script detaches a like state at each step", Weight.DECIDES)
SHUFFLED = EvidenceKind("the loader shuffles", Weight.DECIDES)
PICKED = EvidenceKind("the data are picked out of order", Weight.DECIDES)
RESET_ELSEWHERE = EvidenceKind("another loop resets the state for each batch", Weight.DECIDES)
BLEND = EvidenceKind("the value is a running statistic or a bank", Weight.DECIDES, False)
IN_A_BUFFER = EvidenceKind("the value is written into a buffer", Weight.DOUBT)
REPLAYED = EvidenceKind("stored values stand in for a run of the network", Weight.DOUBT)
APART = EvidenceKind("the batch does not follow the last one", Weight.DOUBT)
DRAWN = EvidenceKind("random numbers choose or make the data", Weight.DOUBT)
UNCONNECTED = EvidenceKind("nothing connects a step's sequence to the last", Weight.DOUBT)
UNUSED_RESET = EvidenceKind("the state's own reset is never called in training", Weight.DOUBT)
AT_A_BOUNDARY = EvidenceKind("only the first step of a sequence fails", Weight.DOUBT)
REVISITED = EvidenceKind("the state overwrites one example of many", Weight.DOUBT)

_PLACES = {
    Order.OTHER_ROWS: "each batch holds other rows of the data",
    Order.OVERLAPPING: "each window overlaps the last",
    Order.ELSEWHERE: "each batch starts elsewhere in the data",
    Order.SAME: "each step reads the same sequence from its start",
}


def weigh(state: State) -> list[Evidence]:
    if state.is_replayed:
        why = "the stored values are the only way from their examples to the network"
        return [Evidence(REPLAYED, Effect.RECOMPUTE, why)]
    if state.is_statistic or state.is_store:
        return [Evidence(BLEND, Effect.CUT, "the value only collects what the batches produce")]
    if not state.is_recurrent:
        return []
    if state.wipes:
        return [Evidence(WIPED, Effect.SAME, "the script already resets the value in place")]
    if state.is_written_in:
        return [Evidence(IN_A_BUFFER, Effect.CUT, "the value is only written into a buffer")]
    # That the chunks of one sequence follow on says nothing of the next sequence.
    return [*(list(_about_sequences(state)) or _for_carrying(state)), *_for_resetting(state)]


def _for_carrying(state: State) -> Iterator[Evidence]:
    order, batch = data.order(state), data.loaded(state)
    if order is Order.LATER_FRAMES and not (batch and batch.shuffled):
        yield Evidence(LATER_FRAMES, Effect.SAME, "each batch starts where the last one ended")
    elif state.case.fault.streams and order is not Order.PICKED:
        yield Evidence(SIMULATED, Effect.SAME, "each step's data are computed from the last step's")
    if state.is_handed_on:
        yield Evidence(
            HANDED_ON, Effect.SAME, "a statement does nothing but hand it to the next step"
        )
    if state.is_cut_in_part:
        yield Evidence(PARTLY_CUT, Effect.SAME, "the script detaches other state between the steps")


def _for_resetting(state: State) -> Iterator[Evidence]:
    case, order, batch = state.case, data.order(state), data.loaded(state)
    # What has no row for each example, such as a power iteration's vector, is not theirs.
    if batch and batch.shuffled and (state.is_unrolled or state.has_rows(batch.sizes)):
        yield Evidence(SHUFFLED, Effect.RESTART, "the loader shuffles")
    if order is Order.LATER_FRAMES or case.fault.streams:
        return
    if order is Order.PICKED and (state.is_unrolled or state.has_rows([])):
        is_plain = state.is_unrolled and not state.restarts_by_itself
        kind = PICKED if is_plain else APART
        yield Evidence(kind, Effect.RESTART, "each step picks its data out of order")
    if not state.restarts_by_itself and (method := state.reset_for_each_batch):
        why = f"another loop calls `{method}` for each batch, and training never does"
        yield Evidence(RESET_ELSEWHERE, Effect.RESTART, why)
    elif methods := state.unused_resets:
        yield Evidence(UNUSED_RESET, Effect.RESTART, f"training never calls `{methods[0]}`")
    if state.is_revisited:
        yield Evidence(
            REVISITED, Effect.DROP, "it overwrites one of many examples, met again later"
        )
    if state.picks_between_steps and state.has_rows([]):
        yield Evidence(DRAWN, Effect.RESTART, "each step draws a random pick")
    if not state.is_unrolled:
        return
    if batch and batch.rows > 1 and order is Order.UNKNOWN and state.has_rows([batch.rows]):
        order = Order.OTHER_ROWS
    if order in _PLACES:
        yield Evidence(APART, Effect.RESTART, _PLACES[order])
    elif order is Order.DRAWN or state.picks_between_steps or case.trace.shuffles:
        yield Evidence(DRAWN, Effect.RESTART, "random numbers choose or make each step's data")
    elif order is Order.NONE and not state.restarts_by_itself:
        yield Evidence(
            UNCONNECTED, Effect.RESTART, "the recurrence reads no data that could continue"
        )
    elif state.is_summary or state.varies_in_length:
        yield Evidence(UNCONNECTED, Effect.RESTART, "each step reads a whole sequence of its own")


def _about_sequences(state: State) -> Iterator[Evidence]:
    """An outer loop over shuffled sequences, from one to the next of which the state runs on."""
    trace = state.case.trace
    if state.outer_loop is None or not state.is_unrolled:
        return
    if trace.shuffles or trace.picks or any(each.shuffled for each in trace.batches):
        yield Evidence(DRAWN, Effect.RESTART_SEQUENCE, "the sequences come in random order")
    elif state.was_cut_before:
        why = "the script cuts the state between other steps, and not at this one"
        yield Evidence(AT_A_BOUNDARY, Effect.RESTART_SEQUENCE, why)
