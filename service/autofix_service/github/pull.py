"""What GitHub says about one pull request."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any
from urllib.parse import quote

from autofix_service.github.client import Client, GitHubError


class Superseded(Exception):
    """The pull request has a newer head, or was closed."""


@dataclass(frozen=True, kw_only=True)
class Tip:
    """A pull request at one moment."""

    is_open: bool
    head: str
    #: Whether GitHub could merge the head into the base. None until it has tried.
    is_mergeable: bool | None
    branch: str
    base_branch: str
    clone_url: str
    is_fork: bool
    #: The last push to any branch of the head's repository. None if that has been deleted.
    pushed_at: datetime | None


class Pull:
    def __init__(self, client: Client, repository: str, number: int, login: str) -> None:
        self.client = client
        self.number = number
        #: The bot's own account.
        self.login = login
        self.repository_path = f"/repos/{repository}"
        self.path = f"{self.repository_path}/pulls/{number}"
        #: The commits that this job speaks for: the one that it checks, and one that it pushed.
        self.heads: set[str] = set()

    def tip(self) -> Tip:
        pull = self.client.get(self.path)
        base, source = pull["base"]["repo"], pull["head"]["repo"] or {}
        pushed_at = source.get("pushed_at")
        return Tip(
            is_open=pull["state"] == "open",
            head=pull["head"]["sha"],
            is_mergeable=pull["mergeable"],
            branch=pull["head"]["ref"],
            base_branch=pull["base"]["ref"],
            clone_url=base["clone_url"],
            is_fork=source.get("id") != base["id"],
            pushed_at=datetime.fromisoformat(pushed_at) if pushed_at else None,
        )

    def is_at(self, head: str) -> bool:
        tip = self.tip()
        return tip.is_open and tip.head == head

    @cached_property
    def diffs(self) -> dict[str, str]:
        """Each added or changed file's hunks. GitHub leaves them out for a very large file."""
        return {
            file["filename"]: file.get("patch", "")
            for file in self.client.pages(f"{self.path}/files")
            if file["status"] != "removed"
        }

    def can_write(self, user: str) -> bool:
        path = f"{self.repository_path}/collaborators/{quote(user, safe='')}/permission"
        try:
            return self.client.get(path)["permission"] in ("write", "admin")
        except GitHubError as error:
            if error.status == 404:
                return False
            raise

    def react(self, comment: int) -> None:
        """Show that a command was seen. GitHub counts a second one as the first."""
        path = f"{self.repository_path}/issues/comments/{comment}/reactions"
        # It is a courtesy, and its comment may be gone.
        with suppress(GitHubError):
            self.client.send("POST", path, {"content": "eyes"})

    def own_comments(self, path: str, marker: str) -> list[Any]:
        """The bot's comments that begin with `marker`. Anyone can type a marker."""
        return [
            comment
            for comment in self.client.pages(path)
            if (comment["user"] or {}).get("login") == self.login
            and comment["body"].startswith(marker)
        ]

    def write(
        self, method: str, path: str, body: Any, find: Callable[[], Any] = lambda: None
    ) -> None:
        """Like `Client.send_once`, but raises Superseded rather than speak for a replaced head.

        A rate limit can hold a write for long enough that a newer commit's job has finished.
        """

        def find_if_current() -> Any:
            if not (found := find()) and self.tip().head not in self.heads:
                raise Superseded
            return found

        self.client.send_once(method, path, body, find_if_current)

    def delete(self, path: str) -> None:
        try:
            self.client.send("DELETE", path)
        except GitHubError as error:
            if error.status != 404:
                raise
