"""Keep the lines that an edit writes within the length that their file keeps to."""

import re
import tokenize

_USUAL_LIMITS = (79, 88, 100, 120)
#: A file with fewer lines may be narrow by chance.
_ENOUGH_LINES = 100


def fitted(old: str, new: str, level: str) -> str:
    """The new text, with each long line of its own broken inside its last brackets."""
    known = old.splitlines()
    longest = max(map(len, known), default=0)
    if len(known) < _ENOUGH_LINES:
        longest = max(longest, 100)
    limit = next((limit for limit in _USUAL_LIMITS if limit >= longest), None)
    if limit is None:
        return new
    # Every old line fits, so a long one is the edit's.
    too_long = re.compile(rf"(?<![^\r\n])([^\r\n]{{{limit + 1},}})(\r\n|\r|\n)")
    return too_long.sub(lambda found: _broken(found[1], found[2], level, limit), new)


def _broken(line: str, newline: str, level: str, limit: int) -> str:
    indent = line[: len(line) - len(line.lstrip())]
    for start, end in reversed(_bracketed(line)):
        parts = [line[:start], indent + level + line[start:end], indent + line[end:]]
        if line[start:end].strip() and max(map(len, parts)) <= limit:
            return newline.join(parts) + newline
    return line + newline


def _bracketed(line: str) -> list[tuple[int, int]]:
    """What the outermost brackets hold; nothing unless the line is whole and has no comment."""
    spans, opened = [], []
    try:
        for token in tokenize.generate_tokens(iter([line + "\n", ""]).__next__):
            if token.type == tokenize.COMMENT:
                return []
            if token.type == tokenize.OP and token.string in "([{":
                opened.append(token.end[1])
            elif token.type == tokenize.OP and token.string in ")]}":
                start = opened.pop()
                if not opened and token.string != "}":
                    spans.append((start, token.start[1]))
    except (tokenize.TokenError, SyntaxError, IndexError):
        return []
    return spans
