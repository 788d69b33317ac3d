"""The terminal report as HTML, for a notebook."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from html import escape

from rich.console import Console
from rich.text import Text

from autofix.model.report import Report
from autofix.model.secrets import mask_secrets
from autofix.model.vitals import LoopVitals, Vitals
from autofix.report import text, vitals, wording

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


def render(report: Report, how_to_take: Sequence[str], cells: Mapping[int, str]) -> str:
    """`cells` are the mended cells by their numbers."""
    blocks = _blocks(text.paragraphs(report, how_to_take))
    if report.run.vitals.loops:
        blocks.append(_vitals(report.run.vitals))
    for number, source in cells.items():
        code = f'<pre style="{_PRE}pre">{escape(wording.visible(mask_secrets(source)))}</pre>'
        blocks.append(
            f"<details><summary>In [{number}], mended</summary>"
            f'<div style="{_BOX}">{code}</div></details>'
        )
    return f'<div class="autofix">{"".join(blocks)}</div>'


def render_faults(report: Report) -> str:
    return f'<div class="autofix">{"".join(_blocks(text.faults(report)))}</div>'


def _vitals(found: Vitals) -> str:
    facts = escape("\n".join(map(wording.one_line, vitals.details(found))))
    curves = "".join(_curve(loop) for loop in found.loops if len(loop.losses) > 1)
    return (
        f'<details><summary>Vitals</summary><div style="{_BOX}">{curves}'
        f'<pre style="{_PRE}pre-wrap">{facts}</pre></div></details>'
    )


def _curve(loop: LoopVitals) -> str:
    """An image, since Jupyter strips inline SVG from a notebook that is not trusted."""
    width, height, last = 320, 80, loop.losses[-1][0]
    low, high = (extreme(loss for _, loss in loop.losses) for extreme in (min, max))
    points = " ".join(
        f"{width * step / last:.1f},{2 + (height - 4) * (high - loss) / (high - low or 1):.1f}"
        for step, loss in loop.losses
    )
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}">'
        f'<polyline points="{points}" fill="none" stroke="{_COLOURS["blue"]}"/></svg>'
    )
    caption = escape(
        f"Loss of {loop.optimizer} over {last} steps, between {low:.4g} and {high:.4g}"
    )
    source = f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"
    return f'<div><img src="{source}" alt="{caption}"><br>{caption}</div>'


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
