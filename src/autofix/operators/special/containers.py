"""Turn a module's plain list or dict into the container that registers what it holds."""

from collections.abc import Iterator

import libcst as cst

from autofix.flow.case import Case
from autofix.flow.orphans import assignments, classes, registering
from autofix.flow.slice import Slice
from autofix.model.decision import Prediction
from autofix.model.reference import Place, Reference
from autofix.source import names
from autofix.source.code import Node
from autofix.source.edit import Edit

_SEQUENCES = cst.List | cst.Tuple | cst.ListComp
_MAPPINGS = cst.Dict | cst.DictComp


def registered(case: Case, part: Slice) -> Iterator[Edit]:
    hiding = part.orphans[0].hiding if part.orphans else None
    if hiding is None:
        return
    place = Place((), (hiding.classes[0], hiding.attribute, hiding.holds_layers))
    reference = Reference("the original, registering what the container holds", register=(place,))
    edit = Edit(case.code, f"keep them in an `nn.{registering(hiding)}`")
    edit.predicting(Prediction(reference, when="if they are to train"))
    for each in assignments(case, hiding):
        if each.value is None or len(names.targets(each)) > 1:
            return
        _wrap(edit, each.value, registering(hiding))
    for owner in classes(case, hiding):
        for call in case.code.find(owner, cst.Call):
            if names.dotted(call.func) == f"self.{hiding.attribute}.append" and call.args:
                _wrap_inner(edit, call.args[0].value)
    yield edit


def _wrap(edit: Edit, value: cst.BaseExpression, kind: str) -> None:
    code, name = edit.code, _spelling(edit, value, kind)
    start, end = code.span(value, brackets=True)
    if isinstance(value, cst.Call) and names.dotted(value.func) in ("list", "tuple"):
        edit.replace(value.func, name)
    elif isinstance(value, cst.List | cst.Dict) and not value.elements:
        edit.replace(value, f"{name}()")
    else:
        is_bare = isinstance(value, cst.Tuple) and not value.lpar
        opening, closing = ("([", "])") if is_bare else ("(", ")")
        edit.splice(value, start, start, name + opening)
        if isinstance(value, cst.ListComp):
            _wrap_inner(edit, value.elt)
        elif isinstance(value, cst.DictComp):
            _wrap_inner(edit, value.value)
        elif isinstance(value, cst.List | cst.Tuple | cst.Dict):
            for element in value.elements:
                _wrap_inner(edit, element.value)
        edit.splice(value, end, end, closing)


def _wrap_inner(edit: Edit, item: cst.BaseExpression) -> None:
    if isinstance(item, _SEQUENCES | _MAPPINGS):
        _wrap(edit, item, "ModuleDict" if isinstance(item, _MAPPINGS) else "ModuleList")


def _spelling(edit: Edit, near: Node, kind: str) -> str:
    """The class as this file's imports reach it."""
    code = edit.code
    found = {}
    for statement in code.body(code.source(near).module):
        if isinstance(statement, cst.Import | cst.ImportFrom):
            source = names.dotted(statement.module) if isinstance(statement, cst.ImportFrom) else ""
            for alias in () if isinstance(statement.names, cst.ImportStar) else statement.names:
                path = f"{source}.{alias.evaluated_name}".lstrip(".")
                found[path] = alias.evaluated_alias or alias.evaluated_name
    if f"torch.nn.{kind}" in found:
        return found[f"torch.nn.{kind}"]
    return f"{found.get('torch.nn') or edit.torch(near) + '.nn'}.{kind}"
