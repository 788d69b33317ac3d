"""GitHub's state, and what people do to it. Each action returns the event that it sets off."""

import itertools
import re
import secrets
import time
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime
from difflib import SequenceMatcher

from github.standin.repository import Repository
from github.standin.rules import published
from markdown_it import MarkdownIt

NAME, REPOSITORY_ID, NUMBER, INSTALLATION, APP_ID = "lab/speech", 501, 7, 42, "1234"
SLUG = "autofix-test"
APP_LOGIN, ACTIONS_LOGIN = f"{SLUG}[bot]", "github-actions[bot]"
PULL_REF, BRANCH_REF, MAIN_REF = f"refs/pull/{NUMBER}/head", "refs/heads/topic", "refs/heads/main"
MERGE_REF = f"refs/pull/{NUMBER}/merge"
WRITE = {"checks": "write", "contents": "write", "pull_requests": "write"}
READ = dict.fromkeys(WRITE, "read")


@dataclass
class Event:
    name: str
    payload: dict
    delivery: str = field(default_factory=lambda: str(uuid.uuid4()))


@dataclass
class Token:
    login: str
    permissions: dict
    expires: float


def account(login):
    return {"login": login, "id": 9, "type": "Bot" if login.endswith("[bot]") else "User"}


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class World:
    def __init__(self, folder, url):
        self.repository = Repository(folder)
        self.clone_url = f"{url}/{NAME}.git"
        self.roles = {"maintainer": "write", "owner": "admin", "reader": "read"}
        self.app_permissions = dict(WRITE)
        self.token_seconds = 3600
        self.tokens = {}
        self.comments, self.reviews, self.review_comments, self.checks = [], [], [], []
        self.state, self.is_fork, self.pushed_at = "open", False, None
        self.is_slow_to_merge = False
        #: (comment, content)
        self.reactions = set()
        self.ids = itertools.count(1000)
        self._clock = itertools.count(1_800_000_000)

    def now(self):
        """No two things happen in the same second."""
        return stamp(next(self._clock))

    def issue_token(self, login, permissions):
        value = f"ghs_{secrets.token_hex(18)}"
        self.tokens[value] = Token(login, permissions, time.time() + self.token_seconds)
        return value

    @property
    def head(self):
        return self.repository.tip(PULL_REF)

    def read(self, path):
        return self.repository.read(self.head, path)

    def open_pull(self, base, changes, *, fork=False):
        self.is_fork = fork
        start = self.repository.commit(MAIN_REF, {"README": "Speech\n", **base}, None)
        self.move_head(self.repository.commit(PULL_REF, changes, start))
        return self._event("pull_request", "opened", "author", pull_request=self.pull())

    def push(self, changes, *, sender="author", message="Work"):
        before = self.head
        self.move_head(self.repository.commit(PULL_REF, changes, before, message))
        return self.pushed(before, sender)

    def push_to_base(self, changes):
        self.repository.commit(MAIN_REF, changes, self.repository.tip(MAIN_REF))

    def pushed(self, before, sender):
        details = {"before": before, "after": self.head, "pull_request": self.pull()}
        return self._event("pull_request", "synchronize", sender, **details)

    def move_head(self, commit):
        self.repository.move(PULL_REF, commit)
        self.pushed_at = self.now()
        if not self.is_fork:
            self.repository.move(BRANCH_REF, commit)

    def add_comment(self, body, login):
        now = self.now()
        comment = {"id": next(self.ids), "user": account(login), "body": body}
        self.comments.append(comment | {"created_at": now, "updated_at": now})
        return self.comments[-1]

    def say(self, body, login="maintainer"):
        issue = {"number": NUMBER, "pull_request": {"url": self.clone_url}}
        comment = dict(self.add_comment(body, login))
        return self._event("issue_comment", "created", login, issue=issue, comment=comment)

    def press_rerun(self, login="maintainer"):
        run = {key: self.checks[-1][key] for key in ("id", "head_sha", "external_id")}
        return self._event("check_run", "rerequested", login, check_run=run)

    def press_rerun_all(self, login="maintainer"):
        # As for a fork, the suite lists no pull request.
        suite = {"id": 1, "head_sha": self.checks[-1]["head_sha"], "pull_requests": []}
        return self._event("check_suite", "rerequested", login, check_suite=suite)

    def pull(self):
        base = {"id": REPOSITORY_ID, "full_name": NAME, "clone_url": self.clone_url}
        source = {"id": 777, "full_name": "author/speech"} if self.is_fork else base
        merge = self.repository.trial_merge(self.repository.tip(MAIN_REF), self.head, MERGE_REF)
        return {
            "number": NUMBER,
            "state": self.state,
            "mergeable": None if self.is_slow_to_merge else merge is not None,
            "head": {
                "sha": self.head,
                "ref": "topic",
                "repo": source | {"pushed_at": self.pushed_at},
            },
            "base": {"sha": self.repository.tip(MAIN_REF), "ref": "main", "repo": base},
        }

    def said_by_bot(self, kind=""):
        return [
            comment["body"]
            for comment in self.comments
            if comment["user"]["type"] == "Bot"
            and comment["body"].startswith(f"<!-- autofix:{kind}")
        ]

    def placed(self, comment):
        """A review comment where it now stands: with no line once its lines have changed."""
        try:
            old, new = (
                self.repository.read(commit, comment["path"]).split(b"\n")
                for commit in (comment["commit_id"], self.head)
            )
        except AssertionError:
            old = new = []
        first, last = comment.get("start_line") or comment["line"], comment["line"]
        for a, b, size in SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks():
            if a < first and last <= a + size:
                start = first + b - a if first < last else None
                return comment | {"start_line": start, "line": last + b - a}
        return comment | {"start_line": None, "line": None}

    def suggestions(self):
        """(path, first line, last line, new text) for each suggestion that can be committed."""
        return [
            (comment["path"], comment["start_line"] or comment["line"], comment["line"], t.content)
            for comment in map(self.placed, self.review_comments)
            for t in MarkdownIt().parse(comment["body"])
            if comment["line"] and t.type == "fence" and t.info == "suggestion"
        ]

    def commit_suggestions(self):
        files = {}
        for path, first, last, text in sorted(self.suggestions(), reverse=True):
            lines = files.setdefault(path, re.findall(rb".*\n|.+", self.read(path)))
            lines[first - 1 : last] = [text.encode()]
        return self.push({path: b"".join(lines) for path, lines in files.items()})

    def _event(self, name, action, sender, **details):
        payload = {
            "action": action,
            "repository": {"id": REPOSITORY_ID, "full_name": NAME},
            "installation": {"id": INSTALLATION},
            "sender": account(sender),
            **details,
        }
        schema = "Webhook" + f"{name}_{action}".title().replace("_", "")
        return Event(name, published(payload, schema))
