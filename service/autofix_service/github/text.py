"""Put text that the bot did not write into Markdown, so that it stays text."""

import re

from autofix import mask_secrets

#: GitHub takes 65,535 at most. Bytes are counted, as that is the stricter reading.
BODY_LIMIT = 65_000

_BREAKS = re.compile("[\x00-\x1f\x7f\x85\u2028\u2029]+")


def code(text: str) -> str:
    """An inline code span. GitHub sees no mention, link or HTML inside one."""
    text = _BREAKS.sub(" ", encodable(text)).strip() or " "
    ticks = "`" * (_longest_ticks(text) + 1)
    pad = " " if "`" in text else ""
    return f"{ticks}{pad}{text}{pad}{ticks}"


def fenced(text: str, language: str = "text") -> str:
    ticks = "`" * max(3, _longest_ticks(text) + 1)
    ending = "\n" if text and not text.endswith("\n") else ""
    return f"{ticks}{language}\n{encodable(text)}{ending}{ticks}"


def quoted_error(error: BaseException) -> str:
    return fenced(clip(mask_secrets(str(error)), 2_000))


def encodable(text: str) -> str:
    """Bytes that were not UTF-8 arrive as surrogates, which JSON cannot carry."""
    return text.encode(errors="replace").decode().replace("\0", "?")


def clip(text: str, limit: int) -> str:
    """Plain text of at most `limit` bytes."""
    data = encodable(text).encode()
    if len(data) <= limit:
        return data.decode()
    return data[: limit - 3].decode(errors="ignore") + "..."


def fits(text: str, limit: int = BODY_LIMIT) -> bool:
    return len(encodable(text).encode()) <= limit


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
