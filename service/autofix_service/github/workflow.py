"""The durable job behind a webhook. A worker imports this module to register it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import structlog
from dbos import DBOS

import autofix
from autofix_service import runtime
from autofix_service.archives import Budget, TooLarge
from autofix_service.database import OUTAGES
from autofix_service.errors import Cancelled, JobError, SetupError
from autofix_service.github import open_checks, superseding
from autofix_service.github.app import installed_bot
from autofix_service.github.client import Unavailable
from autofix_service.github.clone import Clone
from autofix_service.github.engine import Command, Engine
from autofix_service.github.events import Request
from autofix_service.github.settings import read_settings
from autofix_service.github.webhook import WORKFLOW, workflow_id
from autofix_service.sandbox.run import run_autofix

log = structlog.get_logger()


@runtime.workflow(WORKFLOW)
def review(request: dict[str, Any]) -> None:
    _handle(request)


# One step, so that no token is ever stored. GitHub holds the progress, and the bot reads it back.
@DBOS.step(
    name="github.handle",
    retries_allowed=True,
    max_attempts=4,
    interval_seconds=30,
    should_retry=lambda error: isinstance(error, Unavailable),
)
def _handle(stored: dict[str, Any]) -> None:
    request = Request.model_validate(stored)
    settings = read_settings()
    if settings is None:
        raise SetupError("This worker got a GitHub job, and has no AUTOFIX_GITHUB_* settings.")
    runner = partial(_sandbox, request, runtime.cancel_check())
    job = log.bind(pull=f"{request.repository}#{request.number}", delivery=request.key)
    state = runtime.backend().state
    keeper = partial(open_checks.note, state)
    try:
        with (
            runtime.scratch() as scratch,
            installed_bot(settings, request, runner, keeper=keeper) as bot,
        ):
            result = bot.handle(request, scratch)
            with suppress(*OUTAGES):
                open_checks.close(state, request.key, bot.close_if_open)
    except Cancelled:
        job.info("github job stopped")
    except Exception:
        job.exception("github job failed")
        raise
    else:
        job.info("github job done", conclusion=result.conclusion, refused=result.refused)


def close_lost_checks() -> None:
    """Close the check runs of jobs that failed for good, or that every worker died of."""
    backend, settings = runtime.backend(), read_settings()
    if settings is None:
        return

    def close_if_open(request: Request, head: str) -> None:
        with installed_bot(settings, request, partial(_sandbox, request, lambda: True)) as bot:
            bot.close_if_open(request, head)

    for delivery in open_checks.deliveries(backend.state):
        if backend.workflows.ended([workflow_id(delivery)]):
            open_checks.close(backend.state, delivery, close_if_open)


@contextmanager
def _sandbox(
    request: Request,
    cancelled: Callable[[], bool],
    clone: Clone,
    commit: str,
    require_head: Callable[[], None],
) -> Iterator[Engine]:
    settings, state = runtime.backend().settings, runtime.backend().state
    budget = Budget(settings)
    try:
        for entry in clone.entries(commit).values():
            budget.spend(entry.size)
    except TooLarge as error:
        raise autofix.UsageError(str(error)) from None

    def unwanted() -> bool:
        return cancelled() or superseding.seems_replaced(state, request, clone.head)

    def engine(
        command: Command, options: autofix.Options, patch: bytes | None = None
    ) -> autofix.Report:
        while True:
            try:
                return run_autofix(
                    settings,
                    project,
                    command,
                    options=options,
                    patch=patch,
                    gpu=runtime.on_gpu(),
                    cancelled=unwanted,
                )
            except JobError as error:
                raise autofix.UsageError(str(error)) from None
            except Cancelled:
                if cancelled():
                    raise
                superseding.forget(state, request, clone.head)
                require_head()

    with runtime.scratch() as scratch:
        project = scratch / "project"
        clone.export(commit, project)
        yield engine
