"""What one trial may send, and the record of what it was kept from sending."""

from __future__ import annotations

import os
import re
import zlib
from typing import Any

from ...system.scratch import Scratch

#: A script may post to a new address at every step.
_MOST_RECORDS = 50


class Border:
    """Every process of a trial has one, and so has the warden. They agree through its scratch."""

    def __init__(self, spec: dict[str, Any], scratch: Scratch) -> None:
        self.spec, self.scratch = spec, scratch

    @property
    def has_warden(self) -> bool:
        return bool(self.spec["has_warden"])

    @property
    def is_open(self) -> bool:
        return bool(self.spec["allow_network"])

    @property
    def is_training(self) -> bool:
        return self.scratch.is_marked("training")

    def close(self) -> None:
        self.scratch.mark("training")

    def lets_out(self, sending: str) -> bool:
        """Decide on something that is not a fetch, such as "POST https://hub.example/upload".

        A set-up may need to send, to log in or to query a database. An edited script may send there
        only what the user's own did: a patch that skips the training must not reach the upload.
        """
        if self.is_open:
            return True
        if not self.is_training:
            if self.spec["as_given"]:
                self._record("sent", _kind_of(sending))
                return True
            if _kind_of(sending) in self.spec["set_up_sends"]:
                return True
        self.hold_back(sending)
        return False

    def hold_back(self, sending: str) -> None:
        self._record("held", sending)
        self.scratch.write("latest", "held", sending)

    def explain(self, note: str) -> None:
        """Tell the user what holding back did to the run."""
        self._record("note", note)

    def held_since(self, moment: float) -> str:
        """The latest thing that was held back, if that was after a moment of `time.time()`."""
        try:
            # File times lag behind the clock by up to one tick of the kernel.
            is_later = os.stat(self.scratch.path("latest", "held")).st_mtime > moment - 0.02
        except FileNotFoundError:
            return ""
        return str(self.scratch.read("latest", "held")) if is_later else ""

    def _record(self, kind: str, text: str) -> None:
        name = zlib.crc32(text.encode("utf-8", "replace"))
        if not os.path.exists(self.scratch.path(kind, name)):
            if len(self.scratch.names(kind)) < _MOST_RECORDS:
                self.scratch.write(kind, name, text)


def _kind_of(sending: str) -> str:
    """Without what differs from run to run: an id in a path, or which of a service's addresses."""
    if "://" in sending:
        return re.sub(r"(?<=[^/]/)[^/]*\d[^/]*", "*", sending)
    return re.sub(r"\S+(?=:\d+$)", "*", sending)
