"""Repaired autograd semantics, under which the unpatched source becomes a reference run."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Callable

import torch

from ..probe import graph, numbering, private
from ..probe.cuts import ESCAPES
from ..probe.non_finite import Examiner
from ..probe.operations import is_write
from . import selecting
from .absorbing import Absorbing
from .adopting import Adoption
from .averaging import Averaging
from .calls import Calls
from .copying import Copies
from .holding import Hold
from .postponing import Postponing
from .shelving import Shelf

if TYPE_CHECKING:
    from ..probe.watcher import Watcher

_MANY_VIEWS = frozenset({"chunk", "split", "unbind", "split_with_sizes", "unsafe_chunk"})
_INDEXES = frozenset({"Select", "Slice", "Index", "Unsqueeze"})
_PER_OPERATION = frozenset(
    {"cut", "views", "leaf", "escape", "shift", "constants", "flags", "examine", "retain"}
)
Call = tuple[Callable[..., Any], tuple[Any, ...]]


class Repairs:
    """`autofix.model.reference` says what each repair means."""

    def __init__(self, watcher: Watcher, wanted: dict[str, Any]) -> None:
        self._watcher = watcher
        self.wanted = wanted
        self.per_operation = not _PER_OPERATION.isdisjoint(wanted)
        self.needs_graphs = "cut" in wanted or "keep" in wanted
        self._freed: set[int] = set()
        #: For each parameter, the first sequence number after its latest step.
        self._stepped: dict[str, int] = {}
        self._horizon, self._escaping = 0, -1
        self._alive: set[int] = set()
        self.freezes = {detail[0] for _, detail in wanted.get("constants", ())}
        self._frozen: dict[tuple[str, int], bool] = {}
        self.postponing = Postponing()
        self._shelf = Shelf()
        self._copies = Copies(lambda: watcher.functions.in_users_backward, self._shelf)
        self.calls, self.adoption = Calls(watcher, wanted), Adoption(watcher, wanted)
        self.hold = Hold(wanted["hold"] == "nudged") if "hold" in wanted else None
        self.averaging = Averaging() if "average" in wanted else None
        if "unfused" in wanted:
            torch.backends.cuda.enable_flash_sdp(False)  # which also holds on the CPU
            torch.backends.cuda.enable_mem_efficient_sdp(False)
            torch.backends.cudnn.enabled = False
        self.examiner = Examiner(watcher, *wanted["examine"]) if "examine" in wanted else None

    def enter_thread(self) -> None:
        if "copy" in self.wanted:
            private.save_through(self._copies.pack, self._copies.unpack)

    def operation(
        self,
        name: str,
        func: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        operands: list[torch.Tensor],
    ) -> Call:
        wanted = self.wanted
        if self.examiner is not None:
            func = partial(self.examiner.operation, name, func)
        if "retain" in wanted:
            func = partial(_retaining, func)
        if "cut" in wanted and torch.is_grad_enabled() and name not in ESCAPES:
            views = [
                operand for operand in operands if self._is_dead(operand) and not _detach(operand)
            ]
            if views:
                args = _replace(args, {id(view) for view in views})
                kwargs.update(zip(kwargs, _replace(tuple(kwargs.values()), set(map(id, views)))))
        if "flags" in wanted and name == "detach_":
            self.flag(args[0], False)
        if "views" in wanted and name in _MANY_VIEWS:
            return _as_single_views(func), args
        if "leaf" in wanted and operands and is_write(name, kwargs):
            if private.leaf_behind(operands[0]) is not None:
                return torch.no_grad()(func), args
        if "escape" in wanted and self._leaves_torch(name):
            if args[0].requires_grad and (name != "__deepcopy__" or not private.is_leaf(args[0])):
                value = args[0].detach()
                if wanted["escape"] == "shifted" and name != "__deepcopy__":
                    value = _shifted(value)
                return func, (value, *args[1:])
        if "shift" in wanted and name in ESCAPES and args[0].is_floating_point():
            if self._listed(wanted["shift"], self._watcher.stacks.current()):
                return func, (_shifted(args[0].detach()), *args[1:])
        return func, args

    def _leaves_torch(self, name: str) -> bool:
        if name in ("numpy", "__array__", "__deepcopy__"):
            self._escaping = self._watcher.stacks.current()
            return True
        # NumPy asks a tensor with one value for an array, and then reads it as a number.
        return name == "__float__" and self._escaping == self._watcher.stacks.current()

    def frozen(self, name: str, operands: list[torch.Tensor], result: Any) -> Any:
        """The result of a call that made nodes, without its graph if it is to be a constant."""
        if name not in self.freezes:
            return result
        stacks = self._watcher.stacks
        key = name, stacks.current()
        if key not in self._frozen:
            here = [
                [list(line) for line in stacks.lines(key[1])],
                [name, stacks.end_column(key[1])],
            ]
            self._frozen[key] = here in self.wanted["constants"]
        if not self._frozen[key]:
            return result
        if result is None or (operands and result is operands[0]):  # a write
            private.base(operands[0]).detach_()
            return result
        return _detached(result)

    def flag(self, tensor: torch.Tensor, wanted: bool) -> bool:
        """Set `requires_grad` on a computed tensor, if there is a repair for that."""
        if self.wanted.get("flags") == "detach":
            if tensor._base is not None:  # a view cannot be detached in place
                torch.utils.swap_tensors(tensor, tensor.detach())
            tensor.detach_().requires_grad_(wanted)
        return "flags" in self.wanted

    def backward(self, stack: int, arguments: dict[str, Any]) -> None:
        self._copies.forget()
        self.adoption.before_pass(arguments)
        self.calls.before_pass(stack, arguments)
        if "keep" in self.wanted:
            arguments["retain_graph"] = True
        if "differentiate" in self.wanted and "outputs" in arguments:
            if self._listed(self.wanted["differentiate"], stack) is not None:
                arguments["create_graph"] = arguments["retain_graph"] = True
        if "tensors" in arguments:
            optimizers = self._listed(self.wanted.get("route", ()), stack)
            if optimizers is not None:
                own = self._watcher.ledger.tensors(optimizers)
                arguments["inputs"] = [each for each in own if each.requires_grad]

    def lenient(self, roots: list[torch.Tensor], arguments: dict[str, Any]) -> Any:
        """Mend the arguments of a pass that could not start; or give a result to use instead."""
        if "lenient" not in self.wanted:
            return None
        seeds = "grad_tensors" if "tensors" in arguments else "grad_outputs"
        if not list(graph.tensors_in((arguments.get(seeds),))):
            arguments[seeds] = [torch.ones_like(root) for root in roots]
        inputs = list(graph.tensors_in((arguments.get("inputs"),)))
        if all(tensor.requires_grad for tensor in (*roots, *inputs)):
            if "outputs" in arguments and not arguments.get("allow_unused"):
                arguments.update(allow_unused=True, materialize_grads=True)
            return None
        self._watcher.features.add("made-up")
        return tuple(map(torch.zeros_like, inputs))

    def postpones(self, optimizer: torch.optim.Optimizer) -> bool:
        """Called before a step. If true, the step does nothing and is not recorded."""
        if "postponed" not in self.wanted:
            return False
        if self._listed(self.wanted["postponed"], self._watcher.stacks.current()):
            self.postponing.set_aside(optimizer)
            return True
        self.postponing.take_up(optimizer)
        return False

    def run_pass(
        self, original: Callable[..., Any], roots: list[torch.Tensor], arguments: dict[str, Any]
    ) -> Any:
        run = partial(original, **arguments)
        if "select" in self.wanted and "outputs" in arguments:
            run = partial(selecting.differentiate, original, roots, arguments)
        if self.examiner is not None:
            inputs = list(graph.tensors_in((arguments.get("inputs"),)))
            return self.examiner.backward(run, roots, inputs)
        if "absorb" in self.wanted:
            with Absorbing():
                return run()
        return run()

    def passed(self, roots: list[torch.Tensor], numbers: set[int], retained: bool) -> None:
        """`retained` says whether the script itself keeps the graph."""
        if "keep" in self.wanted and not retained:
            if "copy" not in self.wanted:
                self._shelf.take_over(roots)
            self._shelf.put_away()
        if "cut" in self.wanted and not retained:
            self._freed |= numbers
            self._advance()

    def stepped(self, keys: list[str]) -> None:
        self._copies.forget()
        if "cut" in self.wanted:
            self._advance()
            self._stepped.update(dict.fromkeys(keys, self._horizon))

    def _advance(self) -> None:
        self._horizon = numbering.upcoming()
        self._alive = set()

    def _listed(self, entries: Any, stack: int) -> Any:
        here = [list(line) for line in self._watcher.stacks.lines(stack)]
        return next((value for lines, value in entries if lines == here[-len(lines) :]), None)

    def _is_dead(self, tensor: torch.Tensor) -> bool:
        """Whether its graph has been freed, or was built from weights that have since moved."""
        node = private.node_of(tensor)
        if node is None:
            return False
        # Modes do not see indexing on torch 2.1, so its result may still lead to the old graph.
        while graph.kind(node) in _INDEXES and numbering.of(node) >= self._horizon:
            node = graph.inputs(node)[0]
        number = numbering.of(node)
        if number >= self._horizon or number in self._alive:
            return False
        if number in self._freed:
            return True
        below = graph.walk([node])
        keys = self._watcher.ledger.keys(graph.leaves(below))
        saving = [child for child in below if private.saved_names(child)]
        if any(numbering.of(node) in self._freed for node in saving) or (
            saving and any(number < self._stepped.get(key, 0) for key in keys)
        ):
            return True
        self._alive.add(number)
        return False


def _shifted(value: torch.Tensor) -> torch.Tensor:
    """Far enough to change a draw or a comparison. A probability stays one."""
    return value * 0.25 + 0.03125


def _retaining(func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    result = func(*args, **kwargs)
    for tensor in graph.tensors_in((result,)):
        if private.node_of(tensor) is not None:
            tensor.retain_grad()
    return result


def _detach(tensor: torch.Tensor) -> bool:
    """Detach in place, so that a write to it starts a new history. A view cannot be."""
    if tensor._base is None:
        tensor.detach_()
    return tensor._base is None


def _detached(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return type(value)([_detached(item) for item in value])
    return value.detach() if isinstance(value, torch.Tensor) else value


def _replace(values: Any, views: set[int]) -> Any:
    if type(values) in (list, tuple):
        return type(values)(_replace(item, views) for item in values)
    return values.detach() if id(values) in views else values


def _as_single_views(func: Callable[..., Any]) -> Callable[..., Any]:
    def call(whole: torch.Tensor, *args: Any, **kwargs: Any) -> tuple[torch.Tensor, ...]:
        parts = func(whole, *args, **kwargs)
        return tuple(whole.as_strided(p.shape, p.stride(), p.storage_offset()) for p in parts)

    return call
