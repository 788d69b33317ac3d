"""Make a custom Function keep autograd's contract."""

from collections.abc import Iterator

from autofix.flow.case import Case
from autofix.flow.functions import FunctionClass
from autofix.flow.slice import Slice
from autofix.operators.special import aligning, inlining, modernising
from autofix.source.edit import Edit

_BY_PROBLEM = {
    "own-output": (inlining.plain, "let autograd differentiate the forward"),
    "gradients": (aligning.aligned, "return each gradient in its input's place"),
    "instance": (modernising.static, "make it a static Function"),
    "view": (modernising.dirty, "mark the overwritten input"),
    "forward": (modernising.attributes, "keep what is not a tensor on `ctx`"),
    "backward": (modernising.unpacked, "unpack what backward is given"),
}


def by_contract(case: Case, part: Slice) -> Iterator[Edit]:
    facts = case.fault.function
    if facts is not None and (function := FunctionClass.find(case, facts)):
        edits, title = _BY_PROBLEM[facts.problem]
        yield from (edit.named(title) for edit in edits(function))
