"""One run of one version of the source, and the questions that can be put to it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import libcst as cst

from autofix.flow.provenance import Provenance
from autofix.flow.reuse import Kind, Reuse
from autofix.model.reference import TOLERANT, Reference
from autofix.model.trace import Fault, Pass, Trace
from autofix.source import names
from autofix.source.code import Code

_N = TypeVar("_N", bound=cst.CSTNode)


@dataclass
class Case:
    trace: Trace
    code: Code
    #: Runs this version briefly under repaired semantics, to see past the fault.
    survey: Callable[[Reference], Trace]
    #: Runs it again up to the fault, recording the value of each expression.
    detail: Callable[[], Trace]

    @property
    def fault(self) -> Fault:
        return self.trace.fault or self.trace.hidden or Fault("", (), 0)

    @cached_property
    def reuse(self) -> Reuse:
        return Reuse(self.trace, self.fault)

    @cached_property
    def spoilt_by(self) -> Kind:
        """Why the failing pass met a spent graph. The run past the fault may show a later step."""
        reuse = self.reuse
        after_backward = isinstance(reuse.event, Pass) and reuse.event.call == "backward"
        if reuse.kind == "shared" and reuse.restart is not None and after_backward:
            if any(each.outdated for each in self.survey(TOLERANT).passes):
                return "hoisted"
        return reuse.kind

    @cached_property
    def provenance(self) -> Provenance:
        return Provenance(self.fault, self.detail(), self.code)

    def find(self, kind: type[_N], *words: str) -> list[_N]:
        """The nodes of a kind in the run's editable files that hold one of these words.

        Parsing is slow, so the other files are left alone.
        """
        modules = self.code.modules(self.trace.units, words)
        return [each for module in modules for each in self.code.find(module, kind)]

    def calls(self, wanted: Collection[str]) -> list[cst.Call]:
        """Every call, in those files, of a function or method with one of these names."""
        return [each for each in self.find(cst.Call, *wanted) if names.callee(each) in wanted]
