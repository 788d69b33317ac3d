"""What a job is asked to do, as it is stored."""

import hashlib
import json
import shlex
from dataclasses import dataclass, field
from typing import Any, Self

from autofix import mask_secrets
from autofix_service.settings import Queue

LONGEST_NAME = 200


@dataclass(frozen=True, kw_only=True)
class Task:
    run: list[str]
    #: Keyword arguments for `autofix.Options`.
    options: dict[str, Any] = field(default_factory=dict)
    queue: Queue = "cpu"
    #: The project is either a checked tar, or a git URL and ref.
    archive: bytes | None = None
    git: list[str] | None = None
    #: The folder of the archive to run in, if that is not its root.
    folder: str = ""
    #: A diff or a fixed script to judge, instead of looking for a fix.
    patch: bytes | None = None
    #: What the caller named the job.
    name: str = ""

    @property
    def shown_name(self) -> str:
        command = mask_secrets(shlex.join(self.run), self.run)
        name = self.name or (f"{self.folder}: {command}" if self.folder else command)
        return name[:LONGEST_NAME]

    def to_columns(self) -> dict[str, Any]:
        request: dict[str, Any] = {
            "run": self.run,
            "options": self.options,
            "queue": self.queue,
            "git": self.git,
        }
        # Left out when empty, so that a request has the fingerprint that it had in format 1.
        if self.folder:
            request["folder"] = self.folder
        if self.name:
            request["name"] = self.name
        return {
            "request": json.dumps(request, sort_keys=True),
            "archive": self.archive,
            "patch": self.patch,
        }

    @classmethod
    def from_columns(cls, request: str, archive: bytes | None, patch: bytes | None) -> Self:
        return cls(**json.loads(request), archive=archive, patch=patch)

    def fingerprint(self) -> str:
        """Equal for equal requests, so that a reused Idempotency-Key can be told from a retry."""
        parts = (self.to_columns()["request"].encode(), self.archive or b"", self.patch or b"")
        return hashlib.sha256(b"".join(hashlib.sha256(p).digest() for p in parts)).hexdigest()
