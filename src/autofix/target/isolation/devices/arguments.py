"""Translate a CUDA device among the arguments of any torch call.

That costs time on every call, so a trial starts without it. If the script then names a CUDA device,
the trial ends and the host starts it again, translating.
"""

from __future__ import annotations

import functools
import os
import threading
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ...system.scratch import Scratch


class Usage:
    """Whether the script has asked for CUDA."""

    def __init__(self, scratch: Scratch) -> None:
        self.translating = False
        self.asked = False
        self._scratch = scratch

    def note(self) -> None:
        if not self.asked:
            self.asked = True
            self._scratch.mark("mapped-cuda")

    def start_over(self) -> None:
        if not self.translating:
            self._scratch.mark("wants-cuda")
            self._scratch.mark("over")
            os._exit(0)

    def on_cpu(self, device: Any) -> Any:
        """The CPU in place of a CUDA device, in any of its spellings; anything else as it is."""
        if isinstance(device, torch.device) and device.type == "cuda":
            self.note()
            return torch.device("cpu")
        if type(device) is int or (isinstance(device, str) and device.partition(":")[0] == "cuda"):
            self.note()
            return "cpu"
        return device


class _Translator(TorchFunctionMode):
    def __init__(self, usage: Usage) -> None:
        super().__init__()
        self._usage = usage

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or ())
        name = getattr(func, "__name__", "")
        if "device" in kwargs:
            kwargs["device"] = self._usage.on_cpu(kwargs["device"])
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        if name == "to" and len(args) > 1:
            args = (args[0], self._usage.on_cpu(args[1]), *args[2:])
        elif name == "_parse_to" and args:
            args = (self._usage.on_cpu(args[0]), *args[1:])
        elif name == "type" and len(args) > 1 and str(args[1]).startswith("torch.cuda."):
            self._usage.note()
            args = (args[0], args[1].replace(".cuda", ""), *args[2:])
        return func(*args, **kwargs)


class _Engine:
    """A mode is off while it handles `backward`, but hooks and checkpoints run the user's code."""

    def __init__(self, engine: Any, usage: Usage) -> None:
        self._engine, self._usage = engine, usage

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def run_backward(self, *arguments: Any, **keywords: Any) -> Any:
        with _Translator(self._usage):
            return self._engine.run_backward(*arguments, **keywords)


def translate_from_now_on(usage: Usage) -> None:
    _Translator(usage).__enter__()  # type: ignore[no-untyped-call]
    variable: Any = torch.autograd.Variable
    variable._execution_engine = _Engine(variable._execution_engine, usage)
    bootstrap = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    @functools.wraps(bootstrap)
    def translating(thread: threading.Thread) -> None:
        with _Translator(usage):  # Each thread has its own modes.
            bootstrap(thread)

    threading.Thread._bootstrap_inner = translating  # type: ignore[attr-defined]
