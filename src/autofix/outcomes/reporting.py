"""The report for each way in which a search can end."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from autofix.diagnosing import Problem
from autofix.model.advice import Advice
from autofix.model.report import Attempt, Finding, Report, Status
from autofix.outcomes import twins
from autofix.outcomes.choices import choices, in_favour, side_effects
from autofix.outcomes.findings import cut_short_by, describe, finding, how_far, last_losses
from autofix.report.wording import count
from autofix.search.searching import Search, Solution
from autofix.trials.runs import Run
from autofix.verify import soundness, verifier


@dataclass(frozen=True)
class Reporter:
    command: Sequence[str]
    search: Search

    def report(self, status: Status, said: str, run: Run, found: Iterable[Finding] = ()) -> Report:
        facts = describe(self.command, run)
        return Report(status=status, summary=said, findings=tuple(found), run=facts)

    def without_a_fault(self, run: Run) -> Report:
        """Healthy, unless the script goes wrong where no rule can say why."""
        found = list(map(finding, self.search.diagnoser.warnings(run)))
        compiled, summary = self.search.trials.compiled(run), f"No autograd error. {how_far(run)}"
        if compiled and (problem := soundness.runs_compiled(compiled.trace)):
            summary = f"The script runs without `torch.compile`, but with it {problem}."
            return self.report("inconclusive", summary, compiled, found)
        for seen in filter(None, (run, compiled)):
            # An exception of the project's own class may be its way to stop early.
            if (caught := cut_short_by(seen)) and not caught.is_own_class:
                whose = "The script" if seen is run else "With `torch.compile` on, the script"
                report = self.report("inconclusive", how_far(seen, whose), seen, found)
                return replace(report, run=replace(report.run, traceback=caught.traceback))
        if compiled:
            summary += " " + how_far(compiled, "With `torch.compile` on, it")
            if "no-compiler" in compiled.trace.features:
                summary += f" There {verifier.NO_KERNELS}."
        report = self.report("healthy", summary, run, found)
        remedy = None if run.trace.finished else Advice("watch-longer")
        return replace(report, run=replace(report.run, remedy=remedy))

    def offered(self, solutions: list[Solution]) -> Report:
        best, offered = solutions[0], choices(self.search, solutions)
        if not (doubted := self.search.in_doubt(best)):
            return replace(self.fixable(best, solutions), choices=offered)
        first = best.fixes[0].problem.run
        found = (replace(finding(f.problem, offered=solutions), notes=()) for f in best.by_fault)
        summary = f"The run does not show what was meant, so nothing was changed. {how_far(first)}"
        report = self.report("unfixed", summary, first, found)
        return replace(report, question=doubted[0].problem.symptom.question, choices=offered)

    def fixable(self, solution: Solution, every: list[Solution], is_final: bool = False) -> Report:
        """If it `is_final`, this also looks for the faulty lines in places that did not run."""
        search, first, findings = self.search, solution.fixes[0].problem.run, []
        for fix in solution.by_fault:
            reasons = () if fix in search.in_doubt(solution) else in_favour(search, fix)[:1]
            notes = [f"This is taken to be what you meant, as {why}." for why in reasons]
            notes += [f"{effect[0].upper()}{effect[1:]}." for effect in side_effects(fix)]
            notes += twins.not_run(search.trials, fix, solution.run) if is_final else []
            findings.append(finding(fix.problem, fix, notes, every))
        for warning in search.diagnoser.warnings(solution.run):
            freed = not first.trace.clean and warning.symptom.rule == "needless-retain-graph"
            findings.append(finding(warning, notes=["With this patch it can go."] if freed else []))
        kind = "verified" if solution.verification.evidence == "reference" else "checked"
        sentences = (
            f"A {kind} patch mends {count(len(solution.by_fault), 'fault')}.",
            how_far(solution.run, "With it, the script"),
            last_losses(first, solution.run),
        )
        report = self.report("fixable", " ".join(filter(None, sentences)), first, findings)
        return replace(report, diff=solution.run.project.diff(), verification=solution.verification)

    def unfixed(self, first: Problem, upstream: Solution | None) -> Report:
        search, alternatives, traceback = self.search, [], ""
        done, problem = search.furthest or ((), first)
        if search.diagnoser.is_ignored(problem):
            summary = f"The script fails with a fault of the ignored rule {problem.symptom.rule}."
            return self.report("unfixed", summary, first.run)
        summary = f"{self._what_was_tried(problem, bool(done))} {how_far(first.run)}"
        remedy = Advice("allow-more-time") if search.ran_out_of_time else None
        if search.screen.then_crashes:
            problem, crashed = search.screen.then_crashes
            done, traceback = search.earlier(problem), describe(self.command, crashed).traceback
            failure = crashed.trace.failure
            summary = f"An edit ends this error, but then {failure}. Nothing was changed."
            steps = str(len(crashed.trace.passes) - 1)
            remedy = crashed.outcome.remedy or Advice("watch-fewer-steps", steps)
        elif upstream:
            done, problem = (), upstream.fixes[0].problem
            where = problem.locate(problem.symptom.cause)
            summary = f"The only edit that passed is in {where.path}, which autofix may not edit."
            title, diff = upstream.fixes[0].candidate.title, upstream.run.project.diff()
            alternatives = [Attempt(title=title, reason="verified, for its authors", diff=diff)]
        findings = [finding(f.problem) for f in done if f.problem.identity != problem.identity]
        findings.append(replace(finding(problem), alternatives=tuple(alternatives)))
        findings += map(finding, search.diagnoser.warnings(problem.run))
        report = self.report("unfixed", summary, first.run, findings)
        run = replace(report.run, traceback=traceback or report.run.traceback, remedy=remedy)
        return replace(report, run=run)

    def _what_was_tried(self, problem: Problem, has_mended: bool) -> str:
        which = "the fault behind the one that it can mend" if has_mended else "this fault"
        said = f"autofix has no edit for {which}, so nothing was changed."
        if problem.rejected:
            tried = f"{count(len(problem.rejected), 'edit')} that autofix tried for {which}"
            said = f"Of {tried}, none passed verification, so nothing was changed."
        if self.search.limits:
            said += f" The search stopped at its limit of {' and '.join(self.search.limits)}."
        return said
