"""What kind of sum or list a spent loss is kept in, and which statements add to it."""

from dataclasses import replace
from functools import cached_property

import libcst as cst

from autofix.flow import variables
from autofix.flow.case import Case
from autofix.flow.graph import sources
from autofix.model.trace import Holder, Node
from autofix.source import names
from autofix.source.code import Statement


class Total:
    def __init__(self, case: Case, terms: list[Node]) -> None:
        self.case, self.code, self.reuse, self.terms = case, case.code, case.reuse, terms
        renewed = [node for node in self.reuse.frontier if self.reuse.is_renewed(node)]
        holders = self.reuse.holders(terms)
        self.is_list = any(map(self._is_growing, holders))
        if self.is_list:
            holders = [h for h in self.reuse.holders([*terms, *renewed]) if self._is_growing(h)]
        code, users = case.code, (user for node in terms for user in node.users)
        summing = list(dict.fromkeys(code.statement(n) for e in users for n in code.along(e.stack)))
        if not self.is_list:
            read = {names.last_name(path) for each in summing for path in names.reads(code, each)}
            holders = [each for each in holders if names.last_name(each.path) in read] or holders
        self.groups = list(variables.by_frame(code, holders))
        self.carriers = [each for _, group in self.groups for each in group]
        self.names = frozenset(names.last_name(each.path) for each in self.carriers)
        #: The statements that add to it.
        self.adds: list[Statement] = list(filter(self._mentions, summing)) or summing[:1]
        if self.is_list:
            making = {code.statement(n) for node in terms for n in code.along(node.stack)}
            growing = (statement for each in self.carriers for statement in self.grown_by(each))
            self.adds = sorted(growing, key=lambda each: each not in making)

    def _mentions(self, node: cst.CSTNode) -> bool:
        return any(names.mentions(self.code, node, name) for name in self.names)

    def _is_growing(self, holder: Holder) -> bool:
        if holder.container not in ("list", "deque", "dict", "defaultdict"):
            return False
        sizes = {each.size for each in self.case.fault.holders if each.path == holder.path}
        reuse = self.reuse
        later = (each for each in reuse.holders(reuse.frontier) if each.time >= reuse.boundary)
        return holder.path in {e.path for e in later} and (
            len(sizes) > 1 or bool(self.grown_by(holder))
        )

    def grown_by(self, holder: Holder) -> list[cst.BaseSmallStatement]:
        found = variables.stores(self.case, holder.path, holder.frame)
        calls = [each for each in found if names.callee(names.value_of(each)) in names.GROWS]
        return [each for each in found if each in calls or isinstance(each, cst.AugAssign)]

    @cached_property
    def counters(self) -> list[str]:
        """The counts that grow with the sum, and that the loss divides it by."""
        code = self.code
        beside = (each for add in self.adds for each in code.siblings(add) if each not in self.adds)
        grown = {p for each in beside for p in names.writes(code, each) & names.reads(code, each)}
        running = map(code.statement, code.along(self.case.fault.stack))
        feeding = (each for last in running for each in (last, *names.feeding(code, last)))
        operations = (e for statement in feeding for e in code.find(statement, cst.BinaryOperation))
        divisions = (each for each in operations if isinstance(each.operator, cst.Divide))
        means = (each for each in divisions if self._mentions(each.left))
        divisors = {path for each in means for path in names.reads(code, each.right)}
        return sorted(filter(self._is_kept, divisors & grown))

    @property
    def is_counted(self) -> bool:
        """Whether a statement beside the addition adds 1 to something."""
        code = self.code
        beside = (s for add in self.adds for s in code.siblings(add) if s not in self.adds)
        growing = (s for s in beside if names.writes(code, s) & names.reads(code, s))
        small = (s for s in growing if isinstance(s, cst.BaseSmallStatement))
        return any(number.value == "1" for s in small for number in code.find(s, cst.Integer))

    @cached_property
    def has_base(self) -> bool:
        """Whether the sum starts from a term of another kind than its parts, such as a penalty."""
        case, code = self.case, self.code
        made = {code.statement(n) for node in sources(self.terms) for n in code.along(node.stack)}
        starts = [s for each in self.carriers[:1] for s in variables.first_values(case, each)]
        feeding = {s for add in self.adds for s in (add, *names.feeding(code, add))} - set(starts)
        parts = {code.text(call.func) for each in feeding for call in code.find(each, cst.Call)}
        bases = [code.find(each, cst.Call) for each in starts if each in made]
        blank = any(variables.starts(case, each.path, each.frame) for each in self.carriers[:1])
        return not blank and any(calls and code.text(calls[0].func) not in parts for calls in bases)

    def _is_kept(self, path: str) -> bool:
        """Whether nothing in the training loop starts a variable afresh."""
        loop, frame = variables.training_loop(self.case), self.carriers[0].frame
        starts = variables.starts(self.case, path, frame)
        return bool(starts) and not any(loop and self.code.contains(loop, s) for s in starts)

    def is_running_total(self) -> bool:
        """Whether the sum gains one part per pass, and is meant to be read as a total."""
        code, reuse = self.code, self.reuse
        users = {user.stack for node in self.terms for user in reuse.consumers(node)}
        added = [e for e in reuse.fault.operations if e.stack in users and e.time >= reuse.boundary]
        loop, backward = variables.training_loop(self.case), code.innermost(self.case.fault.stack)
        if len(added) != 1 or loop is None or backward is None or not self.carriers:
            return False
        name, body = names.last_name(self.carriers[0].path), code.statements(loop)
        if sum(name in map(names.last_name, names.changed(each)) for each in body) != 1:
            return False
        later = (each for each in body if code.start(each) > code.start(backward))
        readers = [each for each in later if names.mentions(code, each, name)]
        averages = any(code.find(each, cst.Divide) for each in readers)
        return averages or not readers or not reuse.stepped_since

    def last_use(self, backward: Statement, paths: list[str]) -> Statement:
        code = self.code
        end = variables.end_of_step(self.case, code.scope(backward)) or backward
        later = [each for each in code.siblings(backward) if not isinstance(each, cst.Return)]
        return max(end, variables.first_use(code, reversed(later), paths) or end, key=code.start)

    def first_addition(self, backward: Statement) -> Statement | None:
        """Where a step first runs what fills the list, which validation may run too."""
        code, adders = self.code, set(map(self.code.scope, self.adds))
        if code.scope(backward) in adders or self.reuse.restart is None:
            return None
        for operation in self.case.fault.operations:
            along = code.along(operation.stack) if operation.time >= self.reuse.boundary else []
            if any(code.scope(node) in adders for node in along):
                lifted = (code.lift(node, code.siblings(backward)) for node in along)
                return next(filter(None, lifted), None)
        return None

    def companions(self, backward: Statement, like: Holder) -> list[str]:
        """Lists of plain values that the loss pairs with the stored ones, and that also pile up."""
        code, loops = self.code, self.code.loops(backward)
        feeding = [
            s for s in names.feeding(code, backward) if not loops or code.contains(loops[0], s)
        ]
        inner = (
            loop for s in feeding for loop in code.loops(s) if not code.contains(loop, backward)
        )
        read = [*feeding, *(loop.iter for loop in inner if isinstance(loop, cst.For))]
        blocks, found = {code.block(add) for add in self.adds}, []
        for path in dict.fromkeys(names.dotted(u) for node in read for u in names.uses(code, node)):
            filled = map(code.block, self.grown_by(replace(like, path=path)))
            alongside = any(
                block in blocks or block is not code.block(backward) for block in filled
            )
            if alongside and self._piles_up(path, like, backward):
                found.append(path)
        return found

    def _piles_up(self, path: str, like: Holder, backward: Statement) -> bool:
        """Whether it gets its first value before training, and nothing in a loop empties it."""
        code, scope, name = self.code, self.code.scope(backward), names.last_name(path)
        starts, training = (
            variables.starts(self.case, path, like.frame),
            [*code.loops(backward), scope],
        )
        if not starts or any(code.contains(training[0], start) for start in starts):
            return False
        clears = map(code.statement, self.case.calls({"clear"}))
        emptying = (s for s in (*starts, *clears, *self.case.find(cst.Del, name)))
        own = (statement for statement in emptying if names.mentions(code, statement, name))
        return not any(code.loops(s) or (code.scope(s) is scope and s not in starts) for s in own)
