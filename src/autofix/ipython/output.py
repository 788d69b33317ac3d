"""Show progress and the report, and offer the mended cells, in a notebook or on a terminal."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from html import escape
from typing import Any

from IPython.display import display

from autofix.cli import progress as terminal
from autofix.cli.arguments import Request
from autofix.model.report import Report
from autofix.report import advice, diffs, html, text, wording
from autofix.report.formats import render


class _InKernel(terminal.Progress):
    def __init__(self) -> None:
        super().__init__()
        self._line = display({"text/plain": "autofix: starting"}, raw=True, display_id=True)
        self._early: dict[str, str] = {}

    def stage(self, message: str) -> None:
        line = f"autofix: {wording.one_line(message)}"
        content = {"text/plain": self._early.get("text/plain", "") + line}
        if self._early:
            content["text/html"] = f"{self._early['text/html']}<pre>{escape(line)}</pre>"
        self._line.update(content, raw=True)

    def diagnosed(self, report: Report) -> None:
        self._early = {
            "text/plain": text.render_faults(report),
            "text/html": html.render_faults(report),
        }

    def end(self, keeps_diagnosis: bool) -> None:
        self._line.update((keeps_diagnosis and self._early) or {"text/plain": ""}, raw=True)


@contextmanager
def progress(shell: Any) -> Iterator[terminal.Progress]:
    if not _is_kernel(shell):
        with terminal.progress(verbose=False) as on_terminal:
            yield on_terminal
        return
    in_kernel = _InKernel()
    try:
        yield in_kernel
    except BaseException:
        in_kernel.end(keeps_diagnosis=True)
        raise
    in_kernel.end(keeps_diagnosis=False)


def show(report: Report, request: Request, mended: dict[int, str]) -> None:
    if request.format == "diff":
        diff = report.exact_diff or report.diff
        print(wording.visible(diff or f"{report.status}: {report.summary}\n"), end="")
    elif request.format != "text":
        print(render(report, request.format), end="")
    else:
        how_to_take = list(_how_to_take(report, request, mended))
        if mended:  # No cell is ever written.
            report = replace(report, status="fixable")
        plain = text.render(report, how_to_take=how_to_take).rstrip("\n")
        display(
            {"text/plain": plain, "text/html": html.render(report, how_to_take, mended)}, raw=True
        )


def _how_to_take(report: Report, request: Request, mended: dict[int, str]) -> Iterator[str]:
    names = map(diffs.diff_name, diffs.file_diffs(report.diff))
    files = ", ".join(name for name in names if name != wording.KERNEL_CELLS)
    if report.question and report.choices:
        again = "again with --apply" if request.command else "%autofix"
        yield advice.how_to_choose(report, again)
    if files and report.status == "fixable":
        yield f"Run again with --apply to write {files}."
    if files and report.status == "fixed":
        yield f"Wrote {files}. If the kernel has imported the old code, restart it."
    if mended:
        cells = ", ".join(f"In [{number}]" for number in mended)
        yield f"Offered as the next input: {cells}, mended."
        yield "The kernel still holds the failed run's state, so make the model and its state anew."


def offer(shell: Any, mended: dict[int, str]) -> None:
    sources = list(dict.fromkeys(mended.values()))
    if _is_kernel(shell):
        # Not set_next_input, each call of which replaces the one before.
        for source in sources:
            payload = {"source": "set_next_input", "text": source, "replace": False}
            shell.payload_manager.write_payload(payload, single=False)
    elif sources:
        shell.set_next_input("\n\n".join(sources))


def _is_kernel(shell: Any) -> bool:
    return hasattr(shell, "kernel")
