"""Find the variables and attributes that hold tensors, as the user's source would spell them."""

from __future__ import annotations

import inspect
import re
import sys
import types
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import torch

from ..system import code_map
from . import containers, methods, numbering, private

_MOST_OBJECTS = 20_000
_MOST_ITEMS = 4_096
_DEEPEST = 8
_DEEPEST_FORM = 4
_PLAIN = (int, float, str, bytes, bool, type(None))
_OPAQUE = (type, types.ModuleType, types.FunctionType, types.MethodType, torch.optim.Optimizer)
_SEQUENCES = (list, tuple, deque)
_LAYER_LISTS = (torch.nn.ModuleList, torch.nn.Sequential)


class Holder(NamedTuple):
    #: Index of the frame in the stack.
    depth: int
    path: str
    value: Any
    tensors: list[torch.Tensor]
    #: The objects on the way to it, each with its own path.
    owners: tuple[tuple[str, Any], ...]


def find(frames: list[types.FrameType]) -> Iterator[Holder]:
    for depth, frame in enumerate(frames):
        if depth == len(frames) - 1 or "site-packages" not in frame.f_code.co_filename:
            yield from _search(depth, variables(frame))


def variables(frame: types.FrameType) -> dict[str, Any]:
    snapshot = frame.f_locals
    found = dict(snapshot)
    # Before 3.13 the frame keeps this copy, and with it every tensor, unless we empty it.
    optimized = frame.f_code.co_flags & inspect.CO_OPTIMIZED
    if optimized and isinstance(snapshot, dict) and sys.getrefcount(snapshot) <= 3:
        snapshot.clear()
    code = code_map.original(frame.f_code)
    if code is not frame.f_code:  # Its variables have become cells, which come in another order.
        names = (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
        found = {name: found[name] for name in names if name in found}
    for name in code.co_names:
        if name in frame.f_globals:
            found.setdefault(name, frame.f_globals[name])
    return {k: v for k, v in found.items() if k.isidentifier() and not k.startswith("__")}


def _search(depth: int, names: dict[str, Any]) -> Iterator[Holder]:
    pending: deque[tuple[str, Any, tuple[tuple[str, Any], ...]]]
    pending = deque((name, value, ()) for name, value in names.items())
    seen: set[int] = set()
    while pending and len(seen) < _MOST_OBJECTS:
        path, value, owners = pending.popleft()
        kind = type(value)
        if issubclass(kind, torch.Tensor):
            yield Holder(depth, path, value, [value], owners)
            continue
        if issubclass(kind, _PLAIN + _OPAQUE) or id(value) in seen or len(owners) > _DEEPEST:
            continue
        seen.add(id(value))
        is_whole = containers.is_one(value) or methods.can_be_detached(value)
        if is_whole and (tensors := list(islice(contents(value, 4), _MOST_ITEMS))):
            yield Holder(depth, path, value, tensors, owners)
            if containers.is_one(value):
                if form(value) or containers.length(value) > 8 or issubclass(kind, (list, deque)):
                    continue
        chain = (*owners, (path, value))
        pending.extend((path + step, member, chain) for step, member in members(value))


def has_members(value: Any) -> bool:
    return not issubclass(type(value), (torch.Tensor, *_PLAIN, *_OPAQUE))


def members(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, torch.nn.Module):
        named = private.module_members(value).items()
        if isinstance(value, (torch.nn.ModuleDict, torch.nn.ParameterDict)):
            return [(f"[{name!r}]", member) for name, member in named]
        return [(f"[{name}]" if name.isdigit() else f".{name}", member) for name, member in named]
    if containers.is_one(value):
        items = islice(containers.items(value), 64)
        return [(f"[{key!r}]", item) for key, item in items if type(key) in (str, int)]
    return [(f".{name}", member) for name, member in attributes(value).items()]


def attributes(value: Any) -> dict[str, Any]:
    try:
        return {
            k: v for k, v in object.__getattribute__(value, "__dict__").items() if type(k) is str
        }
    except AttributeError:
        return {}


def contents(value: Any, depth: int) -> Iterator[torch.Tensor]:
    if issubclass(type(value), torch.Tensor):
        yield value
    elif depth and containers.is_one(value):
        for item in islice(containers.values(value), _MOST_ITEMS):
            if not issubclass(type(item), _PLAIN):
                yield from contents(item, depth - 1)
    elif methods.can_be_detached(value) or (
        0 < depth < 4 and hasattr(type(value), "__dataclass_fields__")
    ):
        yield from contents(attributes(value), depth)


def form(value: Any, depth: int = _DEEPEST_FORM) -> str:
    """How tensors are nested: "tensor", "list tuple tensor", "mixed list tensor|"; or "".

    "detachable" stands for an object that detaches what it holds, as a TensorDict does.
    """
    if issubclass(type(value), torch.Tensor):
        return "tensor"
    if methods.can_be_detached(value):
        return "detachable"
    if not depth or not containers.is_one(value):
        return ""
    items = list(islice(containers.values(value), 64))
    forms = {form(item, depth - 1) for item in items if item is not None}
    outer = "dict" if isinstance(value, dict) else type(value).__name__
    if depth == _DEEPEST_FORM and outer in ("list", "tuple") and len(forms) > 1 and len(items) <= 8:
        return f"mixed {outer} " + "|".join(form(item, depth - 1) for item in items)
    if len(forms) != 1 or "" in forms:
        return ""
    if any(item is None for item in items):
        outer += " optional"
    return f"{outer} {forms.pop()}"


def describe(holder: Holder) -> dict[str, Any] | None:
    """A holder as JSON, if it holds any graph."""
    computed = [tensor for tensor in holder.tensors if not private.is_leaf(tensor)]
    if not computed:
        return None
    attribute = re.findall(r"\.(\w+)", holder.path)[-1:]
    return {
        "depth": holder.depth,
        "path": holder.path,
        "form": form(holder.value),
        "container": "" if isinstance(holder.value, torch.Tensor) else type(holder.value).__name__,
        "size": len(holder.tensors),
        "shape": [] if holder.tensors[0].is_nested else list(holder.tensors[0].shape),
        "nodes": [numbering.of(private.node_of(tensor)) for tensor in computed],
        "slots": [tensor.output_nr for tensor in computed],
        "methods": methods.of_owners(holder.owners, attribute[0]) if attribute else [],
        "lengths": {path: _length(owner) for path, owner in holder.owners if _length(owner)},
    }


def _length(owner: Any) -> int:
    """Of a sequence of layers or objects; 0 for anything else."""
    is_sequence = type(owner) in _SEQUENCES
    return len(owner) if is_sequence or isinstance(owner, _LAYER_LISTS) else 0
