"""Express a fix as GitHub suggestions: all of it, exactly, or not at all."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher

from autofix import mask_secrets
from autofix_service.github.fixes import Fix

# Edits this close share a suggestion, so that most fixes are one click and cannot be split.
NEAR = 30
MOST = 20
# Comparing two files can take time in the square of their length.
_MOST_LINES = 10_000

_HUNK = re.compile(r"^@@ -\d+(?:,\d+)? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
# Characters that a comment box, or GitHub's commit of a suggestion, may not keep as they are.
_FRAGILE = re.compile("[\x00-\x08\x0b-\x1f\x7f\x85\u2028\u2029\ufeff]")


@dataclass(frozen=True)
class Suggestion:
    path: str
    #: The first and last lines that are replaced, from 1.
    first: int
    last: int
    #: Whole lines, each with its newline.
    text: str


@dataclass
class _Edit:
    """old[start:stop] becomes `lines`."""

    start: int
    stop: int
    lines: list[str]
    hunk: range


def suggest(fix: Fix, diffs: Mapping[str, str]) -> list[Suggestion]:
    """Empty unless every part of the fix lies within a hunk of the pull request's `diffs`."""
    suggestions = []
    for path, (before, after) in fix.files.items():
        edits = _edits(before, after, _hunks(diffs.get(path, "")))
        if not edits or _shows_a_secret(edits, after):
            return []
        suggestions += [Suggestion(path, e.start + 1, e.stop, "".join(e.lines)) for e in edits]
    return suggestions if len(suggestions) <= MOST else []


def _shows_a_secret(edits: list[_Edit], after: bytes) -> bool:
    """A suggestion is committed as it is shown, so it cannot be masked."""
    text = after.decode()
    secret_lines = set(text.split("\n")) - set(mask_secrets(text).split("\n"))
    return any(line.removesuffix("\n") in secret_lines for edit in edits for line in edit.lines)


def _hunks(diff: str) -> list[range]:
    """The lines of the new file, from 0, that each hunk shows."""
    starts_and_sizes = [(int(start) - 1, int(size or 1)) for start, size in _HUNK.findall(diff)]
    return [range(start, start + size) for start, size in starts_and_sizes if size]


def _edits(before: bytes, after: bytes, hunks: list[range]) -> list[_Edit]:
    if not hunks or b"\r" in before or max(before.count(b"\n"), after.count(b"\n")) > _MOST_LINES:
        return []
    try:
        old, new = (re.findall(r".*\n|.+", content.decode()) for content in (before, after))
    except UnicodeDecodeError:
        return []
    edits: list[_Edit] = []
    for tag, start, stop, new_start, new_stop in SequenceMatcher(None, old, new).get_opcodes():
        if tag == "equal":
            continue
        hunk = next((hunk for hunk in hunks if hunk.start <= start and stop <= hunk.stop), None)
        if hunk is None:
            return []
        if edits and edits[-1].hunk == hunk and start - edits[-1].stop <= NEAR:
            edits[-1].lines += old[edits[-1].stop : start] + new[new_start:new_stop]
            edits[-1].stop = stop
        else:
            edits.append(_Edit(start, stop, new[new_start:new_stop], hunk))
    done = 0
    for edit in edits:
        if not _anchor(edit, old) or edit.start < done:
            return []
        touched = old[edit.start : edit.stop] + edit.lines
        if any(not line.endswith("\n") or _FRAGILE.search(line) for line in touched):
            return []
        done = edit.stop
    return edits


def _anchor(edit: _Edit, old: list[str]) -> bool:
    """Take in neighbours until the edit replaces a line, and has no blank end to be trimmed."""
    while True:
        blank_top = bool(edit.lines) and edit.lines[0].isspace()
        blank_bottom = bool(edit.lines) and edit.lines[-1].isspace()
        if not (blank_top or blank_bottom or edit.start == edit.stop):
            return True
        if edit.start > edit.hunk.start and (blank_top or not blank_bottom):
            edit.start -= 1
            edit.lines.insert(0, old[edit.start])
        elif edit.stop < min(edit.hunk.stop, len(old)) and not blank_top:
            edit.lines.append(old[edit.stop])
            edit.stop += 1
        else:
            return False
