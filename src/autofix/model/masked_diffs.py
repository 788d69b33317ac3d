"""Keep secrets out of a unified diff, and keep it one that `git apply` takes where that can be."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from autofix.model.secrets import Secrets, starred

_HEADER = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


class _Row(NamedTuple):
    exact: str
    masked: str
    #: How many lines of the old file, and of the new one, stand above it.
    old: int
    new: int


def mask_diff(diff: str, secrets: Secrets) -> tuple[str, str]:
    """The diff to show, and the diff to apply. They differ only if git needs a line with a secret.

    Such a hunk is shown with the word `masked` in its header. git and patch then refuse it, so
    neither can write stars into a file.
    """
    # Without the signs, a private key's lines follow one another as they do in the file.
    spans = secrets.spans(re.sub(r"(?m)^[-+](?!----[BE])", " ", diff))
    if not spans:
        return diff, diff
    signs = {found.start() for found in re.finditer(r"(?m)^[-+]", diff)}
    masked_diff = starred(diff, [(start + (start in signs), end) for start, end in spans])
    lines = list(zip(_LINE.findall(diff), _LINE.findall(masked_diff), strict=True))
    shown: list[str] = []
    applied: list[str] = []
    position = 0
    while position < len(lines):
        line, masked = lines[position]
        position += 1
        header = _HEADER.match(line)
        rows = list(_rows(header, lines, position)) if header else []
        if all(row.exact == row.masked for row in rows):
            shown.append(masked)
            applied.append(line)
            continue
        position += len(rows)
        for hunk in _without_secret_context(rows):
            mark = " masked" if any(row.exact != row.masked for row in hunk) else ""
            shown += [f"@@ {_ranges(hunk)}{mark} @@\n", *(row.masked for row in hunk)]
            applied += [f"@@ {_ranges(hunk)} @@\n", *(row.exact for row in hunk)]
    return "".join(shown), "".join(applied)


def _rows(header: re.Match[str], lines: list[tuple[str, str]], start: int) -> Iterator[_Row]:
    old_count, new_count = int(header[2] or 1), int(header[4] or 1)
    # An empty side is numbered by the line before it.
    old, new = int(header[1]) - bool(old_count), int(header[3]) - bool(new_count)
    end = (old + old_count, new + new_count)
    for position in range(start, len(lines)):
        exact, masked = lines[position]
        if exact[0] != "\\" and (exact[0] not in " +-" or (old, new) == end):
            return
        yield _Row(exact, masked, old, new)
        old += exact[0] in " -"
        new += exact[0] in " +"


def _without_secret_context(rows: list[_Row]) -> list[list[_Row]]:
    """The hunk, cut in two at each unchanged line that holds a secret.

    The line right after a change must stay: git takes a hunk without one for the end of the file.
    """
    hunks: list[list[_Row]] = [[]]
    follows_change = False
    for row in rows:
        if row.exact[0] == " " and row.exact != row.masked and not follows_change:
            hunks.append([])
        else:
            hunks[-1].append(row)
        follows_change = row.exact[0] != " "
    return [hunk for hunk in hunks if any(row.exact[0] in "+-" for row in hunk)]


def _ranges(hunk: list[_Row]) -> str:
    old = sum(row.exact[0] in " -" for row in hunk)
    new = sum(row.exact[0] in " +" for row in hunk)
    return f"-{hunk[0].old + bool(old)},{old} +{hunk[0].new + bool(new)},{new}"
