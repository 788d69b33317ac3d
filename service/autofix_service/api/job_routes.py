"""The routes under /v1/jobs."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from autofix import Report
from autofix_service.api import intake
from autofix_service.api.auth import Owner
from autofix_service.api.models import Accepted, Job, JobPage, JobSummary
from autofix_service.backend import Backend
from autofix_service.database import OUTAGES
from autofix_service.jobs import UNFINISHED, KeyReused, QueueFull, Row, Submission
from autofix_service.problems import Problem, documented

_POLL_SECONDS = 0.25
_KEEP_ALIVE_SECONDS = 15


async def _backend(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


Services = Annotated[Backend, Depends(_backend)]
JobId = Annotated[str, Path(alias="id")]
router = APIRouter(prefix="/v1/jobs", tags=["jobs"], responses=documented(401, 422, 503))


@router.post(
    "",
    status_code=202,
    responses=documented(400, 408, 409, 413, 415, 429, 507),
    openapi_extra={"requestBody": intake.REQUEST_BODY},
)
async def submit_job(
    request: Request,
    response: Response,
    owner: Owner,
    backend: Services,
    key: Annotated[
        str | None, Header(alias="Idempotency-Key", max_length=255, pattern="^[ -~]+$")
    ] = None,
) -> Accepted:
    """Queue a job. The same Idempotency-Key with the same request gives the same job."""
    if request.app.state.refusal:
        raise Problem(503, request.app.state.refusal)
    try:
        large = int(request.headers.get("content-length", intake.SMALL_BODY)) >= intake.SMALL_BODY
        if large and not await run_in_threadpool(backend.jobs.has_room, owner, key):
            raise QueueFull
        task = await intake.read_task(request, backend.settings)
        if large:
            job, state = await asyncio.to_thread(backend.jobs.submit, owner, task, key)
        else:
            job, state = await request.app.state.submissions(Submission(owner, task, key))
    except QueueFull:
        detail = (
            f"This token has {backend.settings.max_queued} unfinished jobs, which is the limit."
        )
        raise Problem(429, detail, {"Retry-After": "10"}) from None
    except KeyReused:
        raise Problem(409, "This Idempotency-Key was used for a different request.") from None
    response.headers["Location"] = f"/v1/jobs/{job}"
    return Accepted(id=job, state=state)


@router.get("")
def list_jobs(
    owner: Owner,
    backend: Services,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
    before: Annotated[str | None, Query(pattern="^[0-9a-f]{32}$")] = None,
) -> JobPage:
    """This token's jobs, newest first, without their reports."""
    rows = backend.jobs.page(owner, before, limit + 1)
    jobs = [_summary(row) for row in rows[:limit]]
    return JobPage(jobs=jobs, next=jobs[-1].id if len(rows) > limit else None)


@router.get("/{id}", response_model=Job, responses=documented(404))
async def get_job(request: Request, job: JobId, owner: Owner) -> Response:
    """The job, with its report once it is done."""
    row = _found(await request.app.state.lookups((owner, job)) if _may_exist(job) else None)
    # The report goes out as it was stored: pydantic refuses the escapes of non-UTF-8 source.
    body = f'{_summary(row).model_dump_json()[:-1]},"report":{row.report or "null"}}}'
    return Response(body, media_type="application/json")


@router.get(
    "/{id}/patch",
    response_class=Response,
    responses={200: {"content": {"text/x-diff": {}}}, **documented(404, 409)},
)
def get_patch(
    job: JobId,
    owner: Owner,
    backend: Services,
    choice: Annotated[int | None, Query(ge=1)] = None,
) -> Response:
    """The diff of the report, or of one `choice`, fit for `git apply`. Empty if there is none."""
    row = _find(backend, owner, job)
    if row.report is None:
        raise Problem(409, f"The job is {row.state}, so it has no report.")
    name = "autofix.patch" if choice is None else f"autofix-choice-{choice}.patch"
    disposition = f'attachment; filename="{name}"'
    headers = {"Content-Type": "text/x-diff", "Content-Disposition": disposition}
    if exact := backend.jobs.exact_patch(job, choice or 0):
        return Response(exact, headers=headers)
    report = Report.from_json(json.loads(row.report))
    if choice is None:
        return Response(report.patch, headers=headers)
    patches = {offer.number: offer.patch for offer in report.choices}
    if choice not in patches:
        offered = ", ".join(map(str, patches)) or "none"
        raise Problem(404, f"The report has no choice {choice} (its choices: {offered}).")
    return Response(patches[choice], headers=headers)


@router.get(
    "/{id}/events",
    response_class=StreamingResponse,
    responses={200: {"content": {"text/event-stream": {}}}, **documented(404)},
)
def get_events(
    request: Request,
    job: JobId,
    owner: Owner,
    backend: Services,
    after: Annotated[int, Header(alias="Last-Event-ID", ge=0, le=2**31 - 1)] = 0,
) -> StreamingResponse:
    """Server-sent `progress` and `state` events, until the job ends."""
    _find(backend, owner, job)
    events = _events(request, backend, owner, job, after)
    return StreamingResponse(events, 200, {"X-Accel-Buffering": "no"}, "text/event-stream")


@router.post("/{id}/cancel", responses=documented(404))
def cancel_job(job: JobId, owner: Owner, backend: Services) -> Accepted:
    """Stop the job. One that has ended keeps its state."""
    _find(backend, owner, job)
    backend.jobs.cancel(job)
    return Accepted(id=job, state=_find(backend, owner, job).state)


@router.delete("/{id}", status_code=204, responses=documented(404))
def delete_job(job: JobId, owner: Owner, backend: Services) -> None:
    """Stop the job, and erase its files and its report."""
    _find(backend, owner, job)
    backend.jobs.delete(job)


def _find(backend: Backend, owner: str, job: str) -> Row:
    return _found(backend.jobs.get(owner, job) if _may_exist(job) else None)


def _may_exist(job: str) -> bool:
    return job.isascii() and job.isalnum()


def _found(row: Row | None) -> Row:
    if row is None:
        raise Problem(404, "This token has no such job. It may have expired.")
    return row


def _summary(row: Row) -> JobSummary:
    return JobSummary.model_validate(row._asdict())


async def _events(
    request: Request, backend: Backend, owner: str, job: str, after: int
) -> AsyncIterator[str]:
    state, kept_alive = None, time.monotonic()
    while not request.app.state.closing():
        try:
            # The state is read first, so that no progress is missed before a final one.
            row = await request.app.state.lookups((owner, job))
            events = await run_in_threadpool(backend.jobs.events, job, after)
        except OUTAGES:
            return
        if row is None:
            return
        for event in events:
            after = event.number
            data = json.dumps({"message": event.message})
            yield f"id: {after}\nevent: progress\ndata: {data}\n\n"
        if row.state != state:
            state = row.state
            yield f"event: state\ndata: {json.dumps({'state': state})}\n\n"
        if state not in UNFINISHED:
            return
        if time.monotonic() - kept_alive > _KEEP_ALIVE_SECONDS:
            kept_alive = time.monotonic()
            yield ": waiting\n\n"
        await asyncio.sleep(_POLL_SECONDS)
