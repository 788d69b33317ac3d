"""All that a script leaves behind other than gradients, for a run that judges someone's patch."""

from __future__ import annotations

import ast
import builtins
import numbers
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

import torch

from ..system import compiling
from . import containers, holders, private, sites
from .reading import Values
from .sightings import is_among
from .sketch import measure

if TYPE_CHECKING:
    from .watcher import Watcher

#: For one site: the steps that are sampled, and the samples in each of them.
_MOST_STEPS, _MOST_IN_A_STEP = 256, 8
#: Tensors cost more to read. After so many steps, only steps 8, 16, 32 and so on are sampled.
_STEPS_WITH_TENSORS = 4
_MOST_PARTS, _MOST_ELEMENTS, _DEEPEST = 512, 1 << 14, 4


class Outputs:
    def __init__(self, watcher: Watcher, files: list[str]) -> None:
        self._watcher = watcher
        self._sites: list[dict[str, Any]] = []
        self._named: dict[tuple[str, str], dict[str, Any]] = {}
        self._is_looking = self._awaits_a_pass = False
        #: A run that resumes in the middle of a step has missed some of that step's values.
        self._first_step = watcher.step_count + 1 if watcher.pass_count else 0
        vars(builtins)[sites.REPORT] = self._report
        compiling.rewrite(lambda name: is_among(name, files), self._instrument)

    def export(self) -> list[dict[str, Any]]:
        is_branch = ("arm", "test", "bound")
        used = [site for site in self._sites if "samples" in site or site["kind"] in is_branch]
        return [*used, *self._named.values()]

    def saved(self, value: Any) -> None:
        is_model = isinstance(value, torch.nn.Module)
        self._note_named("saved", "", value.state_dict() if is_model else value)

    def stepped(self, optimizer: torch.optim.Optimizer, number: int) -> None:
        count = self._watcher.ledger.steps_taken[number]
        if count & (count - 1):
            return
        for tensor, state in optimizer.state.items():
            parameter = self._watcher.ledger.find(tensor)
            if parameter is not None and parameter.signature and isinstance(state, dict):
                self._note_named("state", f"{number} {parameter.signature}", state)
        self._note_kept()
        self._awaits_a_pass = True

    def before_pass(self) -> None:
        """A patch may move the update of a buffer across the step, so both sides are seen."""
        if self._awaits_a_pass:
            self._awaits_a_pass = False
            self._note_kept()

    def _note_kept(self) -> None:
        for path, value in self._kept_tensors():
            self._note_named("kept", path, value)

    def _kept_tensors(self) -> Iterator[tuple[str, Any]]:
        """Buffers, weights that no optimizer holds, and plain copies of weights."""
        ledger = self._watcher.ledger
        shapes = {weight.shape for weight in ledger.every_tensor() if weight.dim() > 1}
        for holder in holders.find(self._watcher.stacks.user_frames()):
            first, owner = holder.tensors[0], holder.owners[-1][1] if holder.owners else None
            if isinstance(owner, torch.nn.Module):
                members = (*owner.parameters(False), *owner.buffers(False))
                is_kept = any(first is member for member in members)
            else:
                is_many = holder.value is not first and len(holder.tensors) > 1
                is_kept = is_many and first.shape in shapes and not first.requires_grad
            if is_kept and ledger.find(first) is None and private.is_leaf(first):
                yield holder.path, holder.value

    def _instrument(self, tree: ast.Module, filename: str) -> None:
        sites.Instrumenter(filename, self._sites).generic_visit(tree)

    def _report(self, number: int, value: Any) -> Any:
        if private.is_compiling():
            return value
        site, watcher = self._sites[number], self._watcher
        if site["kind"] in ("test", "bound"):
            # Asking any other object whether it is true may run its code a second time.
            is_plain = value is None or type(value) in (bool, int, float, str)
            site["was_true"] = site.get("was_true", False) or not is_plain or bool(value)
            site["was_false"] = site.get("was_false", False) or not is_plain or not value
        elif site["kind"] == "arm":
            site["was_true"] = True
        elif site["kind"] == "handed" or not (torch.is_grad_enabled() or watcher.is_busy):
            if watcher.has_trained and not watcher.is_busy:
                self._note(site, value)
        return value

    def _note_named(self, kind: str, name: str, value: Any) -> None:
        self._note(self._named.setdefault((kind, name), {"kind": kind, "name": name}), value)

    def _note(self, site: dict[str, Any], value: Any) -> None:
        step, samples = self._watcher.step_count, site.get("samples", {})
        if self._is_looking or step < self._first_step or self._watcher.retired:
            return
        if len(samples) >= _MOST_STEPS or len(samples.get(str(step), ())) >= _MOST_IN_A_STEP:
            return
        is_due = len(samples) < _STEPS_WITH_TENSORS or str(step) in samples
        reads_tensors = is_due or not step & (step - 1) or "unit" not in site
        self._is_looking = True
        try:
            with private.unobserved():
                parts = dict(islice(_parts(value, "", reads_tensors), _MOST_PARTS))
                if parts:
                    site.setdefault("samples", {}).setdefault(str(step), []).append(
                        self._read(parts)
                    )
        finally:
            self._is_looking = False

    def _read(self, parts: dict[str, Any]) -> dict[str, list[float]]:
        """A single number as it is, and a larger tensor as its sketch. Tensors are read later."""
        sample = {path: [part] for path, part in parts.items() if not torch.is_tensor(part)}
        tensors = {path: part for path, part in parts.items() if path not in sample}
        flats = [tensor.detach().reshape(-1)[:_MOST_ELEMENTS] for tensor in tensors.values()]
        rows = [flat.float().clone() if len(flat) == 1 else measure([flat])[0] for flat in flats]

        def fill(values: Values) -> None:
            sample.update(zip(tensors, values))

        self._watcher.readings.later(rows, fill)
        return sample


def _parts(value: Any, path: str, reads_tensors: bool) -> Iterator[tuple[str, Any]]:
    """The numbers and tensors in a value, each by its place in it."""
    kind = type(value)
    if kind.__module__ == "numpy" and getattr(getattr(value, "dtype", None), "kind", "") in "fiub":
        value = torch.tensor(value.reshape(-1)[:_MOST_ELEMENTS].tolist())
        kind = torch.Tensor
    if kind in (torch.Tensor, torch.nn.Parameter):
        is_plain = value.layout == torch.strided and private.address(value) and not value.is_nested
        if is_plain and not (value.is_complex() or value.is_quantized or value.is_meta):
            if value.numel() == 1 or (reads_tensors and value.numel() and private.is_leaf(value)):
                yield path, value
    elif issubclass(kind, numbers.Real):
        if not isinstance(value, int) or value.bit_length() < 64:
            yield path, int(value) if isinstance(value, int) else float(value)
    elif issubclass(kind, (dict, list, tuple)) and reads_tensors and path.count("[") < _DEEPEST:
        for key, item in islice(containers.items(value), _MOST_PARTS):
            if type(key) in (str, int):
                yield from _parts(item, f"{path}[{key!r}]", reads_tensors)
