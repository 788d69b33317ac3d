"""Make the runs that the verifier asks for. It judges them; nothing here does."""

from dataclasses import dataclass, replace
from functools import cache, partial

from autofix.model.decision import Level
from autofix.model.reference import TOLERANT, UNCHANGED, Reference, past
from autofix.model.trace import Trace
from autofix.source import changes
from autofix.source.project import Project
from autofix.trials.runs import SECONDS, SECONDS_TO_SCREEN, Run, Trials, Watch
from autofix.verify import reach, verifier
from autofix.verify.behaviour import Behaviour
from autofix.verify.verifier import Verdict

#: Steps in which a candidate may be stopped for leaving its reference. Later, rounding could.
_EARLY_STEPS = 8
#: Two runs with the weights held, one after the other, fit beside the long watch.
_SECONDS_HELD = 0.4 * SECONDS
#: How many further kinds of fault a run is helped past.
_MOST_REPAIRS = 3


@dataclass(frozen=True)
class Link:
    """From the source of a faulty run to another version, with what is claimed of that."""

    before: Run
    after: Project
    #: The earlier source under this repair is what the later may depart from, by `most`.
    reference: Reference
    most: Level
    #: See `verifier.Claim`.
    needs: frozenset[str] = frozenset()
    may_starve: bool = False
    carriers: frozenset[str] = frozenset()


class Proof:
    """The runs for one link. With `screening`, they go only a few steps past the fault."""

    def __init__(
        self,
        trials: Trials,
        link: Link,
        original: Project,
        *,
        screening: bool = False,
        outputs: tuple[str, ...] | None = None,
        since: int = 0,
    ) -> None:
        """`since` is the pass of an earlier link's fault.

        `outputs` is for someone else's patch, which may change anything: the files whose output
        is compared too.
        """
        self._trials, self._link, self._original = trials, link, original
        self._foreign = outputs is not None
        self._changed = changes.between(original, link.after)
        self._watch = Watch(
            since=max(since, link.before.trace.went_wrong_at),
            seconds=SECONDS_TO_SCREEN if screening else None,
            short_epochs=link.before.watch.short_epochs,
            outputs=outputs,
        )
        required = self._changed.added if self._foreign else self._changed.written
        self._statements = tuple(statement.lines for statement in required)

    def run(self) -> Run:
        """The patched script as it is. Its reference runs beside it."""
        trials, link = self._trials, self._link
        watch = replace(self._watch, statements=self._statements)
        reference = link.before.project, self._aside(link.reference)
        known = trials.known(*reference)
        if link.most > Level.OUTPUT and watch.seconds is None and trials.parallel > 1:
            if not self._foreign and trials.any_ran_out_of_time:
                trials.start(link.after, watch)
                trials.run(link.before.project, self._aside(link.reference, held=True))
                trials.run(link.after, self._aside(UNCHANGED, True, self._statements))
        elif known is None:
            trials.prefetch(*reference)
        elif link.most <= Level.OUTPUT and not self._foreign and known.trace.clean:
            steps = known.trace.steps[:_EARLY_STEPS]
            sizes = (sum(s[0] for s in step.gradients.values() if s) for step in steps)
            watch = replace(watch, expected=tuple(sizes))
        return trials.run(link.after, watch)

    def trace_past(self, run: Run, later: Reference) -> Trace:
        """How the patched script trains, with a repair standing in for the edits still to come."""
        return self._behaviours(run, later)[0].live()

    def reference_trace(self, run: Run) -> Trace:
        return self._behaviours(run, UNCHANGED)[1].live()

    def verdict(self, run: Run, later: Reference = UNCHANGED, unseen: str = "") -> Verdict:
        """For someone else's patch, `unseen` says what of it the run cannot vouch for."""
        link = self._link
        patched, reference = self._behaviours(run, later)
        claim = verifier.Claim(
            link.before.trace,
            patched,
            reference,
            link.reference.title,
            link.most,
            partial(self._leaking, run),
            link.needs,
            link.may_starve,
            link.carriers,
        )
        if run.trace.clean and not self._foreign:
            unseen = self._unseen(run)
        edited = [statement.lines for statement in self._changed.written]
        return verifier.judge(run.trace, claim, unseen, partial(self._compiled, run), edited)

    def _behaviours(self, run: Run, later: Reference) -> tuple[Behaviour, Behaviour]:
        link, own = self._link, self._link.reference
        if later != UNCHANGED:
            # Cutting spent graphs acts on every old value, so it must treat both sides alike.
            if later.cut and own.keep:
                later = replace(later, cut=False).joined(TOLERANT)
            later = replace(later, cut=later.cut or own.cut)

        @cache
        def patched(held: bool) -> Trace:
            if later == UNCHANGED:
                watch = self._aside(later, held, self._statements)
                return self._made(link.after, watch, run) if held else run.trace
            return self._helped(link.after, self._aside(later, held), run)

        @cache
        def reference(held: bool, again: bool = False) -> Trace:
            watch = replace(self._aside(own.joined(later), held), again=again)
            return self._helped(link.before.project, watch, run)

        def nudged(project: Project, repairs: Reference, again: bool) -> Trace:
            watch = replace(self._aside(repairs, held=True), nudged=True, again=again)
            return self._helped(project, watch, run)

        ours, theirs = partial(nudged, link.after, later), partial(nudged, link.before.project, own)
        live, again = partial(patched, False), partial(reference, False, True)
        return (
            Behaviour(live, partial(patched, True), live, ours),
            Behaviour(partial(reference, False), partial(reference, True), again, theirs),
        )

    def _helped(self, project: Project, watch: Watch, run: Run) -> Trace:
        """With further repairs, if it meets a fault that those so far do not cover."""
        seen = self._made(project, watch, run)
        for _ in range(_MOST_REPAIRS if watch.repairs.to_json() else 0):
            wider = watch.repairs.joined(TOLERANT if seen.met_a_spoilt_graph else past(seen.fault))
            if wider == watch.repairs:
                break
            watch = replace(watch, repairs=wider)
            seen = self._made(project, watch, run)
        return seen

    def _made(self, project: Project, watch: Watch, run: Run) -> Trace:
        seen = self._trials.run(project, watch).trace
        if seen.clean and not seen.finished and len(seen.passes) < run.trace.covered_at + 2:
            # Its budget ended before the patch's last changed line had run.
            return self._trials.run(project, replace(watch, since=run.trace.covered_at)).trace
        return seen

    def _aside(
        self,
        repairs: Reference,
        held: bool = False,
        statements: tuple[tuple[str, int, int], ...] = (),
    ) -> Watch:
        """For a run that is only compared with another."""
        unscripted = self._link.before.watch.unscripted
        watch = replace(self._watch, repairs=repairs, traced=False, held=held)
        watch = replace(watch, unscripted=unscripted, statements=statements)
        if watch.seconds is not None or self._foreign:
            return watch
        # Beside the long watch of one of our own patches, the other runs get the time that is free.
        if self._trials.parallel == 1 or (self._link.most > Level.OUTPUT and not held):
            return replace(watch, seconds=SECONDS_TO_SCREEN)
        return replace(watch, seconds=_SECONDS_HELD if held else None)

    def _leaking(self, run: Run) -> Trace:
        repairs = self._link.reference
        if repairs.cut:  # it would cut the leak too
            repairs = replace(repairs, cut=False).joined(TOLERANT)
        watch = self._aside(repairs)
        # Growth shows only over several steps, each of which may take many derivatives.
        fifth = [step.time for step in run.trace.steps[:5]][-1:]
        passes = sum(made.time < time for time in fifth for made in run.trace.passes)
        watch = replace(watch, since=max(watch.since, 24, passes), seconds=None, brief=True)
        return self._trials.run(self._link.before.project, watch).trace

    def _compiled(self, run: Run) -> Trace | None:
        compiled = self._trials.compiled(run)
        return compiled.trace if compiled else None

    def _unseen(self, run: Run) -> str:
        seen = run.trace
        if seen.not_run and "script" in seen.features:  # TorchScript runs no line of Python
            seen = self._trials.run(run.project, replace(run.watch, unscripted=True)).trace
        return reach.unseen([line for _, line, _ in seen.not_run])
