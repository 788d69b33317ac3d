"""The keeper's part in parking: save what the first run has written and printed so far."""

from __future__ import annotations

import itertools
import os
from typing import Any

from ..isolation.files import snapshots
from ..system import processes
from ..system.scratch import Scratch, remove_tree
from .output import Capture

#: Each resumed trial copies the snapshot. That may take a quarter of the time that it saves.
_BYTES_FOR_EACH_SECOND_SAVED = 100 << 20


class Parks:
    def __init__(self, spec: dict[str, Any], worker: int, stdout: Capture) -> None:
        self._spec, self._worker, self._stdout = spec, worker, stdout
        self._scratch = Scratch(spec["folder"])
        self._numbers = itertools.count(1)
        self._parks: list[dict[str, Any]] = []

    def make_room(self, request: dict[str, Any]) -> dict[str, str]:
        """The worker waits for the answer: the folder of its new copy, or why it can have none."""
        self._remove_dead()
        park = Scratch(os.path.join(self._scratch.shared, f"park-{next(self._numbers)}"))
        park.create()
        try:
            most = int(max(request["seconds"], 0.1) * _BYTES_FOR_EACH_SECOND_SAVED)
            snapshots.take(self._spec, self._worker, park.folder, most, request["caches"])
        except (snapshots.CannotSave, OSError) as reason:
            remove_tree(park.folder)
            return {"hazard": f"the view of the disk could not be saved ({reason})"}
        park.copy_records(self._scratch)
        self._parks.append(
            {
                "folder": park.folder,
                "seconds": request["seconds"],
                "passes": request["passes"],
                "stdout": self._stdout.text_so_far(),
                "had_helpers": self._scratch.is_marked("helpers"),
            }
        )
        return {"folder": park.folder}

    def alive(self) -> dict[int, dict[str, Any]]:
        """What the host needs to know of each copy, oldest first, by its process id."""
        self._remove_dead()
        return {Scratch(park["folder"]).read("pid", "json"): park for park in self._parks}

    def _remove_dead(self) -> None:
        living = processes.descendants() if self._parks else {}
        for park in list(self._parks):
            if not any(pid in living for pid in Scratch(park["folder"]).values("pid")):
                self._parks.remove(park)
                remove_tree(park["folder"])
