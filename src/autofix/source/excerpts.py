"""Choose the source that a reader needs in order to mend a report's faults."""

import ast
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from autofix.errors import UsageError
from autofix.model.report import Excerpt, Report
from autofix.source.files import lines
from autofix.source.project import Project

#: In characters: a file that is shown whole, and all that is shown beside the faults' own files.
_SMALL_FILE, _ROOM_FOR_OTHERS = 20_000, 30_000
#: In lines: the longest class or function that is shown whole, and what is shown of a longer one.
_LONGEST_BLOCK, _AROUND = 200, 40
_MOST_LINES_OF_DEFINITIONS = 300


def with_excerpts(report: Report, project: Project) -> Report:
    """The files of every location; then, as room allows, the entry and the modules they import."""
    marked: dict[str, list[int]] = {}
    for finding in report.findings:
        for location in (finding.cause, *finding.related):
            marked.setdefault(project.unit_of(location), []).append(location.line)
    excerpts = [excerpt for unit in marked for excerpt in _excerpts(project, unit, marked[unit])]
    room = _ROOM_FOR_OTHERS
    for unit in _neighbours(project, list(marked), report.run.command):
        for excerpt in _excerpts(project, unit, []):
            if len(excerpt.text) <= room:
                excerpts.append(excerpt)
                room -= len(excerpt.text)
    files = list(dict.fromkeys(excerpt.path for excerpt in excerpts))
    excerpts.sort(key=lambda excerpt: (files.index(excerpt.path), excerpt.cell or 0, excerpt.line))
    return replace(report, excerpts=tuple(excerpts))


def _neighbours(project: Project, marked: list[str], command: tuple[str, ...]) -> list[str]:
    notebooks = [Path(unit.rpartition("#")[0]) for unit in marked if ".ipynb#" in unit]
    entries = [Path(word) for word in command if word.endswith((".py", ".ipynb"))]
    units = list(marked)
    # Only the first is the script: a later one is its argument, such as a file of settings.
    for path in [*notebooks, *entries[:1]]:
        with suppress(UsageError):
            units += project.units(path)
    imported = [
        str(path)
        for unit in dict.fromkeys(units)
        if project.editable(unit)
        for path in _imported(_statements(project, unit), Path(unit).parent, project.root)
        # A module without torch is settings or plumbing, and may hold a password.
        if project.editable(str(path)) and "torch" in project.text(str(path))
    ]
    return [unit for unit in dict.fromkeys([*units, *imported]) if unit not in marked]


def _imported(body: list[ast.stmt], folder: Path, root: Path) -> Iterator[Path]:
    for statement in body:
        if isinstance(statement, ast.Import):
            names = [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            package = statement.module or ""
            names = [package, *(f"{package}.{alias.name}" for alias in statement.names)]
        else:
            continue
        for name in names:
            relative = name.strip(".").replace(".", "/") + ".py"
            found = (base / relative for base in (folder, root))
            yield from (path.resolve() for path in found if os.path.isfile(path))


def _excerpts(project: Project, unit: str, marked: list[int]) -> Iterator[Excerpt]:
    try:
        text = project.text(unit)
    except UsageError:  # Code with no readable source.
        return
    rows, editable = lines.split(text), project.editable(unit)
    if editable and len(text) <= _SMALL_FILE:
        shown = set(range(1, len(rows) + 1))
    else:
        body = _statements(project, unit)
        shown = {number for line in marked for number in _enclosing(body, line)}
        if editable:
            shown |= _definitions(body, shown)
    place = project.locate(unit, 1)
    for first, last in _runs(shown, rows):
        if code := "".join(rows[first - 1 : last]).rstrip():
            yield Excerpt(
                path=place.path,
                cell=place.cell,
                line=first,
                text=code,
                whole=(first, last) == (1, len(rows)),
                editable=editable,
            )


def _statements(project: Project, unit: str) -> list[ast.stmt]:
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(project.parseable(unit)).body
        except (SyntaxError, ValueError, RecursionError, UsageError):
            return []


def _enclosing(body: list[ast.stmt], line: int) -> Iterable[int]:
    """The largest block round a line that is not too long, under the headers of those round it."""
    block = next((statement for statement in body if line in _span(statement)), None)
    if block and len(_span(block)) <= _LONGEST_BLOCK:
        return _span(block)
    if isinstance(block, ast.ClassDef):
        made = [inner for inner in block.body if getattr(inner, "name", "") == "__init__"]
        return [
            block.lineno,
            *(n for each in made for n in _span(each)),
            *_enclosing(block.body, line),
        ]
    return [*([block.lineno] if block else []), *range(line - _AROUND, line + _AROUND + 1)]


def _definitions(body: list[ast.stmt], shown: set[int]) -> set[int]:
    """The top-level statements that make the names which the shown lines use, and so on."""
    added: set[int] = set()
    pending = [statement for statement in body if shown.intersection(_span(statement))]
    for user in pending:
        visible = shown | added
        used = {n.id for n in ast.walk(user) if isinstance(n, ast.Name) and n.lineno in visible}
        for statement in body:
            fits = len(added) + len(_span(statement)) <= _MOST_LINES_OF_DEFINITIONS
            if fits and statement not in pending and used.intersection(_names_bound(statement)):
                added.update(_span(statement))
                pending.append(statement)
    return added


def _names_bound(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return [(alias.asname or alias.name).partition(".")[0] for alias in statement.names]
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return [statement.name]
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]


def _span(statement: ast.stmt) -> range:
    first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
    return range(first, (statement.end_lineno or first) + 1)


def _runs(shown: set[int], rows: list[str]) -> list[tuple[int, int]]:
    """The first and last line of each stretch. Blank lines do not part two stretches."""
    runs: list[tuple[int, int]] = []
    for number in sorted(shown.intersection(range(1, len(rows) + 1))):
        if runs and not "".join(rows[runs[-1][1] : number - 1]).strip():
            runs[-1] = (runs[-1][0], number)
        else:
            runs.append((number, number))
    return runs
