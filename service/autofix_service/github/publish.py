"""Tell a pull request what was found on one commit: check run, suggestions and summary."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from autofix_service.github import wording
from autofix_service.github.checks import Annotation, Check, Conclusion, annotate
from autofix_service.github.client import Forbidden
from autofix_service.github.clone import Clone
from autofix_service.github.comments import reply, write_summary
from autofix_service.github.events import Request
from autofix_service.github.outcome import Outcome
from autofix_service.github.placing import HeadLines
from autofix_service.github.pull import Pull
from autofix_service.github.review import set_suggestions
from autofix_service.github.suggestions import suggest

#: Told of a request and its commit before a check run is left in progress. It must see to it that
#: the run is closed even if this process dies.
CheckKeeper = Callable[[Request, str], None]


@dataclass
class Result:
    """What was said, or would have been with a token that may write."""

    conclusion: Conclusion | None = None
    text: str = ""
    outcome: Outcome | None = None
    #: Writes that the token was not allowed.
    refused: list[str] = field(default_factory=list)


class Publisher:
    """Every method is safe to repeat. A write that is forbidden is noted, and the rest go on."""

    def __init__(self, pull: Pull, request: Request, keeper: CheckKeeper | None) -> None:
        self._pull = pull
        self._request = request
        self._keeper = keeper
        self.result = Result()

    def start(self, head: str) -> None:
        if self._keeper is None:
            return
        self._keeper(self._request, head)
        with self._if_allowed():
            Check(self._pull, head, self._request.key).start()

    def is_in_progress(self, head: str) -> bool:
        """Whether an earlier attempt at this request left its check run open."""
        with self._if_allowed():
            return Check(self._pull, head, self._request.key).is_in_progress()
        return False

    def superseded(self, head: str) -> None:
        text = "The pull request got a newer commit, or was closed, during this run."
        self.conclude(head, "cancelled", "Superseded", text)

    def conclude(
        self,
        head: str,
        conclusion: Conclusion,
        title: str,
        text: str,
        annotations: list[Annotation] | None = None,
    ) -> None:
        with self._if_allowed():
            check = Check(self._pull, head, self._request.key)
            check.complete(conclusion, title, text, annotations or [])
        self.result.conclusion, self.result.text = conclusion, f"## {title}\n\n{text}"

    def outcome(self, clone: Clone, outcome: Outcome, is_fork: bool) -> None:
        self.result.outcome, head = outcome, clone.head
        text = wording.details(outcome)
        try:
            if outcome.verdict == "broken" or outcome.newly_crashes:
                text = self._offer(head, outcome, text, is_fork)
            elif outcome.differs:
                self.retire(head, f"{text}\n\n{_footer(head)}", outcome)
            elif outcome.verdict == "healthy":
                lead = f"**Resolved.** autofix finds no autograd fault in {head}."
                self.retire(head, lead, outcome)
            else:
                lead = f"**Not known to be resolved.** autofix could not check all of {head}."
                self.retire(head, f"{lead}\n\n{text}", outcome)
        finally:
            annotations = annotate(outcome, HeadLines(clone).place)
            self.conclude(head, _conclusion(outcome), wording.title(outcome), text, annotations)

    def not_run(self, head: str, title: str, reason: str) -> None:
        self.retire(head, f"**Out of date.** autofix has not checked {head}.\n\n{reason}")
        self.conclude(head, "neutral", title, reason)

    def retire(
        self, head: str, text: str, outcome: Outcome | None = None, applied: int | None = None
    ) -> None:
        """Take back what was offered for an earlier commit, and put `text` in the summary."""
        with self._if_allowed():
            set_suggestions(self._pull, head, [])
            write_summary(self._pull, text, head, outcome, applied)

    def answer(self, text: str, topic: str | None = None) -> None:
        """Reply to the command, if a comment gave one."""
        self.result.text = f"{self.result.text}\n\n{text}".strip()
        if self._request.comment is not None:
            with self._if_allowed():
                reply(self._pull, topic or f"to={self._request.comment}", text)

    def _offer(self, head: str, outcome: Outcome, details: str, is_fork: bool) -> str:
        suggested = False
        with self._if_allowed():
            suggestions = suggest(outcome.fix, self._pull.diffs) if outcome.fix else []
            suggested = set_suggestions(self._pull, head, suggestions, wording.reason(outcome))
        offer = wording.offer(outcome, suggested=suggested, is_fork=is_fork)
        text = f"{details}\n\n{offer}".rstrip()
        with self._if_allowed():
            write_summary(self._pull, f"{text}\n\n{_footer(head)}", head, outcome)
            return text
        # With no summary, there is nothing that a command could take up.
        return f"{details}\n\n{wording.offer_without_commands(outcome)}".rstrip()

    @contextmanager
    def _if_allowed(self) -> Iterator[None]:
        try:
            yield
        except Forbidden as error:
            self.result.refused.append(str(error))


def _footer(head: str) -> str:
    return f"Checked {head}. Comment `/autofix` to check again."


def _conclusion(outcome: Outcome) -> Conclusion:
    if outcome.is_to_blame:
        return "failure"
    return "success" if outcome.verdict == "healthy" and not outcome.fails_strictly else "neutral"
