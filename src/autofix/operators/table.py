"""The operators. Each is given any fault's slice, and yields the edits that it has for it.

Rows of one effect are spellings of one behaviour, best first. A row with nothing to work on
yields nothing, and must cost no run to find that out.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.model.decision import Effect
from autofix.operators import (
    contexts,
    copying,
    detaching,
    flags,
    hoisting,
    leaves,
    moving,
    ordering,
    passes,
    reopening,
    repeating,
    restarting,
    routing,
    summing,
)
from autofix.operators.special import (
    containers,
    functions,
    guarding,
    handing,
    pinning,
    retaining,
    slicing,
)
from autofix.source.edit import Edit


@dataclass(frozen=True)
class Operator:
    effect: Effect
    edits: Callable[[Case, Slice], Iterator[Edit]]
    #: For the edits that have none of their own.
    title: str
    #: Whether its edits may be of several variants, which all have to be run.
    has_variants: bool = False
    #: Whether it has so many edits, of so little promise, that they wait until others have failed.
    is_last_resort: bool = False


def _rows(
    effect: Effect, *rows: tuple[Callable[[Case, Slice], Iterator[Edit]], str]
) -> list[Operator]:
    return [Operator(effect, edits, title) for edits, title in rows]


_ONCE_PER_STEP = "cut the graph once per step and keep the value"
_REOPEN = "keep the graph from the parameters to the loss"
_AGAIN = "compute it again for each step"

OPERATORS = [
    *_rows(
        Effect.SAME,
        (functions.by_contract, ""),
        (guarding.guarded, ""),
        (pinning.pinned, "recompute with the values of the forward pass"),
        (slicing.by_the_whole, "differentiate by the whole tensor, and slice the result"),
        (retaining.retained, "keep this tensor's gradient"),
        (flags.use_reentrant, "checkpoint with a graph"),
        (flags.find_unused_parameters, "let DDP find the unused parameters"),
        (detaching.where_nothing_trains, "detach it, as this loss trains nothing through it"),
        (detaching.between_steps, _ONCE_PER_STEP),
        (restarting.by_other_methods, _ONCE_PER_STEP),
        (summing.counted, "backpropagate each part once, and add up its value"),
        (detaching.where_kept, "store the value without its graph"),
        (detaching.on_its_way_out, "detach the value where it leaves torch"),
        (moving.flag_deleted, "delete the line: the flag is set already"),
        (detaching.before_its_flag, "detach it first"),
        (copying.keeping_values, "keep the tensor that backward needs"),
        (moving.write_elsewhere, ""),
        (routing.to_its_users, "send this loss only to the optimizers that use it"),
        (contexts.no_grad_for_inference, "use `no_grad`, whose tensors training may use"),
        (copying.elsewhere, ""),
        (contexts.write_unrecorded, "update it in place without recording"),
        (leaves.in_place, "update it in place without recording"),
        (contexts.unfused, "use a kernel that has a second derivative"),
        (passes.added_up, "add the losses up, and backpropagate once"),
        (flags.retain_graph, "keep the graph for the second pass"),
        (passes.summed, "add the values up"),
        (passes.skipped, "skip backward for such a batch"),
        (moving.flag_earlier, "let the input require grad before it is used"),
    ),
    Operator(Effect.REORDER, ordering.in_order, "", has_variants=True),
    Operator(Effect.REORDER, moving.swapped, "backpropagate before the step"),
    Operator(
        Effect.NEW_TENSOR, copying.new_tensor, "compute a new tensor instead of writing in place"
    ),
    Operator(
        Effect.RECOMPUTE,
        repeating.after_the_step,
        "compute it after the step, with the new weights",
    ),
    Operator(Effect.RECOMPUTE, hoisting.for_each_step, _AGAIN),
    Operator(Effect.APART, routing.apart, "keep each loss out of the other optimizer's parameters"),
    Operator(Effect.APART, moving.swapped_apart, "take both gradients before either step"),
    Operator(Effect.CONNECT, reopening.near_routes, _REOPEN, has_variants=True),
    Operator(Effect.CONNECT, handing.handed_over, "", has_variants=True),
    *_rows(
        Effect.CONNECT,
        (containers.registered, ""),
        (contexts.recorded, "record this computation"),
        (reopening.routes, _REOPEN),
        (flags.create_graph, "give the derivative a graph"),
        (leaves.requiring, "let the input require grad before it is used"),
        (leaves.make_leaf, "make the finished tensor the leaf"),
        (copying.in_place_of_a_deep_copy, "copy it with `clone`, which keeps the graph"),
    ),
    Operator(Effect.RECOMPUTE, flags.settings, "", is_last_resort=True),
    *_rows(
        Effect.CUT,
        (detaching.as_target, "keep this part of the loss as a constant"),
        (detaching.as_constant, "keep the value as a constant"),
        (detaching.before_its_flag, "detach it first, which makes it a leaf"),
        (contexts.value_unrecorded, "compute the value without a graph"),
        (detaching.round_the_spoilt, "compute the older value without a graph"),
    ),
    Operator(Effect.RESTART, restarting.per_step, "start each step from a fresh state"),
    Operator(Effect.RESTART, summing.left_out, "start the sum afresh"),
    Operator(
        Effect.RESTART_SEQUENCE, restarting.per_sequence, "start each sequence from a fresh state"
    ),
    Operator(Effect.OTHER_VALUE, passes.averaged, "average the loss"),
    *_rows(
        Effect.DROP,
        (moving.repeat_deleted, "backpropagate it once"),
        (moving.step_deleted, "take both gradients, then step once"),
        (moving.step_after_its_loop, "take all the gradients, then step once"),
        (moving.store_deleted, "leave the stored value as it was"),
        (pinning.called_directly, "do not checkpoint this call"),
    ),
]
