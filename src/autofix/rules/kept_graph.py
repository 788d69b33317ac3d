"""A running total or a list keeps the graph of every step alive."""

from collections.abc import Iterator

import libcst as cst

from autofix.flow import growth, variables
from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.rules.base import Symptom, Warned
from autofix.source import names


def inspect(case: Case) -> Iterator[Symptom]:
    seen: set[cst.CSTNode] = set()
    for path, found in growth.growing(case.trace).items():
        size, depth, counts = found.size, found.depth, found.counts
        stores = variables.stores(case, path, size.stack[depth]) if depth < len(size.stack) else []
        name = names.last_name(path)
        adding = [s for s in stores if name in map(names.last_name, names.reads(case.code, s))]
        if adding and seen.isdisjoint(adding):
            seen.update(adding)
            yield Warned(
                message=f"`{path}` keeps the graph of every step alive",
                cause=case.code.site(adding[0], f"{max(counts)} old nodes by step {size.step}"),
                slice=Slice(stores=adding),
                question=f"Does `{path}` need the graphs, or only the values?",
                advice="Store `loss.detach()` or `loss.item()` instead.",
            )
