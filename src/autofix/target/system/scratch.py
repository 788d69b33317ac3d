"""A trial's scratch folder, through which its processes tell the keeper what happened."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import time
from collections.abc import Callable, Mapping
from typing import Any


class Scratch:
    def __init__(self, folder: str) -> None:
        self.move_to(folder)

    def move_to(self, folder: str) -> None:
        """For a resumed trial, in which many objects hold the first run's scratch."""
        self.folder = folder
        #: The one place where what a trial writes reaches the keeper.
        self.shared = os.path.join(folder, "shared")

    def create(self) -> None:
        os.mkdir(self.folder, 0o700)
        os.mkdir(self.shared)

    def path(self, kind: str, name: object) -> str:
        return os.path.join(self.shared, f"{kind}.{name}")

    def names(self, kind: str) -> list[str]:
        try:
            entries = [entry.partition(".") for entry in os.listdir(self.shared)]
        except FileNotFoundError:
            return []
        return sorted(name for prefix, _, name in entries if prefix == kind)

    def write(self, kind: str, name: object, value: object = None) -> None:
        """Atomic, since the writer may be killed at any moment."""
        partial = self.path("partial", os.urandom(6).hex())
        with open(partial, "w", encoding="ascii") as file:
            file.write(json.dumps(value))
        os.replace(partial, self.path(kind, name))

    def read(self, kind: str, name: object) -> Any:
        with open(self.path(kind, name), encoding="ascii") as file:
            return json.load(file)

    def mark(self, name: str) -> None:
        """Record a fact that needs no more than its name."""
        if not self.is_marked(name):
            self.write("mark", name)

    def is_marked(self, name: str) -> bool:
        return os.path.exists(self.path("mark", name))

    def ask(self, topic: str, details: object) -> Any:
        """Have the keeper do what only it can, from outside the view. Waits for its answer."""
        name = os.urandom(6).hex()
        self.write("question", name, [topic, details])
        while not os.path.exists(self.path("answer", name)):
            time.sleep(0.002)
        return self.read("answer", name)

    def answer(self, topics: Mapping[str, Callable[[Any], object]]) -> None:
        """The keeper's side of `ask`."""
        for name in self.names("question"):
            topic, details = self.read("question", name)
            os.unlink(self.path("question", name))
            self.write("answer", name, topics[topic](details))

    def copy_records(self, other: Scratch) -> None:
        """Of what has happened in a run so far, but not of its processes."""
        for kind in ("mark", "held", "note", "latest", "torch", "python"):
            for name in other.names(kind):
                shutil.copy2(other.path(kind, name), self.path(kind, name))

    def values(self, kind: str) -> list[Any]:
        """In the order in which they were written."""
        names = self.names(kind)
        names.sort(key=lambda name: os.stat(self.path(kind, name)).st_mtime_ns)
        return [self.read(kind, name) for name in names]


def remove_tree(folder: str) -> None:
    """Remove a folder of ours, even if the kernel or the script made parts of it read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    if not os.path.exists(folder):
        return
    for parent, folders, files in os.walk(folder):
        # Only on Windows does a file's own mode stand in the way.
        for name in folders + files if os.name == "nt" else folders:
            if not os.path.islink(path := os.path.join(parent, name)):
                with contextlib.suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)
