"""Wrap a value in `detach`: where it is made, stored or read, or between two steps."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, combinations, islice

import libcst as cst

from autofix.flow import optimizers, variables
from autofix.flow.case import Case
from autofix.flow.graph import parameters, sources, uses
from autofix.flow.slice import Slice
from autofix.flow.state import State
from autofix.model.decision import Prediction
from autofix.model.reference import CUT_AT_STEP, DETACHED_FIRST, TOLERANT, constant
from autofix.model.trace import Holder, Node
from autofix.operators import loops, spots, tensors
from autofix.source import names
from autofix.source.code import Scope, Statement
from autofix.source.edit import Edit

LEADS = "leads this loss into the other network"


def values(case: Case, wanted: Iterable[Node], label: str = "") -> Iterator[Edit]:
    return (spots.detached(case, plan, label) for plan in spots.cutting_off(case, wanted))


def as_constant(case: Case, part: Slice) -> Iterator[Edit]:
    """So that no gradient goes through the slice's values, in any step."""
    if not part.values:
        return
    reference = constant(part.values)
    if part.state is not None:
        reference = reference.joined(CUT_AT_STEP)
    edits = [*_at_stores(case, part), *islice(values(case, part.values), 5)]
    yield from (edit.predicting(Prediction(reference)) for edit in edits[:4])
    # The first step may need the same value with its graph for another purpose.
    yield from (edit.predicting(Prediction()) for edit in edits)


def as_target(case: Case, part: Slice) -> Iterator[Edit]:
    """Where the loss's spoilt part meets the rest of it."""
    for cut_off in (
        (case.reuse.spoilt_targets, case.reuse.spoilt_terms) if part.values or part.write else ()
    ):
        if cut_off and case.trace.fault and not part.state:
            plans = spots.where_read(case, cut_off, [u for node in cut_off for u in node.users])
            yield from (spots.detached(case, plan) for plan in islice(plans, 2))
            yield from islice(values(case, cut_off), 2)


def round_the_spoilt(case: Case, part: Slice) -> Iterator[Edit]:
    """Cut off all that backward can no longer go through, where no parameter is lost with it."""
    nodes = case.fault.nodes
    roots, spoilt = [n for n in nodes if not n.users], {n for n in nodes if n.state}
    if not spoilt or not case.trace.fault:
        return
    if parameters(sources(roots, cut=spoilt)) < parameters(nodes):
        return
    older, seen = parameters(sources(spoilt)), set()
    for spot in sorted(spots.of(case, uses(spoilt)), key=lambda s: spots.awkwardness(case, s)):
        left = frozenset(sources(roots, cut=spot.nodes))
        if left.isdisjoint(spoilt) and parameters(left) >= older and left not in seen:
            seen.add(left)
            yield spots.detached(case, [spot])


def where_nothing_trains(case: Case, part: Slice) -> Iterator[Edit]:
    """Where the run shows that no step uses the gradient behind a spoilt value."""
    if case.fault.kind != "spoilt" or part.state or part.total:
        return
    if part.values and not parameters(sources(part.values)):
        yield from islice(values(case, part.values), 3)
        # Derivatives may be taken by it, so that it has to go on requiring grad.
        for node in case.code.along(part.values[0].stack)[:1]:
            if value := names.value_of(case.code.statement(node)):
                edit = Edit(case.code, "make the finished tensor the leaf")
                yield edit.suffix(value, ".detach().requires_grad_()")
    elif part.passes and part.passes[0].call == "backward" and not part.conflicts:
        if part.homes:
            return
        survey = case.survey(TOLERANT)
        owners = case.trace.optimizers(parameters(sources(part.values)))
        both = case.trace.passes.index(part.passes[0]), case.fault.passes
        fed = (optimizers.fed_by(survey, index) for index in both)
        yield from for_readers(case, part, [home for home in fed if home and not home & owners])
    elif (home := optimizers.idle_part(case)) and home != part.homes.get(case.fault.stack):
        for edit in foreign_part(case, home):
            yield edit.predicting(Prediction(TOLERANT))


def foreign_part(case: Case, home: set[int]) -> Iterator[Edit]:
    """Where a spoilt graph that holds none of these optimizers' weights joins one that does."""
    nodes = case.fault.nodes
    own = uses(node for node in nodes if case.trace.optimizers([node.parameter]) & home)
    foreign = uses(node for node in nodes if node.state) - own
    joining = [node for node in nodes if node in foreign and own.intersection(node.users)]
    if joining:
        plans = spots.cutting_off(case, joining)
        readers = [user for node in joining for user in node.users if user in own]
        at_readers = spots.where_read(case, joining, readers)
        for plan in islice(chain(islice(plans, 1), at_readers, plans), 8):
            yield spots.detached(case, plan, LEADS)


def for_readers(case: Case, part: Slice, homes: list[set[int]]) -> Iterator[Edit]:
    """Detach a shared value where the loss of each of these homes reads it, and nowhere else."""
    shared = sources(part.values)
    for home in homes:
        own = uses(node for node in shared if case.trace.optimizers([node.parameter]) & home)
        foreign = {node for node in shared if node.operation and node not in own}
        tops = [node for node in foreign if not foreign.issuperset(node.users)]
        if len(homes) > 1:  # neither loss wants it, so it needs no graph in the first place
            yield from islice(values(case, tops, LEADS), 4)
        running = set(map(case.code.scope, case.code.along(case.fault.stack)))
        found = sorted(
            spots.of(case, tops),
            key=lambda spot: (
                case.code.scope(spot.expression) not in running,
                spots.is_handed_on(case, spot),
                spot.count,
            ),
        )
        for count in (1, 2, 3):
            for plan in islice(combinations(found[:8], count), 8 // count):
                yield spots.detached(case, plan, LEADS)


def between_steps(case: Case, part: Slice) -> Iterator[Edit]:
    """Cut a carried value from the graph of the step that made it, and keep it."""
    state = part.state
    if state is None:
        return
    if state.wipes:
        edit = Edit(case.code, "reset it with a new tensor, which has no graph")
        for write in dict.fromkeys(state.code.innermost(wipe.stack) for wipe in state.wipes):
            tensors.out_of_place(edit, write) if write else edit.void()
        yield edit
    first = names.value_of(state.stores[0]) if state.stores else None
    is_handed_on = isinstance(first, cst.Name) and not state.is_unrolled
    is_only_stored = state.is_statistic or state.is_store or not state.is_recurrent or is_handed_on
    if is_only_stored:
        yield from _at_stores(case, part)
        yield from islice(values(case, part.values), 2)
    for guarded in (False, True):
        for scope, cover in state.groups:
            if not any(_is_keyed(case, holder) for holder in cover):
                for lines in _detach_lines(cover, guarded):
                    yield from _placed(state, scope, cover, lines, guarded)
    if not is_only_stored:
        yield from _at_stores(case, part)
    yield from _where_the_spent_is_read(case)
    yield from islice(values(case, part.values), 6)


def _where_the_spent_is_read(case: Case) -> Iterator[Edit]:
    """For a value that is computed after the last pass: its own graph is sound, and may train."""
    reuse = case.reuse
    spent = {node for node in case.fault.nodes if node.passes}
    if spent.isdisjoint(reuse.frontier):
        read = [n for n in spent & reuse.tainted if not spent.issuperset(n.users)]
        readers = [user for node in read for user in node.users if user not in spent]
        for plan in spots.where_read(case, read, readers):
            yield spots.detached(case, plan, "carries the spent graph on")


def where_kept(case: Case, part: Slice) -> Iterator[Edit]:
    """For a graph that is kept alive: what each store adds; else one of the values it gathers."""
    if part.values or not part.stores or case.trace.fault:
        return
    code, edit = case.code, Edit(case.code)
    for store in part.stores:
        value, kept = names.value_of(store), names.writes(code, store)
        added = [value] if value else []
        if isinstance(value, cst.Call) and names.callee(value) in names.GROWS:
            added = [argument.value for argument in value.args[-1:]]
        elif isinstance(value, cst.BinaryOperation) and kept & names.reads(code, value):
            sides = (value.left, value.right)
            added = [side for side in sides if not kept & names.reads(code, side)] or added
        for expression in added:
            edit.suffix(expression, ".detach()")
    yield edit
    for use in (use for store in part.stores for use in names.uses(code, store)):
        if isinstance(code.parent(use), cst.Element | cst.DictElement):
            yield Edit(case.code).suffix(use, ".detach()")


def on_its_way_out(case: Case, part: Slice) -> Iterator[Edit]:
    """For a tensor that may not have a graph where it goes. Where it is kept comes first."""
    code, fault = case.code, case.fault
    if fault.kind != "escape" or fault.name in ("requires_grad_", "detach_"):
        return
    if part.stores:
        edit = spots.detached(case, spots.inside(case, case.provenance.aliases(), part.stores))
        yield edit.named("store the value without its graph")
    for node in code.along(fault.stack)[:1]:
        for call in names.calls_at(code, node, "numpy"):
            subject = names.receiver(call)
            while names.callee(subject) in ("cpu", "to"):
                subject = names.receiver(subject)
            yield Edit(case.code).suffix(subject or call, ".detach()")
        # The loss may need an attribute with its graph, where a copy of its owner does not.
        owners = tuple(f"{path}{mark}" for path in names.reads(code, node) for mark in ".[")
        held = {p: tensors.detached(p, f) for p, f in fault.names.items() if p.startswith(owners)}
        if fault.name == "__deepcopy__" and held and all(held.values()):
            lines = [f"{path} = {value}" for path, value in held.items()]
            yield Edit(case.code).before(code.statement(node), lines)
    yield from _at_stores(case, part)
    yield from islice(values(case, _gathered(case) or part.values), 4)
    for node in code.along(fault.stack)[:2]:
        yield spots.detached(case, spots.inside(case, case.provenance.aliases(), [node]))
    yield from islice(spots.on_aliases(case, ".detach()"), 6)


def before_its_flag(case: Case, part: Slice) -> Iterator[Edit]:
    """For `requires_grad` that is set on a computed tensor, or a view that is detached in place."""
    code, fault = case.code, case.fault
    if fault.kind != "escape" or fault.name not in ("requires_grad_", "detach_"):
        return
    suffix = ".detach().requires_grad_()" if fault.wanted else ".detach()"
    edits = list(islice(spots.on_aliases(case, ".detach()"), 3)) if fault.wanted else []
    for node in code.along(fault.stack)[:1]:
        statement = code.statement(node)
        for call in names.calls_at(code, node, fault.name):
            if owner := names.receiver(call):
                bare = names.value_of(statement) is call and isinstance(statement, cst.Expr)
                assigned, edit = f"{code.text(owner)} = " if bare else "", Edit(case.code)
                edits.append(edit.replace(call, f"{assigned}{edit.operand(owner)}{suffix}"))
        for target in names.targets(statement):
            if isinstance(target, cst.Attribute) and target.attr.value == "requires_grad":
                path = code.text(target.value)
                edits.append(Edit(case.code).replace(statement, f"{path} = {path}{suffix}"))
    yield from (edit.predicting(Prediction(DETACHED_FIRST)) for edit in edits)


def _gathered(case: Case) -> list[Node]:
    """What was written into the failing tensor, if it is a buffer that is filled piece by piece."""
    pieces, node = [], case.fault.nodes[0] if case.fault.nodes else None
    while node is not None and node.kind in ("CopySlices", "IndexPut"):
        pieces += [below for below in node.inputs if below.kind != node.kind]
        node = next((below for below in node.inputs if below.kind == node.kind), None)
    return pieces


def _at_stores(case: Case, part: Slice) -> Iterator[Edit]:
    """In all the statements that store the value, then in each alone."""
    if not part.stores:
        return
    old = (n for n in case.fault.nodes if not part.state or n.time < case.reuse.boundary)
    found = case.provenance.spots(old)
    for chosen in (part.stores, *([store] for store in part.stores[:3])):
        in_place = [s for s in chosen if names.is_in_place(names.callee(names.value_of(s)))]
        edit = spots.detached(case, spots.inside(case, found, set(chosen) - set(in_place)))
        for store in in_place:
            edit.wrap([store], tensors.no_grad(edit, store))
        yield edit


def _detach_lines(holders: list[Holder], guarded: bool) -> list[list[str]]:
    forms = {holder.path: holder.form for holder in holders}
    if not all(tensors.detached(path, form) for path, form in forms.items()):
        return []

    def spell(path: str, found_as: str) -> list[str]:
        line = f"{path} = {tensors.detached(path, forms[found_as])}"
        return [f"if {path} is not None:", f"\t{line}"] if guarded else [line]

    return loops.for_each(holders, forms, spell)


def _is_keyed(case: Case, holder: Holder) -> bool:
    """Whether its path holds a key that comes from the data, which no edit may spell out."""
    keys = re.findall(r"\['(.*?)'\]", holder.path)
    indexes = (index.value for index in case.find(cst.Index, *keys))
    spelled = {index.evaluated_value for index in indexes if isinstance(index, cst.SimpleString)}
    return not spelled.issuperset(keys)


def _placed(
    state: State, scope: Scope, cover: list[Holder], lines: list[str], guarded: bool
) -> Iterator[Edit]:
    """After the step; else after the last store; else before the first use."""
    code, case = state.code, state.case
    own: list[Statement] = [store for store in state.stores if code.scope(store) is scope]
    if end := variables.end_of_step(case, scope):
        later = filter(None, (code.lift(store, code.siblings(end)) for store in own))
        last = max((end, *later), key=code.start)
        if not isinstance(last, cst.Return):
            yield Edit(case.code).after(last, lines)
    first = state.first_use(scope)
    if first is None:
        return
    if own and not guarded and (pair := code.meet(first, max(own, key=code.start))):
        after = (s for s in code.siblings(pair[1]) if code.start(s) > code.start(pair[1]))
        if not any(holder.path in names.reads(code, s) for s in after for holder in cover):
            yield Edit(case.code).after(state.once_per_step(pair[1]), lines)
    yield Edit(case.code).before(state.once_per_step(first), lines)
