"""How the operators spell a detached value, and a write that is made out of place."""

import libcst as cst

from autofix.source import names, writes
from autofix.source.code import Node
from autofix.source.edit import Edit

_FRESH = {"zero_": "zeros_like", "fill_": "full_like"}
#: These have no twin without the underscore.
_ONLY_IN_PLACE = """normal_ uniform_ random_ exponential_ bernoulli_ fill_diagonal_ resize_ set_
    resize_as_ cauchy_ geometric_ log_normal_""".split()


def detached(path: str, form: str, level: int = 0) -> str | None:
    """An expression for the same nest of tensors without graphs. `form` is a Holder's."""
    outer, _, inner = form.partition(" ")
    if outer in ("tensor", "detachable"):
        return f"{path}.detach()"
    if outer == "mixed":
        kind, _, forms = inner.partition(" ")
        items = {f"{path}[{index}]": own for index, own in enumerate(forms.split("|"))}
        parts = [detached(item, own, level) or item for item, own in items.items()]
        return ("[{}]" if kind == "list" else "({})").format(", ".join(parts))
    if outer == "optional":
        value = detached(path, inner, level)
        return value and f"None if {path} is None else {value}"
    item = next(name for name in ("t", "u", "v", "w", "x")[level:] if name != path)
    value = detached(item, inner, level + 1) if inner else None
    if value is None:
        return None
    each = f"{value} for {item} in {path}"
    spelled = {
        "tuple": f"tuple({each})",
        "list": f"[{each}]",
        "dict": f"{{k: {value} for k, {item} in {path}.items()}}",
        "deque": f"type({path})(({each}), {path}.maxlen)",
    }
    return spelled.get(outer, f"type({path})(*({each}))")


def detach_value(edit: Edit, value: cst.BaseExpression, form: str) -> Edit:
    """Detach an expression whose value nests as `form`."""
    if form == "tensor":
        return edit.suffix(value, ".detach()")
    text = detached(edit.operand(value), form)
    is_repeated = text is None or form.startswith("mixed") or "type(" in text
    is_safe = names.dotted(value) or not is_repeated
    return edit.replace(value, text) if text and is_safe else edit.void()


def out_of_place(edit: Edit, node: Node) -> Edit:
    """Make the write at a node produce a new tensor, bound to the same name."""
    code, statement = edit.code, edit.code.statement(node)
    call = writes.writing_call(code, node)
    if isinstance(statement, cst.AugAssign) and (node is statement or call is None):
        return _spell_out(edit, statement)
    if call is None:
        return edit.void()
    while names.is_in_place(names.callee(outer := code.parent(code.parent(call) or call))):
        call = outer  # type: ignore[assignment]
    target = writes.target(code, call)
    bare = isinstance(statement, cst.Expr) and statement.value is call
    if bare and target is not None and isinstance(target, cst.Name | cst.Attribute | cst.Subscript):
        edit.splice(call, code.start(call), code.start(call), f"{code.text(target)} = ")
    elif bare:
        return edit.void()
    return _pure_call(edit, call)


def _spell_out(edit: Edit, statement: cst.AugAssign) -> Edit:
    code, value = edit.code, statement.value
    symbol = code.text(statement.operator).strip()[:-1]
    target = code.text(statement.target)
    products = cst.Multiply | cst.Divide | cst.MatrixMultiply | cst.Power
    tighter = symbol in "+-" and isinstance(getattr(value, "operator", None), products)
    right = code.text(value, brackets=True) if tighter else edit.operand(value)
    return edit.replace(statement, f"{target} = {target} {symbol} {right}")


def _pure_call(edit: Edit, call: cst.Call) -> Edit:
    code, method, owner = edit.code, names.callee(call), names.receiver(call)
    if argument := names.keyword(call, "inplace") or names.keyword(call, "out"):
        return edit.drop_argument(call, argument)
    if owner is not None and not writes.is_function(code, owner):
        arguments = [code.text(owner), *(code.text(a.value, brackets=True) for a in call.args)]
        if method in _FRESH:
            maker = f"{edit.torch(call)}.{_FRESH[method]}"
            return edit.replace(call, f"{maker}({', '.join(arguments)})")
        if method == "copy_":
            return edit.replace(call, f"{edit.operand(call.args[0].value)}.clone()")
        if method in _ONLY_IN_PLACE:
            return edit.suffix(owner, ".clone()")
    name = call.func.attr if isinstance(call.func, cst.Attribute) else call.func
    edit.replace(name, method[:-1])
    if isinstance(owner, cst.Call) and writes.target(code, owner):
        _pure_call(edit, owner)
    return edit


def clone_first(edit: Edit, node: Node) -> Edit:
    """Rebind the written variable to a copy just before the write."""
    if (target := writes.written(edit.code, node)) is None:
        return edit.void()
    path = edit.code.text(names.unindexed(target))
    return edit.before(edit.code.statement(node), [f"{path} = {path}.clone()"])
