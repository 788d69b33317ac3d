"""The user's sources: the files as first read, plus edits that exist only in memory.

A unit is the absolute real path of a Python file, or `f"{path}#{n}"` for cell n of a notebook.
"""

import copy
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from autofix.errors import UsageError
from autofix.model.report import Excerpt, Location
from autofix.source.files import diff, lines
from autofix.source.files.disk import Disk
from autofix.source.files.notebook import Notebook
from autofix.source.files.ownership import Ownership, is_generated, library_name
from autofix.source.files.script import Script
from autofix.source.files.writing import Change, write_all
from autofix.target.launch import magics

_SOURCES = (".py", ".pyw", ".ipynb")
_CELL = re.compile(r"(.*\.ipynb)#(\d+)", re.DOTALL | re.IGNORECASE)


class Project:
    """An immutable view. Views derived from one another read each file once, when first needed."""

    def __init__(self, root: Path, exclude: Sequence[str] = ()) -> None:
        self.root = Path(os.path.realpath(root))
        self._disk = Disk(self.root)
        self._ownership = Ownership(self.root, exclude)
        self._documents: dict[tuple[Path, bytes], Script | Notebook] = {}
        # Two layers over the disk: whole files from someone's patch, then edited units.
        self._patched: dict[Path, bytes] = {}
        self._edits: dict[Path, dict[int | None, str]] = {}

    def text(self, unit: str) -> str:
        """The decoded source, without a byte-order mark and with its own line endings."""
        path, cell = self._split(unit)
        return self._edits.get(path, {}).get(cell, self._unedited(path, cell))

    def parseable(self, unit: str) -> str:
        """The text with a notebook's magics and shell lines masked, at the same offsets."""
        text = self.text(unit)
        return magics.mask(text) if _CELL.fullmatch(unit) else text

    def units(self, path: Path) -> list[str]:
        """The file itself, or a notebook's code cells."""
        real = self._real(path)
        return [_unit(real, cell) for cell in self._document(real).texts]

    def file_of(self, unit: str) -> Path:
        return self._split(unit)[0]

    def unit_of(self, place: Location | Excerpt) -> str:
        return _unit(self._real(place.path), place.cell)

    def editable(self, unit: str) -> bool:
        """False for installed, generated and excluded files, and those outside the project."""
        path, cell = self._split(unit)
        if not self._ownership.owns(path):
            return False
        try:
            text = self._unedited(path, cell)
        except UsageError:
            return False
        return cell is not None or not is_generated(text)

    def allow(self, folder: Path) -> None:
        """Count a folder outside the root as part of the project, in every view."""
        self._ownership.allow(self._real(folder))

    def imagine(self, name: str, content: bytes) -> None:
        """Count a file that exists only in memory, in every view. `write` leaves it out."""
        self._disk.imagine(self._real(name), content)

    def started(self) -> None:
        """Note that trials begin: a file saved from now on is not the one that they ran."""
        self._disk.start()

    def edited(self, changes: Mapping[str, str]) -> "Project":
        """A view in which each of these units has the given text."""
        view = copy.copy(self)
        view._edits = {path: dict(texts) for path, texts in self._edits.items()}
        for unit, text in changes.items():
            path, cell = self._split(unit)
            texts = view._edits.setdefault(path, {})
            texts[cell] = text
            if text == self._unedited(path, cell):
                del texts[cell]
        view._edits = {path: texts for path, texts in view._edits.items() if texts}
        return view

    def with_patch(self, patch: bytes) -> tuple["Project", "Project"]:
        """The views before and after a unified diff, which the tree may hold already."""
        from autofix.source.files.patching import apply_either_way

        contents, held = apply_either_way(patch, self.root, self._content, self._ownership.owns)
        other = copy.copy(self)
        other._patched, other._edits = self.files() | contents, {}
        if held:
            return other, self
        for path, content in contents.items():
            if path.suffix.lower() in _SOURCES:
                try:
                    self._decode(path, content)
                except UsageError as error:
                    raise UsageError(f"after the patch, {error}") from None
        return self, other

    def files(self) -> dict[Path, bytes]:
        """The whole content of each file that differs from the first read."""
        contents = {path: self._content(path) for path in self._touched()}
        return {
            path: content
            for path, content in contents.items()
            if content is not None and content != self._disk.read(path)
        }

    def changed(self) -> list[str]:
        """The units that differ from the first read."""
        units = []
        for path in self._touched():
            first = self._texts(path, self._disk.read(path))
            now = self._texts(path, self._unedited_content(path)) | self._edits.get(path, {})
            if path in self._edits or path.suffix.lower() in _SOURCES:
                units += [_unit(path, cell) for cell in now if now[cell] != first.get(cell)]
        return units

    def diff(self, base: "Project | None" = None) -> str:
        """A diff from the first read, or from `base`, for `git apply` in the root.

        An installed library's file is named as in the library's own repository.
        """
        old = base._content if base else self._disk.read
        paths = sorted({*self._touched(), *(base._touched() if base else ())})
        return b"".join(
            diff.unified(
                library_name(path) or self._disk.name(path), old(path), self._content(path)
            )
            for path in paths
        ).decode("utf-8", "surrogateescape")

    def write(self) -> None:
        """Write every changed file, or none."""
        changes = []
        for path, content in self.files().items():
            if path in self._disk.unsaved:
                continue
            name, old = self._disk.name(path), self._disk.read(path)
            if old is None or not all(map(self.editable, self.units(path))):
                raise UsageError(f"{name} is not a file that autofix may edit; no file was changed")
            if path in self._disk.unsettled:
                raise UsageError(f"{name} changed while autofix was running; no file was changed")
            changes.append(Change(path, name, old, content))
        write_all(changes)

    def locate(
        self,
        unit: str,
        line: int,
        column: int = 0,
        end_line: int | None = None,
        end_column: int | None = None,
        label: str = "",
    ) -> Location:
        """A span of this view's text (columns from 0), traced back to before `edited`."""
        path, cell = self._split(unit)
        try:
            old, new = lines.split(self._unedited(path, cell)), lines.split(self.text(unit))
        except UsageError:  # Code with no readable source still has a place.
            old = new = []
        if end_column is not None:
            end_line, end_column = _trace(old, new, end_line or line, end_column, end=True)
        elif end_line is not None:
            end_line, _ = _trace(old, new, end_line, 0)
        line, column = _trace(old, new, line, column)
        if end_line is not None and (end_line, end_column or column + 1) <= (line, column):
            end_line = end_column = None
        return Location(
            path=self._disk.name(path),
            cell=cell,
            line=line,
            column=column + 1,
            end_line=end_line,
            end_column=None if end_column is None else end_column + 1,
            label=label,
            source=old[line - 1].rstrip("\r\n") if 0 < line <= len(old) else "",
        )

    def _real(self, path: Path | str) -> Path:
        return Path(os.path.realpath(self.root / path))

    def _split(self, unit: str) -> tuple[Path, int | None]:
        found = _CELL.fullmatch(unit)
        return (self._real(found[1]), int(found[2])) if found else (self._real(unit), None)

    def _touched(self) -> list[Path]:
        return sorted({*self._patched, *self._edits})

    def _unedited_content(self, path: Path) -> bytes | None:
        return self._patched[path] if path in self._patched else self._disk.read(path)

    def _content(self, path: Path) -> bytes | None:
        if path in self._edits:
            return self._document(path).rewritten(self._edits[path])
        return self._unedited_content(path)

    def _unedited(self, path: Path, cell: int | None) -> str:
        texts = self._document(path).texts
        if cell not in texts:
            raise UsageError(f"{self._disk.name(path)} has no code cell {cell}")
        return texts[cell]

    def _document(self, path: Path) -> Script | Notebook:
        content = self._unedited_content(path)
        if content is None:
            raise UsageError(f"{self._disk.name(path)}: no such file")
        return self._decode(path, content)

    def _decode(self, path: Path, content: bytes) -> Script | Notebook:
        if (path, content) not in self._documents:
            kind = Notebook if path.suffix.lower() == ".ipynb" else Script
            self._documents[path, content] = kind(content, self._disk.name(path))
        return self._documents[path, content]

    def _texts(self, path: Path, content: bytes | None) -> dict[int | None, str]:
        try:
            return {} if content is None else self._decode(path, content).texts
        except UsageError:
            return {}


def _unit(path: Path, cell: int | None) -> str:
    return str(path) if cell is None else f"{path}#{cell}"


def _trace(
    old: list[str], new: list[str], line: int, column: int, *, end: bool = False
) -> tuple[int, int]:
    if old == new or not old or not 0 < line <= len(new):
        return line, column
    index = lines.trace_back(old, new, line - 1)
    before, after = old[index].rstrip("\r\n"), new[line - 1].rstrip("\r\n")
    return index + 1, lines.trace_column(before, after, column, end=end)
