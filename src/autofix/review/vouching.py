"""Which of a patch's changes the run cannot vouch for: they did not run, or would act later."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from autofix.model.outputs import Output
from autofix.model.reference import TOLERANT, UNCHANGED, Reference
from autofix.model.trace import Trace
from autofix.source import renames, settings
from autofix.source.changes import Statement
from autofix.source.project import Project
from autofix.trials.runs import Run, Trials

#: What these calls do shows in the very next step, as does a write in place.
_ACTS_AT_ONCE = re.compile(r"backward|zero_grad|detach|clear|\w+_")


class Vouching:
    def __init__(
        self, trials: Trials, before: Project, run: Run, repair: Reference, is_a_refactor: bool
    ) -> None:
        """`repair` gets the original past its fault."""
        self._trials, self._before, self._run, self._repair = trials, before, run, repair
        self._is_a_refactor = is_a_refactor
        changed = renames.left_out(before, run.project)
        self._added = [statement for statement in changed.added if not statement.only_logs]
        self._removed = [statement for statement in changed.removed if not statement.only_logs]

    @cached_property
    def doubts(self) -> dict[Statement | None, str]:
        """A clause for each statement in doubt. None stands for a file that is not Python."""
        found: dict[Statement | None, str] = {}
        if self._run.trace.clean:
            late = () if self._run.trace.finished else self._acting_later()
            idle = (*self._not_run(), *self._arms_not_run())
            for statement, clause in (*idle, *late, *self._acting_in_other_runs()):
                found.setdefault(statement, clause)
        return found

    @cached_property
    def _patched(self) -> Trace:
        run = self._run
        if run.trace.not_run and "script" in run.trace.features:  # TorchScript runs no Python
            return self._trials.run(run.project, replace(run.watch, unscripted=True)).trace
        return run.trace

    @cached_property
    def _original(self) -> Trace:
        """With no fault of its own to stop it. A statement that is only rewritten needs no run."""
        run, is_deletion = self._run, len(self._removed) > len(self._added)
        branches = any(_has_branches(statement) for statement in self._removed)
        if not self._removed or (
            run.trace.finished and not (is_deletion or branches or run.trace.not_run)
        ):
            return Trace()
        unscripted = "script" in run.trace.features
        watch = replace(run.watch, traced=False, statements=tuple(s.lines for s in self._removed))
        repair = (
            self._repair.joined(TOLERANT)
            if self._repair != UNCHANGED and not self._repair.cut
            else self._repair
        )
        seen = self._trials.run(
            self._before, replace(watch, repairs=repair, unscripted=unscripted)
        ).trace
        return seen if seen.clean else Trace()

    def _not_run(self) -> Iterator[tuple[Statement, str]]:
        idle = [s for s in self._added if list(s.lines) in map(list, self._patched.not_run)]
        was_idle = [s for s in self._removed if list(s.lines) in map(list, self._original.not_run)]
        for statement in idle:
            if statement.code not in {old.code for old in was_idle}:
                yield statement, f"changes line {statement.line}, which never ran"
        for statement in was_idle:
            if statement.code not in {new.code for new in self._added}:
                yield statement, f"removes line {statement.line} of the original, which never ran"

    def _arms_not_run(self) -> Iterator[tuple[Statement, str]]:
        ours, theirs = (list(_within(t, s)) for t, s in self._sides())
        for statement, arm in ours:
            if _is_idle_arm(arm) and arm.name not in {old.name for _, old in theirs}:
                yield statement, f"adds `{arm.name}` on line {arm.line}, which never ran"
        for statement, old in theirs:
            if old.name not in {new.name for _, new in ours}:
                if _is_idle_arm(old):
                    yield statement, f"removes `{old.name}` from line {old.line}, which never ran"
                elif old.kind == "test" and old.was_true != old.was_false:
                    yield statement, f"changes `{old.name}`, which was always {old.was_true} here"

    def _sides(self) -> list[tuple[Trace, list[Statement]]]:
        return [(self._patched, self._added), (self._original, self._removed)]

    def _acting_later(self) -> Iterator[tuple[Statement | None, str]]:
        """For a run that was stopped at its budget."""
        old_code, new_code = ({s.code for s in side} for side in (self._removed, self._added))
        renumbered = settings.with_other_numbers(self._added, self._removed)
        for new in (statement for statement in self._added if statement.code not in old_code):
            if new.is_loop and any(old.is_loop for old in self._removed):
                yield new, f"changes line {new.line}, which may set how long training runs"
            elif new in renumbered:
                yield new, f"changes a number on line {new.line}, which may act only later"
        old_bounds = {bound.name for _, bound in _within(self._original, self._removed)}
        for new, bound in _within(self._patched, self._added):
            is_bound = bound.kind == "bound" and bound.name not in old_bounds
            if is_bound and bound.was_true != bound.was_false:
                yield new, f"adds `{bound.name}` on line {bound.line}, which may turn only later"
        words = {word for new in self._added for word in _words(new)}
        for old in (statement for statement in self._removed if statement.code not in new_code):
            if _may_act_later(old, words):
                yield old, f"removes line {old.line} of the original, which may act only later"
        for path in self._run.project.files().keys() | self._before.files().keys():
            if path.suffix not in (".py", ".ipynb", ".md", ".rst"):
                yield None, f"changes {path.name}, whose settings may act only later"

    def _acting_in_other_runs(self) -> Iterator[tuple[Statement, str]]:
        """A milestone that this run ends before, or a cap that its values stay below."""
        renumbered = settings.with_other_numbers(self._added, self._removed)
        # With nothing beside them, the numbers are the fix, and the comparison judges that.
        if len(renumbered) < len(self._added) or self._is_a_refactor:
            for new in renumbered:
                yield new, f"changes a number on line {new.line}, which may act in another run"
        may_act = "which may hold values back in another run"
        for old, name in settings.unmatched_limits(self._removed, self._added):
            yield old, f"removes the `{name}` on line {old.line} of the original, {may_act}"
        if not self._repair.absorb:  # a limit is the usual guard against NaN
            for new, name in settings.unmatched_limits(self._added, self._removed):
                yield new, f"adds a `{name}` on line {new.line}, {may_act}"


def _within(trace: Trace, statements: list[Statement]) -> Iterator[tuple[Statement, Output]]:
    for output in trace.outputs or ():
        if output.kind in ("arm", "test", "bound"):
            own = (
                s
                for s in statements
                if s.unit == output.unit and s.line <= output.line <= s.end_line
            )
            yield from ((statement, output) for statement in own)


def _is_idle_arm(output: Output) -> bool:
    """A bare name, or None, only hands on what it is given, as in `x and x.detach()`."""
    return output.kind == "arm" and not output.was_true and not output.name.isidentifier()


def _has_branches(statement: Statement) -> bool:
    nodes = (statement.node, *statement.parts)
    return any(isinstance(node, ast.If | ast.IfExp | ast.BoolOp) for node in nodes)


def _words(statement: Statement) -> set[str]:
    return {getattr(node, "id", "") or getattr(node, "attr", "") for node in statement.parts}


def _may_act_later(removed: Statement, kept_words: set[str]) -> bool:
    """A call whose result is dropped, such as a scheduler's step; or a count that goes up."""
    node = removed.node
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        called = ast.unparse(node.value.func)
        is_kept = set(re.findall(r"\w+", called)) <= kept_words
        return not is_kept and not _ACTS_AT_ONCE.fullmatch(called.rpartition(".")[2])
    if isinstance(node, ast.AugAssign):
        return not set(re.findall(r"\w+", ast.unparse(node.target))) <= kept_words
    return False
