"""The empty methods of a model that a library calls between its first backward pass and step."""

from __future__ import annotations

import dis
import sys
from types import CodeType, FrameType
from typing import Any

import torch

from ..system.origins import is_installed

_DOES_NOTHING = {"RESUME", "LOAD_CONST", "RETURN_VALUE", "RETURN_CONST", "NOP"}
#: A script may never step.
_MOST_CALLS = 5000


class Callbacks:
    def __init__(self) -> None:
        #: The parameters of each, by its name.
        self.found: dict[str, list[str]] = {}
        self._calls = 0

    def start(self, frames: list[FrameType]) -> None:
        """`frames` have just made the first pass."""
        is_a_librarys = any(is_installed(frame.f_code.co_filename) for frame in frames)
        if is_a_librarys and sys.getprofile() is None:
            sys.setprofile(self._called)

    def stop(self) -> None:
        if sys.getprofile() == self._called:
            sys.setprofile(None)

    def _called(self, frame: FrameType, event: str, argument: Any) -> None:
        code = frame.f_code
        self._calls += event == "call"
        if self._calls > _MOST_CALLS:
            self.stop()
        elif event == "call" and code.co_argcount and _is_empty(code):
            parameters = list(code.co_varnames[: code.co_argcount])
            if isinstance(frame.f_locals[parameters[0]], torch.nn.Module):
                self.found[code.co_name] = parameters


def _is_empty(code: CodeType) -> bool:
    if len(code.co_code) > 8 or not is_installed(code.co_filename):
        return False
    return all(step.opname in _DOES_NOTHING for step in dis.get_instructions(code))
