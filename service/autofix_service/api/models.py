"""What the API takes and gives."""

import json
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

import autofix
from autofix.model.advice import Advice
from autofix_service.checkout import REF_PATTERN
from autofix_service.jobs import JobState
from autofix_service.settings import Queue
from autofix_service.task import LONGEST_NAME

Argument = Annotated[str, Field(max_length=65_536, pattern=r"^[^\x00]*$")]
Arguments = Annotated[list[Argument], Field(max_length=1000)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)


class JobOptions(Strict):
    """The command's options. The interpreter is the operator's choice."""

    steps: int | None = Field(default=None, ge=1, le=1_000_000)
    """Backward passes to watch."""
    timeout: float | None = Field(default=None, gt=0, le=86_400)
    """Seconds for one run of the script. The job as a whole has the operator's limit."""
    unsafe_fixes: bool = False
    """Also mend warnings."""
    device: Literal["auto", "cuda", "cpu"] = "auto"
    ignore: Arguments = []
    """Rules that are neither reported nor mended."""
    exclude: Arguments = []
    """Globs of files that are never edited."""
    until_error: bool = False
    """Watch until the script fails or ends. The operator's limit on the job still holds."""
    choose: int | None = Field(default=None, ge=1, le=100)
    """Take the choice with this number."""
    strict: bool = False
    """Recorded in the report, whose exit code is then 1 if a warning is left."""
    unchanged: bool = False
    """The job's patch claims to change nothing, so any difference rejects it."""

    @field_validator("ignore")
    @classmethod
    def _names_rules(cls, rules: list[str]) -> list[str]:
        # The library knows rule names only as settings. A JSON list of strings is also TOML.
        listed = json.dumps(sorted(set(rules)), ensure_ascii=False)
        try:
            autofix.parse_config(f"[tool.autofix]\nignore = {listed}")
        except autofix.UsageError as error:
            raise ValueError(str(error).rpartition("ignore: ")[2][:2000]) from None
        return rules


class GitSource(Strict):
    url: str = Field(max_length=2000)
    """An HTTPS URL on a host that the operator allows."""
    ref: str = Field("HEAD", max_length=255, pattern=REF_PATTERN)
    """A branch, a tag or a full commit id."""


class Work(Strict):
    run: Arguments = []
    """What follows `python`, or a console command. By default train.py, or the only script."""
    name: str = Field("", max_length=LONGEST_NAME, pattern=r"^[^\x00-\x1f]*$")
    """What lists call the job. By default its command."""
    options: JobOptions = JobOptions()
    patch: str | None = Field(None, min_length=1)
    """A diff or a whole fixed script to judge, instead of looking for a fix."""
    queue: Queue | None = None
    """By default `gpu` if the device is `cuda`, and otherwise `cpu`."""


class JobRequest(Work):
    """A project given as `files` or as `git`."""

    files: dict[str, str] | None = Field(None, min_length=1)
    """The text of each file, by path."""
    git: GitSource | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.files is None) == (self.git is None):
            raise ValueError("give either files or git")
        if self.git and not self.run:
            raise ValueError("a git project needs run")
        return self


@dataclass(frozen=True, kw_only=True)
class Report(autofix.Report):
    """What `autofix --format json` prints."""

    schema: int = field()
    #: A job that ended under an earlier release has none.
    next: tuple[Advice, ...] = ()


class Accepted(BaseModel):
    id: str
    state: JobState


class JobSummary(Accepted):
    model_config = ConfigDict(use_attribute_docstrings=True)

    name: str
    mode: Literal["fix", "judge"]
    """`judge` if the job was given a patch."""
    queue: Queue
    status: str | None
    """The report's status, once there is one."""
    question: str
    """The report's question, if it has one."""
    error: str | None
    """Why the job failed."""
    attempts: int
    """More than 1 if a worker died while running it."""
    created: datetime
    started: datetime | None
    finished: datetime | None


class Job(JobSummary):
    report: Report | None


class JobPage(BaseModel):
    jobs: list[JobSummary]
    next: str | None = Field(description="Pass this as `before` to get the next page.")


class Health(BaseModel):
    status: Literal["ok"] = "ok"
    workers: dict[Queue, int]
