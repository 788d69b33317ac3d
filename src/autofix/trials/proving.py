"""Make the runs that the verifier asks for. It judges them; nothing here does."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from autofix.model.decision import Expectation, Keeps
from autofix.model.reference import TOLERANT, UNCHANGED, Reference
from autofix.model.trace import Trace
from autofix.model.verdict import Verdict
from autofix.source import changes, merge
from autofix.source.project import Project
from autofix.trials.runs import SECONDS, SECONDS_TO_SCREEN, Run, Trials, Watch
from autofix.verify import reach, verifier

#: Steps in which a candidate may be stopped for leaving its reference. Later, rounding could.
_EARLY_STEPS = 8
#: Two runs with the weights held, one after the other, fit beside the long watch.
_SECONDS_HELD = 0.4 * SECONDS


@dataclass(frozen=True)
class Link:
    """One edit of a patch: from the source of a faulty run to the next version of it."""

    before: Run
    after: Project
    expect: Expectation


def prove(
    trials: Trials,
    links: Sequence[Link],
    foreign_to: Project | None = None,
    run: Run | None = None,
    *,
    screening: bool = False,
) -> tuple[Run, Verdict]:
    """Run the last version of the source, and judge the edits that led to it.

    Each edit is compared with its reference while repairs stand in for the edits after it, so
    that the comparisons form a chain from the original to the patched script. `foreign_to` is the
    original under someone else's patch, which may change anything; `run` is one made already.
    When `screening`, the runs go only a few steps past the fault.
    """
    foreign, project = foreign_to is not None, links[-1].after
    changed = changes.between(foreign_to or links[0].before.project, project)
    chain = _Chain(trials, _collapsed(links), screening, foreign)
    if run is not None:
        chain.watch = replace(run.watch, statements=())
    run = run or chain.run_last(changed)
    claims = chain.claims(run)
    if run.trace.fault is not None:
        claims = claims[-1:]
    unseen = _unseen(trials, links[0], run, changed, foreign_to) if run.trace.clean else ""
    compiled = partial(_compiled, trials, run)
    edited = [each.lines for each in changed.written]
    return run, verifier.judge(run.trace, claims, unseen, compiled, edited)


def run_foreign(trials: Trials, link: Link) -> Run:
    """The run of someone else's patch that `prove` would make, with no verdict yet."""
    changed = changes.between(link.before.project, link.after)
    return _Chain(trials, [link], screening=False, foreign=True).run_last(changed)


def _compiled(trials: Trials, run: Run) -> Trace | None:
    compiled = trials.compiled(run)
    return compiled.trace if compiled else None


def _unseen(
    trials: Trials, first: Link, run: Run, changed: changes.Changes, foreign_to: Project | None
) -> str:
    not_run = {tuple(each) for each in run.trace.not_run}
    if not_run and "script" in run.trace.features:  # TorchScript runs no line of Python
        not_run = {
            tuple(e)
            for e in trials.run(run.project, replace(run.watch, unscripted=True)).trace.not_run
        }
    idle_before: set[tuple[object, ...]] = set()
    if foreign_to and changed.removed and (not_run or not run.trace.finished):
        removed = tuple(each.lines for each in changed.removed)
        watch = replace(run.watch, repairs=first.expect.reference, traced=False, statements=removed)
        idle_before = {tuple(e) for e in trials.run(foreign_to, watch).trace.not_run}
    idle_code = {each.code for each in changed.removed if each.lines in idle_before}
    return reach.unseen(
        run.trace,
        added=[e.line for e in changed.added if e.lines in not_run and e.code not in idle_code],
        removed=[each.line for each in changed.removed if each.lines in idle_before],
        lengths=[each.line for each in changed.may_set_the_length()] if foreign_to else [],
    )


def _collapsed(links: Sequence[Link]) -> list[Link]:
    """Edits in a row that have the same exact reference are compared with it together."""
    merged: list[Link] = []
    for link in links:
        last, expect = merged[-1] if merged else None, link.expect
        if last and last.expect.reference == expect.reference:
            if last.expect.keeps is expect.keeps is Keeps.TRAINING:
                both = replace(
                    expect,
                    same_output=expect.same_output and last.expect.same_output,
                    carriers=expect.carriers | last.expect.carriers,
                )
                merged[-1] = Link(last.before, link.after, both)
                continue
        merged.append(link)
    return merged


class _Chain:
    def __init__(self, trials: Trials, links: list[Link], screening: bool, foreign: bool) -> None:
        self._trials, self._links, self._foreign = trials, links, foreign
        since = max(each.before.trace.went_wrong_at for each in links)
        short = any(each.before.watch.short_epochs for each in links)
        seconds = SECONDS_TO_SCREEN if screening else None
        self.watch = Watch(since=since, seconds=seconds, short_epochs=short)

    def run_last(self, changed: changes.Changes) -> Run:
        required = changed.added if self._foreign else changed.written
        watch = replace(self.watch, statements=tuple(each.lines for each in required))
        trials, last, position = self._trials, self._links[-1], len(self._links) - 1
        exact = last.expect.keeps is Keeps.TRAINING
        reference = self._reference(position, held=not exact)
        known = trials.known(*reference)
        if not exact and watch.seconds is None and not self._foreign and trials.parallel > 1:
            trials.start(last.after, watch)
            trials.run(*reference)
            trials.run(last.after, self._patched_watch(position, True, watch))
        elif known is None:
            trials.prefetch(*reference)
        elif exact and not self._foreign:
            steps = known.trace.steps[:_EARLY_STEPS]
            sizes = (sum(e[0] for e in step.gradients.values() if e) for step in steps)
            watch = replace(watch, expected=tuple(sizes))
        return trials.run(last.after, watch)

    def claims(self, run: Run) -> list[verifier.Claim]:
        return [self._claim(position, run) for position in range(len(self._links))]

    def _claim(self, position: int, run: Run) -> verifier.Claim:
        link, trials = self._links[position], self._trials

        def as_far_as_the_changes(project: Project, watch: Watch) -> Trace:
            seen = trials.run(project, watch).trace
            if seen.clean and not seen.finished and len(seen.passes) < run.trace.covered_at + 2:
                # Its budget ended before the patch's last changed line had run.
                return trials.run(project, replace(watch, since=run.trace.covered_at)).trace
            return seen

        def patched(held: bool) -> Trace:
            if link is self._links[-1] and not held:
                return run.trace
            watch = self._patched_watch(position, held, run.watch)
            return as_far_as_the_changes(link.after, watch)

        def reference(held: bool, again: bool = False) -> Trace:
            project, watch = self._reference(position, held)
            return as_far_as_the_changes(project, replace(watch, again=again))

        def leaking() -> Trace:
            project, repairs = link.before.project, link.expect.reference
            if repairs.cut:  # it would cut the leak too
                repairs = replace(repairs, cut=False).joined(TOLERANT)
            watch = self._watch(project, repairs, position, held=False)
            return trials.run(
                project, replace(watch, since=max(watch.since, 24), seconds=None, brief=True)
            ).trace

        repeated = partial(reference, False, again=True)
        return verifier.Claim(link.expect, link.before.trace, patched, reference, repeated, leaking)

    def _patched_watch(self, position: int, held: bool, last: Watch) -> Watch:
        link = self._links[position]
        statements = last.statements if link is self._links[-1] else ()
        return replace(self._watch(link.after, UNCHANGED, position, held), statements=statements)

    def _reference(self, position: int, held: bool) -> tuple[Project, Watch]:
        link = self._links[position]
        project = link.before.project
        return project, self._watch(project, link.expect.reference, position, held)

    def _watch(self, project: Project, repairs: Reference, position: int, held: bool) -> Watch:
        own = self._links[position].expect.reference
        for later in self._links[position + 1 :]:
            carry = partial(_carry, later.before.project, project)
            stand_in = later.expect.reference.moved(carry)
            # Cutting spent graphs acts on every old value, so it must treat both sides alike.
            if stand_in.cut and own.keep:
                stand_in = replace(stand_in, cut=False).joined(TOLERANT)
            repairs = repairs.joined(replace(stand_in, cut=stand_in.cut or own.cut))
        unscripted = any(each.before.watch.unscripted for each in self._links)
        watch = replace(self.watch, repairs=repairs, traced=False, held=held, unscripted=unscripted)
        if watch.seconds is not None or self._foreign:
            return watch
        # Beside the long watch of one of our own patches, the other runs get the time that is free.
        if self._trials.parallel == 1:
            return replace(watch, seconds=SECONDS_TO_SCREEN)
        return replace(watch, seconds=_SECONDS_HELD if held else None)


def _carry(old: Project, new: Project, unit: str, line: int) -> int:
    if unit not in (*old.changed(), *new.changed()):
        return line
    return merge.carry_line(old.text(unit), new.text(unit), line)
