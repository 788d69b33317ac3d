"""The terminal report as HTML, for a notebook."""

from collections.abc import Mapping, Sequence
from html import escape

from rich.console import Console
from rich.text import Text

from autofix.model.report import Report
from autofix.model.secrets import mask_secrets
from autofix.report import text, wording

# Mid-tones, which can be read on a light theme and on a dark one.
_COLOURS = {
    "red": "#e0443e",
    "green": "#22994a",
    "yellow": "#b8820a",
    "blue": "#3b82e0",
    "magenta": "#b45ad6",
    "cyan": "#1596a5",
}
# Text stands in <pre>, where Jupyter's MathJax leaves a `$` alone.
_PRE = "margin:0;padding:0;line-height:1.4;background:none;word-break:normal;white-space:"
_BOX = "margin:0.3em 0 1em;padding:0.6em;border:1px solid #8886;border-radius:4px;overflow-x:auto"


def render(report: Report, advice: Sequence[str], cells: Mapping[int, str]) -> str:
    """`advice` says what to do next, and `cells` are the mended cells by their numbers."""
    blocks = _blocks(text.paragraphs(report, advice))
    for number, source in cells.items():
        code = f'<pre style="{_PRE}pre">{escape(wording.visible(mask_secrets(source)))}</pre>'
        blocks.append(
            f"<details><summary>In [{number}], mended</summary>"
            f'<div style="{_BOX}">{code}</div></details>'
        )
    return f'<div class="autofix">{"".join(blocks)}</div>'


def render_faults(report: Report) -> str:
    return f'<div class="autofix">{"".join(_blocks(text.faults(report)))}</div>'


def _blocks(paragraphs: list[list[Text]]) -> list[str]:
    console, blocks = Console(), []
    for paragraph in paragraphs:
        lines = "".join(_line(line, console) for line in paragraph)
        blocks.append(f'<div style="margin:0 0 1em;overflow-x:auto">{lines}</div>')
    return blocks


def _line(line: Text, console: Console) -> str:
    spans = []
    for content, style, _ in Text.assemble(line).render(console):
        rules = []
        if style and style.color:
            rules.append(f"color:{_COLOURS[style.color.name]}")
        if style and style.bold:
            rules.append("font-weight:bold")
        if style and style.dim:
            rules.append("opacity:0.7")
        spans.append(f'<span style="{";".join(rules)}">{escape(content)}</span>')
    # A line of code that wrapped would part from its underline.
    wrapping = "pre" if line.no_wrap else "pre-wrap"
    return f'<pre style="{_PRE}{wrapping}">{"".join(spans) if line else " "}</pre>'
