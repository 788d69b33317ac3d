"""Relate two versions of a text line by line."""

from itertools import pairwise

from autofix.source.files import lines

_Hunk = tuple[int, int, list[str]]


def merge(base: str, ours: str, theirs: str) -> str | None:
    """Apply both sets of changes to the base; None if they touch the same lines."""
    result = lines.split(base)
    hunks = sorted(_hunks(result, lines.split(ours)) + _hunks(result, lines.split(theirs)))
    if any(first[1] > second[0] for first, second in pairwise(hunks)):
        return None
    for start, end, replacement in reversed(hunks):
        result[start:end] = replacement
    return "".join(result)


def _hunks(base: list[str], other: list[str]) -> list[_Hunk]:
    steps = lines.compare(base, other)
    return [(a, b, other[c:d]) for tag, a, b, c, d in steps if tag != "equal"]
