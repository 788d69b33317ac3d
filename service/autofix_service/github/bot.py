"""Handle one request from start to end. Any part of it may be run twice."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from autofix_service.errors import Cancelled, is_disk_full
from autofix_service.github.apply import apply
from autofix_service.github.checks import checked_pulls
from autofix_service.github.client import Client, Credentials, GitHubError
from autofix_service.github.clone import Clone, GitError, Remote
from autofix_service.github.engine import Runner
from autofix_service.github.events import Request
from autofix_service.github.job import Forks, Job, Refusal
from autofix_service.github.publish import CheckKeeper, Publisher, Result
from autofix_service.github.pull import Pull, Superseded, Tip
from autofix_service.github.text import code, quoted_error

_UNFINISHED = "autofix could not finish. Comment `/autofix` to try again."
_USAGE = """\
That is not one of autofix's commands. Write one of these as the first line of a comment:

- `/autofix` checks the pull request again.
- `/autofix apply` pushes the verified fix.
- `/autofix apply N` pushes choice N, which answers a question."""


@dataclass(frozen=True, kw_only=True)
class Bot:
    client: Client
    credentials: Credentials
    #: The account that the token acts as, such as "autofix[bot]".
    login: str
    runner: Runner
    forks: Forks
    #: With none, a check run appears only once it is complete.
    keeper: CheckKeeper | None

    def handle(self, request: Request, scratch: Path) -> Result:
        """`scratch` is an empty folder that the caller removes."""
        if request.number is not None:
            return self._handle(request, request.number, scratch)
        assert request.head is not None, "a check suite names its commit"
        result = Result()
        for number in checked_pulls(self.client, request.repository, request.head):
            own = request.model_copy(update={"number": number})
            result = self._handle(own, number, scratch / str(number))
        return result

    def close_if_open(self, request: Request, head: str) -> None:
        """End the check run of a request that nothing will work on any more."""
        assert request.number is not None, "a check run belongs to one pull request"
        pull = Pull(self.client, request.repository, request.number, self.login)
        say = Publisher(pull, request, None)
        if say.is_in_progress(head):
            say.conclude(head, "neutral", "Inconclusive", _UNFINISHED)

    def _handle(self, request: Request, number: int, scratch: Path) -> Result:
        pull = Pull(self.client, request.repository, number, self.login)
        say = Publisher(pull, request, self.keeper)
        tip = _settled_tip(pull, request)
        if request.kind != "push" and not pull.can_write(request.sender):
            # Once for each person, so that nobody can make the bot flood a thread.
            text = f"{code(request.sender)}: commands for autofix need write permission here."
            say.answer(text, topic=f"denied={request.sender}")
            return say.result
        if request.comment is not None:
            pull.react(request.comment)
        if request.kind == "mistyped":
            say.answer(_USAGE)
            return say.result
        if not tip.is_open or request.head not in (None, tip.head):
            if say.is_in_progress(head := request.head or tip.head):
                say.superseded(head)
            say.answer("Nothing was run: the pull request is closed, or has a newer commit.")
            return say.result
        pull.heads.add(tip.head)
        try:
            remote = Remote(tip.clone_url, self.credentials.token)
            job = Job(
                request=request,
                pull=pull,
                tip=tip,
                clone=Clone(scratch / "clone", remote, tip.head),
                credentials=self.credentials,
                runner=self.runner,
                say=say,
            )
            if request.kind == "apply":
                apply(job, self.forks)
            else:
                job.review(self.forks)
        except Refusal as refusal:
            say.answer(str(refusal))
        except Superseded:
            say.superseded(tip.head)
        except Cancelled:
            # Another worker carries on with the same check run.
            raise
        except (Exception, KeyboardInterrupt) as error:
            if say.result.conclusion is None:
                _abandon(say, tip.head, error)
            raise
        return say.result


def _settled_tip(pull: Pull, request: Request) -> Tip:
    """The API can lag behind a push's event, which would then look superseded.

    And GitHub makes its trial merge only once it is asked about the pull request.
    """
    tip = pull.tip()
    for seconds in (1, 2, 4):
        if tip.head != request.before and (tip.is_mergeable is not None or not tip.is_open):
            break
        pull.client.sleep(seconds)
        tip = pull.tip()
    return tip


def _abandon(say: Publisher, head: str, error: BaseException) -> None:
    """A check left in progress would block the pull request with no reason given."""
    with suppress(GitHubError):
        if isinstance(error, KeyboardInterrupt):
            say.conclude(head, "cancelled", "Cancelled", "The job was cancelled.")
            return
        known = isinstance(error, GitHubError | GitError) or is_disk_full(error)
        reason = quoted_error(error) if known else "Its log has the reason."
        say.conclude(head, "neutral", "Inconclusive", f"{_UNFINISHED}\n\n{reason}")
