"""Respell an expression without its conversions to constants, numbers and arrays."""

import libcst as cst

from autofix.model.trace import Cut
from autofix.source import names, scopes
from autofix.source.code import Node, Statement
from autofix.source.edit import Edit

_CONVERTS = frozenset({"detach", "numpy", "item", "tolist"})
_NUMERIC = frozenset({"numpy", "math"})
_CONSTRUCTS = "tensor as_tensor from_numpy Variable Tensor FloatTensor DoubleTensor".split()
_LISTS = cst.List | cst.Tuple
#: NumPy and math functions that torch has under the same name and meaning.
_SAME_IN_TORCH = """exp log log2 log10 log1p expm1 sqrt square abs sin cos tan tanh sinh cosh mean
    arctan arctan2 sum clip maximum minimum where diff cumsum matmul stack concatenate""".split()


def unconverted(edit: Edit, value: Node, cuts: list[Cut]) -> str:
    code, statement = edit.code, edit.code.statement(value)
    guilty = {n for cut in cuts for n in code.along(cut.stack)[:1] if code.contains(statement, n)}
    return _Unconverter(edit, guilty, cuts).text(value)


def unconvert(edit: Edit, statement: Statement, cuts: list[Cut]) -> None:
    code, value = edit.code, names.value_of(statement)
    if value is None:
        edit.void()
    elif (text := unconverted(edit, value, cuts)) != code.text(value):
        if isinstance(statement, cst.Assign) and text == code.text(statement.targets[0].target):
            edit.delete(statement)
        else:
            edit.replace(value, text if not isinstance(value, cst.Call) else _bare(text))


def _bare(text: str) -> str:
    """A statement's whole value needs no brackets, unless they let it span lines."""
    if "\n" in text or not text.startswith("("):
        return text
    value = cst.parse_expression(text)
    needs_them = not value.lpar or isinstance(value, cst.Tuple | cst.GeneratorExp)
    return text if needs_them else text[1:-1]


def keep_data_in_torch(edit: Edit, statement: Statement) -> None:
    """`x = y.numpy()` for data that are about to meet a value which is a tensor again."""
    value = names.value_of(statement)
    owner = names.receiver(value) if names.callee(value) == "numpy" else None
    if isinstance(statement, cst.Assign) and owner is not None:
        text = edit.code.text((names.callee(owner) == "cpu" and names.receiver(owner)) or owner)
        same = text == edit.code.text(statement.targets[0].target)
        edit.delete(statement) if same else edit.replace(statement.value, text)


class _Unconverter:
    def __init__(self, edit: Edit, guilty: set[Node], cuts: list[Cut]) -> None:
        self.edit, self.code, self.guilty = edit, edit.code, guilty
        self.from_numpy = any(cut.kind == "escape" for cut in cuts)
        self.given = {edit.code.innermost(cut.stack): cut.given for cut in cuts}

    def text(self, node: Node) -> str:
        return self._own(node) or self._children(node)

    def _children(self, node: Node) -> str:
        code, (start, end) = self.code, self.code.span(node)
        source, pieces = code.source(node).text, []
        for child in code.walk(node)[1:]:
            if isinstance(child, cst.Call | cst.Attribute) and code.start(child) >= start:
                if own := self._own(child):
                    pieces += [source[start : code.start(child)], own]
                    start = code.span(child)[1]
        return "".join(pieces) + source[start:end]

    def _operand(self, node: Node) -> str:
        is_atom = isinstance(node, cst.Name | cst.Attribute | cst.Call | cst.Subscript)
        return self.text(node) if is_atom else f"({self.text(node)})"

    def _own(self, node: Node) -> str:
        is_guilty = any(cut is node or isinstance(cut, Statement) for cut in self.guilty)
        if isinstance(node, cst.Attribute) and node.attr.value == "data" and is_guilty:
            return self._operand(node.value)
        if not isinstance(node, cst.Call):
            return ""
        name, owner = names.callee(node), names.receiver(node)
        if name in _CONVERTS and owner is not None and is_guilty:
            moved = name == "numpy" and names.callee(owner) == "cpu"
            return self._operand((names.receiver(owner) or owner) if moved else owner)
        if name == "float" and owner is None and node.args and is_guilty:
            return self._operand(node.args[0].value)
        if name in _CONSTRUCTS and node.args and is_guilty:
            return self._constructed(node)
        return self._in_torch(node, name, owner) if self.from_numpy and owner else ""

    def _in_torch(self, call: cst.Call, name: str, owner: Node) -> str:
        """A call of NumPy's or math's, on what is now a tensor."""
        given = [argument.value for argument in call.args]
        if name in ("copy", "astype") and self.code.find(owner, cst.Call):
            cast = f".to({self.edit.torch(call)}.{names.last_name(given[0])})" if given else ""
            return self._operand(owner) + cast
        if scopes.package(self.code, owner) not in _NUMERIC or not self._holds_tensor(call):
            return ""
        if name in ("sum", "mean") and len(given) <= 2 and self._is_list(given[0]):
            items, axis = self.text(given[0]), "".join(map(self.text, given[1:]))
            if name == "sum" and not axis:
                return f"sum({items})"
            return f"{self.edit.torch(call)}.stack({items}).{name}({axis})"
        if name in _SAME_IN_TORCH:
            return self.edit.torch(call) + self._children(call)[len(names.dotted(owner)) :]
        return self._constructed(call) if name in ("array", "asarray") else ""

    def _is_list(self, value: Node) -> bool:
        return isinstance(self._definition(value), _LISTS | cst.ListComp)

    def _definition(self, value: Node) -> Node | None:
        """What a variable was last assigned; any other expression as it is."""
        starts = names.definitions(self.code, names.dotted(value), value)[:1]
        return names.value_of(starts[0]) if starts else value

    def _holds_tensor(self, call: cst.Call) -> bool:
        read = (use for argument in call.args for use in names.uses(self.code, argument))
        return any(scopes.package(self.code, use) not in _NUMERIC for use in read)

    def _constructed(self, call: cst.Call) -> str:
        code, given = self.code, call.args[0].value
        cast = ".float()" if names.callee(call) == "FloatTensor" else ""
        if dtype := names.keyword(call, "dtype"):
            cast = f".to({code.text(dtype.value)})"
        layout = self.given.get(call) or self.given.get(code.statement(call))
        is_a_tensor_again = names.callee(self._definition(given)) in _CONVERTS
        if is_a_tensor_again or (not layout and not self._is_list(given)):
            return self._operand(given) + cast
        torch = self.edit.torch(call)
        if isinstance(given, _LISTS) and (layout != "mixed" or code.find(given, cst.BaseNumber)):
            parts = (element.value for element in code.find(given, cst.Element))
            computed = (part for part in parts if not isinstance(part, _LISTS | cst.BaseNumber))
            neighbour = min(computed, key=lambda part: len(code.text(part)), default=None)
            return self._stacked(given, torch, neighbour) + cast
        if layout in ("mixed", "nested"):
            device = names.keyword(call, "device")
            placed = f", device={code.text(device.value)}" if device else ""
            item = f"as_tensor(t{placed})" if layout == "mixed" else "stack(t)"
            return f"{torch}.stack([{torch}.{item} for t in {self.text(given)}]){cast}"
        return f"{torch}.stack({self.text(given)}){cast}"

    def _stacked(self, node: Node, torch: str, beside: Node | None) -> str:
        if isinstance(node, cst.List | cst.Tuple):
            if not any(
                isinstance(element.value, _LISTS | cst.BaseNumber) for element in node.elements
            ):
                items = self.text(node) if isinstance(node, cst.List) else f"({self.text(node)})"
                return f"{torch}.stack({items})"
            rows = (self._stacked(element.value, torch, beside) for element in node.elements)
            return f"{torch}.stack([{', '.join(rows)}])"
        if isinstance(node, cst.BaseNumber) and beside is not None:
            # On its neighbour's device and of its type: `stack` refuses a mix.
            return f"{torch}.full_like({self.text(beside)}, {self.code.text(node)})"
        return self.text(node)
