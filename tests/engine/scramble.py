"""Give everything that a program defines a name that means nothing."""

import ast
import builtins
import collections
import hashlib
import math
import random
from functools import cache

import libcst as cst


def scramble(texts, names):
    """The sources, by path, with the given names replaced."""
    return {
        path: cst.parse_module(text).visit(_Renamer(names)).code for path, text in texts.items()
    }


def own_names(sources):
    """The names that these sources define, less those that a library may know by their spelling."""
    nodes = [node for text in sources for node in ast.walk(ast.parse(text))]

    def every(kind):
        return [node for node in nodes if isinstance(node, kind)]

    definitions = {each.name for each in every(ast.FunctionDef | ast.ClassDef)}
    fields = {each.target.id for each in every(ast.AnnAssign) if isinstance(each.target, ast.Name)}
    parameters = {each.arg for each in every(ast.arg)} | fields
    members = {each.attr for each in every(ast.Attribute) if isinstance(each.ctx, ast.Store)}
    variables = {each.id for each in every(ast.Name) if isinstance(each.ctx, ast.Store)}
    attributes = {each.attr for each in every(ast.Attribute)}
    given = [(call, each.arg) for call in every(ast.Call) for each in call.keywords]
    foreign = {
        name
        for call, name in given
        if name not in parameters
        or getattr(call.func, "id", getattr(call.func, "attr", "")) not in definitions
    }
    foreign |= (attributes | definitions) & _library_names()
    foreign |= attributes - members - definitions - fields
    texts = [each.value for each in every(ast.Constant) if isinstance(each.value, str)]
    foreign |= {each.lstrip("-").replace("-", "_") for each in texts}
    foreign |= {part for each in every(ast.alias) for part in each.name.split(".")} - definitions
    foreign |= {part for each in every(ast.ImportFrom) for part in (each.module or "").split(".")}
    # A program may pick its parameters by how their names begin.
    foreign |= {name for name in members if name.partition("_")[0] in texts}
    foreign.add("bucket")  # DDP finds the argument of a communication hook by this name
    found = definitions | parameters | members | variables
    return {n for n in found - foreign - {"self", "cls", *dir(builtins)} if not n.endswith("_")}


@cache
def _library_names():
    import numpy
    import torch

    nn = torch.nn
    owners = [list, dict, str, math, random, collections.deque, numpy, numpy.ndarray, numpy.random]
    owners += [torch, torch.Tensor, nn, nn.functional, nn.init, nn.Linear(1, 1), nn.BatchNorm1d(1)]
    owners += [torch.autograd, torch.autograd.Function, torch.optim.SGD([torch.ones(1)], lr=1)]
    owners += [torch.distributions.Normal(0.0, 1.0), nn.GRU(1, 1), torch.utils.data, torch.linalg]
    return {name for owner in owners for name in dir(owner)} | {"values", "indices"}


class _Renamer(cst.CSTTransformer):
    def __init__(self, names):
        self._names = names

    def leave_Name(self, original, updated):
        if original.value not in self._names:
            return updated
        return updated.with_changes(
            value="v" + hashlib.sha1(original.value.encode()).hexdigest()[:5]
        )
