"""Make one project of all that a form uploads, and find the folder that it runs in."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import PurePosixPath
from typing import IO

from autofix_service.archives import BadProject, Budget, Entry, inside, pack
from autofix_service.settings import Settings
from autofix_service.unpacking import read_archive, refusing_damage

SCRIPTS = (".py", ".ipynb")
_ARCHIVES = (".zip", ".tar", ".tgz", ".tbz2", ".txz", ".tar.gz", ".tar.bz2", ".tar.xz")


@dataclass(frozen=True)
class Upload:
    name: str
    size: int
    content: IO[bytes]

    def entry(self) -> Entry:
        self.content.seek(0)
        return Entry(str(inside(self.name)), size=self.size, content=self.content)


@dataclass(frozen=True)
class Project:
    archive: bytes
    #: The folder of the archive to run in; "" for its root.
    folder: str
    #: The files in that folder, by their paths from there.
    files: set[str]


def assemble(
    settings: Settings, files: Sequence[Upload], folder_files: Sequence[Upload], run: Sequence[str]
) -> Project:
    """All lies side by side as it was sent, and each archive among `files` is unpacked there too.

    A file that was sent by itself wins over an archive's. If the whole is one folder, the job runs
    inside that.
    """
    if len({upload.name for upload in files}) < len(files):
        raise BadProject("file: two uploads have the same name")
    is_alone = len(files) == 1 and not folder_files
    archives = [upload for upload in files if _is_an_archive(upload.name, is_alone)]
    # Beside a script, an archive may be data that the script opens itself.
    loose = [] if is_alone and archives else sorted(files, key=lambda upload: upload.name)
    own = {str(inside(upload.name)) for upload in loose}
    tree: dict[str, str] = {}

    def entries() -> Iterator[Entry]:
        unpacked = (e for e in _tree(settings, archives, folder_files) if e.name not in own)
        for entry in chain(unpacked, (upload.entry() for upload in loose)):
            tree[entry.name] = entry.kind
            yield entry

    with refusing_damage():
        archive = pack(settings, entries())
    top = _sole_folder(tree)
    folder = "" if _starts_outside(run, top, tree) else top
    regular = (name for name, kind in tree.items() if kind in ("file", "hardlink"))
    return Project(archive, folder, {name.removeprefix(f"{folder}/") for name in regular})


def _is_an_archive(name: str, is_alone: bool) -> bool:
    """One that is piped to curl has no suffix. One in a subfolder stays packed."""
    if is_alone and not PurePosixPath(name).suffix:
        return True
    return name.lower().endswith(_ARCHIVES) and (is_alone or "/" not in name)


def _tree(
    settings: Settings, archives: Sequence[Upload], folder_files: Sequence[Upload]
) -> Iterator[Entry]:
    # What is left out is counted too, as it has to be decompressed.
    budget = Budget(settings)
    sources = [read_archive(upload.content, settings.max_files) for upload in archives]
    for source in (*sources, (upload.entry() for upload in folder_files)):
        for entry in source:
            budget.spend(entry.size)
            path = inside(entry.name)
            if path.parts and not _is_litter(path):
                yield replace(entry, name=str(path))


def _is_litter(path: PurePosixPath) -> bool:
    """Whether it is git's, or something that macOS adds to an archive."""
    if ".git" in path.parts or "__MACOSX" in path.parts:
        return True
    return path.name == ".DS_Store" or path.name.startswith("._")


def _sole_folder(tree: Mapping[str, str]) -> str:
    """The folder that holds all of the tree, or ""."""
    tops = {name.partition("/")[0] for name in tree}
    if len(tops) != 1:
        return ""
    (top,) = tops
    return top if tree.get(top, "folder") == "folder" else ""


def _starts_outside(run: Sequence[str], top: str, names: Collection[str]) -> bool:
    """Whether the first file that `run` names is named from outside the folder `top`."""
    for before, word in zip(["", *run], run, strict=False):
        if before == "-m":
            module = word.replace(".", "/")
            meant = [f"{module}.py", f"{module}/__main__.py"]
        else:
            meant = [str(PurePosixPath(word.rpartition("=")[2]))]
        if any(path == top or path in names for path in meant):
            return True
        if any(f"{top}/{path}" in names for path in meant):
            return False
    # As in `sh -c "python top/train.py"`.
    return any(f"{top}/" in word for word in run)
