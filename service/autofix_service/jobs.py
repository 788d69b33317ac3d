"""The life of a job in the database. Its first ending is its only one."""

import json
import secrets
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from autofix import Report, mask_secrets
from autofix_service.database import OUTAGES, events, exact_patches, inputs, jobs, lock, now
from autofix_service.erasure import erase_deleted
from autofix_service.problems import printable
from autofix_service.task import Task
from autofix_service.workflows import Workflows

JobState = Literal["queued", "running", "done", "failed", "cancelled"]
Row = sa.Row[Any]
WORKFLOW = "job"
UNFINISHED = ("queued", "running")

_LONGEST_QUESTION = 1000
_is_unfinished = jobs.c.state.in_(UNFINISHED)
_SUMMARY = [column for column in jobs.c if column.name != "report"]
_SOME = sa.select(jobs).where(jobs.c.id.in_(sa.bindparam("ids", expanding=True)))
_WAITING = sa.select(sa.func.count()).where(jobs.c.owner == sa.bindparam("owner"), _is_unfinished)


class QueueFull(Exception):
    """The owner has as many unfinished jobs as are allowed."""


class KeyReused(Exception):
    """The idempotency key belongs to a different request."""


class Submission(NamedTuple):
    owner: str
    task: Task
    key: str | None


class Jobs:
    def __init__(self, engine: sa.Engine, workflows: Workflows, max_queued: int) -> None:
        self._engine = engine
        # A lone read needs no transaction, and so saves two round trips.
        self._reader = engine.execution_options(isolation_level="AUTOCOMMIT")
        self._workflows = workflows
        self._max_queued = max_queued

    def submit(self, owner: str, task: Task, key: str | None = None) -> tuple[str, JobState]:
        """Store and queue a job in one transaction, or find the one that `key` made before."""
        try:
            (job,) = self._store([Submission(owner, task, key)])
        except sa.exc.IntegrityError:
            earlier = self._with_key(owner, key)
            if earlier is None or earlier.fingerprint != task.fingerprint():
                raise KeyReused from None
            return earlier.id, earlier.state
        return job, "queued"

    def submit_each(self, batch: Sequence[Submission]) -> list[tuple[str, JobState] | Exception]:
        """What `submit` returns or raises for each. They share one commit unless one is refused."""
        if len(batch) > 1:
            with suppress(sa.exc.IntegrityError, QueueFull):
                return [(job, "queued") for job in self._store(batch)]
        results: list[tuple[str, JobState] | Exception] = []
        for submission in batch:
            try:
                results.append(self.submit(*submission))
            except OUTAGES as outage:
                # Those that are stored already must be told so, or they would be sent again.
                return results + [outage] * (len(batch) - len(results))
            except Exception as error:
                results.append(error)
        return results

    def has_room(self, owner: str, key: str | None) -> bool:
        """Whether `submit` could succeed, asked before a large body is read."""
        with self._reader.connect() as connection:
            waiting = _waiting(connection, owner)
        return waiting < self._max_queued or self._with_key(owner, key) is not None

    def get(self, owner: str, job: str) -> Row | None:
        return self.get_each([(owner, job)])[0]

    def get_each(self, wanted: Sequence[tuple[str, str]]) -> list[Row | None]:
        """The row for each owner and job id, in one query."""
        with self._reader.connect() as connection:
            rows = connection.execute(_SOME, {"ids": [job for _, job in wanted]})
            found = {(row.owner, row.id): row for row in rows}
        return [found.get(pair) for pair in wanted]

    def page(self, owner: str, before: str | None, limit: int) -> Sequence[Row]:
        query = sa.select(*_SUMMARY).where(jobs.c.owner == owner)
        if before:
            query = query.where(jobs.c.id < before)
        return self._all(query.order_by(jobs.c.id.desc()).limit(limit))

    def events(self, job: str, after: int) -> Sequence[Row]:
        query = sa.select(events).where(events.c.job == job, events.c.number > after)
        return self._all(query.order_by(events.c.number))

    def exact_patch(self, job: str, choice: int) -> bytes | None:
        """The patch of that choice, or for 0 the report's own, if the report shows it masked."""
        rows = self._all(sa.select(exact_patches).where(exact_patches.c.job == job))
        return next((row.patch for row in rows if row.choice == choice), None)

    def cancel(self, job: str) -> None:
        self._end(job, state="cancelled")
        self._workflows.cancel(job)

    def delete(self, job: str) -> None:
        self.cancel(job)
        with self._engine.begin() as connection:
            connection.execute(jobs.delete().where(jobs.c.id == job))
        erase_deleted(self._engine)

    def start(self, job: str, worker: str) -> Task | None:
        """Mark the job as running, unless it has ended already."""
        running = jobs.update().where(jobs.c.id == job, _is_unfinished)
        running = running.values(
            state="running", worker=worker, started=now(self._engine), attempts=jobs.c.attempts + 1
        )
        with self._engine.begin() as connection:
            if not connection.execute(running).rowcount:
                return None
        # The attempt is on record first. If a large project kills every worker that reads it,
        # that is how the job is found abandoned.
        for row in self._all(sa.select(inputs).where(inputs.c.job == job)):
            return Task.from_columns(row.request, row.archive, row.patch)
        return None

    def add_event(self, job: str, message: str) -> None:
        last = sa.select(sa.func.max(events.c.number)).where(events.c.job == job).scalar_subquery()
        message = mask_secrets(message)
        event = {"job": job, "number": sa.func.coalesce(last, 0) + 1, "message": printable(message)}
        with self._engine.begin() as connection:
            connection.execute(events.insert().values(event))

    def finish(self, job: str, report: Report) -> None:
        report = report.masked()
        patches = {
            choice.number: choice.patch
            for choice in report.choices
            # A forged number could be too large for its column.
            if choice.exact_diff and 0 < choice.number <= len(report.choices)
        }
        if report.exact_diff:
            patches[0] = report.patch
        self._end(
            job,
            patches=patches,
            state="done",
            status=report.status,
            question=printable(report.question[:_LONGEST_QUESTION]),
            report=json.dumps(report.to_json()),
        )

    def fail(self, job: str, error: str, worker: str | None = None) -> bool:
        """A `worker` is heard only while it holds the job: losing it can be why its run failed."""
        held = [jobs.c.state == "running", jobs.c.worker == worker] if worker else []
        return self._end(job, *held, state="failed", error=printable(mask_secrets(error)))

    def take_back(self, workers: Collection[str]) -> None:
        """Show the jobs of dead workers as queued again."""
        theirs = jobs.update().where(jobs.c.state == "running", jobs.c.worker.in_(workers))
        with self._engine.begin() as connection:
            connection.execute(theirs.values(state="queued"))

    def fail_abandoned(self) -> None:
        """End the jobs that DBOS has given up on, so that no client waits for ever."""
        tried = self._all(sa.select(jobs.c.id).where(_is_unfinished, jobs.c.attempts > 0))
        for job in self._workflows.ended([row.id for row in tried]):
            self.fail(job, "The job was given up, as every worker that took it stopped.")

    def expire(self, seconds: float) -> None:
        cutoff = now(self._engine) - seconds
        unserved = sa.select(jobs.c.id).where(jobs.c.state == "queued", jobs.c.created < cutoff)
        for row in self._all(unserved):
            self.fail(row.id, "The job expired before a worker took it.")
            self._workflows.cancel(row.id)
        with self._engine.begin() as connection:
            connection.execute(jobs.delete().where(jobs.c.finished < cutoff))
        erase_deleted(self._engine)

    def census(self) -> Sequence[Row]:
        """By queue and state: how many jobs are kept, the oldest's age, and their mean run time."""
        query = sa.select(
            jobs.c.queue,
            jobs.c.state,
            sa.func.count().label("jobs"),
            (now(self._engine) - sa.func.min(jobs.c.created)).label("oldest"),
            sa.func.avg(jobs.c.finished - jobs.c.started).label("seconds"),
        )
        return self._all(query.group_by(jobs.c.queue, jobs.c.state))

    def _store(self, batch: Sequence[Submission]) -> list[str]:
        # Ids sort by age, which is all that paging needs.
        ids = [f"{time.time_ns() // 1000:014x}{secrets.token_hex(9)}" for _ in batch]
        tasks = {job: submission.task for job, submission in zip(ids, batch, strict=True)}
        rows = [
            {
                "id": job,
                "owner": owner,
                "idempotency_key": key,
                "fingerprint": task.fingerprint(),
                "queue": task.queue,
                "state": "queued",
                "name": printable(task.shown_name),
                "mode": "judge" if task.patch else "fix",
            }
            for job, (owner, task, key) in zip(ids, batch, strict=True)
        ]
        # Keys and owners are locked in one order, so that two API processes cannot deadlock.
        rows.sort(key=lambda row: (row["owner"], row["idempotency_key"] or ""))
        with self._engine.begin() as connection:
            connection.execute(jobs.insert().values(created=now(self._engine)), rows)
            connection.execute(
                inputs.insert(), [{"job": job, **task.to_columns()} for job, task in tasks.items()]
            )
            queues = {job: task.queue for job, task in tasks.items()}
            self._workflows.enqueue_each(connection, WORKFLOW, queues)
            for owner in sorted({submission.owner for submission in batch}):
                lock(connection, owner)
                if _waiting(connection, owner) > self._max_queued:
                    raise QueueFull
        return ids

    def _end(
        self,
        job: str,
        *only_if: sa.ColumnElement[bool],
        patches: dict[int, bytes] | None = None,
        **outcome: str,
    ) -> bool:
        """Returns whether this was the job's ending."""
        ending = jobs.update().where(jobs.c.id == job, _is_unfinished, *only_if)
        ending = ending.values(finished=now(self._engine), **outcome)
        with self._engine.begin() as connection:
            if not connection.execute(ending).rowcount:
                return False
            for choice, patch in (patches or {}).items():
                connection.execute(
                    exact_patches.insert().values(job=job, choice=choice, patch=patch)
                )
            connection.execute(inputs.delete().where(inputs.c.job == job))
        erase_deleted(self._engine)
        return True

    def _with_key(self, owner: str, key: str | None) -> Row | None:
        if key is None:
            return None
        query = sa.select(*_SUMMARY).where(jobs.c.owner == owner, jobs.c.idempotency_key == key)
        return next(iter(self._all(query)), None)

    def _all(self, query: sa.Executable) -> Sequence[Row]:
        with self._reader.connect() as connection:
            return connection.execute(query).all()


def _waiting(connection: sa.Connection, owner: str) -> int:
    return connection.scalar(_WAITING, {"owner": owner}) or 0
