"""Reports are about the merge result, and GitHub shows annotations on the head's lines."""

from dataclasses import replace
from difflib import SequenceMatcher

import autofix
from autofix_service.github.clone import Clone

#: Comparing two files can take time in the square of their length.
_LARGEST_FILE = 256 * 2**10


class HeadLines:
    def __init__(self, clone: Clone) -> None:
        self._clone = clone
        self._moves: dict[str, dict[int, int]] = {}

    def place(self, location: autofix.Location) -> autofix.Location | None:
        """None for a line that the head does not have."""
        path = location.path
        own, merged = self._clone.head_files.get(path), self._clone.files.get(path)
        if own is None or merged is None:
            return None
        if own == merged or location.cell is not None:
            return location
        if path not in self._moves and max(own.size, merged.size) <= _LARGEST_FILE:
            theirs, ours = (self._clone.read(entry).splitlines() for entry in (merged, own))
            blocks = SequenceMatcher(None, theirs, ours).get_matching_blocks()
            self._moves[path] = {a + n: b + n for a, b, size in blocks for n in range(1, size + 1)}
        moves = self._moves.get(path, {})
        if location.line not in moves:
            return None
        end_line = moves.get(location.end_line or location.line)
        return replace(location, line=moves[location.line], end_line=end_line)
