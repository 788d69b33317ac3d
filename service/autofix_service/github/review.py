"""Keep the suggestions on a pull request equal to the fix that is on offer now."""

from collections import Counter
from typing import Any

import structlog

from autofix_service.github.client import GitHubError
from autofix_service.github.pull import Pull
from autofix_service.github.suggestions import Suggestion
from autofix_service.github.text import fenced, fits

log = structlog.get_logger()

_MARKER = "<!-- autofix:suggestion -->"
_WITHDRAWN = "This suggestion is no longer on offer. See autofix's summary comment."


def set_suggestions(pull: Pull, head: str, suggestions: list[Suggestion], reason: str = "") -> bool:
    """Returns whether suggestions are now on offer. `reason` is Markdown."""
    parts = len(suggestions)
    wanted = [_comment(one, part, parts, reason) for part, one in enumerate(suggestions, 1)]
    if not all(fits(comment["body"]) for comment in wanted):
        wanted = []
    live = _live(pull)
    if Counter(map(_identity, live)) == Counter(map(_identity, wanted)):
        return bool(wanted)
    # What is left of an earlier fix could be committed alone, and was never verified alone.
    for comment in live:
        _withdraw(pull, comment)
    if not wanted:
        return False
    review = {
        "commit_id": head,
        "event": "COMMENT",
        "body": "autofix verified this fix. Its summary comment has the cause and the evidence.",
        "comments": wanted,
    }
    try:
        pull.write("POST", f"{pull.path}/reviews", review, lambda: _live(pull))
    except GitHubError as error:
        if error.status != 422:
            raise
        # The base branch moved and the hunks with it. A review is refused whole.
        log.warning("suggestions refused", error=str(error))
        return False
    # Two jobs at once can each find no suggestion and post one. Both then keep the oldest.
    seen = set()
    for comment in _live(pull):
        if _identity(comment) in seen:
            _withdraw(pull, comment)
        seen.add(_identity(comment))
    return True


def _withdraw(pull: Pull, comment: Any) -> None:
    path = f"{pull.repository_path}/pulls/comments/{comment['id']}"
    pull.write("PATCH", path, {"body": _WITHDRAWN})


def _comment(suggestion: Suggestion, part: int, parts: int, reason: str) -> dict[str, Any]:
    lead = "This is the whole verified fix."
    if parts > 1:
        lead = (
            f"**Part {part} of {parts}.** The parts were verified only together: "
            "add them all to a batch, then commit it."
        )
    body = f"{_MARKER}\n\n{reason}\n\n{lead}\n\n{fenced(suggestion.text, 'suggestion')}"
    comment = {"path": suggestion.path, "line": suggestion.last, "side": "RIGHT", "body": body}
    if suggestion.first < suggestion.last:
        comment |= {"start_line": suggestion.first, "start_side": "RIGHT"}
    return comment


def _live(pull: Pull) -> list[Any]:
    """An outdated comment has no line, and GitHub no longer lets anyone commit it."""
    comments = pull.own_comments(f"{pull.path}/comments", _MARKER)
    return [comment for comment in comments if comment.get("line")]


def _identity(comment: Any) -> tuple[object, ...]:
    return comment["path"], comment.get("start_line"), comment["line"], comment["body"]
