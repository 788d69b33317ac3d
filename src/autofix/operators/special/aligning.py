"""Make a Function's backward return one gradient for each input, in order."""

from collections.abc import Iterator
from itertools import permutations

import libcst as cst

from autofix.flow.functions import FunctionClass
from autofix.source.edit import Edit


def aligned(function: FunctionClass) -> Iterator[Edit]:
    code, facts, returns = function.code, function.facts, function.returns()
    given = [index for index, shape in enumerate(facts.returned) if shape is not None]
    values = _elements(returns[-1].value) if returns else []
    if (
        len(facts.inputs) != len(facts.needed)
        or len(given) > 6
        or len(values) != len(facts.returned)
    ):
        return

    def is_named(value: cst.BaseExpression, place: int) -> bool:
        return not set(function.inputs[place : place + 1]).isdisjoint(code.text(value).split("_"))

    def merit(places: dict[int, int]) -> tuple[int, ...]:
        exact = sum(facts.returned[i] == facts.inputs[p] for p, i in places.items())
        named = sum(is_named(values[i], p) for p, i in places.items())
        in_order = list(places) == sorted(places)
        return exact, named, in_order, -sum(p for p in places if not facts.needed[p])

    # Each way to deal the gradients out: for an input's place, the gradient's present one.
    orders = permutations(range(len(facts.inputs)), len(given))
    ways = (dict(zip(each, given, strict=True)) for each in orders)
    fits = [
        places
        for places in ways
        if all(_fits(facts.returned[i], facts.inputs[p]) for p, i in places.items())
        and all(p in places for p, need in enumerate(facts.needed) if need)
    ]
    best = [each for each in fits if merit(each) == max(map(merit, fits))]
    edit = Edit(function.case.code)
    for statement in returns if len(best) == 1 else ():
        parts = _elements(statement.value)
        if len(parts) == len(values) and statement.value is not None:
            # A gradient that this run did not need was None, and must keep a place too.
            spare = [each for index, each in enumerate(parts) if index not in given]
            texts = []
            for place in range(max(len(facts.inputs), len(function.inputs))):
                own = (
                    [parts[best[0][place]]]
                    if place in best[0]
                    else [e for e in spare if is_named(e, place)]
                )
                texts.append(code.text(own[0], brackets=True) if own else "None")
            edit.replace(statement.value, ", ".join(texts))
    yield edit


def _elements(value: cst.BaseExpression | None) -> list[cst.BaseExpression]:
    if isinstance(value, cst.Tuple):
        return [each.value for each in value.elements]
    return [value] if value else []


def _fits(gradient: list[int] | None, shape: list[int] | None) -> bool:
    if gradient is None or shape is None or len(gradient) < len(shape):
        return False
    pairs = zip(reversed(shape), reversed(gradient), strict=False)
    return all(want in (1, have) for want, have in pairs)
