"""Put an edited unit in the place of the one that a parked process has been running."""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import inspect
import traceback
from types import CellType, CodeType, FunctionType
from typing import Any

from ..system import code_map, compiling
from .activations import Activation
from .comparing import CannotResume, Comparison, Rest
from .points import ACTIVATIONS, RUN, Point, own_nodes
from .units import Key, by_key, codes_in, key_of


class Edit:
    """Made in the parked process, which it leaves as it is. `apply` is for the resumed one."""

    def __init__(
        self, comparison: Comparison, functions: list[FunctionType], activations: list[Activation]
    ) -> None:
        """`functions` and `activations` are those of the unit that are alive."""
        self.comparison = comparison
        self._functions, self._activations = functions, activations
        self._old = comparison.unit.code
        self._flags = self._old.co_flags & __future__.annotations.compiler_flag
        self._plain = by_key(self._compile(comparison.new))
        self._rests: dict[Point, CodeType] = {}
        self._namespace = self._find_namespace() if comparison.additions else {}
        for function in functions:
            new = self._counterpart(function.__code__, self._plain)
            if new is not None and new.co_freevars != function.__code__.co_freevars:
                raise CannotResume(f"`{new.co_name}` would need other variables than it was given")
            if new is not None and key_of(function.__code__) in comparison.have_run:
                _require_same_meaning(function.__code__, new)
        for activation in activations:
            if activation.cells is not None:
                self._require_same_scopes(activation.code, activation.cells)

    def apply(self) -> None:
        """Call once the trial's own rewrites are in force."""
        for code in codes_in(self._old):
            code_map.note_moves(code, self.comparison.moves)
        compiling.apply_rewrites(self.comparison.new, self._old.co_filename)
        codes = by_key(self._compile(self.comparison.new))
        for function in self._functions:
            function.__code__ = self._counterpart(function.__code__, codes) or function.__code__
        if self.comparison.additions:
            exec(self._compile(ast.Module(self.comparison.additions, [])), self._namespace)
        for activation in self._activations:
            activation.run_rest = self._run_rest
        # They would keep their variables alive, and with those old graphs.
        self._functions, self._activations = [], []

    def _counterpart(self, old: CodeType, codes: dict[Key, CodeType]) -> CodeType | None:
        return codes.get(self.comparison.functions.get(key_of(old), ("", 0)))

    def _require_same_scopes(self, old: CodeType, cells: dict[str, CellType]) -> None:
        new = self._counterpart(old, self._plain)
        if new is None:
            raise CannotResume(f"`{old.co_name}` is running, and was not found in the edited file")
        _require_same_meaning(old, new)
        if names := set(new.co_freevars) - cells.keys():
            raise CannotResume(f"the edit changes the scope of `{min(names)}`")

    def _find_namespace(self) -> dict[str, Any]:
        for activation in self._activations:
            return activation.globals
        for function in self._functions:
            return function.__globals__
        raise CannotResume(f"nothing that {self._old.co_filename} defines is in use")

    def _run_rest(self, activation: Activation, point: Point) -> Any:
        """Returns the activation, or else the value of a `return` statement."""
        rest = self.comparison.rests[point]
        if rest.start == len(rest.block):
            return activation
        if point not in self._rests:
            make = self._script_rest if activation.cells is None else self._function_rest
            self._rests[point] = make(rest, activation)
        code = self._rests[point]
        if activation.cells is None:
            exec(code, activation.globals)
            return activation
        cells = (
            CellType(activation) if name == RUN else activation.cells.setdefault(name, CellType())
            for name in code.co_freevars
        )
        try:
            return FunctionType(code, activation.globals, closure=tuple(cells))()
        except NameError as error:
            raise _as_in_the_whole_function(error, code) from None

    def _script_rest(self, rest: Rest, activation: Activation) -> CodeType:
        body = _once(rest.block[rest.start :], f"{ACTIVATIONS}.of_module({activation.unit})")
        code = self._compile(ast.Module(body, []))
        code_map.note_continuation(code)
        return code

    def _function_rest(self, rest: Rest, activation: Activation) -> CodeType:
        """A function whose variables are all free, so that it can be given the old call's cells."""
        function = rest.scope.function
        assert function is not None
        plain = self._plain[key_of(function)]
        shared = sorted(_variables(plain) - {"__class__"} | {RUN})
        declared = [node for node in own_nodes(function) if isinstance(node, ast.Global)]
        first = rest.block[rest.start]
        scaffold = (
            f"class {rest.scope.owner or '_'}:\n"
            f" def outer({', '.join(shared)}):\n"
            f"  def rest():\n"
            f"   nonlocal {', '.join(shared)}\n"
            f"   return {RUN}"
        )
        tree: Any = ast.Module(compiling.statements(scaffold, first), [])
        body = [_WithoutDeclarations().visit(copy.deepcopy(s)) for s in rest.block[rest.start :]]
        _spell_out_super(body, function)
        tree.body[0].body[0].body[0].body[1:1] = [*declared, *_once(body, RUN)]
        code = list(codes_in(self._compile(tree)))[3].replace(co_name=function.name)
        code_map.note_continuation(code)
        code_map.note_original(code, plain)
        return code

    def _compile(self, tree: ast.Module) -> CodeType:
        flags = self._flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        code: CodeType = compiling.plain(tree, self._old.co_filename, "exec", flags, True)
        return code


def _require_same_meaning(old: CodeType, new: CodeType) -> None:
    """An assignment or a `yield` that is added late in a function changes it from the start."""
    was = code_map.original(old)
    became_local = (_variables(new) - _variables(was)) & _globals_used(was)
    became_global = (_variables(was) - _variables(new)) & _globals_used(new)
    if names := became_local | became_global:
        raise CannotResume(f"the edit changes the scope of `{min(names)}`")
    if (was.co_flags ^ new.co_flags) & inspect.CO_GENERATOR:
        raise CannotResume(f"the edit changes whether `{was.co_name}` is a generator")


def _once(body: list[ast.stmt], run: str) -> list[ast.stmt]:
    """In a loop of its own, as it may hold a `break` or a `continue`."""
    loop: Any = compiling.statements(f"while {run}.once(): {run}.falls_through(); break", body[0])[
        0
    ]
    loop.body[:0] = body
    return [loop]


def _as_in_the_whole_function(error: NameError, rest: CodeType) -> NameError:
    """Python words the error differently for a local variable, and the rest's are all free."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    whole, name = code_map.original(rest), getattr(error, "name", None)
    if frame.f_code is rest and name in (*whole.co_varnames, *whole.co_cellvars):
        try:
            exec(f"def whole(): {name} = {name}\nwhole()", {})
        except UnboundLocalError as local:
            return local.with_traceback(error.__traceback__)
    return error


def _spell_out_super(body: list[ast.stmt], function: Any) -> None:
    """`super()` takes its frame's first argument, and the rest of a call has none."""
    parameters = [*function.args.posonlyargs, *function.args.args]
    for node in own_nodes(ast.Module(body, [])):
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "super" and not node.args:
            names = ("__class__", *(parameter.arg for parameter in parameters[:1]))
            node.args = [ast.copy_location(ast.Name(name, ast.Load()), node) for name in names]


def _variables(code: CodeType) -> set[str]:
    names = (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
    return {name for name in names if name.isidentifier()}


def _globals_used(code: CodeType) -> set[str]:
    steps = (step for inner in codes_in(code) for step in dis.get_instructions(inner))
    return {step.argval for step in steps if step.opname.endswith("_GLOBAL")}


class _WithoutDeclarations(ast.NodeTransformer):
    """A free variable can be neither annotated nor declared again."""

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.expr)):
            return node
        if isinstance(node, ast.AnnAssign) and node.value is not None:
            return ast.copy_location(ast.Assign([node.target], node.value), node)
        if isinstance(node, (ast.AnnAssign, ast.Global, ast.Nonlocal)):
            return ast.copy_location(ast.Pass(), node)
        return self.generic_visit(node)
