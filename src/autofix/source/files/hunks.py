"""Apply the hunks of a diff to one file's bytes."""

import codecs
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from autofix.source.files import diff
from autofix.source.files.script import encoding_of
from autofix.source.files.unified import Hunk
from autofix.source.files.unmasking import MaskError, unmasked


class MismatchError(Exception):
    """The patch does not fit; the message says where."""


@dataclass(frozen=True)
class Fit:
    """Where a hunk matched."""

    lines: range
    #: How far that is from where the hunk said.
    offset: int
    #: False if it matched only with other line endings, trailing spaces or another encoding.
    exact: bool = True


def apply(content: bytes, hunks: list[Hunk]) -> tuple[bytes, list[Fit]]:
    """Match exactly if possible, or else despite what copying a diff as text changes."""
    try:
        hunks = unmasked(content, hunks)
    except MaskError as error:
        raise MismatchError(str(error)) from None
    with suppress(MismatchError):
        return _apply(diff.split(content), hunks, bytes)
    bom = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
    retyped = [_retyped(hunk, content) for hunk in hunks]
    result, fits = _apply(diff.split(content[len(bom) :]), retyped, bytes.rstrip)
    return bom + result, [replace(fit, exact=False) for fit in fits]


def _apply(
    lines: list[bytes], hunks: list[Hunk], key: Callable[[bytes], bytes]
) -> tuple[bytes, list[Fit]]:
    keys = [key(line) for line in lines]
    fits: list[Fit] = []
    for number, hunk in enumerate(hunks, 1):
        wanted = [key(content) for sign, content in hunk.lines if sign != b"+"]
        fits.append(_find(keys, wanted, hunk.old_start, fits, number))
    out: list[bytes] = []
    position = 0
    for fit, hunk in sorted(zip(fits, hunks, strict=True), key=lambda pair: pair[0].lines.start):
        out += lines[position : fit.lines.start]
        position = fit.lines.start
        for sign, content in hunk.lines:
            if sign != b"-":
                out.append(content if sign == b"+" else lines[position])
            position += sign != b"+"
    out += lines[position:]
    ended = [line if line.endswith(b"\n") else line + _newline(lines) for line in out[:-1]]
    return b"".join(ended + out[-1:]), fits


def _find(
    keys: list[bytes], wanted: list[bytes], stated: int | None, taken: list[Fit], number: int
) -> Fit:
    size = len(wanted)
    starts = [
        start
        for start in range(len(keys) - size + 1)
        if keys[start : start + size] == wanted
        and not any(start < fit.lines.stop and fit.lines.start < start + size for fit in taken)
    ]
    if not starts or (not wanted and stated is not None and stated > len(keys)):
        absent = next((line for line in wanted if line not in keys), None)
        detail = f": it has no line {absent.decode(errors='replace').rstrip()!r}" if absent else ""
        raise MismatchError(f"hunk {number} does not match{detail}")
    if stated is None:
        if len(starts) > 1:
            raise MismatchError(f"hunk {number} has no line number and fits {len(starts)} places")
        stated = starts[0]
    expected = stated + (taken[-1].offset if taken else 0)
    start = stated if stated in starts else min(starts, key=lambda start: abs(start - expected))
    return Fit(range(start, start + size), start - stated)


def _retyped(hunk: Hunk, content: bytes) -> Hunk:
    """The hunk in the file's encoding and line endings."""
    newline = _newline([content[: content.find(b"\n") + 1]])
    lines = []
    for sign, line in hunk.lines:
        line = line.removeprefix(codecs.BOM_UTF8)
        with suppress(SyntaxError, LookupError, UnicodeError):
            line = line.decode().encode(encoding_of(content))
        lines.append((sign, line.rstrip(b"\r\n") + newline if line.endswith(b"\n") else line))
    return replace(hunk, lines=tuple(lines))


def _newline(lines: list[bytes]) -> bytes:
    return b"\r\n" if lines and lines[0].endswith(b"\r\n") else b"\n"
