"""Put the secrets back into a patch that was written against masked source."""

import re
from dataclasses import replace
from typing import NamedTuple

from autofix.model.secrets import Secrets, mask_secrets
from autofix.source.files.unified import Hunk

_STARS = re.compile(r"\*{3,}")
_NAME_BEFORE = re.compile(r"(\w+)\W*$")
#: Passes for a secret wherever one can stand.
_SAMPLE = "a1" * 12


class MaskError(Exception):
    """The patch adds a mask, and which secret that stands for is not known."""


class _Secret(NamedTuple):
    #: The word before it, such as `token`.
    name: str
    value: str


def unmasked(content: bytes, hunks: list[Hunk]) -> list[Hunk]:
    rows = [(sign, _text(line)) for hunk in hunks for sign, line in hunk.lines]
    if not any(_STARS.search(line) for _, line in rows):
        return hunks
    source = _Source(_text(content))
    # The lines that the file holds come first, as they show what the stars in new lines stand for.
    old = {line: source.old_line(line) for sign, line in rows if sign != b"+"}

    def restored(sign: bytes, line: bytes) -> tuple[bytes, bytes]:
        text = source.new_line(_text(line)) if sign == b"+" else old[_text(line)]
        return sign, text.encode("utf-8", "surrogateescape")

    return [replace(hunk, lines=tuple(restored(*row) for row in hunk.lines)) for hunk in hunks]


class _Source:
    def __init__(self, text: str) -> None:
        self._lines = list(dict.fromkeys(line.strip() for line in text.split("\n")))
        spans = Secrets(texts=[text]).spans(text)
        self._secrets = {
            _Secret(_name_before(text, start), text[start:end]) for start, end in spans
        }

    def old_line(self, line: str) -> str:
        """The file's line that this one masks; the line itself if there is no such one."""
        originals = self._originals(line)
        for original in originals:
            self._secrets |= {
                _Secret(_name_before(original.string, original.start(number)), value)
                for number, value in enumerate(original.groups(), 1)
            }
        return line.replace(line.strip(), originals[0][0]) if len(originals) == 1 else line

    def new_line(self, line: str) -> str:
        return line if line.strip() in self._lines else _STARS.sub(self._behind, line)

    def _originals(self, line: str) -> list[re.Match[str]]:
        if not _STARS.search(line) or line.strip() in self._lines:
            return []
        pattern = re.compile("(.+?)".join(map(re.escape, _STARS.split(line.strip()))))
        matches = list(filter(None, map(pattern.fullmatch, self._lines)))
        # Models miscount stars, so the length only decides between several lines.
        return [match for match in matches if len(match[0]) == len(line.strip())] or matches

    def _behind(self, stars: re.Match[str]) -> str:
        """The secret that these stars stand for, or the stars if they are only stars."""
        line, name = stars.string, _name_before(stars.string, stars.start())
        named = {secret.value for secret in self._secrets if secret.name == name}
        as_long = {secret.value for secret in self._secrets if len(secret.value) == len(stars[0])}
        filled = line[: stars.start()] + _SAMPLE + line[stars.end() :]
        is_in_a_secrets_place = _SAMPLE not in mask_secrets(filled)
        meant = (named & as_long) or named or (as_long if is_in_a_secrets_place else set())
        if len(meant) == 1:
            return meant.pop()
        if meant or as_long or is_in_a_secrets_place:
            raise MaskError(f"the new line {line.strip()!r} holds a masked secret")
        return stars[0]


def _name_before(text: str, position: int) -> str:
    found = _NAME_BEFORE.search(text[max(position - 100, 0) : position])
    return found[1] if found else ""


def _text(content: bytes) -> str:
    return content.decode("utf-8", "surrogateescape")
