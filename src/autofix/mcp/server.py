"""The tools. Each runs the library call in a thread, reports its progress, and can be cancelled."""

import asyncio
import itertools
import os
import threading
from collections.abc import Callable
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
from autofix.mcp.answers import answer
from autofix.model.report import Report
from autofix.report import pages, wording
from autofix.version import version

_INSTRUCTIONS = """\
autofix runs a PyTorch training command, finds the line behind an autograd error or a silent
gradient fault, and verifies a patch by the gradients that it gives. Call diagnose before you edit:
the usual remedies (retain_graph=True, a detach) often end the error and train wrongly. Call
check_patch on any fix of your own. Only apply_fix changes files."""
#: A client gives up on a call that is silent for long, and one trial may take minutes.
_SECONDS_BETWEEN_REPORTS = 5.0

Command = Annotated[
    list[str],
    Field(description='The words of the training command: ["python", "train.py", "--lr", "0.1"]'),
]
Folder = Annotated[
    str | None, Field(description="The absolute path of the folder to run it in. Paths are from it")
]
Python = Annotated[str | None, Field(description="The interpreter, if not the active one")]
Steps = Annotated[int | None, Field(description="Backward passes to watch; default: 20 s of them")]
Timeout = Annotated[float | None, Field(description="Seconds for one run; default: 180")]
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
    call = partial(api.fix, command)
    return answer(await _run(context, call, cwd, **flags, unsafe_fixes=unsafe_fixes))


async def check_patch(
    context: Context,
    command: Command,
    patch: Annotated[str, Field(description="A unified diff, which the files may hold already")],
    cwd: Folder = None,
    python: Python = None,
    steps: Steps = None,
    timeout: Timeout = None,
    until_error: UntilError = None,
) -> dict[str, Any]:
    """Judge your own fix by how the patched script trains: accepted, rejected with the reason, or
    inconclusive. Also shows whether a refactoring left the gradients unchanged. Writes nothing."""
    flags = {"python": python, "steps": steps, "timeout": timeout, "until_error": until_error}
    call = partial(api.check_patch, command, patch)
    return answer(await _run(context, call, cwd, **flags), own_patch=True)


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
    return answer(await _run(context, call, cwd, **flags, unsafe_fixes=unsafe_fixes, choose=choose))


def explain(
    rule: Annotated[str, Field(description="A rule's name, PyTorch's error text, or a traceback")],
) -> str:
    """Explain a fault: what it is, why, the right fix and the wrong remedies. Runs nothing."""
    try:
        return pages.explain(rule)
    except UsageError as error:
        raise ToolError(wording.visible(str(error))) from None


async def _run(
    context: Context, call: Callable[..., Report], cwd: str | None, **flags: object
) -> Report:
    loop, cancel = asyncio.get_running_loop(), threading.Event()
    stages: asyncio.Queue[str | None] = asyncio.Queue()

    def tell(stage: str | None) -> None:
        loop.call_soon_threadsafe(stages.put_nowait, stage)

    def work() -> Report:
        try:
            folder = Path(os.path.abspath(cwd or "."))
            given = {name: value for name, value in flags.items() if value is not None}
            config, _ = with_flags(folder, given)
            return call(cwd=folder, options=config.options, progress=tell, cancel=cancel)
        finally:
            tell(None)

    running = loop.run_in_executor(None, work)
    try:
        await _relay(context, stages)
        return await running
    except UsageError as error:
        raise ToolError(wording.visible(str(error))) from None
    finally:
        cancel.set()
        # The call is over only once its processes and files are gone.
        with anyio.CancelScope(shield=True):
            await asyncio.gather(running, return_exceptions=True)


async def _relay(context: Context, stages: asyncio.Queue[str | None]) -> None:
    """Report each stage, and the same one again after a silence, until None comes."""
    stage: str | None = "starting"
    for count in itertools.count(1):
        if stage is None:
            return
        await context.report_progress(count, message=wording.one_line(stage))
        with anyio.move_on_after(_SECONDS_BETWEEN_REPORTS):
            stage = await stages.get()
