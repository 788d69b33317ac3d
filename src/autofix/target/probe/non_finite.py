"""Find the operation behind a gradient that is not finite. Only a short, second run does this."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Callable

import torch

from . import graph, private
from .operations import is_write

if TYPE_CHECKING:
    from .watcher import Watcher

_KEY = "autofix call"
#: These take -inf as a mask, and go wrong only where a whole row is masked.
_BY_ROW = frozenset(
    "softmax log_softmax logsumexp logaddexp cross_entropy multi_head_attention_forward "
    "scaled_dot_product_attention".split()
)
#: A forward pass may come this many backward passes before its own.
_LEAD = 3


class _Call:
    """One operation, with its values."""

    def __init__(self, name: str, stack: int, order: int) -> None:
        self.name, self.stack, self.order = name, stack, order
        self.is_method = False
        self.dim: int | None = None
        self.operands: list[Any] = []
        self.with_graph: list[bool] = []
        self.result: torch.Tensor | None = None
        self.origin = "slope"
        #: The earlier call whose NaN or infinity this one only passes on.
        self.source: _Call | None = None
        #: For data: the call that made it so.
        self.maker: _Call | None = None
        #: For data: the index of its first element that is not finite.
        self.position: list[int] = []


class Examiner:
    """Looks at every value and gradient of the backward passes `first` to `last`."""

    def __init__(self, watcher: Watcher, first: int, last: int) -> None:
        self._watcher, self._first, self._last = watcher, first, last
        self._passes = 0
        self._depth = 0
        self._order = itertools.count()
        #: For each tensor that is not finite, the call to blame.
        self._blamed: dict[int, tuple[weakref.ref[torch.Tensor], _Call]] = {}
        #: For each node that handed on a gradient which is not finite: the nodes that got one.
        self._spoils: dict[private.Node, list[private.Node]] = {}
        #: Those of them that were given finite gradients, in order, with what they got and gave.
        self._starts: dict[private.Node, tuple[Any, Any]] = {}
        self._is_unbounded = False
        self.found: dict[str, Any] | None = None

    def operation(self, name: str, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        near = self._first - _LEAD <= self._passes <= self._last
        # Data are mostly prepared before the first pass.
        if self.found or not (near or self._passes == 0):
            return func(*args, **kwargs)
        call = _Call(name, self._watcher.stacks.current(), next(self._order))
        call.is_method = getattr(func, "__qualname__", "").startswith(("Tensor", "_TensorBase"))
        call.dim = next((e for e in (kwargs.get("dim"), *args[1:2]) if type(e) is int), None)
        call.with_graph = [getattr(argument, "requires_grad", False) for argument in args]
        call.operands = [_value(argument) for argument in args]
        if is_write(name, kwargs) and args and isinstance(args[0], torch.Tensor):
            call.operands[0] = call.operands[0].clone()
        spoilt = [e for e in graph.tensors_in((*args, *kwargs.values())) if not is_finite(e)]
        if spoilt:
            self._inherit(call, spoilt)
        result = func(*args, **kwargs)
        outputs = list(graph.tensors_in(args[:1] if name == "__setitem__" else (result,)))
        call.result = outputs[0].detach() if outputs else None
        for output in outputs:
            if not is_finite(output) and "empty" not in name:
                if call.origin == "slope":
                    call.origin = "value"
                self._blame(output, call)
        _claim(map(private.node_of, outputs), call)
        return result

    def backward(
        self, run: Callable[[], Any], roots: list[torch.Tensor], inputs: list[torch.Tensor]
    ) -> Any:
        """A reentrant checkpoint starts passes of its own inside this one."""
        wanted = self.found is None and self._first <= self._passes <= self._last
        nodes = graph.walk(map(private.node_of, roots)) if wanted else []
        inner = (node for node in nodes if not graph.is_leaf(node))
        handles = [node.register_hook(partial(self._saw, node)) for node in inner]
        self._depth += 1
        try:
            # Anomaly mode would raise before the hooks are called.
            with torch.autograd.set_detect_anomaly(False):
                return run()
        finally:
            self._depth -= 1
            for handle in handles:
                handle.remove()
            if wanted and self.found is None:
                with private.unobserved():
                    self._conclude(nodes, roots, inputs)
            if not self._depth:
                self._passes += 1
                self._spoils, self._starts, self._is_unbounded = {}, {}, False

    def _inherit(self, call: _Call, spoilt: list[torch.Tensor]) -> None:
        """Decide who is to blame for a call that is given NaN or infinity."""
        worst = max(spoilt, key=lambda tensor: (bool(tensor.isnan().any()), tensor.requires_grad))
        only_masks = not (worst.isnan() | (worst == math.inf)).any()
        if call.name in _BY_ROW and only_masks:
            return
        entry = self._blamed.get(id(worst))
        earlier = entry[1] if entry and entry[0]() is worst else None
        if not worst.requires_grad:
            call.origin = "data"
            call.position = (~worst.isfinite()).nonzero()[0].tolist()
            call.maker = earlier.maker if earlier and earlier.origin == "data" else earlier
        elif earlier is None:
            call.origin = "weight" if private.is_leaf(private.base(worst)) else "data"
        else:
            call.source = earlier

    def _blame(self, tensor: torch.Tensor, call: _Call) -> None:
        key, blamed = id(tensor), self._blamed
        blamed[key] = (weakref.ref(tensor, lambda _: blamed.pop(key, None)), call.source or call)

    def _saw(self, node: private.Node, gave: Any, got: Any) -> None:
        with private.unobserved():
            call = node.metadata.get(_KEY)
            if call is not None:  # the graph of a derivative belongs to the same expression
                _claim(map(private.node_of, graph.tensors_in(gave)), call)
            spoilt = [
                (below, gradient)
                for (below, _), gradient in zip(node.next_functions, gave)
                if below is not None and gradient is not None and not is_finite(gradient)
            ]
            if spoilt:
                self._spoils[node] = [below for below, _ in spoilt]
                self._is_unbounded |= any(graph.is_leaf(b) and e.isinf().any() for b, e in spoilt)
                if all(map(is_finite, graph.tensors_in(got))):
                    self._starts[node] = (got, gave)

    def _conclude(
        self, nodes: list[private.Node], roots: list[torch.Tensor], inputs: list[torch.Tensor]
    ) -> None:
        """Many a NaN is masked on its way down. Blame the first one that arrives."""
        arriving = {private.node_of(each) for each in inputs} - {None}
        asked = set(map(id, inputs))
        for node in filter(graph.is_leaf, nodes):
            trained = self._watcher.ledger.find(node.variable) is not None
            if trained or id(node.variable) in asked or self._depth:
                arriving.add(node)
        for node, spoilt in reversed(self._spoils.items()):
            if not arriving.isdisjoint(spoilt):
                arriving.add(node)
        guilty = next((node for node in self._starts if node in arriving), None)
        if guilty is not None:
            self.found = self._describe(guilty) | {"loss_is_finite": all(map(is_finite, roots))}
        elif entry := next(filter(None, (self._blamed.get(id(root)) for root in roots)), None):
            self.found = _only_in_the_loss(entry[1])

    def _describe(self, node: private.Node) -> dict[str, Any]:
        got, gave = self._starts[node]
        own = node.metadata.get(_KEY) or self._unseen_call(node)
        call = own.source or own
        gradient = next(gradient for gradient in graph.tensors_in(gave) if not is_finite(gradient))
        wrong = _wrong_elements(call, gradient)
        typed = call.result if call.result is not None else gradient
        return {
            "stack": call.stack,
            "name": call.name,
            "origin": call.origin,
            "order": call.order,
            "is_method": call.is_method,
            "operands": [
                _describe_operand(operand, has_graph, wrong)
                for operand, has_graph in zip(call.operands, call.with_graph)
            ],
            "result": _first_at(call.result, wrong),
            "largest": torch.finfo(typed.dtype if typed.is_floating_point() else torch.float32).max,
            "dim": call.dim,
            "is_masked": _is_masked(next(graph.tensors_in(got), None), own, gradient),
            "is_unbounded": self._is_unbounded,
            "made": call.maker.stack if call.maker else None,
            "position": call.position,
        }

    def _unseen_call(self, node: private.Node) -> _Call:
        """For a custom Function, say."""
        operations = self._watcher.operations
        index = operations.maker(node)
        stack = operations.log[index].stack if index >= 0 else self._watcher.stacks.current()
        return _Call("", stack, 0)


def _only_in_the_loss(call: _Call) -> dict[str, Any]:
    """For a call that spoils the value of the loss, and none of its gradients."""
    return {
        "stack": call.stack,
        "name": call.name,
        "origin": call.origin,
        "order": call.order,
        "position": call.position,
        "made": call.maker.stack if call.maker else None,
        "operands": [],
        "loss_is_finite": False,
    }


def is_finite(tensor: torch.Tensor) -> bool:
    """True also of a tensor whose values cannot be looked at."""
    try:
        return not tensor.is_floating_point() or bool(tensor.detach().isfinite().all())
    except (RuntimeError, ValueError):  # sparse, lazy, meta, or a wrapper of torch.func
        return True


def may_have_raised(watcher: Watcher) -> bool:
    """Whether a check for NaN, torch's or the script's own, may be what ended the run."""
    tensors = (parameter.tensor() for parameter in watcher.ledger.parameters.values())
    gradients = [
        tensor.grad for tensor in tensors if tensor is not None and private.is_leaf(tensor)
    ]
    return "anomaly" in watcher.features or not all(map(is_finite, graph.tensors_in(gradients)))


def _value(argument: Any) -> Any:
    if type(argument) in (torch.Tensor, torch.nn.Parameter):
        return argument.detach()
    return argument if isinstance(argument, (int, float, torch.Tensor)) else None


def _claim(tops: Iterable[private.Node], call: _Call) -> None:
    pending = list(tops)
    while pending:
        node = pending.pop()
        if node is not None and not graph.is_leaf(node) and _KEY not in node.metadata:
            node.metadata[_KEY] = call
            pending += graph.inputs(node)


def _wrong_elements(call: _Call, gradient: torch.Tensor) -> torch.Tensor:
    for tensor in (call.result, *call.operands):
        if isinstance(tensor, torch.Tensor) and not is_finite(tensor):
            return tensor.isnan() if tensor.isnan().any() else tensor.isinf()
    return ~gradient.isfinite()


def _is_masked(got: torch.Tensor | None, call: _Call, gradient: torch.Tensor) -> bool:
    wrong = _wrong_elements(call, gradient)
    return got is not None and got.shape == wrong.shape and not bool(got[wrong].any())


def _describe_operand(value: Any, has_graph: bool, wrong: torch.Tensor) -> dict[str, Any]:
    is_tensor = isinstance(value, torch.Tensor)
    return {
        "value": _first_at(value, wrong),
        "is_tensor": is_tensor,
        "has_graph": has_graph,
        "is_finite": not is_tensor or is_finite(value),
        "has_negatives": is_tensor and value.is_floating_point() and bool((value < 0).any()),
    }


def _first_at(value: Any, wrong: torch.Tensor) -> str:
    """As text, since JSON has no NaN."""
    if isinstance(value, torch.Tensor):
        try:
            value = value.to(wrong.device).expand_as(wrong)[wrong][0].item()
        except (RuntimeError, IndexError):  # the operation does not work element by element
            return ""
    return f"{value:.8g}" if isinstance(value, (int, float)) else ""
