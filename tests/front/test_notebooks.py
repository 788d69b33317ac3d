"""Only the guilty lines of the guilty cell change."""

import ast
import json
from pathlib import Path

import nbformat
import pytest
from front.helpers import SEEDED, git_apply, put, replaced
from hypothesis import given
from hypothesis import strategies as st

from autofix import UsageError
from autofix.source.files.notebook import Notebook
from autofix.source.project import Project
from autofix.target.launch.magics import mask

SOURCE = "%matplotlib inline\nif a < b:  # é 😀\n    x += 1\ny = 2"


def notebook(source=SOURCE, *, joined=False):
    output = {"output_type": "stream", "name": "stdout", "text": ['"source": ["x = 0"]\n']}
    code = {
        "cell_type": "code",
        "execution_count": 1,
        "metadata": {"source": ["decoy"], "scale": 1e-07},
        "outputs": [output],
        "source": source if joined else source.splitlines(keepends=True),
    }
    cells = [{"cell_type": "markdown", "metadata": {}, "source": ["é"]}, code]
    return {"metadata": {"cells": []}, "cells": cells, "nbformat": 4, "nbformat_minor": 4}


LAYOUTS = {
    "jupyter": json.dumps(notebook(), indent=1, ensure_ascii=False) + "\n",
    "colab": json.dumps(notebook(), indent=2, ensure_ascii=False),
    "escaped": json.dumps(notebook(), indent="\t").replace("<", r"\u003c"),
    "one line": json.dumps(notebook(), separators=(",", ":")),
    "one string": json.dumps(notebook(joined=True), indent=1).replace("<", r"\u003C"),
    "windows": "\ufeff" + json.dumps(notebook(), indent=1).replace("\n", "\r\n"),
    "off the schema": json.dumps(notebook() | {"extra": 1}, indent=1),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_every_other_byte_is_kept(tmp_path, layout):
    path = Path(put(tmp_path, "n.ipynb", layout))
    project = Project(tmp_path)
    (unit,) = project.units(path)
    assert (unit, project.text(unit)) == (f"{path}#2", SOURCE)
    view = replaced(project, unit, "x += 1", "x = x + 1")
    assert view.changed() == [unit]
    git_apply(tmp_path, view)
    assert path.read_bytes() == view.files()[path] == layout.replace("x += 1", "x = x + 1").encode()
    found = view.locate(unit, 3, 4)
    assert (found.path, found.cell, found.line, found.source) == ("n.ipynb", 2, 3, "    x += 1")


def test_a_diff_may_name_a_cell(tmp_path):
    path = Path(put(tmp_path, "n.ipynb", LAYOUTS["colab"]))
    patch = "--- a/n.ipynb#2\n+++ b/n.ipynb#2\n@@ -9 +9 @@\n     x += 1\n-y = 2\n+y = 3\n"
    _, after = Project(tmp_path).with_patch(patch.encode())
    assert after.files() == {path: LAYOUTS["colab"].replace("y = 2", "y = 3").encode()}
    with pytest.raises(UsageError, match=r"n\.ipynb#1: no such code cell"):
        Project(tmp_path).with_patch(patch.replace("#2", "#1").encode())


CELL = st.lists(st.sampled_from(["a\n", "é\n", '"\\"', "\n", "😀", "\t]", "\\n"]), max_size=8).map(
    "".join
)


@SEEDED
@given(CELL, CELL, st.booleans(), st.booleans(), st.sampled_from([None, 1, 2]))
def test_any_edit_gives_what_the_same_writer_would(old, new, joined, escaped, indent):
    def dump(source):
        content = notebook(source, joined=joined)
        return json.dumps(content, indent=indent, ensure_ascii=escaped).encode()

    written = Notebook(dump(old), "n.ipynb").rewritten({2: new})
    assert nbformat.reads(written.decode(), 4).cells[1].source == new
    assert json.loads(written) == json.loads(dump(new))
    if old and indent:
        assert written == dump(new)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1"),
        (LAYOUTS["jupyter"][:-40], "line"),
        ("[]", "no list of cells"),
        ('{"cells": [3]}', "cell 1 has no type"),
        ('{"cells": [{"cell_type": "code", "source": [1]}]}', "cell 1 is not text"),
        ('{"worksheets": []}', "format 3"),
        (b"\xff\xfe", "utf-8"),
        ("[" * 50_000, "recursion"),
    ],
    ids=range(8),
)
def test_a_broken_notebook_is_named(tmp_path, content, message):
    with pytest.raises(UsageError, match=f"n.ipynb is not a valid notebook: .*{message}"):
        Project(tmp_path).units(Path(put(tmp_path, "n.ipynb", content)))


@pytest.mark.parametrize(
    "cell",
    [
        "%matplotlib inline\r\nx += 1",
        "!pip install a \\\n   b\nx += 1",
        "if a:\n    !\nelse:\n\t%cd it's\nx += 1",
        "a, b = !ls (\nc = %timeit -o f()\nx += 1",
        "torch.add?\n??torch\nx += 1",
        "pip install torch\ncd /content\nx += 1",
        "\n%%time\nx += 1",
        "%%capture out\n!ls\nx += 1",
        "for a in b:\n    %time x += 1",
        "%timeit -n 1 -q x += 1",
        "y = %time f()\nx += 1",
        "%time for a in b: f(a)\nx += 1",
        "# it's (\n!ls\nx += 1",
    ],
)
def test_magics_are_masked_at_the_same_offsets(cell):
    masked = mask(cell)
    assert [*map(len, masked.split("\n"))] == [*map(len, cell.split("\n"))]
    assert masked.index("x += 1") == cell.index("x += 1")
    assert any(isinstance(node, ast.AugAssign) for node in ast.walk(ast.parse(masked)))


@pytest.mark.parametrize(
    "cell",
    [
        "s = ('%d'\n     % n)\nok = (a\n  != b)\n",
        's = """\n%kept\n!kept\n"""\n',
        "a = b \\\n  % c\na %= 2\nok = a != b\n",
        "ls = 1\nls -= 1\nrun if a else b\ncat -1\nx = 1  # why?\n",
    ],
)
def test_python_is_left_alone(cell):
    assert mask(cell) == cell


def test_timed_code_keeps_its_meaning():
    assert mask("y = %time f(x)") == "y =       f(x)"


def test_a_cell_that_is_indented_as_a_whole_is_not_edited():
    assert ast.parse(mask("  x = 1\n  x += 1\n")).body == []


def test_a_cell_in_another_language_is_empty():
    assert ast.parse(mask("# set up\n%%bash\nx += 1\n  fi\n")).body == []
