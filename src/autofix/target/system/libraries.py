"""Act on libraries when the script imports them."""

from __future__ import annotations

import contextlib
import gc
import importlib.util
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any


def when_imported(name: str, action: Callable[[Any], None]) -> None:
    """Call `action` with the module: now if it is loaded, or else as soon as it is."""
    if name in sys.modules:
        action(sys.modules[name])
        return
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _finder.actions.setdefault(name, []).append(action)


def loaded_files() -> dict[str, list[str]]:
    """The files of the modules loaded so far, by base name."""
    loaded: dict[str, list[str]] = {}
    for module in list(sys.modules.values()):
        # Not getattr, which makes a lazy module load.
        with contextlib.suppress(AttributeError, KeyError, TypeError):
            path = object.__getattribute__(module, "__dict__")["__file__"]
            loaded.setdefault(os.path.basename(path), []).append(path)
    return loaded


class _Finder:
    def __init__(self) -> None:
        self.actions: dict[str, list[Callable[[Any], None]]] = {}
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self.actions or name in self._finding:
            return None
        self._finding.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding.discard(name)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader, name)  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands in for a module's loader until the module has run."""

    def __init__(self, loader: Any, name: str) -> None:
        self._loader, self._name = loader, name

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        collecting = gc.isenabled()
        gc.disable()  # A large import makes many objects and little garbage.
        try:
            self._loader.exec_module(module)
        finally:
            if collecting:
                gc.enable()
        for action in _finder.actions.pop(self._name, ()):
            action(sys.modules.get(self._name, module))


_finder = _Finder()
