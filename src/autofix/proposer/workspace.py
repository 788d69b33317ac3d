"""A throwaway copy of the project, in which a proposer may edit files as an agent does."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

# The copy is for source and settings, and must not take in a data set.
_LARGEST_FILE, _MOST_BYTES, _MOST_FOLDERS, _MOST_PER_FOLDER = 1 << 20, 32 << 20, 200, 200
_NOT_SOURCE = (".git", "__pycache__", "node_modules")


class Workspace:
    def __init__(self, root: Path, copy: Path, shown: Sequence[str]) -> None:
        self.root, self.copy = root, copy
        self._shown = {name: old for name in shown if (old := _read(root / name)) is not None}
        self._copied: dict[Path, bytes] = {}
        copy.mkdir()
        room = _MOST_BYTES
        inside = (Path(name) for name in self._shown if not name.startswith("../"))
        for name in dict.fromkeys([*inside, *_small_files(root)]):
            if room > 0 and (content := _read(root / name)) is not None:
                with suppress(OSError):
                    (copy / name).parent.mkdir(parents=True, exist_ok=True)
                    (copy / name).write_bytes(content)
                    self._copied[name] = content
                    shutil.copymode(root / name, copy / name)
                room -= len(content)

    def reachable(self, word: str) -> str:
        """An argument that names a file which the copy lacks, such as a model's weights."""
        left_out = os.path.isfile(self.root / word) and not os.path.exists(self.copy / word)
        return str(self.root / word) if left_out else word

    def edits(self, proposer: str) -> Iterator[str]:
        """A note, if anything changed in the copy."""
        edited = {name for name, old in self._copied.items() if _read(self.copy / name) != old}
        edited |= set(_small_files(self.copy)) - set(self._copied)
        if edited:
            names = sorted(name.as_posix() for name in edited)
            more = f" and {len(names) - 3} more" if len(names) > 3 else ""
            yield (
                f"{proposer} edited {', '.join(names[:3])}{more} itself. It works on a copy, so "
                "your files are as they were; only a diff that it prints counts"
            )

    def rescue(self, proposer: str) -> Iterator[str]:
        """Keep what each of the user's own shown files held, if it changed, and say where."""
        for name, old in self._shown.items():
            # It may be the user who saved the file, so neither version may be overwritten.
            if _read(self.root / name) != old:
                kept = Path(tempfile.mkdtemp(prefix="autofix-kept-"), os.path.basename(name))
                kept.write_bytes(old)
                yield f"{name} changed while {proposer} ran; what it held before is in {kept}"


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes() if path.is_file() else None
    except OSError:
        return None


def _small_files(root: Path) -> Iterator[Path]:
    """Relative to the root, the shallowest first."""
    folders = [root]
    for folder in islice(folders, _MOST_FOLDERS):
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in islice(entries, _MOST_PER_FOLDER):
                path = Path(entry.path)
                if entry.is_dir(follow_symlinks=False):
                    is_environment = any((path / n).exists() for n in ("pyvenv.cfg", "conda-meta"))
                    if entry.name not in _NOT_SOURCE and not is_environment:
                        folders.append(path)
                elif entry.is_file() and entry.stat().st_size <= _LARGEST_FILE:
                    yield path.relative_to(root)
