"""Score autofix on folders of cases, and give each kind of evidence its record.

The verdicts are those of judge/score.py. Unlike it, this keeps one interpreter warm, and looks
inside each decision: a piece of evidence was right if the patch for the behaviour that it favours
trains like one of the case's right patches.
"""

import argparse
import hashlib
import multiprocessing
import pickle
import re
import shutil
import sys
import tempfile
import tomllib
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatch
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "judge"))
import score

from autofix.options import Options
from autofix.outcomes.mending import mend
from autofix.source.project import Project
from autofix.trials import Runner
from autofix.trials.runs import Trials

CACHE = Path(__file__).parent.parent / ".cache" / "recordings"
_record = score.record
_warm = {}


def record(tree, command):
    """A plain run of a program, which is the same for as long as its files are."""
    key = hashlib.sha1(repr((command, sorted(score.snapshot(tree).items()))).encode()).hexdigest()
    if not (CACHE / key).exists():
        (CACHE / key).write_bytes(pickle.dumps(_record(tree, command)))
    return pickle.loads((CACHE / key).read_bytes())


def runner_for(case, scratch):
    """A runner whose folder holds the case. One with other libraries starts afresh."""
    folder = Path(scratch, multiprocessing.current_process().name).resolve()
    folder.mkdir(exist_ok=True)
    for each in folder.iterdir():
        shutil.rmtree(each) if each.is_dir() else each.unlink()
    shutil.copytree(
        case.folder / "project", folder, dirs_exist_ok=True, copy_function=shutil.copyfile
    )
    key = tuple(case.needs)
    if key not in _warm:
        for each in _warm.values():
            each.__exit__()
        _warm.clear()
        _warm[key] = Runner(case.run, folder, Options())
    return folder, _warm[key].for_command(case.run)


def evidence_in(case, mending):
    """(kind, weight, whether it was right) for each piece whose behaviour is among the choices.

    A fault that only a wrong choice leads to says nothing of its own evidence.
    """
    solutions = getattr(mending, "solutions", ()) if case.patches("right") else ()
    right = [
        s for s in solutions if score.judge_choices(case, [s.run.project.diff()])[0] == "asked"
    ]
    met = {fix.problem.identity for solution in right or solutions for fix in solution.fixes}
    found = {}
    for solution in solutions:
        for fix in (fix for fix in solution.fixes if fix.problem.identity in met):
            for piece in fix.problem.symptom.evidence:
                if piece.favours in mending.search.way_of(fix).effects:
                    kind = re.sub(r"`.*?`", "...", piece.text), piece.weight.name.lower()
                    found[kind] = found.get(kind, False) or solution in right
    return [(*kind, was_right) for kind, was_right in found.items()]


def attempt(job):
    case, scratch = job
    folder, runner = runner_for(case, scratch)
    options = Options(unsafe_fixes="--unsafe-fixes" in case.flags)
    project, trials = Project(folder), Trials(runner, options, lambda _: None)
    before = score.snapshot(folder)
    try:
        mending = mend(case.run, project, trials, options)
        report, patched = mending.take(None)
        evidence = evidence_in(case, mending)
    except Exception as error:
        return "BROKE", repr(error)[:200], None, []
    if patched is not None:
        patched.write()
    status = "fixed" if patched else report.status
    verdict, detail = score.judge(case, folder, before, status)
    causes = score.blamed_lines(report.to_json()["findings"])
    if verdict == "missed" and case.expect == "fixed" and report.choices:
        verdict, detail = score.judge_choices(case, [each.diff for each in report.choices])
    if verdict == "right" and status == "healthy" and causes:
        verdict, detail = "noisy", f"warns of {min(causes)}"
    detail += "".join(f" [{name}]" for name, *_ in evidence)
    located = bool(causes) and causes <= set(case.cause) if case.cause else None
    return verdict, detail, located, evidence


def load(path):
    settings = tomllib.loads(path.read_text(encoding="utf-8"))
    return score.Case(path.parent, **settings)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("-k", nargs="*", default=["*"], help="globs on name or family")
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    CACHE.mkdir(parents=True, exist_ok=True)
    score.record = record
    cases = [load(p) for each in options.folders for p in sorted(each.resolve().rglob("case.toml"))]
    cases = [
        c for c in cases if any(fnmatch(n, k) for k in options.k for n in (c.folder.name, c.family))
    ]
    cases.sort(key=lambda case: case.needs)
    verdicts, places, spoke, right = Counter(), Counter(), Counter(), Counter()
    context = multiprocessing.get_context("fork")
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(options.jobs, context) as pool,
    ):
        results = pool.map(attempt, [(case, scratch) for case in cases])
        for case, (verdict, detail, located, evidence) in zip(cases, results, strict=True):
            verdicts[verdict] += 1
            places[located] += 1
            for name, weight, was_right in evidence:
                spoke[weight, name] += 1
                right[weight, name] += was_right
            if verdict != "right" or located is False:
                where = " (cause not located)" if located is False else ""
                print(f"{verdict:8}{case.folder.name} {detail}{where}", flush=True)
    print(f"\n{'weight':9}{'spoke':>6}{'right':>6}  evidence")
    for key in sorted(spoke):
        print(f"{key[0]:9}{spoke[key]:6}{right[key]:6}  {key[1]}")
    summary = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
    print(
        f"\n{len(cases)} cases: {summary}; located {places[True]} of {places[True] + places[False]}"
    )
    misled = [
        name
        for weight, name in spoke
        if weight == "decides" and right[weight, name] < spoke[weight, name]
    ]
    for name in misled:
        print(f"This evidence has misled, and may no longer decide: {name}")
    return int(bool(misled or verdicts["WRONG"] or verdicts["BROKE"]))


if __name__ == "__main__":
    sys.exit(main())
