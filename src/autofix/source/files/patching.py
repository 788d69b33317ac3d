"""Fit someone's patch to the tree: which files it means, and whether the tree holds it already."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from autofix.errors import UsageError
from autofix.source.files import hunks, unified
from autofix.source.files.hunks import Fit, MismatchError
from autofix.source.files.notebook import Notebook
from autofix.source.files.unified import FilePatch

Reader = Callable[[Path], bytes | None]
_CELL = re.compile(r"(.*\.ipynb)#(\d{1,9})")


@dataclass
class _Outcome:
    contents: dict[Path, bytes] = field(default_factory=dict)
    fits: list[Fit] = field(default_factory=list)
    #: How many files git's `index` lines name as the ones that the patch starts from.
    recognised: int = 0
    #: Changes that a trial cannot be shown.
    untried: list[str] = field(default_factory=list)


def apply_either_way(
    patch: bytes, root: Path, read: Reader, owns: Callable[[Path], bool]
) -> tuple[dict[Path, bytes], bool]:
    """The contents on the patch's other side, and whether the tree is its new side."""
    files = unified.parse(patch)
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    undo = [file.reversed() for file in reversed(files)]
    problems = []
    # git names files from the top level, and everyone else from where they stand.
    for base in dict.fromkeys((top, root) if files[0].git else (root, top)):
        tree = _Tree(base, read, lambda path: path.is_relative_to(top) or owns(path))
        forward, backward = tree.attempt(files), tree.attempt(undo)
        if isinstance(backward, _Outcome) and (
            isinstance(forward, str) or _held(forward, backward)
        ):
            return _changes(backward, read), True
        if isinstance(forward, str):
            problems.append(forward)
        elif forward.untried:
            raise UsageError(
                f"the patch {forward.untried[0]}, which cannot be tried in memory; "
                "apply it first, and then have the output of `git diff HEAD` judged"
            )
        else:
            return _changes(forward, read), False
    problem = min(problems, key=lambda text: text.endswith("no such file"))
    raise UsageError(f"the patch does not apply, nor is it applied already: {problem}")


def _changes(outcome: _Outcome, read: Reader) -> dict[Path, bytes]:
    if all(content == read(path) for path, content in outcome.contents.items()):
        raise UsageError("the patch changes no text")
    return outcome.contents


def _held(forward: _Outcome, backward: _Outcome) -> bool:
    """Decide for a patch that fits both ways, as insertions and deletions often do."""
    if forward.recognised != backward.recognised:
        return backward.recognised > forward.recognised
    exact = [all(fit.exact for fit in outcome.fits) for outcome in (forward, backward)]
    # A hunk with nothing to match fits exactly, which proves nothing.
    if exact[0] != exact[1] and all(fit.lines for fit in forward.fits + backward.fits):
        return exact[1]
    ahead, behind = (sorted(o.fits, key=lambda fit: fit.lines.start) for o in (forward, backward))
    # At one and the same place, the side that accounts for more lines is the one that is there.
    if _within(ahead, behind) != _within(behind, ahead):
        return _within(ahead, behind)
    return _doubt(behind) < _doubt(ahead)


def _within(inner: list[Fit], outer: list[Fit]) -> bool:
    return all(
        a.lines and b.lines.start <= a.lines.start and a.lines.stop <= b.lines.stop
        for a, b in zip(inner, outer, strict=True)
    )


def _doubt(fits: list[Fit]) -> tuple[int, int]:
    return sum(abs(fit.offset) for fit in fits), -sum(len(fit.lines) for fit in fits)


@dataclass(frozen=True)
class _Tree:
    base: Path
    read: Reader
    reachable: Callable[[Path], bool]

    def attempt(self, files: list[FilePatch]) -> _Outcome | str:
        """The patch's result, or why it does not fit."""
        outcome = _Outcome()
        for file in files:
            try:
                self._apply(file, outcome)
            except MismatchError as error:
                return f"{_shown(file)}: {error}"
        return outcome

    def _apply(self, file: FilePatch, outcome: _Outcome) -> None:
        if file.binary:
            outcome.untried.append(f"changes the binary file {_shown(file)}")
            return
        if cell := _CELL.fullmatch(file.old or ""):
            self._apply_to_cell(replace(file, old=cell[1], new=cell[1]), int(cell[2]), outcome)
            return
        if file.old is None:
            path, old = self._vacancy(file.new, outcome), b""
        else:
            path, old = self._existing(file, outcome)
        new, fits = hunks.apply(old, file.hunks)
        outcome.fits += fits
        blob = b"blob %d\0%s" % (len(old), old)
        names = (hashlib.sha1(blob, usedforsecurity=False), hashlib.sha256(blob))
        if file.blobs[0] and any(name.hexdigest().startswith(file.blobs[0]) for name in names):
            outcome.recognised += 1
        if file.new is None or file.renamed:
            outcome.untried.append(f"removes {os.path.relpath(path, self.base)}")
        if file.new is not None:
            outcome.contents[self._vacancy(file.new, outcome) if file.renamed else path] = new
        elif new:
            raise MismatchError("it holds more than the patch removes")

    def _apply_to_cell(self, file: FilePatch, number: int, outcome: _Outcome) -> None:
        """A diff of `train.ipynb#4` holds that cell's lines as code, not as JSON."""
        path, content = self._existing(file, outcome)
        notebook = Notebook(content, path.name)
        if (old := notebook.texts.get(number)) is None:
            raise MismatchError("no such code cell")
        # A cell's last line has no ending, which nobody who writes such a diff will say.
        new, fits = hunks.apply(f"{old}\n".encode(errors="surrogatepass"), file.hunks)
        try:
            text = new.decode(errors="surrogatepass").removesuffix("\n")
        except UnicodeDecodeError:
            raise MismatchError("the new lines are not UTF-8") from None
        outcome.fits += fits
        outcome.contents[path] = notebook.rewritten({number: text})

    def _existing(self, file: FilePatch, outcome: _Outcome) -> tuple[Path, bytes]:
        # `diff -u train.py.orig train.py` names two files, of which the shorter is meant.
        names = [file.old] if file.renamed else [file.old, file.new]
        for name in sorted(filter(None, names), key=len):
            for path in self._readings(name):
                content = self._content(path, outcome) if self.reachable(path) else None
                if content is not None:
                    return path, content
        raise MismatchError("no such file")

    def _vacancy(self, name: str | None, outcome: _Outcome) -> Path:
        path = next(self._readings(name or ""), self.base)
        if not self.reachable(path):
            raise MismatchError("it is outside the project")
        if path.is_dir() or self._content(path, outcome) is not None:
            raise MismatchError("it exists already")
        return path

    def _content(self, path: Path, outcome: _Outcome) -> bytes | None:
        if path in outcome.contents:
            return outcome.contents[path]
        return None if os.path.isdir(path) else self.read(path)

    def _readings(self, name: str) -> Iterator[Path]:
        """The files that a name in a header may mean, the likeliest first."""
        parts = PurePosixPath(name).parts
        # git's prefixes: a/ and b/, or with diff.mnemonicPrefix c/, i/, o/ and w/.
        prefixed = len(parts) > 1 and parts[0] in tuple("abciow")
        for skipped in (1, 0) if prefixed else (0, 1):
            if parts[skipped:]:
                yield Path(os.path.realpath(self.base.joinpath(*parts[skipped:])))


def _shown(file: FilePatch) -> str:
    return file.new.removeprefix("b/") if file.new else (file.old or "").removeprefix("a/")
