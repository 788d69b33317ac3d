"""Tracing: a torch function mode that ties nodes and writes to the user's expressions."""

from __future__ import annotations

import sys
import weakref
from typing import TYPE_CHECKING, Any, Callable, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from . import graph, learning, numbering, private, refusals
from .cuts import ESCAPES, LOSSES, NONE, Origins

if TYPE_CHECKING:
    from .watcher import Watcher

_INERT = frozenset(
    [
        "shape",
        "size",
        "dim",
        "ndim",
        "dtype",
        "device",
        "numel",
        "is_cuda",
        "is_leaf",
        "is_sparse",
        "is_nested",
        "layout",
        "grad_fn",
        "is_floating_point",
        "is_complex",
        "is_contiguous",
        "stride",
        "__len__",
        "__hash__",
        "__repr__",
        "__format__",
        "_version",
        "requires_grad",
        "_base",
        "__index__",
        "__int__",
        "__bool__",
        "is_meta",
        "_record_function_enter_new",
    ]
)
_RANDOM = (
    "rand",
    "dropout",
    "normal",
    "bernoulli",
    "multinomial",
    "uniform",
    "gumbel",
    "exponential",
)
_ADDS = frozenset({"add", "add_", "sub", "sub_", "__rsub__", "stack", "cat"})
_SCALES = frozenset({"mul", "mul_", "div", "div_", "__rmul__"})


class Operation(NamedTuple):
    time: int
    stack: int
    name: str
    #: Where its tensors live, if its node cannot say what it saved.
    addresses: tuple[int, ...] = ()
    #: Cut values that it added to a value with a graph.
    constants: Origins = NONE
    #: All the cut values among its operands.
    origins: Origins = NONE
    #: Whether all that it did with them was to scale by a single number.
    scales: bool = False
    #: Whether it applies a trained weight to them.
    is_layer: bool = False


def is_write(name: str, kwargs: dict[str, Any]) -> bool:
    if name.endswith("__"):
        return name in ("__setitem__", "__iand__", "__ior__", "__ixor__", "__ipow__", "__idiv__")
    return name.endswith("_") or bool(kwargs.get("inplace")) or kwargs.get("out") is not None


class Operations(TorchFunctionMode):
    def __init__(self, watcher: Watcher) -> None:
        super().__init__()
        self._watcher = watcher
        self.log: list[Operation] = []
        #: For each node, the entry of the log that made it.
        self._makers: dict[int, int] = {}
        #: The coarsest floating-point types that graphs were built in.
        self.types: set[torch.dtype] = set()
        #: The latest writes to each block of memory.
        self.writes: dict[int, list[Operation]] = {}
        #: Where each layer that works in place was made, and the layer behind each such write.
        self.layers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self.settings: dict[int, int] = {}
        self.random: set[int] = set()
        #: The calls that have set `requires_grad`.
        self.flagging: set[int] = set()
        #: For each node that a loss function was given as its target, that call in the log.
        self.targets: dict[int, int] = {}
        #: Where each tensor that exists only for inference was made.
        self.inference: dict[int, int] = {}
        #: Set after each pass; the next use of a parameter is taken as the start of a step.
        self.awaits_forward = False
        #: How many more uses of a value from before the last pass get a look at the variables.
        self.old_uses = 0
        #: The number of the first node since the last pass.
        self.horizon = 0
        self.refusals = refusals.Refusals()
        self._looked: set[int] = set()
        self._data: weakref.ref[torch.Tensor] | None = None

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if private.is_compiling():
            return func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if name == "__get__":
            name = getattr(func.__self__, "__name__", "")  # type: ignore[attr-defined]
        if name in refusals.TESTS:
            self.refusals.tested(args[0], sys._getframe(1))
        if name in _INERT or (self._watcher.only_updates and not torch.is_grad_enabled()):
            return func(*args, **(kwargs or {}))
        if not self._watcher.sees_operations:  # a thread keeps the mode after tracing has ended
            return func(*args, **(kwargs or {}))
        return self.observe(name, func, args, kwargs or {})

    def observe(
        self, name: str, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        watcher = self._watcher
        operands = list(graph.tensors_in((*args, *kwargs.values()) if kwargs else args))
        if name in ("__set__", "requires_grad_", "grad", "_set_grad_enabled"):
            return self._bookkeeping(name, func, args, kwargs)
        if watcher.repairs.per_operation:
            func, args = watcher.repairs.operation(name, func, args, kwargs, operands)
        if self.awaits_forward and any(
            operand.requires_grad and private.is_leaf(operand) for operand in operands
        ):
            self.awaits_forward = not watcher.forward_began()
        if self.old_uses and torch.is_grad_enabled() and name not in ESCAPES:
            self._note_old_use(operands)
        writes = is_write(name, kwargs) or name.startswith("embedding")
        versions = [private.version(operand) for operand in operands] if writes else ()
        first = private.nodes_made()
        try:
            result = func(*args, **kwargs)
        except Exception as error:
            watcher.blame.operation_failed(name, kwargs, operands, error)
            raise
        end = private.nodes_made()
        if end != first and watcher.repairs.freezes:
            result = watcher.repairs.frozen(name, operands, result)
        if not watcher.is_tracing:  # only a repair wants the operations, and the age of their nodes
            if end != first:
                _claim(operands, result, writes)
            return result
        if end != first:
            self._note_nodes(name, args, operands, result, writes)
        if end == first or not torch.is_grad_enabled() or not _has_graph(result):
            self.note_data(name, args, operands, result)
            if torch.is_inference_mode_enabled() and isinstance(result, torch.Tensor):
                self.inference[private.address(result)] = watcher.stacks.current()
        for tensor, before in zip(operands, versions):
            if private.version(tensor) != before:
                self._note_write(name, tensor, self.setting() if kwargs.get("inplace") else None)
        if name in learning.OPERATIONS:
            watcher.learning.saw(name, args, kwargs, result)
        if name == "data":
            self._data = weakref.ref(result)
        elif name.startswith(_RANDOM):
            self.random.add(watcher.stacks.current())
            if name == "randperm":
                watcher.draws["shuffles"].append(watcher.now)
        return result

    def note(self, name: str, nodes: list[int], *details: Any) -> None:
        watcher = self._watcher
        operation = Operation(watcher.tick(), watcher.stacks.current(), name, *details)
        with watcher.lock:
            self._makers.update(dict.fromkeys(nodes, len(self.log)))
            self.log.append(operation)

    def note_data(
        self, name: str, args: tuple[Any, ...], operands: list[torch.Tensor], result: Any
    ) -> None:
        """Note a call whose result has no graph."""
        watcher = self._watcher
        watcher.cuts.follow(name, args, operands, result)
        if isinstance(result, torch.Tensor) and result._base is None:
            if not result.requires_grad and not watcher.cuts.of(result):
                watcher.feeding.made(
                    name,
                    watcher.stacks.current(),
                    args if name == "__getitem__" else operands or args[:1],
                    result,
                )

    def after_pass(self, is_tracing: bool) -> None:
        self.awaits_forward, self.old_uses = is_tracing, 3 * is_tracing
        self.horizon, self._looked = numbering.upcoming(), set()

    def setting(self) -> int | None:
        """Where the running layer was told to work in place."""
        layer = private.running_module()
        return None if layer is None else self.layers.get(layer)

    def maker(self, node: private.Node) -> int:
        """The index in the log of the call that made a node; -1 for a leaf or an unseen call."""
        return self._makers.get(numbering.of(node), -1)

    def _note_old_use(self, operands: list[torch.Tensor]) -> None:
        for operand in operands:
            # Torch 2.1 indexes unseen. Numbering such a node here would hide it from this call.
            if 0 <= numbering.known(private.node_of(operand)) < self.horizon:
                if (stack := self._watcher.stacks.current()) not in self._looked:
                    self._looked.add(stack)
                    self.old_uses -= 1
                    self._watcher.forward_began()
                return

    def _note_nodes(
        self,
        name: str,
        args: tuple[Any, ...],
        operands: list[torch.Tensor],
        result: Any,
        writes: bool,
    ) -> None:
        if not self._watcher.has_trained and self._watcher.ledger.owners(operands):
            if private.running_module() is not None:  # or it may only be copying a weight
                self._watcher.note_training()
        addresses: tuple[int, ...] = ()
        if writes or not private.READS_SAVED:
            addresses = tuple(map(private.address, (*operands, *graph.tensors_in((result,)))))
        cuts, constants, origins = self._watcher.cuts, NONE, NONE
        data = [operand for operand in operands if not operand.requires_grad]
        # A derivative that the script has flagged is still a value without its graph.
        for operand in (
            e for e in operands if not e.requires_grad or (private.is_leaf(e) and cuts.marked)
        ):
            if found := cuts.of(operand):
                origins |= found
                if name in _ADDS and operand.numel() == 1 and not operand.requires_grad:
                    constants |= found
        if cuts.escapes and name in _ADDS and any(isinstance(argument, float) for argument in args):
            constants |= cuts.rebuilt(name)
        scales = name in _SCALES and bool(data) and all(operand.numel() == 1 for operand in data)
        is_layer = bool(origins) and any(isinstance(e, torch.nn.Parameter) for e in operands)
        self.note(
            name, _claim(operands, result, writes), addresses, constants, origins, scales, is_layer
        )
        if isinstance(result, torch.Tensor):
            self.types.add(result.dtype)
        if name.endswith(LOSSES) and len(args) > 1 and isinstance(args[1], torch.Tensor):
            if (target := private.node_of(args[1])) is not None:
                self.targets[numbering.of(target)] = len(self.log) - 1
        for operand in data:
            self._watcher.feeding.read(self.log[-1].stack, operand)

    def _note_write(self, name: str, tensor: torch.Tensor, setting: int | None) -> None:
        watcher = self._watcher
        # A write through .data has a counter of its own, so it is never what backward objects to.
        if self._data is not None and self._data() is tensor:
            return
        write = Operation(
            watcher.tick(), watcher.stacks.current(), name, (private.address(tensor),)
        )
        history = self.writes.setdefault(private.address(tensor), [])
        history.append(write)
        if setting is not None:
            self.settings[write.time] = setting
        if len(history) > 4096:
            del history[:2048]

    def _bookkeeping(
        self, name: str, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        watcher = self._watcher
        if name == "__set__" and getattr(func.__self__, "__name__", "") == "requires_grad":  # type: ignore[attr-defined]
            name = "requires_grad_"
        if name == "_set_grad_enabled":
            watcher.cuts.grad_mode_changed()
        elif name == "requires_grad_":
            wanted = args[1] if len(args) > 1 else kwargs.get("requires_grad", True)
            if private.is_leaf(args[0]):
                watcher.cuts.freeze(args[0], not wanted)
                self.flagging.add(watcher.stacks.current())
            elif watcher.repairs.flag(args[0], wanted):
                return args[0]
        try:
            result = func(*args, **kwargs)
        except RuntimeError as error:
            given = {"requires_grad": args[1]} if len(args) > 1 else kwargs
            watcher.blame.operation_failed(name, given, list(args[:1]), error)
            raise
        if name == "grad" and result is None:
            watcher.blame.gradient_missing(args[0])
        elif name == "grad" and not result.requires_grad and torch.is_grad_enabled():
            watcher.cuts.gradient_read(result)
        return result


def _claim(operands: list[torch.Tensor], result: Any, writes: bool) -> list[int]:
    """Number the nodes that a call made. A write to a view also gives its base a new one."""
    touched = [result] if isinstance(result, torch.Tensor) else list(graph.tensors_in((result,)))
    if writes and operands:
        touched += [operands[0], private.base(operands[0])]
    return numbering.claim(map(private.node_of, touched))


def _has_graph(result: Any) -> bool:
    if isinstance(result, torch.Tensor):
        return result.requires_grad
    return result is None or all(tensor.requires_grad for tensor in graph.tensors_in((result,)))
