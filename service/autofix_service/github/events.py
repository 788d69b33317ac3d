"""Turn a GitHub event into a request for the bot, or into nothing."""

import re
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

Kind = Literal["push", "rerun", "apply", "mistyped"]
Sha = Annotated[str, Field(pattern=r"^[0-9a-f]{40}([0-9a-f]{24})?$")]

_COMMAND = re.compile(r"/autofix(?P<apply> apply( (?P<choice>[0-9]{1,9}))?)?")


class BadEvent(Exception):
    """The payload lacks something that GitHub always sends."""


class Request(BaseModel, frozen=True):
    """What to do on which pull request. It holds no secret, so it can be queued."""

    kind: Kind
    #: The same for a redelivery or a retry, and different for anything else.
    key: str = Field(pattern=r"^[\w.-]{1,100}$")
    repository: str = Field(pattern=r"^[\w.-]+/[\w.-]+$")
    repository_id: int
    #: None for a check suite, which is about a commit. Its pull requests have to be looked up.
    number: int | None
    sender: str = Field(pattern=r"^[\w.-]+(\[bot\])?$")
    installation: int | None = None
    #: The commit that the event is about. A comment names none.
    head: Sha | None = None
    #: The head before this push.
    before: Sha | None = None
    comment: int | None = None
    commented_at: AwareDatetime | None = None
    #: The N of `/autofix apply N`.
    choice: int | None = None


def parse_event(name: str, payload: Any, key: str) -> Request | None:
    """None means that the event is no business of the bot's."""
    try:
        fields = _fields(name, payload)
        if fields is None:
            return None
        return Request(
            key=key,
            repository=payload["repository"]["full_name"],
            repository_id=payload["repository"]["id"],
            sender=payload["sender"]["login"],
            installation=(payload.get("installation") or {}).get("id"),
            **fields,
        )
    except KeyError as error:
        raise BadEvent(f"The {name} event has no field {error}.") from None
    except ValidationError as error:
        field = error.errors()[0]["loc"][0]
        raise BadEvent(f"The {name} event has no valid {field}.") from None
    except (TypeError, AttributeError):
        raise BadEvent(f"The {name} event is not in the shape that GitHub sends.") from None


def _fields(name: str, payload: Any) -> dict[str, Any] | None:
    match name, payload.get("action"):
        case "pull_request", "opened" | "reopened" | "synchronize":
            return _push(payload)
        case "pull_request", "edited" if "base" in payload["changes"]:
            return _push(payload)
        case "issue_comment", "created" if "pull_request" in payload["issue"]:
            return _command(payload)
        case "check_run", "rerequested":
            # The payload lists no pull request for a fork, so the check's own id carries it.
            run = payload["check_run"]
            number = run["external_id"].partition(":")[0]
            return {"kind": "rerun", "number": number, "head": run["head_sha"]}
        case "check_suite", "rerequested":
            return {"kind": "rerun", "number": None, "head": payload["check_suite"]["head_sha"]}
    return None


def _push(payload: Any) -> dict[str, Any]:
    pull = payload["pull_request"]
    return {
        "kind": "push",
        "number": pull["number"],
        "head": pull["head"]["sha"],
        "before": payload.get("before"),
    }


def _command(payload: Any) -> dict[str, Any] | None:
    comment = payload["comment"]
    first_line = (comment["body"] or "").strip().partition("\n")[0]
    words = first_line.lower().split()
    if words[:1] != ["/autofix"] or comment["user"]["type"] == "Bot":
        return None
    kind, choice = "mistyped", None
    if command := _COMMAND.fullmatch(" ".join(words)):
        kind, choice = "apply" if command["apply"] else "rerun", command["choice"]
    return {
        "kind": kind,
        "choice": choice,
        "number": payload["issue"]["number"],
        "comment": comment["id"],
        "commented_at": comment["created_at"],
    }
