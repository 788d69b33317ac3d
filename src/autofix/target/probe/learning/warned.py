"""Torch's own warnings, each with the script's line that led to it."""

from __future__ import annotations

import os
import sys
import warnings
from types import FrameType
from typing import Any

import torch

from ..stacks import Stacks

_PROBE = os.path.dirname(os.path.dirname(__file__))
_OWN_FOLDERS = (os.path.dirname(torch.__file__) + os.sep, _PROBE)
_MOST_WARNINGS = 16


class Warned:
    def __init__(self, stacks: Stacks) -> None:
        self._stacks, self._show = stacks, warnings.showwarning
        self.found: dict[str, dict[str, Any]] = {}
        # The probe reads tensors in ways that torch warns of. But while it traces, it is also
        # the caller of the script's own operations.
        probe = __name__.rsplit(".", 2)[0]
        warnings.filterwarnings("ignore", module=rf"{probe}\.(?!operations|learning\.scoring)")
        warnings.showwarning = self._shown

    def _shown(
        self,
        message: Warning | str,
        category: type[Warning],
        filename: str,
        lineno: int,
        file: Any = None,
        line: str | None = None,
    ) -> None:
        if _is_torchs(sys._getframe(1), category) and len(self.found) < _MOST_WARNINGS:
            facts = {"message": str(message), "stack": self._stacks.current()}
            self.found.setdefault(str(message)[:60], facts)
        for frame in self._stacks.user_frames()[-1:] if filename.startswith(_PROBE) else ():
            filename, lineno = frame.f_code.co_filename, frame.f_lineno
        self._show(message, category, filename, lineno, file, line)


def _is_torchs(frame: FrameType, category: type[Warning]) -> bool:
    while frame.f_back is not None and frame.f_globals.get("__name__", "").endswith("warnings"):
        frame = frame.f_back
    if frame.f_code.co_filename.startswith(_OWN_FOLDERS):
        return True
    # Torch's C++ has no frame, so its warnings seem to come from whoever called it.
    return category is UserWarning and "warn" not in frame.f_code.co_names
