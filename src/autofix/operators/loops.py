"""Spell the same statement for several variables, so that it holds for a model of any depth."""

import re
from collections.abc import Callable, Iterable, Sequence

from autofix.model.trace import Holder

#: Is given a path as it is to be written, and as the probe found it.
Spell = Callable[[str, str], list[str]]


def for_each(holders: Sequence[Holder], paths: Iterable[str], spell: Spell) -> list[list[str]]:
    """Ways to write the lines, best first.

    For `net.layers[0].state` to `net.layers[3].state`, the best is one loop over `net.layers`.
    """
    lengths = {path: length for holder in holders for path, length in holder.lengths.items()}
    paths = list(dict.fromkeys(paths))
    looped: list[str] = []
    open_loop = ""
    for (owner, rest), group in _by_list(paths, lengths).items():
        body = _loop_body(spell(f"layer{rest}", group[0]), len(group), lengths.get(owner, 0))
        if not body:
            looped += [line for path in group for line in spell(path, path)]
        elif owner != open_loop:
            looped.append(f"for layer in {owner}:")
        open_loop = owner if body else ""
        looped += [f"\t{line}" for line in body]
    plain = [line for path in paths for line in spell(path, path)]
    return [looped, plain] if looped != plain else [plain]


def _by_list(paths: list[str], lengths: dict[str, int]) -> dict[tuple[str, str], list[str]]:
    """Group the paths that differ only in their first index."""
    groups: dict[tuple[str, str], list[str]] = {}
    for path in paths:
        indexed = re.fullmatch(r"(.*?)\[\d+\](.*)", path)
        key = (indexed[1], indexed[2]) if indexed and indexed[1] in lengths else ("", path)
        groups.setdefault(key, []).append(path)
    return groups


def _loop_body(lines: list[str], count: int, length: int) -> list[str]:
    """For `count` of a list's items; nothing if a loop will not do."""
    member = re.search(r"\blayer\.(\w+)", lines[0]) if length else None
    if member is None:
        return []
    if count == length:
        return lines
    if count > 2:
        return [f'if hasattr(layer, "{member[1]}"):', *(f"\t{line}" for line in lines)]
    return []
