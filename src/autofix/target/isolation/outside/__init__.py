"""Once a trial has begun to train, it may fetch, but nothing else leaves it.

Where Linux lets it, the kernel stops each connection and signal and asks the `warden`, so the rule
holds for native code and other programs too. Elsewhere the interpreter enforces it alone.
"""

from __future__ import annotations

from . import programs, signals, sockets
from .border import Border


def guard_interpreter(border: Border, *, files_are_contained: bool) -> None:
    """`files_are_contained`: whether the kernel keeps other programs from the user's files."""
    sockets.guard(border)
    if not border.has_warden:
        signals.guard(border)
    if not (border.has_warden and files_are_contained):
        programs.guard(border, files_are_contained)
