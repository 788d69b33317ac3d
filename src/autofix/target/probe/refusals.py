"""Errors that Python code raises because a tensor has a graph, or because it has none."""

from __future__ import annotations

import dis
import weakref
from types import CodeType, FrameType, TracebackType

import torch

#: The attributes that tell whether a tensor has a graph.
TESTS = ("requires_grad", "grad_fn")


class Refusals:
    def __init__(self) -> None:
        self._latest: tuple[weakref.ref[torch.Tensor], CodeType, int] | None = None

    def tested(self, tensor: torch.Tensor, frame: FrameType) -> None:
        self._latest = weakref.ref(tensor), frame.f_code, frame.f_lasti

    def tensor_behind(self, raised: TracebackType) -> torch.Tensor | None:
        """The one whose test, and no other condition, led to the `raise` of this traceback."""
        if self._latest is None or self._latest[1] is not raised.tb_frame.f_code:
            return None
        tensor, code, test = self._latest
        steps = dis.get_instructions(code)
        between = [step for step in steps if test < step.offset <= raised.tb_lasti]
        jumps = [step for step in between if "JUMP" in step.opname]
        if len(jumps) != 1 or between[-1].opname != "RAISE_VARARGS":
            return None
        return tensor() if jumps[0].argval > raised.tb_lasti else None
