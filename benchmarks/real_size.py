"""Time fixtures/real-size through the command, the MCP server and a notebook's kernel."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anyio
from jupyter_client.manager import run_kernel
from mcp import Client, StdioServerParameters

PROGRAMS = Path(__file__).parents[1] / "fixtures" / "real-size"
BIN = Path(sys.executable).parent
#: Its error comes later than a first run watches by default.
LATE = "late-error"


@contextmanager
def copy_of(program: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        yield Path(shutil.copytree(program, Path(scratch, "project")))


def cells_of(entry: Path) -> list[str]:
    if entry.suffix == ".py":
        return [entry.read_text()]
    return ["".join(cell["source"]) for cell in json.loads(entry.read_text())["cells"]]


def plain_run(entry: Path) -> float:
    with copy_of(entry.parent) as folder:
        script = folder / "plain.py"
        script.write_text("\n".join(cells_of(entry)))
        began = time.perf_counter()
        done = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True)
        seconds = time.perf_counter() - began
    if "RuntimeError" not in done.stderr:
        raise SystemExit(f"{entry.parent.name} does not fail as it should:\n{done.stderr[-500:]}")
    return seconds


def by_command(entry: Path) -> tuple[float, int]:
    """Seconds, and how many times the set-up ran."""
    flags = ["--until-error"] if entry.parent.name == LATE else []
    command = [BIN / "autofix", entry.name, "--verbose", "--format", "json", *flags]
    with copy_of(entry.parent) as folder:
        began = time.perf_counter()
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        seconds = time.perf_counter() - began
    if not json.loads(done.stdout)["choices"]:
        raise SystemExit(f"the command found no patch for {entry.parent.name}")
    return seconds, done.stderr.count("SET-UP")


async def by_mcp(entry: Path) -> tuple[float, float]:
    """Seconds for `diagnose`, and then for `check_patch` on its patch in a spelling of its own."""
    server = StdioServerParameters(command=str(BIN / "autofix-mcp"))

    async def timed(tool: str, **arguments: Any) -> tuple[float, dict[str, Any]]:
        began, answer = time.perf_counter(), {"status": "running"}
        while answer["status"] == "running":
            result = await client.call_tool(tool, arguments)
            if result.is_error:
                raise SystemExit(f"{tool} on {entry.parent.name}: {result.content}")
            answer = result.structured_content
        return time.perf_counter() - began, answer

    with copy_of(entry.parent) as folder:
        is_late = entry.parent.name == LATE
        shared = {"command": [entry.name], "cwd": str(folder), "until_error": is_late}
        async with Client(server) as client:
            first, found = await timed("diagnose", **shared)
            patch = respelled(found.get("diff") or found["choices"][0]["diff"])
            second, verdict = await timed("check_patch", patch=patch, **shared)
    if verdict["status"] == "rejected":
        raise SystemExit(f"check_patch on {entry.parent.name}: {verdict['summary']}")
    return first, second


def respelled(diff: str) -> str:
    """With a comment on each new line, so that no run of the very same source can be reused."""
    # A line of a notebook is a JSON string.
    end_of_code = r'(?=\\n",?$|",?$)' if ".ipynb" in diff.partition("\n")[0] else "$"
    return re.sub(rf"(?m)^\+(?!\+\+).*?{end_of_code}", r"\g<0>  # mended", diff)


def by_kernel(entry: Path) -> tuple[float, float]:
    """Seconds for a first and a second `%autofix`, once the cells have run and failed."""
    magic = "%autofix --until-error" if entry.parent.name == LATE else "%autofix"
    seconds = []
    with copy_of(entry.parent) as folder, run_kernel(cwd=folder) as kernel:
        for cell in ("%load_ext autofix", *cells_of(entry)):
            kernel.execute_interactive(cell, output_hook=lambda _: None, stop_on_error=False)
        for _ in range(2):
            began, messages = time.perf_counter(), []
            kernel.execute_interactive(magic, output_hook=messages.append)
            seconds.append(time.perf_counter() - began)
            if "A verified patch" not in str(messages) and "--choose" not in str(messages):
                raise SystemExit(f"%autofix found no patch for {entry.parent.name}")
    return seconds[0], seconds[1]


def real_size() -> None:
    for entry in sorted(PROGRAMS.glob("*/train.*")):
        plain = plain_run(entry)
        command, set_ups = by_command(entry)
        times = {"command": command}
        times["diagnose"], times["then check_patch"] = anyio.run(by_mcp, entry)
        times["%autofix"], times["again"] = by_kernel(entry)
        ratios = (f"{way} {each / plain:.2f}x ({each:.1f} s)" for way, each in times.items())
        print(f"{entry.parent.name}, beside {plain:.1f} s, {set_ups} set-ups: {', '.join(ratios)}")
        sys.stdout.flush()
