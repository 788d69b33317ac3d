"""CPU stand-ins for the calls that only a script written for CUDA makes."""

from __future__ import annotations

import contextlib
import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import torch

from .arguments import Usage

_TENSOR_TYPES = (
    "Float",
    "Double",
    "Half",
    "BFloat16",
    "Long",
    "Int",
    "Short",
    "Char",
    "Byte",
    "Bool",
)
_CHORES = ("synchronize", "reset_peak_memory_stats", "reset_max_memory_allocated")


def hide_accelerators() -> None:
    """Setting CUDA_VISIBLE_DEVICES is not enough, since scripts set it themselves."""
    _replace(torch.cuda, "is_available", lambda: False)
    _replace(torch.cuda, "device_count", lambda: 0)
    _replace(torch.backends.mps, "is_available", lambda: False)


def map_to_cpu(usage: Usage) -> None:
    _map_tensors(usage)
    _map_runtime(usage)
    _map_autocast(usage)
    _map_checkpoints(usage)
    if torch.distributed.is_available():
        _map_distributed(usage)


def _replace(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    if hasattr(owner, name):
        setattr(owner, name, functools.wraps(getattr(owner, name), updated=())(replacement))


def _around(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Have `wrapper` called instead, with the original as its first argument."""
    if original := getattr(owner, name, None):
        _replace(
            owner, name, lambda *arguments, **keywords: wrapper(original, *arguments, **keywords)
        )


def _map_tensors(usage: Usage) -> None:
    def cuda(tensor: Any, *arguments: Any, **keywords: Any) -> Any:
        usage.note()
        return tensor

    def set_default_device(original: Any, device: Any) -> None:
        if usage.on_cpu(device) is device:
            original(device)

    def set_default_tensor_type(original: Any, kind: Any) -> None:
        original(kind.replace(".cuda", "") if isinstance(kind, str) else kind)

    _replace(torch.Tensor, "cuda", cuda)
    _replace(torch.Tensor, "pin_memory", lambda tensor, *arguments, **keywords: tensor)
    _around(torch, "set_default_device", set_default_device)
    _around(torch, "set_default_tensor_type", set_default_tensor_type)
    names = {f"{kind}Tensor" for kind in _TENSOR_TYPES}
    for name in names:
        vars(torch.cuda).pop(name, None)

    def tensor_type(name: str) -> Any:
        if name not in names:
            raise AttributeError(f"module 'torch.cuda' has no attribute {name!r}")
        usage.note()
        return getattr(torch, name)

    vars(torch.cuda)["__getattr__"] = tensor_type


def map_generators(usage: Usage) -> None:
    class AnyGenerator(type):
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, generator)

        def __call__(cls, device: Any = "cpu") -> Any:
            return generator(usage.on_cpu(device))

    generator = torch.Generator
    vars(torch)["Generator"] = AnyGenerator("Generator", (), {"__module__": "torch"})


def _map_runtime(usage: Usage) -> None:
    def answer(value: Any) -> Callable[..., Any]:
        def function(*arguments: Any, **keywords: Any) -> Any:
            # Torch asks such things by itself, as Inductor does for the key of its cache.
            if not sys._getframe(1).f_globals.get("__name__", "").startswith("torch."):
                usage.note()
            return value

        return function

    def lazy_init() -> None:
        # Native code calls this for any request of a CUDA device that no stand-in took.
        usage.start_over()
        raise RuntimeError("this use of CUDA cannot be mapped to the CPU; it needs a GPU")

    def set_device(device: Any) -> None:
        if device != -1:
            usage.note()

    gpu = types.SimpleNamespace(
        name="cpu", gcnArchName="cpu", major=8, minor=0, total_memory=16 << 30
    )
    answers = {
        **dict.fromkeys(_CHORES),
        "current_device": 0,
        "get_device_name": gpu.name,
        "get_device_capability": (gpu.major, gpu.minor),
        "get_device_properties": gpu,
        "mem_get_info": (gpu.total_memory, gpu.total_memory),
        "memory_summary": "",
        "get_rng_state": torch.empty(0, dtype=torch.uint8),
        "current_stream": _Marker(),
        "default_stream": _Marker(),
    }
    for name, value in answers.items():
        _replace(torch.cuda, name, answer(value))
    _replace(torch.cuda, "_lazy_init", lazy_init)
    _replace(torch.cuda, "set_device", set_device)
    _replace(torch.cuda, "stream", lambda stream: contextlib.nullcontext())
    _replace(torch.cuda.device, "__init__", lambda self, device: setattr(self, "idx", -1))
    _replace(torch.cuda.device, "__enter__", lambda self: None)
    _replace(torch.cuda.device, "__exit__", lambda self, *exception: False)
    vars(torch.cuda).update(Event=_Marker, Stream=_Marker)


class _Marker:
    """A CUDA event or stream. On the CPU, work is finished by the time that anyone asks."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        pass

    def _nothing(self, *arguments: Any) -> None:
        pass

    record = synchronize = wait = wait_stream = wait_event = _nothing

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: object) -> float:
        return 1.0  # The same in every trial, and safe to divide by.


def _map_autocast(usage: Usage) -> None:
    has_half = tuple(map(int, torch.__version__.split(".")[:2])) >= (2, 3)

    def init(
        original: Any, self: Any, device_type: Any, dtype: Any = None, *a: Any, **k: Any
    ) -> None:
        # CUDA's autocast leaves CPU tensors alone, so it only matters once some were "moved".
        if device_type == "cuda" and usage.asked:
            device_type, dtype = "cpu", (dtype or torch.float16) if has_half else torch.bfloat16
        original(self, device_type, dtype, *a, **k)

    _around(torch.autocast, "__init__", init)


def _map_checkpoints(usage: Usage) -> None:
    def restore(storage: Any, location: str) -> Any:
        return None if usage.on_cpu(location) is location else storage

    # Before torch's own, whose priorities begin at 10. It gets the location after `map_location`.
    torch.serialization.register_package(9, lambda storage: None, restore)


def _map_distributed(usage: Usage) -> None:
    def join(original: Any, backend: Any = None, *arguments: Any, **keywords: Any) -> Any:
        if "nccl" in str(backend).lower():
            usage.note()
            backend = "gloo"
        if usage.on_cpu(keywords.get("device_id")) is not keywords.get("device_id"):
            del keywords["device_id"]
        return original(backend, *arguments, **keywords)

    def wrap(original: Any, self: Any, module: Any, *arguments: Any, **keywords: Any) -> None:
        for name in ("device_ids", "output_device"):
            keywords.pop(name, None)
        original(self, module, None, None, *arguments[2:], **keywords)

    _around(torch.distributed, "init_process_group", join)
    _around(torch.nn.parallel.DistributedDataParallel, "__init__", wrap)
