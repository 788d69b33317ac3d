"""One harness holds every rule to its page: the fix is the page's, parses, and then settles."""

import ast
import pkgutil
import re
from pathlib import Path

import pytest
from engine.desk import rules

import autofix.rules

PAGES = sorted(Path(autofix.rules.__file__).parent.glob("*.md"))


def test_every_rule_has_a_page():
    modules = {module.name for module in pkgutil.iter_modules(autofix.rules.__path__)}
    assert modules - {"base", "early_step", "registry"} == {page.stem for page in PAGES}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_example(desk, page):
    text, name = page.read_text(), page.stem.replace("_", "-")
    sections = ["What", "Why", "Before", "After", "Wrong remedies", "What is verified"]
    assert re.findall(r"(?m)^## (.*)", text) == sections
    before, after = re.findall(r"(?s)```python\n(.*?)```", text)

    if "mended only with `--unsafe-fixes`" in text:
        cautious = desk.lay(before).fix()
        assert (cautious.status, rules(cautious), desk.text()) == ("healthy", [name], before)

    choose = 1 if "`--choose 1`" in text else None
    report = desk.lay(before).fix(unsafe_fixes=True, choose=choose)
    if "so there is no edit" in text:
        assert (report.status, rules(report), desk.text()) == ("unfixed", [name], before)
        desk.lay(after)
    else:
        assert (report.status, rules(report)) == ("fixable", [name])
    assert desk.text() == after
    ast.parse(after)

    again = desk.fix(unsafe_fixes=True)
    assert (again.status, again.findings, desk.text()) == ("healthy", (), after)
