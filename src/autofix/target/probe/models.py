"""What the script's variables lead to: the names of parameters, the frozen ones, and buffers."""

from __future__ import annotations

import re
import weakref
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch

from . import holders, private

if TYPE_CHECKING:
    from .ledger import Ledger

#: `self.`, or a library's private way to the model, as in `trainer.profiler._module.`.
_WAY_TO_A_MODULE = re.compile(r"^.*\._\w+\.(?=\w+[.\[])|^self\.")


class Models:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        #: The outermost modules that hold parameters, by id, each with the path to its members.
        self._models: dict[int, tuple[str, weakref.ref[torch.nn.Module]]] = {}
        #: The size of each frozen parameter, by id.
        self.frozen: dict[int, int] = {}

    def look(self, frames: list[FrameType]) -> None:
        """Name and count the parameters that the variables of these frames lead to."""
        for holder in holders.find(frames[::-1]):
            self._count(holder.tensors[0])
            parameter = self._ledger.find(holder.tensors[0])
            if parameter is not None and holder.value is holder.tensors[0]:
                name = _WAY_TO_A_MODULE.sub("", holder.path)
                # A module's attribute says more than a loop's variable, unless it is private.
                if not parameter.name or _clarity(name) > _clarity(parameter.name):
                    parameter.name = name
                self._note_model(holder.owners)

    def buffers(self) -> dict[str, torch.Tensor]:
        found: dict[int, tuple[str, torch.Tensor]] = {}
        for prefix, reference in self._models.values():
            model = reference()
            for name, buffer in torch.nn.Module.named_buffers(model) if model is not None else ():
                is_plain = type(buffer) is torch.Tensor and buffer.layout == torch.strided
                if is_plain and not (buffer.is_meta or buffer.is_quantized or buffer.is_nested):
                    found.setdefault(id(buffer), (prefix + name, buffer))
        return dict(found.values())

    def _count(self, tensor: torch.Tensor) -> None:
        if parameter := self._ledger.find(tensor):
            parameter.trainable = size(tensor) if tensor.requires_grad else 0
        if tensor.requires_grad:
            self.frozen.pop(id(tensor), None)
        elif isinstance(tensor, torch.nn.Parameter):
            self.frozen[id(tensor)] = size(tensor)

    def _note_model(self, owners: tuple[tuple[str, Any], ...]) -> None:
        for path, owner in owners:
            if issubclass(type(owner), torch.nn.Module):
                prefix = _WAY_TO_A_MODULE.sub("", f"{path}.")
                self._models.setdefault(id(owner), (prefix, weakref.ref(owner)))
                return


def size(tensor: torch.Tensor) -> int:
    """A lazy parameter has none yet, but will train."""
    with private.unobserved():
        return max(1, tensor.numel())


def _clarity(path: str) -> tuple[bool, bool]:
    return "." in path, "._" not in path
