"""What running code stands for in the source, where it was not plainly compiled from it.

A resumed trial still has frames of the unedited code, and runs the rest of a function in a frame
of its own. With these facts its stacks are those of a trial that started cold.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from types import CodeType
from typing import Any, Optional

#: Line, end line, column and end column. Before Python 3.11 a frame has only the first.
Span = tuple[Optional[int], ...]

# By id, since to hash code is slow. Each entry holds its code, so that the id is not reused.
_originals: dict[int, tuple[CodeType, CodeType]] = {}
_outdated: dict[int, tuple[CodeType, Moves]] = {}
_continuations: dict[int, CodeType] = {}


class Moves:
    """Where the parts of a file that did not change stand after an edit."""

    def __init__(self) -> None:
        self._spans: dict[Span, Span] = {}
        self._lines: dict[int | None, int | None] = {}

    def note(self, old: ast.AST, new: ast.AST) -> None:
        before, after = _span(old), _span(new)
        self._spans[before] = after
        self._lines[before[0]] = after[0]
        self._lines.setdefault(before[1], after[1])

    def of(self, span: Span) -> Span:
        lines = (self._lines.get(line, line) for line in span[:2])
        return self._spans.get(span) or (*lines, *span[2:])


def _span(node: Any) -> Span:
    return node.lineno, node.end_lineno, node.col_offset, node.end_col_offset


def note_original(code: CodeType, plain: CodeType) -> None:
    _originals[id(code)] = code, plain


def original(code: CodeType) -> CodeType:
    """The function as Python would have compiled it."""
    return _originals[id(code)][1] if id(code) in _originals else code


def note_moves(code: CodeType, moves: Moves) -> None:
    _outdated[id(code)] = code, moves


def is_outdated(code: CodeType) -> bool:
    return id(code) in _outdated


def moved(code: CodeType, span: Span) -> Span:
    """A place in some code, as a place in today's file."""
    return _outdated[id(code)][1].of(span) if id(code) in _outdated else span


def note_continuation(code: CodeType) -> None:
    _continuations[id(code)] = code


def shown(codes: Sequence[CodeType]) -> list[bool]:
    """For the script's frames, outermost first: False where the next one goes on in its place."""
    return [id(inner) not in _continuations for inner in codes[1:]] + [True] * bool(codes)
