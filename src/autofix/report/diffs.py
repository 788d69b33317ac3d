"""A report's diff, taken apart for reading."""

import json
import re
from typing import NamedTuple

_FILE_HEADER = re.compile(r'^(?=--- .*\n\+\+\+ "?(?:b/)?(.*?)["\t]?\n@@ )', re.MULTILINE)
_JSON_LINE = re.compile(r'\s*("(?:\\.|[^"\\])*"),?\s*')


class Hunk(NamedTuple):
    path: str
    #: The number of its first line; None in a notebook, whose file has other lines than its cells.
    start: int | None
    #: Each line's sign and code.
    rows: list[tuple[str, str]]


def file_diffs(diff: str) -> list[str]:
    """The diff, cut before each file."""
    return [piece for piece in _FILE_HEADER.split(diff)[::2] if piece]


def diff_name(file_diff: str) -> str:
    header = _FILE_HEADER.match(file_diff)
    return header[1] if header else ""


def hunks(diff: str) -> list[Hunk]:
    """The hunks, with a notebook's lines out of their JSON."""
    found = [Hunk("", 0, [])]
    for piece in file_diffs(diff):
        lines, path = piece.removesuffix("\n").split("\n"), diff_name(piece)
        in_notebook = path.endswith(".ipynb")
        for line in lines[2:] if path else lines:
            sign, code = line[:1], line[1:].removesuffix("\r").removeprefix("\ufeff")
            if header := re.match(r"@@ -(\d{1,9})", line):
                found.append(Hunk(path, None if in_notebook else int(header[1]), []))
            elif sign != "\\":
                codes = _cell_lines(code, sign) if in_notebook else [code]
                found[-1].rows.extend((sign, code) for code in codes)
    return [hunk._replace(rows=_real_changes(hunk.rows)) for hunk in found if hunk.rows]


def _real_changes(rows: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """A last line that only gains its ending, as another now follows it, has not changed."""
    kept: list[tuple[str, str]] = []
    for sign, code in rows:
        if sign == "+" and kept[-1:] == [("-", code)]:
            kept[-1] = (" ", code)
        else:
            kept.append((sign, code))
    return kept


def _cell_lines(content: str, sign: str) -> list[str]:
    try:
        if found := _JSON_LINE.fullmatch(content):
            return [json.loads(found[1]).rstrip("\r\n")]
    except ValueError:
        pass
    return [] if sign == " " else [content]
