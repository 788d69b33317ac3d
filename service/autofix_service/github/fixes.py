"""Turn reports' patches into one fix, and keep it to the files that the bot may change.

The code that was run can forge its report, so paths are judged on the tree that git makes of a
patch, and never on the patch's own text.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from autofix_service.github.clone import Clone, Entry, GitError

#: Of all the files that one patch edits, together. They are read outside the sandbox.
_LARGEST_FIX = 32 * 2**20
_FROM_THE_BASE = "it changes lines that only the base branch has, so merge that branch first"


class NoFix(Exception):
    """The patches cannot be offered. The message says why, and quotes nothing of the user's."""


@dataclass(frozen=True)
class Fix:
    #: The git tree once it is mended. Equal trees are equal fixes.
    tree: str
    #: Each changed file, before and after.
    files: dict[str, tuple[bytes, bytes]]


def is_editable(path: str, entry: Entry) -> bool:
    file = PurePosixPath(path)
    return (
        entry.is_regular
        and file.suffix in (".py", ".ipynb")
        and ".github" not in (part.casefold() for part in file.parts)
    )


def read_fix(clone: Clone, patch: bytes) -> Fix:
    try:
        tree = clone.patched(patch)
    except GitError:
        raise NoFix("the patch does not apply to the files of this commit") from None
    before, after = clone.files, clone.entries(tree)
    files, size = {}, 0
    for path in sorted(before.keys() | after.keys()):
        old, new = before.get(path), after.get(path)
        if old == new:
            continue
        if not (old and new and old.mode == new.mode and is_editable(path, old)):
            raise NoFix(
                "the patch does more than edit Python files and notebooks outside `.github`"
            )
        size += max(old.size, new.size)
        if size > _LARGEST_FIX:
            raise NoFix("the files that the patch edits are too large")
        files[path] = (clone.read(old), clone.read(new))
    if not files:
        raise NoFix("the patch changes nothing")
    return Fix(tree, files)


def combine(clone: Clone, fixes: Iterable[Fix]) -> Fix:
    files: dict[str, tuple[bytes, bytes]] = {}
    for fix in fixes:
        for path, (old, new) in fix.files.items():
            try:
                files[path] = (old, clone.merge(files[path][1], old, new) if path in files else new)
            except GitError:
                raise NoFix("the commands' patches change the same lines differently") from None
    return _of_files(clone, clone.merged, files)


def onto_the_head(clone: Clone, fix: Fix) -> Fix:
    """The edits to the head after which its merge into the base is the one that was verified."""
    files = {}
    for path, (merged, mended) in fix.files.items():
        entry = clone.head_files.get(path)
        if entry is None or not entry.is_regular or entry.size > _LARGEST_FIX:
            raise NoFix(_FROM_THE_BASE)
        own = clone.read(entry)
        try:
            edited = clone.merge(own, merged, mended)
            merges_alike = clone.merge(edited, own, merged) == mended
        except GitError:
            raise NoFix(_FROM_THE_BASE) from None
        if not merges_alike or edited == own:
            raise NoFix(_FROM_THE_BASE)
        files[path] = (own, edited)
    return _of_files(clone, clone.head, files)


def _of_files(clone: Clone, commit: str, files: dict[str, tuple[bytes, bytes]]) -> Fix:
    return Fix(clone.with_files(commit, {path: new for path, (_, new) in files.items()}), files)
