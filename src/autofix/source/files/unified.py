"""Read unified diffs as git, diff and chat models write them."""

import json
import os
import re
from dataclasses import dataclass, field

from autofix.errors import UsageError
from autofix.source.files import diff

_RANGES = re.compile(rb"@@+ *-(\d{1,9})(?:,(\d{1,9}))? +\+(\d{1,9})(?:,(\d{1,9}))?")
_INDEX = re.compile(rb"index ([0-9a-f]{7,})\.\.([0-9a-f]{7,})")
_RENAME = re.compile(rb"rename (from|to) (.*)")
_NO_NEWLINE = b"\\ "


@dataclass(frozen=True)
class Hunk:
    #: Each line's sign (b" ", b"-" or b"+") and content.
    lines: tuple[tuple[bytes, bytes], ...]
    #: Where the hunk says that it starts, from 0, in the old and in the new file.
    old_start: int | None
    new_start: int | None

    def reversed(self) -> "Hunk":
        swap = {b"-": b"+", b"+": b"-", b" ": b" "}
        swapped = tuple((swap[sign], content) for sign, content in self.lines)
        return Hunk(swapped, self.new_start, self.old_start)


@dataclass
class FilePatch:
    #: None stands for /dev/null.
    old: str | None = None
    new: str | None = None
    hunks: list[Hunk] = field(default_factory=list)
    git: bool = False
    #: The start of git's names for the old and the new content.
    blobs: tuple[str, str] = ("", "")
    renamed: bool = False
    binary: bool = False

    def reversed(self) -> "FilePatch":
        hunks = [hunk.reversed() for hunk in self.hunks]
        blobs = (self.blobs[1], self.blobs[0])
        return FilePatch(self.new, self.old, hunks, self.git, blobs, self.renamed, self.binary)


def parse(patch: bytes) -> list[FilePatch]:
    lines = _clean(patch)
    files: list[FilePatch] = []
    position = 0
    while position < len(lines):
        line = lines[position].rstrip(b"\r\n")
        open_git_header = bool(files) and files[-1].git and not files[-1].hunks
        if line.startswith(b"diff --git "):
            files.append(_git_file(line.removeprefix(b"diff --git ")))
        elif _starts_file(lines, position):
            if not open_git_header:
                files.append(FilePatch())
            files[-1].old, files[-1].new = _name(line[4:]), _name(lines[position + 1][4:])
            position += 1
        elif line.startswith(b"@@"):
            if not files:
                raise UsageError("the patch names no file: it needs `---` and `+++` lines")
            hunk, position = _hunk(lines, position)
            files[-1].hunks.append(hunk)
            continue
        elif open_git_header:
            _extend(files[-1], line)
        position += 1
    files = [file for file in files if _does_something(file)]
    if not files:
        problem = "holds no change in unified diff format" if patch.strip() else "is empty"
        raise UsageError(f"the patch {problem}")
    return files


def _does_something(file: FilePatch) -> bool:
    edits = any(sign != b" " for hunk in file.hunks for sign, _ in hunk.lines)
    return edits or file.renamed or file.binary or (file.old is None) != (file.new is None)


def _clean(patch: bytes) -> list[bytes]:
    """Undo what shells, terminals and chat windows do to a diff."""
    try:  # A file's own bytes that are not UTF-8 stay as they are.
        text = patch.decode(json.detect_encoding(patch), "surrogateescape")
    except UnicodeDecodeError as error:
        raise UsageError(f"the patch is not text: {error}") from None
    patch = text.encode("utf-8", "surrogateescape")
    if re.search(rb"(?m)^\x1b\[", patch):
        patch = re.sub(rb"\x1b\[[\d;]*m", b"", patch)
    if re.search(rb"(?m)^[-+ ]? *\xc2\xa0", patch) and not re.search(rb"(?m)^index ", patch):
        patch = patch.replace(b"\xc2\xa0", b" ")  # Web pages indent with no-break spaces.
    if re.search(rb"(?m)^[ \t]*\+\+\+ .*\r\n[ \t]*@@", patch):
        patch = patch.replace(b"\r\n", b"\n")
    lines = diff.split(patch if patch.endswith(b"\n") else patch + b"\n")
    first = re.search(rb"(?m)^([ \t]*)--- .*\n\1\+\+\+ ", patch)
    return [line.removeprefix(first[1]) for line in lines] if first else lines


def _starts_file(lines: list[bytes], position: int) -> bool:
    starts = [line[:4] for line in lines[position : position + 3]]
    return starts[:2] == [b"--- ", b"+++ "] and starts[-1].startswith(b"@@")


def _git_file(names: bytes) -> FilePatch:
    # Unless the file is renamed, which other lines say, the two names are equally long.
    middle = len(names) // 2
    return FilePatch(_name(names[:middle]), _name(names[middle + 1 :]), git=True)


def _extend(file: FilePatch, line: bytes) -> None:
    if index := _INDEX.match(line):
        file.blobs = (index[1].decode(), index[2].decode())
    elif rename := _RENAME.match(line):
        file.renamed = True
        if rename[1] == b"from":
            file.old = f"a/{_name(rename[2])}"
        else:
            file.new = f"b/{_name(rename[2])}"
    elif line.startswith(b"new file mode"):
        file.old = None
    elif line.startswith(b"deleted file mode"):
        file.new = None
    elif line.startswith((b"Binary files ", b"GIT binary patch")):
        file.binary = True


def _name(raw: bytes) -> str | None:
    if quoted := re.match(rb'"((?:\\[0-3][0-7]{2}|\\[abfnrtv"\\]|[^"\\])*)"', raw):
        raw = quoted[1].decode("unicode_escape").encode("latin-1")
    else:
        raw = re.split(rb"\t| +\d{4}-\d\d-\d\d \d\d:", raw)[0].strip()
    if b"\0" in raw:
        raise UsageError("the patch names a file with a NUL byte in its name")
    return None if raw == b"/dev/null" else os.fsdecode(raw)


def _hunk(lines: list[bytes], header: int) -> tuple[Hunk, int]:
    """Read one hunk, and say where the next thing starts."""
    end = header + 1
    while end < len(lines) and not (
        lines[end].startswith((b"@@", b"diff ", b"Index: ", b"```", b"~~~"))
        or _starts_file(lines, end)
    ):
        end += 1
    ranges = _RANGES.match(lines[header])
    counts = (int(ranges[2] or 1), int(ranges[4] or 1)) if ranges else None
    body = _body(lines[header + 1 : end], counts)
    if not ranges:
        return Hunk(body, None, None), end
    # An empty side is numbered by the line before it.
    old, new = (any(sign != other for sign, _ in body) for other in (b"+", b"-"))
    return Hunk(body, int(ranges[1]) - old, int(ranges[3]) - new), end


def _body(lines: list[bytes], counts: tuple[int, int] | None) -> tuple[tuple[bytes, bytes], ...]:
    """A hunk's lines. Its counts are often wrong, so they only help to tell it from prose."""
    last_change = max((n for n, line in enumerate(lines) if line[:1] in b"+-"), default=-1)
    body: list[tuple[bytes, bytes]] = []
    # Empty lines are context that lost its space, or a gap before prose: the next line tells.
    gap: list[tuple[bytes, bytes]] = []
    old = new = 0
    for position, line in enumerate(lines):
        sign, content = line[:1], line[1:]
        complete = (old, new) == counts
        if line.startswith(_NO_NEWLINE) and body:
            body[-1] = (body[-1][0], body[-1][1].removesuffix(b"\n"))
            continue
        if line in (b"\n", b"\r\n") or (complete and line.isspace()):
            gap.append((b" ", line.removeprefix(b" ")))
            continue
        if complete and line == b"-- \n":  # The signature of `git format-patch`.
            break
        if sign not in b" +-":
            if complete or position > last_change:
                break
            sign, content = b" ", line
        body += [*gap, (sign, content)]
        old, new = old + len(gap) + (sign != b"+"), new + len(gap) + (sign != b"-")
        gap = []
    return tuple(body)
