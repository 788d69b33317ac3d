"""Find the statements in which a patch does nothing but rename a variable throughout its file."""

import ast
import re

from autofix.source import changes
from autofix.source.changes import Changes
from autofix.source.project import Project

_QUOTED = re.compile(r"(?<=id=')\w+|(?<=arg=')\w+|(?<=attr=')\w+|(?<=Def )\w+")


def left_out(before: Project, after: Project) -> Changes:
    """The patch's changes without those."""
    changed = changes.between(before, after)
    added, removed = list(changed.added), list(changed.removed)
    for unit in {statement.unit for statement in removed}:
        (old_bound, old_used), (new_bound, new_used) = (_names(p, unit) for p in (before, after))
        gone, fresh, renamed = old_bound - new_used, new_bound - old_used, dict[str, str]()
        for old in [statement for statement in removed if statement.unit == unit]:
            for new in (s for s in added if s.unit == unit and _shape(s.code) == _shape(old.code)):
                words = zip(_QUOTED.findall(old.code), _QUOTED.findall(new.code), strict=True)
                pairs = [(a, b) for a, b in words if a != b]
                if pairs and all(
                    a in gone and b in fresh and renamed.setdefault(a, b) == b for a, b in pairs
                ):
                    added.remove(new)
                    removed.remove(old)
                    break
    return Changes(added, removed)


def _shape(code: str) -> str:
    return _QUOTED.sub("", code)


def _names(project: Project, unit: str) -> tuple[set[str], set[str]]:
    """Those that a file binds, and all that it uses."""
    bound, statements = set(), changes.statements(project, unit)
    for statement in statements:
        bound.add(getattr(statement.node, "name", ""))
        for node in statement.parts:
            if isinstance(node, ast.arg):
                bound.add(node.arg)
            elif isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
                bound.add(node.id if isinstance(node, ast.Name) else node.attr)
    return bound, {word for statement in statements for word in _QUOTED.findall(statement.code)}
