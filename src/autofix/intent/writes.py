"""Is a write in place meant to show through the tensor's other names?"""

from collections.abc import Iterator

import libcst as cst

from autofix.flow.case import Case
from autofix.model.decision import Effect, Evidence, EvidenceKind, Weight
from autofix.model.reference import COPY_ON_SAVE
from autofix.model.trace import Operation
from autofix.source import names, writes
from autofix.source.code import Node, Statement

CANNOT_BE_MEANT = EvidenceKind("values that the source keeps apart are one tensor", Weight.DECIDES)
UNSHOWN = EvidenceKind("the write cannot run as it stands", Weight.DOUBT)
IN_FORWARD = EvidenceKind("the write to a leaf is part of a forward pass", Weight.DECIDES)
SETS_UP = EvidenceKind("the write to a leaf is made once, from plain data", Weight.HINT)
INCIDENTAL = EvidenceKind("a function writes to a tensor that it did not slice", Weight.DOUBT)
_VIEWS = frozenset(
    """view view_as reshape flatten unflatten narrow select diagonal t transpose permute movedim
    squeeze unsqueeze expand chunk split unbind detach get getattr""".split()
)


def weigh(case: Case, write: Operation) -> Iterator[Evidence]:
    code, node = case.code, case.code.innermost(write.stack)
    target = writes.written(code, node) if node else None
    name = names.dotted(names.unindexed(target)) if target else ""
    if node is None or not name.isidentifier() or writes.caller_sees(code, node):
        return
    is_slice = isinstance(target, cst.Subscript)
    if not is_slice and _fills_a_list(case, node, name):
        yield Evidence(
            CANNOT_BE_MEANT, Effect.NEW_TENSOR, "every item of the list would be the same tensor"
        )
    elif _has_a_twin(case, code.statement(node), name):
        yield Evidence(
            CANNOT_BE_MEANT, Effect.NEW_TENSOR, "the old and the new value are used side by side"
        )
    elif _lands_in_data(case, write, name):
        yield Evidence(
            CANNOT_BE_MEANT, Effect.NEW_TENSOR, "each step would change the caller's data"
        )
    elif not write.setting and _may_be_accidental(case, node, name, is_slice):
        yield Evidence(
            INCIDENTAL, Effect.NEW_TENSOR, "nothing asks for the tensor's other names to change"
        )


def _fills_a_list(case: Case, node: Node, name: str) -> bool:
    """Whether each turn of a loop writes to one tensor, and appends it."""
    code = case.code
    for loop in code.loops(node)[:1]:
        anew = any(name in names.writes(code, each) for each in code.find(loop, cst.Assign))
        kept = (c for c in code.find(loop, cst.Call) if names.callee(c) == "append" and c.args)
        return not anew and any(names.dotted(each.args[0].value) == name for each in kept)
    return False


def _has_a_twin(case: Case, write: Statement, name: str) -> bool:
    """Whether the function gives the tensor a second name, and reads both after the write."""
    code = case.code
    every = code.statements(code.scope(write))
    after = [each for each in every if code.start(each) > code.start(write)]
    after += [each for loop in code.loops(write)[:1] for each in code.statements(loop)]
    for naming in (each for each in every if code.start(each) <= code.start(write)):
        value = names.value_of(naming) if isinstance(naming, cst.Assign) else None
        source = name if naming is write and isinstance(value, cst.Call) else names.dotted(value)
        pair = {source, *map(names.dotted, names.targets(naming))}
        if len(pair) == 2 and name in pair and all(map(str.isidentifier, pair)):
            since = [e for e in every if code.start(naming) < code.start(e) < code.start(write)]
            read: set[str] = set()
            for each in (*since, *after):
                read |= names.reads(code, each) if each in after else set()
                if pair <= read:
                    return True
                rebound = names.targets(each) if isinstance(each, cst.Assign) else []
                if pair & set(map(names.dotted, rebound)):
                    break
    return False


def _lands_in_data(case: Case, write: Operation, name: str) -> bool:
    """Whether a function writes through a slice of its input, which a later step trips over."""
    code, node = case.code, case.code.along(write.stack)[0]
    values = [names.value_of(each) for each in names.definitions(code, name, node)[:1]]
    sliced = (names.dotted(names.unindexed(v)) for v in values if isinstance(v, cst.Subscript))
    if set(sliced).isdisjoint(names.parameters(code.scope(node))):
        return False
    later = case.survey(COPY_ON_SAVE)
    if later.fault is None:
        return later.ended == "crashed"
    return any(each.passes and each.stack == write.stack for each in later.fault.nodes)


def _may_be_accidental(case: Case, node: Node, name: str, is_slice: bool) -> bool:
    """Whether nothing says that another name for the written tensor is meant to see the write."""
    code, scope = case.code, case.code.scope(node)
    if not isinstance(scope, cst.FunctionDef):
        return False
    earlier = names.definitions(code, name, node)
    for value in (each.value for each in earlier if isinstance(each, cst.Assign)):
        is_part = isinstance(value, cst.Subscript | cst.Attribute | cst.Tuple)
        if is_slice:  # a function fills a tensor of its own on purpose
            return names.dotted(value) in names.parameters(scope)
        return not is_part and names.callee(value) not in _VIEWS
    return name in names.parameters(scope) and any(r.value for r in code.find(scope, cst.Return))
