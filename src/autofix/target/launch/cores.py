"""Two trials train side by side, each on half the cores. A set-up gets them all."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any


def use_all_in_the_set_up(threads: int | None, at_training: list[Callable[[], None]]) -> None:
    """Sums depend on the number of threads, so every trial changes it at the same moment.

    That is when the first optimizer is made, or with none, at the first backward pass.
    """
    import torch

    in_training, make_optimizer = torch.get_num_threads(), torch.optim.Optimizer.__init__
    if threads is None or threads <= in_training:
        return

    @functools.cache
    def share_the_cores() -> None:
        if torch.get_num_threads() == threads:  # or else the script has chosen for itself
            torch.set_num_threads(in_training)

    @functools.wraps(make_optimizer)
    def __init__(*arguments: Any, **keywords: Any) -> None:
        share_the_cores()
        make_optimizer(*arguments, **keywords)

    torch.set_num_threads(threads)
    setattr(torch.optim.Optimizer, "__init__", __init__)  # noqa: B010
    at_training.append(share_the_cores)
