"""Turn the body of POST /v1/jobs, JSON or a form, into a Task."""

import asyncio
import json
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.datastructures import FormData, UploadFile

from autofix_service import archives, uploads
from autofix_service.api.bodies import limited
from autofix_service.api.models import JobRequest, Work
from autofix_service.checkout import require_allowed
from autofix_service.errors import is_disk_full
from autofix_service.json_size import has_more_values
from autofix_service.problems import Problem
from autofix_service.settings import MIB, Settings
from autofix_service.task import Task

#: Less than this is packed on the spot. More goes to threads that polling does not depend on.
SMALL_BODY = 1 << 16
#: The most that a request holds beside its files: three lists of 1000, and a few fields.
_OTHER_VALUES = 3100
_FORM: dict[str, Any] = {
    "type": "object",
    "anyOf": [{"required": ["file"]}, {"required": ["folder"]}],
    "additionalProperties": False,
    "properties": {
        "file": {
            "type": "string",
            "format": "binary",
            "description": "A zip, a tar, a script, a notebook or data. Repeat it for several.",
        },
        "folder": {
            "type": "string",
            "format": "binary",
            "description": "One for each file of a folder, named like `project/train.py`.",
        },
        "name": {"type": "string", "description": "What lists call the job."},
        "run": {
            "type": "array",
            "items": {"type": "string"},
            "description": "One field for each argument.",
        },
        "options": {"type": "string", "description": "JobOptions, as JSON."},
        "patch": {"type": "string", "format": "binary", "description": "A fix to judge."},
        "queue": {"type": "string", "enum": ["cpu", "gpu"]},
    },
}
REQUEST_BODY = {
    "required": True,
    "content": {
        "application/json": {
            "schema": {"$ref": "#/components/schemas/JobRequest"},
            "example": {"files": {"train.py": "print('hello')\n"}, "run": ["train.py"]},
        },
        "multipart/form-data": {"schema": _FORM},
    },
}


async def read_task(request: Request, settings: Settings) -> Task:
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    request = limited(request, settings.max_body_bytes, settings.stall_seconds)
    with _as_problems():
        if kind == "application/json":
            body = await request.body()
            if len(body) < SMALL_BODY:
                return _from_json(settings, body)
            return await asyncio.to_thread(_from_json, settings, body)
        if kind == "multipart/form-data":
            # Starlette's own refusal comes later than ours, which names the operator's limit.
            most = settings.max_files + 1000
            async with request.form(max_files=most, max_part_size=16 * MIB) as form:
                return await asyncio.to_thread(_from_form, settings, form)
    raise Problem(415, "Send application/json, or multipart/form-data with a `file` field.")


@contextmanager
def _as_problems() -> Iterator[None]:
    try:
        yield
    except archives.BadProject as error:
        raise Problem(413 if isinstance(error, archives.TooLarge) else 422, str(error)) from None
    except ValidationError as error:
        faults = error.errors(include_url=False, include_context=False, include_input=False)
        raise RequestValidationError(faults) from None
    except OSError as error:
        if not is_disk_full(error):
            raise
        place = f"{tempfile.gettempdir()} (TMPDIR)"
        raise Problem(507, f"The service's disk is full: {place} cannot hold the upload.") from None
    except (UnicodeError, LookupError):
        raise Problem(400, "The form is not in the character set that it names.") from None


def _from_json(settings: Settings, body: bytes) -> Task:
    if has_more_values(body, settings.max_files + _OTHER_VALUES):
        limit = f"A project may have {settings.max_files} files."
        raise Problem(413, f"The request holds too many JSON values. {limit}")
    request = JobRequest.model_validate_json(body)
    if request.git:
        try:
            require_allowed(settings, request.git.url)
        except ValueError as error:
            raise Problem(422, f"git.url: {error}") from None
        return replace(_task(request, ()), git=[request.git.url, request.git.ref])
    files = {name: text.encode() for name, text in (request.files or {}).items()}
    archive = archives.from_files(settings, files)
    return replace(_task(request, files), archive=archive)


def _from_form(settings: Settings, form: FormData) -> Task:
    if unknown := set(form) - set(_FORM["properties"]):
        raise Problem(422, f"The form has an unknown field, {min(unknown)!r}.")
    fields = {
        "run": form.getlist("run"),
        "name": form.get("name", ""),
        "options": _options(_bytes(form.get("options"))),
        "queue": form.get("queue") or None,
    }
    work = Work.model_validate(fields)
    patch = _bytes(form.get("patch"))
    if "patch" in form and not patch:
        raise Problem(422, "patch: is empty")
    files, folder_files = _uploads(form, "file"), _uploads(form, "folder")
    if not files and not folder_files:
        raise Problem(422, "file: is missing; send one as in `curl -F file=@project.zip`")
    project = uploads.assemble(settings, files, folder_files, work.run)
    task = _task(work, project.files, bool(patch))
    return replace(task, archive=project.archive, folder=project.folder, patch=patch or None)


def _options(text: bytes) -> object:
    if has_more_values(text, _OTHER_VALUES):
        raise Problem(422, "options: holds too many values")
    try:
        return json.loads(text.decode("utf-8-sig") or "{}")
    except (ValueError, RecursionError):
        raise Problem(422, "options: must be a JSON object") from None


def _uploads(form: FormData, field: str) -> list[uploads.Upload]:
    found = []
    for part in form.getlist(field):
        if not isinstance(part, UploadFile):
            raise Problem(422, f"{field}: must be an uploaded file, as in `curl -F {field}=@NAME`")
        found.append(uploads.Upload(part.filename or "", part.size or 0, part.file))
    return found


def _bytes(part: UploadFile | str | None) -> bytes:
    return part.file.read() if isinstance(part, UploadFile) else (part or "").encode()


def _task(work: Work, names: Collection[str], has_patch: bool = False) -> Task:
    if work.options.unchanged and not work.patch and not has_patch:
        raise Problem(422, "options.unchanged: is a claim about a patch, and there is none")
    run = work.run
    # Nothing follows `python` with two dashes, so these are the script's own arguments.
    if not run or (run[0].startswith("--") and names):
        run = [_default_script(names), *run]
    return Task(
        run=run,
        name=work.name.strip(),
        options=work.options.model_dump(exclude_defaults=True),
        queue=work.queue or ("gpu" if work.options.device == "cuda" else "cpu"),
        patch=work.patch.encode() if work.patch else None,
    )


def _default_script(names: Collection[str]) -> str:
    scripts = sorted(name for name in names if name.endswith(uploads.SCRIPTS))
    if not scripts:
        raise Problem(422, "There is no script: send a .py file or a notebook along with the data.")
    if "train.py" in scripts:
        return "train.py"
    likeliest = [name for name in scripts if name.endswith("/train.py")] or scripts
    if len(likeliest) == 1:
        return likeliest[0]
    raise Problem(422, f"run: say which script to run (scripts found: {', '.join(scripts[:10])})")
