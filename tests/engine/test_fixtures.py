"""Every fixture gets its expected status, its cause located, and a patch that trains rightly."""

import pytest
from engine.desk import FIXTURES, Case
from engine.plain import trains_rightly

from autofix.rules.base import Symptom

slow = pytest.mark.slow


def listed():
    for case in Case.all("**"):
        always = "cases" in case.folder.parts[-2:] and "slow" not in case.notes
        yield pytest.param(
            case, id=str(case), marks=() if always or "quick" in case.notes else slow
        )


@pytest.mark.parametrize("case", list(listed()))
def test_the_fix(desk, case):
    report = desk.lay_case(case).fix(case.command, **case.options)
    if case.outcome == "missed":
        assert report.diff == ""
        return
    errors = [each for each in report.findings if each.severity == "error"]
    blamed = {f"{each.cause.path}:{each.cause.line}" for each in errors or report.findings}
    if "unlocated" not in case.notes:
        assert blamed <= set(case.settings.get("cause", ()))
        assert blamed or not case.settings.get("cause")
    if case.outcome == "asked":
        assert (report.status, report.diff, bool(report.question)) == ("unfixed", "", True)
        assert report.question != Symptom.question, "the rule has no question of its own"
        patches = (each.patch for each in report.choices)
        assert any(trains_rightly(desk.lay_case(case, each), case) for each in patches)
        return
    expected = case.settings["expect"]
    assert report.status == {"fixed": "fixable"}.get(expected, expected), report.summary
    if expected == "fixed" and "spawns" not in case.notes:
        assert trains_rightly(desk, case), report.diff


#: Each of these is misjudged unless one particular check holds.
TELLING = (
    "report-v",
    "air-hockey-log-probs-outlive-update/right-recompute",
    "lbfgs-dose-curve-closure/wrong-retain-graph",
    "micro-batch-running-sum/wrong-drop-sum",
    "orthogonality-penalty-rewrapped/wrong-requires-grad",
    "running-norm-buffers/right-detach-history",
    "translation-latent-regression-after-step/right-backward-before-steps",
)
OTHER_VERDICTS = dict(map(str.split, (FIXTURES / "other-verdicts.txt").read_text().splitlines()))
PATCHES = [
    pytest.param(case, patch, id=name, marks=() if name.startswith(TELLING) else slow)
    for case in Case.all("**")
    for patch in case.patches("*")
    if (name := f"{case}/{patch.stem}")
]


@pytest.mark.parametrize(("case", "patch"), PATCHES)
def test_judging_a_patch(desk, case, patch):
    report = desk.lay_case(case).check(patch.read_bytes(), case.command, **case.options)
    expected = "accepted" if patch.name.startswith("right") else "rejected"
    assert report.status == OTHER_VERDICTS.get(f"{case}/{patch.stem}", expected), report.summary
