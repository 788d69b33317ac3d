"""Recognise a training script from its source, without running it."""

import ast
import json
import re
import warnings
from collections.abc import Container
from pathlib import PurePosixPath

from autofix_service.json_size import has_more_values

# A stranger's files are parsed here, outside the sandbox, and a syntax tree can take several
# hundred times the room of its source.
_LARGEST_CODE = 256 * 2**10
_LARGEST_NOTEBOOK = 20 * 2**20
_MOST_NOTEBOOK_VALUES = 500_000

_NOT_A_SCRIPT = re.compile(r"test_.*|.*_test|conftest|setup|__init__")
_TRAINING_NAME = re.compile(r"(pre_?)?train(_.*)?|.*_train|fine_?tune(_.*)?")
_FRAMEWORKS = {"torch", "lightning", "pytorch_lightning", "transformers", "accelerate"}
_TRAINING_CALL = re.compile(r"(.*\.)?(backward|autograd\.grad|optim\.[A-Z]\w*|\w*Trainer)")
_MAGIC = re.compile(r"^([ \t]*)[%!].*", re.MULTILINE)


class TooLargeToParse(Exception):
    """The file could take more memory to look into than a worker should spend."""


def largest_file(path: str) -> int:
    """A notebook may be larger than its code, as it holds outputs too."""
    return _LARGEST_NOTEBOOK if path.endswith(".ipynb") else _LARGEST_CODE


def is_training_script(path: str, source: bytes) -> bool:
    """True for a file that does something when run, and shows a sign of training.

    `source` is at most `largest_file(path)` bytes. A notebook can still raise TooLargeToParse.
    """
    file = PurePosixPath(path)
    if _NOT_A_SCRIPT.fullmatch(file.stem):
        return False
    notebook = file.suffix == ".ipynb"
    statements = _cells(source) if notebook else _parse(source)
    if not notebook and not any(map(_starts_work, statements)):
        return False
    nodes = [node for statement in statements for node in ast.walk(statement)]
    if any(isinstance(node, ast.Call) and _TRAINING_CALL.fullmatch(_name(node)) for node in nodes):
        return True
    return bool(_TRAINING_NAME.fullmatch(file.stem) and _FRAMEWORKS & _imports(nodes))


def parses(path: str, source: bytes) -> bool:
    return bool(_cells(source) if path.endswith(".ipynb") else _parse(source))


def command_for(path: str, files: Container[str]) -> tuple[str, ...]:
    """What follows `python`. A package's module is run with -m, so that its imports resolve."""
    file = PurePosixPath(path)
    parts = (*file.parent.parts, file.stem)
    packages = [f"{folder}/__init__.py" in files for folder in file.parents[:-1]]
    if file.suffix == ".py" and packages and all(packages) and all(map(str.isidentifier, parts)):
        return ("-m", ".".join(parts))
    return (f"./{path}" if path.startswith("-") else path,)


def _parse(source: str | bytes) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _cells(source: bytes) -> list[ast.stmt]:
    if has_more_values(source, _MOST_NOTEBOOK_VALUES):
        raise TooLargeToParse
    try:
        cells = json.loads(source.decode("utf-8-sig"))["cells"]
        texts = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    except (ValueError, KeyError, TypeError, RecursionError):
        return []
    if sum(map(len, texts)) > _LARGEST_CODE:
        raise TooLargeToParse
    return [statement for text in texts for statement in _parse(_MAGIC.sub(r"\1pass", text))]


def _starts_work(statement: ast.stmt) -> bool:
    match statement:
        case ast.For() | ast.While() | ast.With() | ast.Expr(value=ast.Call()):
            return True
        case ast.If(test=ast.Compare(left=ast.Name(id="__name__"))):
            return True
        case ast.Try(body=body):
            return any(map(_starts_work, body))
    return False


def _name(call: ast.Call) -> str:
    """The last two parts of the name that is called."""
    match call.func:
        case ast.Attribute(value=ast.Name(id=owner) | ast.Attribute(attr=owner), attr=name):
            return f"{owner}.{name}"
        case ast.Attribute(attr=name) | ast.Name(id=name):
            return name
    return ""


def _imports(nodes: list[ast.AST]) -> set[str]:
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    return {name.partition(".")[0] for name in names}
