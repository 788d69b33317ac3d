"""What a name stands for, by libcst's providers. They get no more of a file than they need."""

from functools import lru_cache

import libcst as cst
from libcst.metadata import MetadataWrapper, ScopeProvider

from autofix.source.code import Code, Node, Scope


@lru_cache(maxsize=4096)
def variables(scope: Scope) -> frozenset[str]:
    """The parameters of a function, and the names that it or a module assigns for itself."""
    if isinstance(scope, cst.FunctionDef):
        body, inside = [scope], scope.body
    else:
        definitions = cst.FunctionDef | cst.ClassDef
        marker = cst.SimpleStatementLine([cst.Pass()])
        rest = [statement for statement in scope.body if not isinstance(statement, definitions)]
        body = [marker, *rest]  # type: ignore[list-item]
        inside = marker  # type: ignore[assignment]
    found = MetadataWrapper(cst.Module(body), unsafe_skip_copy=True).resolve(ScopeProvider)[inside]
    return frozenset(
        assignment.name
        for assignment in (found.assignments if found else ())
        if isinstance(getattr(assignment, "node", None), cst.Name | cst.Param)
    )


def package(code: Code, node: Node | None) -> str:
    """The imported package that an expression comes from: "torch" for `F.relu`; else ""."""
    while isinstance(node, cst.Attribute):
        node = node.value
    if not isinstance(node, cst.Name) or node.value in variables(code.scope(node)):
        return ""
    return _imported(code.source(node).imports, node.value)


@lru_cache(maxsize=4096)
def _imported(imports: tuple[cst.Import | cst.ImportFrom, ...], name: str) -> str:
    module = cst.Module([cst.SimpleStatementLine([imported]) for imported in imports])
    scope = MetadataWrapper(module, unsafe_skip_copy=True).resolve(ScopeProvider)[module]
    found = scope.get_qualified_names_for(name) if scope else ()
    imported = (each.name for each in found if each.source.name == "IMPORT")
    return min(imported, default="").partition(".")[0]
