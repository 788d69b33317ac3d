"""The tools. Each runs a library call, reports progress, and answers before a client gives up."""

import itertools
import os
import time
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import anyio
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from autofix import api
from autofix.config import with_flags
from autofix.errors import UsageError
from autofix.mcp.answers import answer, answer_so_far
from autofix.mcp.calls import Call, Calls
from autofix.model.report import Report
from autofix.report import pages, wording
from autofix.trials.warm import WarmRuns
from autofix.version import version

_INSTRUCTIONS = """\
autofix runs a PyTorch training command, finds the line behind an autograd error or a silent
gradient fault, and verifies a patch by the gradients that it gives. Call diagnose before you edit:
the usual remedies (retain_graph=True, a detach) often end the error and train wrongly. Call
check_patch on any fix of your own. Only apply_fix changes files. Later calls on the same command
skip its set-up. If the status is `running`, repeat the call."""
#: A client gives up on a call that is silent for long, and one trial may take minutes.
_SECONDS_BETWEEN_REPORTS = 5.0
#: Many clients give up after 60 s, whatever progress they are sent.
SECONDS_TO_ANSWER = 45.0
_POLL_SECONDS = 0.02
_calls, _warm = Calls(), WarmRuns()

Command = Annotated[
    list[str],
    Field(description='The words of the training command: ["python", "train.py", "--lr", "0.1"]'),
]
Folder = Annotated[
    str | None, Field(description="The absolute path of the folder to run it in. Paths are from it")
]
Python = Annotated[str | None, Field(description="The interpreter, if not the active one")]
Steps = Annotated[int | None, Field(description="Backward passes to watch; default: 20 s of them")]
Timeout = Annotated[float | None, Field(description="Seconds for one run, with its set-up")]
UntilError = Annotated[bool | None, Field(description="Watch with no budget, for a late error")]
UnsafeFixes = Annotated[bool | None, Field(description="Also mend warnings")]


def build() -> MCPServer:
    server = MCPServer(
        "autofix", instructions=_INSTRUCTIONS, version=version(), log_level="WARNING"
    )
    # None that runs the script is read-only: its set-up may download, log in or write to a server.
    runs = ToolAnnotations(read_only_hint=False, destructive_hint=True, open_world_hint=True)
    for tool in (diagnose, check_patch, apply_fix):
        server.add_tool(tool, annotations=runs)
    server.add_tool(
        explain, annotations=ToolAnnotations(read_only_hint=True, open_world_hint=False)
    )
    return server


async def diagnose(
    context: Context,
    command: Command,
    cwd: Folder = None,
    python: Python = None,
    steps: Steps = None,
    timeout: Timeout = None,
    until_error: UntilError = None,
    unsafe_fixes: UnsafeFixes = None,
) -> dict[str, Any]:
    """Run a training command and locate its autograd faults. Gives a verified patch, or a question
    with verified choices where only the author knows what is meant. Writes nothing."""
    flags = {"python": python, "steps": steps, "timeout": timeout, "until_error": until_error}
    return await _run(context, partial(api.fix, command), cwd, **flags, unsafe_fixes=unsafe_fixes)


async def check_patch(
    context: Context,
    command: Command,
    patch: Annotated[str, Field(description="A unified diff, which the files may hold already")],
    cwd: Folder = None,
    python: Python = None,
    steps: Steps = None,
    timeout: Timeout = None,
    until_error: UntilError = None,
    unchanged: Annotated[bool | None, Field(description="The patch is to change nothing")] = None,
) -> dict[str, Any]:
    """Judge your own patch by all that the patched script does: accepted, rejected with the reason,
    or inconclusive, with a verdict on each change. Set `unchanged` for a refactoring. Writes
    nothing."""
    flags = {"python": python, "steps": steps, "timeout": timeout, "until_error": until_error}
    call = partial(api.check_patch, command, patch)
    return await _run(context, call, cwd, **flags, unchanged=unchanged)


async def apply_fix(
    context: Context,
    command: Command,
    cwd: Folder = None,
    choose: Annotated[int | None, Field(description="The number of one of the choices")] = None,
    python: Python = None,
    steps: Steps = None,
    timeout: Timeout = None,
    until_error: UntilError = None,
    unsafe_fixes: UnsafeFixes = None,
) -> dict[str, Any]:
    """Diagnose, and write the patch if it is verified. A question needs `choose`."""
    flags = {"python": python, "steps": steps, "timeout": timeout, "until_error": until_error}
    call = partial(api.fix, command, apply=True)
    return await _run(context, call, cwd, **flags, unsafe_fixes=unsafe_fixes, choose=choose)


def explain(
    rule: Annotated[str, Field(description="A rule's name, PyTorch's error text, or a traceback")],
) -> str:
    """Explain a fault: what it is, why, the right fix and the wrong remedies. Runs nothing."""
    try:
        return pages.explain(rule)
    except UsageError as error:
        raise ToolError(wording.visible(str(error))) from None


async def _run(
    context: Context, function: partial[Report], cwd: str | None, **flags: object
) -> dict[str, Any]:
    folder, judges = Path(os.path.abspath(cwd or ".")), function.func is api.check_patch

    def work(call: Call) -> Report:
        given = {name: value for name, value in flags.items() if value is not None}
        options = with_flags(folder, given)[0].options
        shared = {"cwd": folder, "options": options, "cancel": call.cancel, "warm": _warm}
        early = {} if judges else {"diagnosed": call.note_diagnosis}
        return function(progress=call.stages.append, **shared, **early)

    request = repr((function, folder, flags))
    call = _calls.take_up(request, function.args[0], folder, work)
    try:
        await _relay(context, call)
    except BaseException:
        call.cancel.set()
        # A cancelled call is over only once its trials are gone.
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(call.result.exception)
        raise
    if not call.result.done():
        _calls.leave(request, call)
        return answer_so_far(call.stages[-1], call.diagnosis, writes="apply" in function.keywords)
    try:
        return answer(call.result.result(), own_patch=judges)
    except UsageError as error:
        raise ToolError(wording.visible(str(error))) from None


async def _relay(context: Context, call: Call) -> None:
    """Report each stage, and the same one again after a silence, until it is time to answer."""
    counts, reported = itertools.count(1), len(call.stages) - 1
    deadline, last_report = time.monotonic() + SECONDS_TO_ANSWER, time.monotonic()
    while time.monotonic() < deadline:
        is_done, stages = call.result.done(), call.stages[reported:]
        reported += len(stages)
        if not stages and time.monotonic() - last_report > _SECONDS_BETWEEN_REPORTS:
            stages = call.stages[-1:]
        for stage in stages:
            await context.report_progress(next(counts), message=wording.one_line(stage))
            last_report = time.monotonic()
        if is_done:
            return
        await anyio.sleep(_POLL_SECONDS)
