"""How coarse the numbers are that a run computes with, which sets how far two runs may differ."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

import torch

from . import graph, private

#: The type that has as many digits as each shortened form of float32.
_LIKE = {"tf32": torch.float16, "bf16": torch.bfloat16}
#: What the kind of a node contains if torch's setting for that operator concerns it.
_OPERATORS = {"conv": "Conv", "rnn": "Rnn"}


class Precision:
    def __init__(self) -> None:
        self._shortened: set[torch.dtype] = set()
        self._passes: Counter[int] = Counter()

    def before_pass(self, stack: int, roots: list[torch.Tensor]) -> None:
        """Note the settings in force, at a line's passes 1, 2, 4, 8 and so on."""
        count = self._passes[stack] = self._passes[stack] + 1
        if count & (count - 1):
            return
        for operator in ("matmul", *_OPERATORS):
            shortened = {_LIKE[name] for name in _settings(operator) if name in _LIKE}
            if shortened - self._shortened and _uses(operator, roots):
                self._shortened |= shortened

    def epsilon(self, types: Iterable[torch.dtype]) -> float:
        """The spacing of the coarsest numbers, given the types of the run's tensors."""
        used = (torch.float32, *types, *self._shortened)
        return max(torch.finfo(dtype).eps for dtype in used if dtype.is_floating_point)


def _uses(operator: str, roots: list[torch.Tensor]) -> bool:
    if operator == "matmul":
        return True
    # A custom Function, such as a reentrant checkpoint, hides what it computes.
    return any(
        private.is_custom(node) or _OPERATORS[operator] in graph.kind(node)
        for node in graph.walk(map(private.node_of, roots))
    )


def _settings(operator: str) -> list[str]:
    """How the backends in use may compute an operator on float32: "tf32", "bf16" or in full."""
    backends = torch.backends
    # Torch 2.9 maps the older settings to these, and its older getters raise once these are set.
    if hasattr(backends, "fp32_precision"):
        on_cpu = getattr(backends.mkldnn, operator).fp32_precision
        library = backends.cuda if operator == "matmul" else backends.cudnn
        on_gpu = getattr(library, operator).fp32_precision
    elif operator == "matmul":
        level = torch.get_float32_matmul_precision()
        on_cpu = "bf16" if level == "medium" else ""
        on_gpu = "" if level == "highest" else "tf32"
    else:
        on_cpu, on_gpu = "", "tf32" if backends.cudnn.allow_tf32 else ""
    if on_cpu == "tf32" and not private.cpu_has_tf32():
        on_cpu = ""
    return [on_cpu, on_gpu] if torch.cuda.is_initialized() else [on_cpu]
