"""Know a plain download by curl or wget, whose encrypted requests nobody else can read.

Data loaders stream shards through them. An option that is not listed here may send something.
"""

from __future__ import annotations

import os
from typing import NamedTuple


class _Options(NamedTuple):
    #: Short options without a value, and with one.
    flags: str
    valued: str
    long: str


_HARMLESS = {
    "curl": _Options(
        "46fgkLNsSO#",
        "ACHmoru",
        "compressed connect-timeout continue-at fail globoff header http1.1 insecure location "
        "max-time no-buffer no-progress-meter output range remote-name retry retry-all-errors "
        "retry-delay retry-max-time show-error silent user user-agent cacert",
    ),
    "wget": _Options(
        "46cqN",
        "nOPtTU",
        "ca-certificate continue directory-prefix header no-check-certificate no-clobber "
        "no-verbose output-document quiet timeout timestamping tries user-agent",
    ),
}


def only_downloads(words: list[str]) -> bool:
    options = _HARMLESS.get(_program(words))
    if options is None:
        return False
    for word in words[1:]:
        if word.startswith("--"):
            if word[2:].partition("=")[0] not in options.long.split():
                return False
        elif word.startswith("-"):
            rest = word[1:].lstrip(options.flags)
            if rest and rest[0] not in options.valued:
                return False
    return True


def only_prints_a_download(words: list[str]) -> bool:
    """A download that writes no file."""
    if not only_downloads(words):
        return False
    if _program(words) == "wget":
        return "O-" in "".join(word for word in words if word.startswith("-"))
    short = "".join(word for word in words if word.startswith("-") and not word.startswith("--"))
    return "o" not in short.lower() and not {"--output", "--remote-name"} & set(words)


def _program(words: list[str]) -> str:
    return os.path.basename(words[0]).removesuffix(".exe") if words else ""
