"""Source, file names and output stay text."""

import re
from dataclasses import replace

from autofix_service.github import wording
from autofix_service.github.checks import annotate
from autofix_service.github.outcome import Outcome
from autofix_service.github.text import BODY_LIMIT, code, fenced
from github.helpers import BROKEN, patched
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import autofix

NASTY = "``` @octocat <img src=x> ```` [a](https://example.com) <!-- #1"
PIECES = [
    "`",
    "```",
    "~~~",
    "\n",
    "\r",
    " ",
    "    ",
    "@octocat",
    "<b>",
    "-->",
    "\\",
    "\udcff",
    "\0",
]
hostile = st.lists(st.sampled_from(PIECES)).map("".join)


def live_markup(markdown):
    """The mentions, links and HTML that GitHub would act on, apart from the bot's own."""
    own = r"\A<!-- autofix:[\w =]+ -->|^<details><summary>Evidence</summary>$|^</details>$"
    tokens = MarkdownIt().parse(re.sub(own, "", markdown, flags=re.MULTILINE))
    tokens += [child for token in tokens for child in token.children or ()]
    return [
        token
        for token in tokens
        if token.type in ("html_block", "html_inline", "link_open", "image")
        or (token.type == "text" and re.search(r"@\w|#\d|://", token.content))
    ]


def test_a_hostile_file_name_and_source_stay_text(hub, app):
    name = "train `x` @octocat <b>é.py"
    source = BROKEN.replace("out += skip", f"out += skip  # {NASTY}")
    ((_, report),) = app.handle(hub.open_pull({}, {name: source})).outcome.reports

    bodies = [c["body"] for c in hub.comments + hub.review_comments]
    bodies.append(hub.checks[0]["output"]["summary"])
    assert [NASTY in body for body in bodies] == [True] * 3
    assert [live_markup(body) for body in bodies] == [[]] * 3
    assert hub.checks[0]["annotations"][0]["path"] == name
    hub.commit_suggestions()
    assert hub.read(name) == patched({name: source}, report.patch)[name]


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(hostile)
def test_nothing_gets_out_of_a_span_a_fence_or_a_report(text):
    place = autofix.Location(path=text, line=1, label=text, source=text)
    finding = autofix.Finding(rule=text, severity="error", message=text, cause=place, fix=text)
    report = autofix.Report(status="inconclusive", summary=text, diff=text, findings=(finding,))
    report = replace(report, run=replace(report.run, traceback=text, notes=(text,)))
    for markdown in (
        f"Said {code(text)}",
        fenced(text),
        wording.details(Outcome((((text,), report),))),
    ):
        assert live_markup(markdown) == []
        assert MarkdownIt().render(f"{markdown}\n\nEnd").endswith("<p>End</p>\n")
        assert b"\0" not in markdown.encode()


def test_a_long_report_does_not_crowd_out_a_short_one():
    long = autofix.Report(status="fixable", diff="+" + "x" * 50_000)
    short = autofix.Report(status="fixable", diff="+the short patch")
    text = wording.details(Outcome(((("a.py",), long), (("b.py",), long), (("c.py",), short))))
    assert len(text.encode()) <= BODY_LIMIT
    assert "the short patch" in text
    assert (text.count(long.diff), text.count("too long to show")) == (1, 1)


def test_annotations_name_a_notebooks_cell_and_skip_libraries():
    cell = autofix.Location(path="a.ipynb", line=4, cell=3)
    library = autofix.Location(path="/usr/lib/torch/nn.py", line=9)
    finding = autofix.Finding(
        rule="r", severity="warning", message="m", cause=cell, related=(library,)
    )
    report = autofix.Report(status="healthy", findings=(finding, finding))
    (note,) = annotate(Outcome(((("a.ipynb",), report),)), lambda at: at if at is cell else None)
    assert (note["start_line"], note["annotation_level"]) == (1, "warning")
    assert note["message"] == "Cell 3, line 4: m"
