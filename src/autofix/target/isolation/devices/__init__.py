"""Run on the GPU if there is one and it is wanted; otherwise map CUDA to the CPU."""

from __future__ import annotations

import sys
from typing import Any

import torch

from ...system.failure import BadInput
from ...system.scratch import Scratch
from . import arguments, idioms


def arrange(spec: dict[str, Any], scratch: Scratch) -> arguments.Usage | None:
    """Returns the script's use of CUDA, if that is mapped to the CPU."""
    if spec["device"] != "cpu" and _has_gpu(spec):
        return None
    if spec["device"] == "cuda":
        raise BadInput(f"--device cuda was given, but torch finds no GPU under {sys.executable}")
    if spec["device"] == "cpu":
        idioms.hide_accelerators()
    usage = arguments.Usage(scratch)
    idioms.map_to_cpu(usage)
    translate_if_needed(spec, usage)
    return usage


def translate_if_needed(spec: dict[str, Any], usage: arguments.Usage) -> None:
    if spec["names_cuda"] and not usage.translating:
        usage.translating = True
        idioms.map_generators(usage)
        arguments.translate_from_now_on(usage)


def _has_gpu(spec: dict[str, Any]) -> bool:
    """Found without starting CUDA, since the script may yet choose its devices."""
    if spec.get("gpu") is not None:
        return bool(spec["gpu"])
    count = torch.cuda.device_count()
    getattr(torch.cuda.device_count, "cache_clear", lambda: None)()
    return count > 0
