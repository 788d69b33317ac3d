"""The class of a custom autograd Function, in the source."""

import libcst as cst

from autofix.flow.case import Case
from autofix.model.trace import CustomFunction
from autofix.source import names


class FunctionClass:
    def __init__(self, case: Case, facts: CustomFunction, definition: cst.ClassDef) -> None:
        self.case, self.code, self.facts = case, case.code, facts
        self.definition = definition
        methods = (each for each in self.code.body(definition) if isinstance(each, cst.FunctionDef))
        self.methods = {each.name.value: each for each in methods}
        self.forward, self.backward = self.methods["forward"], self.methods.get("backward")
        self.ctx, *self.inputs = names.parameters(self.forward)
        if "setup_context" in self.methods:
            self.inputs.insert(0, self.ctx)

    @classmethod
    def find(cls, case: Case, facts: CustomFunction) -> "FunctionClass | None":
        for module in case.code.modules([facts.unit]):
            for each in case.code.find(module, cst.ClassDef):
                methods = [names.dotted(getattr(e, "name", None)) for e in case.code.body(each)]
                if each.name.value == facts.name and "forward" in methods:
                    return cls(case, facts, each)
        return None

    def returns(self) -> list[cst.Return]:
        body = self.code.statements(self.backward) if self.backward else []
        return [each for each in body if isinstance(each, cst.Return) and each.value is not None]

    def saves(self) -> list[cst.Call]:
        calls = self.code.find(self.definition, cst.Call)
        return [each for each in calls if names.callee(each) == "save_for_backward"]

    def unpacks(self) -> list[cst.Assign]:
        found = self.code.find(self.backward, cst.Assign) if self.backward else []
        return [each for each in found if ".saved_" in names.dotted(each.value)]
