"""Operations that work along the axis of the samples, so that each one's result mixes them all.

Much mixing is meant, as in a norm layer, a graph network or a contrastive loss. So only operations
are looked at that take an axis on trust: sequence layers, reshapes and a final softmax. Which axis
is the samples' shows in a side pass from the loss of one sample alone.
"""

from __future__ import annotations

import weakref
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from .. import graph, numbering, private
from . import side_passes, terms

if TYPE_CHECKING:
    from ..watcher import Watcher

_ATTENTION = "multi_head_attention_forward"
_RECURRENT = frozenset({"lstm", "gru", "rnn_tanh", "rnn_relu"})
_RESHAPES = frozenset({"view", "reshape"})
OPERATIONS = frozenset({_ATTENTION, *_RECURRENT, *_RESHAPES, "softmax", "log_softmax"})
#: Each size of axis takes a side pass.
_MOST_SIZES, _MOST_SUSPECTS = 4, 256


class _Suspect(NamedTuple):
    node: int
    output: int
    #: The axis of its result that must not be the samples', and that result's shape.
    axis: int
    shape: list[int]
    facts: dict[str, Any]


class Mixing:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._suspects: list[_Suspect] = []
        #: Where each sequence layer was made, and where any attention layer was.
        self._layers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._attention: int | None = None
        self.found: dict[int, dict[str, Any]] = {}

    def layer_made(self, layer: torch.nn.Module) -> None:
        self._layers[layer] = self._watcher.stacks.current()
        if isinstance(layer, torch.nn.MultiheadAttention):
            self._attention = self._layers[layer]

    def saw(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        output = result[0] if isinstance(result, tuple) else result
        if len(self._suspects) >= _MOST_SUSPECTS or not side_passes.is_plain(args[0]):
            return
        if not side_passes.is_plain(output) or (node := private.node_of(output)) is None:
            return
        given, shape = list(args[0].shape), list(output.shape)
        if name in _RESHAPES:
            kind, axes = "reshape", [n for n in (0, 1) if _takes_the_other_axis(given, shape, n)]
        elif name == _ATTENTION or name in _RECURRENT:
            is_batched = len(given) == 3 and min(given[:2]) > 1
            kind, axes = "layer", [int(name in _RECURRENT and args[-1] is True)] * is_batched
        else:
            axis = kwargs.get("dim", args[1] if len(args) > 1 else None)
            is_a_table = len(shape) == 2 and 1 < shape[1] != shape[0]
            kind, axes = "softmax", [0] * (is_a_table and axis in (0, -2))
        for axis in (axis for axis in axes if shape[axis] > 2):
            facts = {"kind": kind, "stack": self._watcher.stacks.current(), "shape": given}
            facts |= {"rows": shape[axis], **(self._of_the_layer() if kind == "layer" else {})}
            suspect = _Suspect(numbering.of(node), output.output_nr, axis, shape, facts)
            self._suspects.append(suspect)

    def look(self, root: torch.Tensor, nodes: list[private.Node]) -> None:
        if not self._suspects:
            return
        by_number = {numbering.known(node): node for node in nodes}
        suspects = [suspect for suspect in self._suspects if suspect.node in by_number]
        self._suspects = [suspect for suspect in self._suspects if suspect.node not in by_number]
        exits = [edge.term for edge in terms.edges(private.node_of(root))]
        near = [below for node in exits for below in graph.inputs(node)]
        near += [below for node in near for below in graph.inputs(node)]
        suspects = [
            s for s in suspects if s.facts["kind"] != "softmax" or by_number[s.node] in near
        ]
        for rows in sorted({suspect.facts["rows"] for suspect in suspects})[:_MOST_SIZES]:
            widths: list[int] = []
            reducing = {node for node in exits if _reduces_samples(node)}
            hooks = [node.register_hook(partial(_one_row, rows, widths)) for node in reducing]
            hooks += [
                by_number[suspect.node].register_prehook(partial(self._arrives, suspect, widths))
                for suspect in suspects
                if suspect.facts["rows"] == rows
            ]
            side_passes.run(root, graph.leaves(nodes), hooks)

    def _of_the_layer(self) -> dict[str, Any]:
        """A stack of layers holds copies of the one that the script made."""
        layer: Any = private.running_module()
        if not isinstance(layer, (torch.nn.MultiheadAttention, torch.nn.RNNBase)):
            return {}
        return {"made": self._layers.get(layer, self._attention), "batch_first": layer.batch_first}

    def _arrives(self, suspect: _Suspect, widths: list[int], gradients: tuple[Any, ...]) -> None:
        gradient, rows = gradients[suspect.output], suspect.facts["rows"]
        if gradient is None or list(gradient.shape) != suspect.shape:
            return
        other = 1 - suspect.axis
        if _places(gradient, suspect.axis) != [rows // 2]:
            return
        if suspect.shape[other] == rows and _places(gradient, other) == [rows // 2]:
            return  # either axis may be the samples'
        # A loss on every time step of every sample has its rows along either axis.
        keeps_both = any(width % suspect.shape[other] == 0 for width in widths)
        batches = list(self._watcher.loaders.batches)[-1:]
        is_the_loaders = any(set(sizes) == {rows} for _, sizes, _, _ in batches)
        if suspect.facts["kind"] != "layer" or not keeps_both or is_the_loaders:
            self.found[suspect.facts["stack"]] = suspect.facts


def _reduces_samples(node: private.Node) -> bool:
    """Losses that a loop has stacked are as likely to be those of time steps."""
    return not graph.is_leaf(node) and all(
        graph.kind(part) not in ("Stack", "Cat") for part in (node, *graph.inputs(node))
    )


def _takes_the_other_axis(given: list[int], shape: list[int], axis: int) -> bool:
    """Whether a reshape has on this axis the size of its input's other one, as a transpose has."""
    if len(given) < 3 or len(shape) < 2 or min(given[:2]) < 2 or given[0] == given[1]:
        return False
    if axis == 1:
        return shape[:2] == given[1::-1]
    return shape[0] == given[1] and given[0] % shape[0] != 0


def _one_row(rows: int, widths: list[int], gave: tuple[Any, ...], got: Any) -> tuple[Any, ...]:
    """Keep the gradient of the middle sample; or none, if the loss is not over so many rows."""
    kept: list[Any] = []
    for gradient in gave:
        if gradient is None or gradient.dim() not in (1, 2) or len(gradient) != rows:
            kept.append(None)
            continue
        widths.append(gradient[0].numel())
        kept.append(torch.zeros_like(gradient))
        kept[-1][rows // 2] = gradient[rows // 2]
    return tuple(kept)


def _places(gradient: torch.Tensor, axis: int) -> list[int]:
    """Where, along an axis, it is not zero."""
    flags = (gradient != 0).transpose(0, axis).flatten(1).any(1)
    return flags.nonzero().flatten().tolist()
