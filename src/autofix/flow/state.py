"""What kind of value is carried from step to step, and which variables carry it."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property

import libcst as cst

from autofix.flow import variables
from autofix.flow.case import Case
from autofix.flow.graph import LAYERS, parameters, reach, sources, uses
from autofix.model.trace import Holder, Node, Operation
from autofix.source import names, scopes
from autofix.source.code import Loop, Scope, Statement

_BLENDS = {"Add", "Sub", "Mul", "Div", "Lerp", "Sqrt", "Clone", "Copy", "CopySlices", "Stack"}
_BLENDS |= {"View", "Squeeze", "Unsqueeze", "Select", "Expand", "T", "Transpose", "ToCopy"}
_BLENDS |= {"Clamp", "ClampMin", "Pow", "Abs", "Neg", "Rsub", "Where", "IndexPut"}
_REDUCES = {"Mean", "Var", "Std", "VarMean", "StdMean", "Sum", "Max", "Min", "Amax", "Amin"}
_REDUCES |= {"Median", "Mm", "IndexAdd", "LinalgVectorNorm"}
_WRITES = {"CopySlices", "IndexPut", "IndexCopy"}
_ARRANGES = _WRITES | {"Cat", "Stack", "Index", "Slice", "Select", "Clone", "View", "Copy"}
_RNN_KERNELS = {"lstm", "gru", "rnn_tanh", "rnn_relu"}


def _nodes(holders: list[Holder]) -> set[int]:
    return {number for each in holders for number in each.nodes}


class State:
    def __init__(self, case: Case) -> None:
        self.case, self.code, self.reuse = case, case.code, case.reuse
        #: The previous step's values.
        self.old = [node for node in self.reuse.frontier if self.reuse.is_renewed(node)]
        self.holders = self.reuse.holders(self.old)
        covers, numbers = [], {node.number for node in self.old}
        for scope, group in variables.by_frame(self.code, self.holders):
            shortest = self._cover(scope, group)
            covers.append((scope, shortest))
            # A local name may only mirror the attribute that the next step really reads.
            stored = self._cover(scope, [e for e in group if variables.is_attribute(e.path)])
            if stored != shortest and _nodes(stored) >= _nodes(shortest) & numbers:
                covers.append((scope, stored))
        #: The carrying variables as each function names them; those that backpropagate first.
        self.groups = sorted((e for e in covers if e[1]), key=lambda e: not self.backward_in(e[0]))
        self.carriers = [each for _, cover in self.groups for each in cover]
        self.names = frozenset(names.last_name(each.path) for each in self.carriers)
        made = [node.stack for node in self.old]
        found = (s for h in self.carriers for s in variables.stores(case, h.path, h.frame, made))
        self.stores = list(dict.fromkeys(found))

    def backward_in(self, scope: Scope) -> Statement | None:
        return self.code.statement_at(self.case.fault.stack, scope)

    def first_use(self, scope: Scope) -> Statement | None:
        """The statement of a function at which a step first reads the old value."""
        code = self.code
        consumers = [each for node in self.old for each in self.reuse.consumers(node)]
        stacks = (each.stack for each in sorted(consumers, key=lambda each: each.time))
        used = next(filter(None, (code.statement_at(s, scope) for s in stacks)), None)
        if used is None:
            return None
        wanted = {each.path for own, cover in self.groups if own is scope for each in cover}
        earlier = [each for each in names.feeding(code, used) if names.reads(code, each) & wanted]
        loops = code.loops(used)
        return next((each for each in earlier if not loops or code.contains(loops[-1], each)), used)

    def once_per_step(self, statement: Statement) -> Statement:
        """The statement, or the loop round it that runs within one step."""
        code, backward = self.code, self.backward_in(self.code.scope(statement))
        inner = [e for e in code.loops(statement) if not (backward and code.contains(e, backward))]
        return inner[-1] if inner else statement

    @cached_property
    def is_statistic(self) -> bool:
        """Whether the value is a blend of its old self and something reduced over the batch."""
        blended = reach(self.old, lambda node: node.inputs if node.kind in _BLENDS else ())
        ends = [node for node in blended if node.kind not in _BLENDS]
        return all(n.kind in _REDUCES and (n.kind != "Mm" or len(n.inputs) == 1) for n in ends)

    @cached_property
    def is_store(self) -> bool:
        """Whether it is a bank that is written into, or a list of records."""
        records = any(h.container in ("list", "deque") and not h.form for h in self.carriers)
        return records or (all(node.kind in _WRITES for node in self.old) and not self.is_unrolled)

    @property
    def is_written_in(self) -> bool:
        """Whether it is a buffer whose items are set one by one, with no layer between them."""
        if not all(node.kind in _WRITES for node in self.old):
            return False
        later = uses(self.old)
        between = later & sources(node for node in later if node.kind in _WRITES)
        return all(node.kind in _BLENDS | _WRITES | {"Slice"} for node in between)

    @cached_property
    def is_replayed(self) -> bool:
        """Whether the loss takes stored outputs as they are, and never a fresh one beside them.

        A replay buffer of log-probabilities is so. A bank of keys is compared with a fresh query.
        """

        def beside(nodes: list[Node]) -> Iterator[Node]:
            return (node for node in nodes if node.kind in _ARRANGES)

        pool = reach(self.old, lambda node: beside(node.users))
        gathered = pool | reach(self.old, lambda n: n.inputs if n.kind in _ARRANGES else ())
        if not any(node.kind in _WRITES | {"Cat"} for node in gathered):
            return False
        if any(node.kind in LAYERS for node in uses(pool) - pool):
            return False
        roots = (node for node in self.case.fault.nodes if not node.users)
        return not parameters(sources(self.old)) <= parameters(sources(roots, cut=pool))

    @cached_property
    def is_recurrent(self) -> bool:
        """Whether the new value is computed from the old one."""
        makers = {each.stack for node in self.old for each in (node, *node.inputs)} - {()}
        renewed = (n for n in uses(self.old) if n.time >= self.reuse.boundary)
        return any(node.stack in makers for node in renewed)

    @cached_property
    def is_kernel(self) -> bool:
        """Whether one call runs the recurrence over a whole sequence."""
        return any(each.name in _RNN_KERNELS for each in self._renewals)

    @cached_property
    def _renewals(self) -> list[Operation]:
        """The operations of the expression that makes the value, from the previous step on."""
        last = self.old[0]
        start = max((each.time for each in self.reuse.passes if each.time < last.time), default=0)
        return [e for e in self.case.fault.operations if e.stack == last.stack and e.time > start]

    @cached_property
    def frames(self) -> tuple[int, int]:
        """How often the previous step, and this one, made the value."""
        start, made = self.reuse.passes[-1].time if self.reuse.passes else 0, self.old[0].time
        # A layer of torch's may run several operations, some of them twice, for one value.
        now = Counter(each.name for each in self._renewals if each.time > max(start, made))
        before = Counter(each.name for each in self._renewals if each.time <= max(start, made))
        name = min(now, key=lambda each: (now[each], -before[each]), default="")
        return before[name], now[name]

    @property
    def is_unrolled(self) -> bool:
        """Whether one step runs the recurrence over a sequence."""
        return self.is_kernel or self.frames[1] > 1

    @cached_property
    def wipes(self) -> list[Node]:
        """The writes with which the script resets the value in place, which keeps its graph."""
        users = (each for node in self.old for each in self.reuse.consumers(node))
        return [each for each in users if each.kind in ("Zero", "Fill")]

    @cached_property
    def is_summary(self) -> bool:
        """Whether the loss reads the state only at the end of a sequence, as a classifier does."""
        line, roots = self.old[0].stack, (n for n in self.case.fault.nodes if not n.users)
        seen = reach(roots, lambda node: () if node.stack == line else node.inputs)
        return self.frames[1] > 2 and sum(node.stack == line for node in seen) == 1

    def has_rows(self, sizes: list[int]) -> bool:
        """Whether it has a row for each of so many examples; with no sizes, whether it has rows."""
        shapes = [each.shape for each in self.holders]
        if not sizes:
            return any(len(each) > 1 for each in shapes)
        return any(length % size == 0 for each in shapes for length in each for size in sizes)

    @property
    def varies_in_length(self) -> bool:
        """Whether the steps' sequences differ in length, as the chunks of one stream seldom do."""
        before, now = self.frames
        return not self.is_kernel and before != now

    @property
    def picks_between_steps(self) -> bool:
        """Whether the script drew a random pick between the spent pass and the first new use."""
        first = min(c.time for node in self.old for c in self.reuse.consumers(node) or [node])
        spent = self.reuse.event.time if self.reuse.event else 0
        return any(spent <= time < first for time in self.case.trace.picks)

    @property
    def is_cut_in_part(self) -> bool:
        """Whether the recurrence also reads a value that was detached from the last step."""
        trace, passes = self.case.trace, sum(e.call == "backward" for e in self.reuse.passes)
        lines = {node.stack[-1:] for node in sources(self.old)}
        fresh = (n for n in self.case.fault.nodes if n.time >= self.reuse.boundary)
        read = (trace.cut(e) for n in fresh if n.stack[-1:] in lines for e in n.origins)
        return any(each.kind == "detach" and (each.spent or each.passes < passes) for each in read)

    @property
    def is_handed_on(self) -> bool:
        """Whether a setting switches on a statement that only passes the value to the next step."""
        code = self.code
        return any(
            isinstance(names.value_of(store), cst.Name)
            and names.dotted(guard.test).count(".") > 0
            and code.body(guard) == [store]
            for store in self.stores
            for guard in code.enclosing(store, cst.If)[:1]
        )

    @property
    def was_cut_before(self) -> bool:
        """Whether it comes from the step just before, where earlier steps handed no graph on."""
        own = [each for each in self.reuse.passes if each.stack == self.case.fault.stack]
        return len(own) > 1 and own[-2].time < min(node.time for node in self.old)

    @property
    def is_revisited(self) -> bool:
        """Whether it is kept on one object of many, each of which a step takes up in turn."""
        made = min(node.time for node in self.old)
        idle = sum(each.time > made for each in self.reuse.passes) > 1
        picked = any(self._is_handle(scope, each) for scope, cover in self.groups for each in cover)
        return picked and not self.is_unrolled and (idle or self.picks_between_steps)

    @cached_property
    def restarts(self) -> list[cst.CSTNode]:
        """The statements and calls that give it a first value."""
        starts = [s for each in self.holders for s in variables.first_values(self.case, each)]
        return [*variables.reset_calls(self.case, self.holders), *starts]

    @cached_property
    def restarts_by_itself(self) -> bool:
        """Whether training comes back to one of those, as it does to a reset for each epoch."""
        code, running = self.code, self.code.along(self.case.fault.stack)
        functions = [code.scope(each) for each in running]
        helpers = {getattr(code.scope(e), "name", cst.Name("_")).value for e in self.restarts}
        if any(m.is_hook and m.starts for holder in self.holders for m in holder.methods):
            return True
        for node in (*self.restarts, *self.case.calls(helpers - {"__init__", "forward"})):
            scope = code.scope(node)
            if scope in functions:
                depth = functions.index(scope)
                if any(code.contains(loop, node) for loop in code.loops(running[depth])):
                    return True
                if any(code.loops(each) for each in running[depth + 1 :]):
                    return True
        return False

    @property
    def unused_resets(self) -> list[str]:
        """The methods that restart it, or a part of it, and that training does not call."""
        case, code = self.case, self.code
        methods = variables.reset_functions(case, self.holders)
        if self.restarts_by_itself:
            running = {code.scope(each) for each in code.along(case.fault.stack)}
            looped = [each for each in case.calls(methods) if code.loops(each)]
            used = {names.callee(each) for each in looped if code.scope(each) in running}
            methods = set(map(names.callee, looped)) - used if used else set()
        return sorted(methods, key=lambda each: (len(each), each))

    @property
    def reset_for_each_batch(self) -> str:
        """A method that a loop other than training's calls for each batch that it runs."""
        code = self.code
        running = code.along(self.case.fault.stack)
        for call in variables.reset_calls(self.case, self.holders):
            for loop in code.loops(call)[:1]:
                is_innermost = code.find(loop, cst.For) + code.find(loop, cst.While) == [loop]
                trains = any(code.contains(loop, node) for node in running)
                if is_innermost and not trains and code.statement(call) in code.body(loop)[:-1]:
                    return names.callee(call)
        return ""

    @cached_property
    def outer_loop(self) -> Loop | None:
        """The loop round the training loop, if the value runs on from turn to turn of it."""
        code, loop = self.code, variables.training_loop(self.case)
        outer = next(iter(code.loops(loop)), None) if loop else None
        if outer is None or not any(scope is code.scope(outer) for scope, _ in self.groups):
            return None
        return None if any(code.contains(outer, each) for each in self.restarts) else outer

    @cached_property
    def is_scratch_list(self) -> bool:
        """Whether it is a list that nothing trims, and a step's only route to some parameters."""
        lists = [each for each in self.carriers if each.container == "list" and each.form]
        grows = any(names.callee(names.value_of(each)) in names.GROWS for each in self.stores)
        if not lists or not grows:
            return False
        if all(node.term for node in self.old):  # as constants, they would be a dead term
            return not self._is_windowed(lists[0])
        if not all(node.passes for node in self.old):
            return False
        nodes, held = (
            self.case.fault.nodes,
            _nodes([e for e in self.holders if e.container == "list"]),
        )
        roots = (node for node in nodes if not node.users)
        outside = reach(roots, lambda node: () if node.number in held else node.inputs)
        return parameters(outside) < parameters(nodes) and not self._is_windowed(lists[0])

    def _is_windowed(self, holder: Holder) -> bool:
        code, name = self.code, names.last_name(holder.path)
        slices = (e for e in self.case.find(cst.Subscript, name) if names.last_name(e) == name)
        picks = self.case.calls({"pop", "sample", "choice"})
        is_trimmed = any(names.mentions(code, each, name) for each in picks)
        return is_trimmed or any("-" in code.text(each) for each in slices)

    def _cover(self, scope: Scope, group: list[Holder]) -> list[Holder]:
        """The fewest of one function's variables that hold the old values and outlive a step."""
        missing, cover = {node.number for node in self.old}, []
        lasting = [each for each in group if self._lasts(scope, each)]
        # An object may be one of a pool, which the step's own name for it covers as a whole.
        handles = [each for each in group if each not in lasting and self._is_handle(scope, each)]
        are_pools = all("[" in each.path or not each.form for each in lasting)
        if are_pools and missing <= _nodes(handles):
            lasting = handles
        lasting.sort(key=lambda h: (not h.form, -len(missing & set(h.nodes)), len(h.path)))
        for each in lasting:
            if missing & set(each.nodes):
                missing -= set(each.nodes)
                cover.append(each)
        return sorted(cover, key=lambda each: (len(each.path), each.path))

    def _is_handle(self, scope: Scope, holder: Holder) -> bool:
        """Whether it is part of an object that the training loop picks anew each time round."""
        backward, root = self.backward_in(scope), re.split(r"\W", holder.path)[0]
        loops = self.code.loops(backward) if backward else []
        assigning = (s for loop in loops for s in self.code.body(loop) if isinstance(s, cst.Assign))
        picked = {names.dotted(t) for each in (*loops, *assigning) for t in names.targets(each)}
        return root != holder.path and root in picked

    def _lasts(self, scope: Scope, holder: Holder) -> bool:
        code, root = self.code, re.split(r"\W", holder.path)[0]
        backward = self.backward_in(scope)
        if loops := code.loops(backward) if backward else []:
            rebound = {names.dotted(t) for s in code.statements(loops[0]) for t in names.targets(s)}
            if root not in rebound:
                return True
            return any(variables.is_read_first(code, loop, root) for loop in loops)
        if root not in scopes.variables(scope):
            return True
        if any(isinstance(each, cst.Nonlocal | cst.Global) for each in code.statements(scope)):
            return True
        is_shared = root != holder.path or holder.container in ("dict", "list")
        return root in names.parameters(scope) and is_shared
