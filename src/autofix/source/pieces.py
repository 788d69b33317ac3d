"""Split a patch into the changes that it is made of, so that each can be left out in turn."""

from collections.abc import Collection
from dataclasses import dataclass

from autofix.errors import UsageError
from autofix.source import changes
from autofix.source.changes import Statement
from autofix.source.files import lines
from autofix.source.project import Project


@dataclass(frozen=True)
class _Hunk:
    """Lines from 0: of the old text, and of the new one that replace them."""

    unit: str
    old: range
    new: range


@dataclass(frozen=True, eq=False)
class Piece:
    """Adjacent lines; with the lines elsewhere, if it moves a statement."""

    hunks: tuple[_Hunk, ...]
    added: tuple[Statement, ...]
    removed: tuple[Statement, ...]

    @property
    def place(self) -> tuple[str, int]:
        """In the patched source."""
        if self.added:
            return self.added[0].unit, self.added[0].line
        return self.hunks[0].unit, self.hunks[0].new.start + 1

    @property
    def only_logs(self) -> bool:
        every = (*self.added, *self.removed)
        return bool(every) and all(statement.only_logs for statement in every)


def split(before: Project, after: Project) -> list[Piece]:
    """Changes to comments and layout alone are left out."""
    changed, pieces = changes.between(before, after), list[Piece]()
    for unit in dict.fromkeys([*after.changed(), *before.changed()]):
        for hunk in _hunks(unit, _lines(before, unit), _lines(after, unit)):
            added = tuple(s for s in changed.added if _touches(s, unit, hunk.new))
            removed = tuple(s for s in changed.removed if _touches(s, unit, hunk.old))
            piece = Piece((hunk,), added, removed)
            for other in [other for other in pieces if _belong_together(piece, other)]:
                pieces.remove(other)
                hunks = other.hunks + piece.hunks
                piece = Piece(hunks, other.added + piece.added, other.removed + piece.removed)
            if added or removed:
                pieces.append(piece)
    return pieces


def without(before: Project, after: Project, dropped: Collection[Piece]) -> Project:
    """The patched source, with these pieces undone."""
    hunks = sorted((h for piece in dropped for h in piece.hunks), key=lambda h: -h.new.start)
    texts = {hunk.unit: _lines(after, hunk.unit) for hunk in hunks}
    for hunk in hunks:
        old = _lines(before, hunk.unit)[hunk.old.start : hunk.old.stop]
        texts[hunk.unit][hunk.new.start : hunk.new.stop] = old
    return after.edited({unit: "".join(text) for unit, text in texts.items()})


def _lines(project: Project, unit: str) -> list[str]:
    try:
        return lines.split(project.text(unit))
    except UsageError:  # a new file
        return []


def _hunks(unit: str, old: list[str], new: list[str]) -> list[_Hunk]:
    """Where as many lines replace others, each is a hunk of its own."""
    hunks = []
    for tag, a, b, c, d in lines.compare(old, new):
        if tag != "equal" and b - a == d - c:
            hunks += [
                _Hunk(unit, range(a + n, a + n + 1), range(c + n, c + n + 1)) for n in range(b - a)
            ]
        elif tag != "equal":
            hunks.append(_Hunk(unit, range(a, b), range(c, d)))
    return hunks


def _touches(statement: Statement, unit: str, span: range) -> bool:
    return statement.unit == unit and any(
        statement.line <= n + 1 <= statement.end_line for n in span
    )


def _belong_together(piece: Piece, other: Piece) -> bool:
    """Whether they are parts of one statement, or one adds what the other removes."""
    if set(piece.added) & set(other.added) or set(piece.removed) & set(other.removed):
        return True
    pairs = ((piece.added, other.removed), (other.added, piece.removed))
    return any({s.code for s in added} & {s.code for s in removed} for added, removed in pairs)
