"""Split a command line into words."""

from __future__ import annotations

import shlex
import sys


def split_words(line: str, comments: bool = False) -> list[str]:
    """As a POSIX shell would, except that on Windows a backslash belongs to a path."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split = True
    if not comments:
        lexer.commenters = ""
    if sys.platform == "win32":
        lexer.escape = ""
    return list(lexer)
