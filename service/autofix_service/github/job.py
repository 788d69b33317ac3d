"""Check one commit of a pull request: fetch it, decide whether and what to run, and report."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

import autofix
from autofix_service.github.client import Credentials
from autofix_service.github.clone import Clone, GitError, TooMuchToFetch
from autofix_service.github.comments import read_summary
from autofix_service.github.comparing import Comparison, is_in_the_base, with_the_change
from autofix_service.github.engine import Command, Runner, inconclusive, report_of
from autofix_service.github.events import Request
from autofix_service.github.outcome import Outcome, examine
from autofix_service.github.plan import Plan, make_plan
from autofix_service.github.publish import Publisher
from autofix_service.github.pull import Pull, Superseded, Tip
from autofix_service.github.text import quoted_error

#: When a fork's code may run.
Forks = Literal["always", "when-asked", "never"]

#: Ends the message of the bot's commits, followed by the id of the comment that asked.
TRAILER = "\nAutofix-Request: "
_FETCH_ATTEMPTS = 3


class Refusal(Exception):
    """A command that is not carried out. The message is the reply, in Markdown."""


@dataclass(frozen=True, kw_only=True)
class Job:
    request: Request
    pull: Pull
    tip: Tip
    clone: Clone
    credentials: Credentials
    runner: Runner
    say: Publisher

    def review(self, forks: Forks) -> None:
        self.fetch()
        # Either sign alone could be someone else's: Actions jobs share one account.
        if self.request.sender == self.pull.login and TRAILER in self.clone.message:
            self.say.result.text = "The commit is autofix's own."
        elif (plan := self.plan()) and self.may_run(forks):
            self.publish(self.examine(plan))

    def fetch(self) -> None:
        tip = self.tip
        for attempt in range(1, _FETCH_ATTEMPTS + 1):
            try:
                self.clone.fetch(
                    self.pull.number,
                    tip.base_branch,
                    has_merge=bool(tip.is_mergeable),
                    is_fork=tip.is_fork,
                )
            except GitError as error:
                if attempt == _FETCH_ATTEMPTS or isinstance(error, TooMuchToFetch):
                    raise
                self.credentials.renew()
                self.pull.client.sleep(attempt)
            else:
                return

    def plan(self) -> Plan | None:
        """None if there is nothing to run, in which case all that is due has been said."""
        head, summary = self.tip.head, read_summary(self.pull)
        try:
            plan = make_plan(self.clone, self.pull.diffs, summary.has_run if summary else None)
        except autofix.UsageError as error:
            self.say.not_run(head, "Inconclusive", quoted_error(error))
            return None
        if plan.commands:
            return plan
        if plan.left_out:
            self.say.not_run(head, "Inconclusive", plan.left_out)
            return None
        if summary:
            self.say.retire(head, f"**Out of date.** {head} changes no training script.")
        self.say.answer(
            "There is nothing to run: no changed file is a training script, and the base branch "
            "names no command under `[tool.autofix]`."
        )
        return None

    def examine(self, plan: Plan) -> Outcome:
        self.say.start(self.tip.head)
        clone, comparisons = self.clone, dict[Command, Comparison]()
        try:
            with self.runner(clone, clone.merged, self._require_head) as engine:
                outcome = examine(plan, clone, engine)
                for command, own in outcome.reports if clone.base else ():
                    comparisons[command] = with_the_change(
                        own, clone, engine, command, plan.options
                    )
            outcome = replace(outcome, comparisons=comparisons)
        except autofix.UsageError as error:
            outcome = Outcome(tuple((command, inconclusive(error)) for command in plan.commands))
        outcome = replace(outcome, comparisons=self._with_the_base(outcome.comparisons, plan))
        self._require_head()
        return outcome

    def _with_the_base(
        self, comparisons: dict[Command, Comparison], plan: Plan
    ) -> dict[Command, Comparison]:
        wanted = [
            command
            for command, compared in comparisons.items()
            if compared.needs_the_base and is_in_the_base(self.clone, command)
        ]
        if not wanted or self.clone.base is None:
            return comparisons
        try:
            with self.runner(self.clone, self.clone.base, self._require_head) as engine:
                reports = {command: report_of(engine, command, plan.options) for command in wanted}
        except autofix.UsageError as error:
            reports = dict.fromkeys(wanted, inconclusive(error))
        return {
            command: replace(compared, base=reports.get(command))
            for command, compared in comparisons.items()
        }

    def publish(self, outcome: Outcome) -> None:
        self.say.outcome(self.clone, outcome, self.tip.is_fork)

    def is_after_command(self, moment: datetime | None) -> bool:
        """GitHub's times are whole seconds, so a tie may have come after."""
        asked = self.request.commented_at
        return asked is not None and (moment is None or moment >= asked)

    def has_changed_since_command(self, moment: datetime) -> bool:
        """For the summary. A command in the second in which that appeared is an answer to it."""
        asked = self.request.commented_at
        return asked is not None and moment > asked

    def may_run(self, forks: Forks) -> bool:
        if not self.tip.is_fork or forks == "always":
            return True
        if forks == "never":
            raise Refusal(
                "A comment's job holds a token that can write, so it does not run a fork's code. "
                "Re-run the pull request's own job instead."
            )
        if self.request.kind == "push":
            text = "This code is from a fork. It runs when a maintainer comments `/autofix`."
            self.say.not_run(self.tip.head, "Waiting for a maintainer", text)
            return False
        # A comment names no commit: make sure that it was this one that the maintainer saw.
        if self.is_after_command(self.tip.pushed_at):
            raise Refusal(
                "The fork was pushed to after that comment, or is gone, so nothing was run. "
                "Look at the new commits, then comment `/autofix` again."
            )
        return True

    def _require_head(self) -> None:
        if not self.pull.is_at(self.tip.head):
            raise Superseded
