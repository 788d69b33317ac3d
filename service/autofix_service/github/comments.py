"""The one summary comment, and replies to commands."""

import hashlib
import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from autofix_service.github.engine import Command
from autofix_service.github.outcome import Outcome
from autofix_service.github.plan import MOST_GUESSES
from autofix_service.github.pull import Pull

_SUMMARY = "<!-- autofix:summary "
_STATE = re.compile(
    re.escape(_SUMMARY) + r"head=(\w+) fix=(\w*) applied=(\d*) ran=(\w*)(?: choices=(\w+))? -->"
)


@dataclass(frozen=True)
class Summary:
    """What the summary says, as recorded in its first line. The bot keeps no other state."""

    head: str
    #: The tree of the fix on offer; empty if there is none.
    fix: str
    #: The tree of each choice on offer, by its number.
    choices: dict[int, str]
    #: The id of the comment whose `/autofix apply` made this head.
    applied: int | None
    #: The digests of the commands that were last run.
    ran: list[str]
    edited_at: datetime
    author_id: int

    def offered(self, choice: int | None) -> str:
        """The tree that `/autofix apply`, with or without a number, asks for; "" if none."""
        if choice is None or (choice == 1 and not self.choices):
            return self.fix
        return self.choices.get(choice, "")

    def has_run(self, command: Command) -> bool:
        return _digest(command) in self.ran


def read_summary(pull: Pull) -> Summary | None:
    for comment in _own(pull, _SUMMARY):
        if state := _STATE.match(comment["body"]):
            choices = re.findall(r"(\d+)is([0-9a-f]+)", state[5] or "")
            return Summary(
                head=state[1],
                fix=state[2],
                choices={int(n): tree for n, tree in choices},
                applied=int(state[3]) if state[3] else None,
                ran=state[4].split("_"),
                edited_at=datetime.fromisoformat(comment["updated_at"]),
                author_id=comment["user"]["id"],
            )
    return None


def write_summary(
    pull: Pull, text: str, head: str, outcome: Outcome | None = None, applied: int | None = None
) -> None:
    """Edit the summary in place. If there is none, only an outcome that is news posts one."""
    if outcome:
        ran = [_digest(command) for command, _ in outcome.reports[:MOST_GUESSES]]
    else:
        ran = earlier.ran if (earlier := read_summary(pull)) else []
    fix = outcome.fix.tree if outcome and outcome.fix else ""
    state = f"head={head} fix={fix} applied={applied or ''} ran={'_'.join(ran)}"
    if outcome and outcome.choices:
        trees = (f"{number}is{choice.tree}" for number, choice in outcome.choices.items())
        state += f" choices={'_'.join(trees)}"
    body = f"{_SUMMARY}{state} -->\n\n{text}"
    if outcome and outcome.is_worth_a_comment:
        pull.write("POST", _thread(pull), {"body": body}, lambda: _own(pull, _SUMMARY))
    # Two jobs at once can each find no summary and post one. Both then keep the oldest.
    for index, comment in enumerate(_own(pull, _SUMMARY)):
        path = f"{pull.repository_path}/issues/comments/{comment['id']}"
        if index:
            pull.delete(path)
        elif comment["body"] != body:
            pull.write("PATCH", path, {"body": body})


def reply(pull: Pull, topic: str, text: str) -> None:
    """Post `text`, unless the bot has already spoken on `topic`."""
    marker = f"<!-- autofix:reply {topic} -->"
    body = {"body": f"{marker}\n\n{text}"}
    pull.client.send_once("POST", _thread(pull), body, lambda: _own(pull, marker))


def _own(pull: Pull, marker: str) -> list[Any]:
    return pull.own_comments(_thread(pull), marker)


def _thread(pull: Pull) -> str:
    return f"{pull.repository_path}/issues/{pull.number}/comments"


def _digest(command: Command) -> str:
    return hashlib.sha256(ascii(command).encode()).hexdigest()[:12]
