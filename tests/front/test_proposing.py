"""A proposer's patches before the real verifier. One warm interpreter serves every test."""

import json
import tempfile
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from front.helpers import ASKS, CARRIES, MENDED, OVERWRITES, QUESTION, autofix, diff_of, put

from autofix import Options, Report, UsageError, api, render
from autofix.model.report import Check, Verification
from autofix.outcomes import mending
from autofix.review import proposing
from autofix.trials import Runner

#: Keeps each prompt, and gives its answers in turn.
MODEL = 'n=$(ls "$0" | grep -c prompt); cat > "$0/prompt$n"; cat "$0/answer$n"'
RIGHT = diff_of(OVERWRITES, MENDED)
WRONG = diff_of(OVERWRITES, OVERWRITES.replace("rates += 1", "rates = rates * 2"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    put(folder, "train.py", "import torch\n")
    put(folder, "other.py", "x = 1\n")
    with Runner(["train.py"], folder, Options()) as runner, pytest.MonkeyPatch.context() as patch:
        patch.setattr(api, "Runner", lambda *_: nullcontext(runner.for_command(["train.py"])))
        yield folder


@pytest.fixture
def propose(folder, tmp_path):
    def propose(source, *answers, **settings):
        put(folder, "train.py", source)
        for number, answer in enumerate(answers):
            put(tmp_path, f"answer{number}", answer)
        model = ["sh", "-c", MODEL, str(tmp_path)]
        report = api.fix(["train.py"], cwd=folder, apply=True, proposer=model, **settings)
        prompts = [path.read_text() for path in sorted(tmp_path.glob("prompt*"))]
        return report, prompts, (folder / "train.py").read_text()

    return propose


@pytest.fixture
def search_misses(monkeypatch):
    """The real diagnosis without its patch, so that no test depends on what the rules miss."""
    mend = mending.mend

    def miss(*arguments):
        found, _ = mend(*arguments).take(None)
        findings = tuple(replace(each, fix="") for each in found.findings)
        report = Report(status="unfixed", findings=findings, run=found.run)
        return SimpleNamespace(take=lambda number: (report, None))

    monkeypatch.setattr(mending, "mend", miss)


def rule(monkeypatch, status, **verification):
    """Give every proposed patch this verdict."""

    def review(command, before, after, trials, options):
        proof = Verification(**verification)
        return Report(status=status, diff=after.diff(before), verification=proof)

    monkeypatch.setattr(proposing, "review", review)


def test_the_third_try_passes_after_two_objections(propose, search_misses):
    report, prompts, source = propose(OVERWRITES, "Clone it.", WRONG, f"So:\n```diff\n{RIGHT}```")
    assert (report.status, source) == ("fixed", MENDED)
    assert report.summary.startswith("This is the patch of the proposer `sh`: it passes every")
    assert report.verification.evidence == "reference"
    objection = report.findings[0].rejected[-1]
    assert (objection.title, objection.diff) == ("try 2 of the proposer `sh`", WRONG)
    assert OVERWRITES in prompts[0]
    assert 'printed no diff, saying "Clone it."' in prompts[1]
    assert objection.reason in prompts[2] and WRONG in prompts[2]


def test_patches_that_cannot_be_used_are_refused_and_there_is_no_fourth_try(propose, search_misses):
    strays = RIGHT + diff_of("x = 1\n", "x = 2\n", "other.py")
    answers = (strays, diff_of(MENDED, OVERWRITES), RIGHT.replace("exp", "log"), RIGHT)
    report, prompts, source = propose(OVERWRITES, *answers)
    assert (report.status, source, len(prompts)) == ("unfixed", OVERWRITES, 3)
    reasons = [each.reason for each in report.findings[0].rejected[-3:]]
    assert reasons[0] == "the patch touches other.py, and may change only train.py"
    assert "reversed" in reasons[1]
    assert "does not apply" in reasons[2]


@pytest.mark.parametrize(
    ("passed", "written"), [([True], True), ([True, False], False), ([], False)]
)
def test_an_undecided_patch_is_written_only_if_every_check_passed(
    propose, search_misses, monkeypatch, passed, written
):
    rule(monkeypatch, "inconclusive", checks=tuple(Check(name="c", passed=p) for p in passed))
    report, _, source = propose(OVERWRITES, RIGHT)
    assert source == (MENDED if written else OVERWRITES)
    assert ("the run cannot show that it trains as you meant" in report.summary) == written


def test_a_change_to_the_real_file_ends_the_inquiry(folder, search_misses, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    path = put(folder, "train.py", OVERWRITES)
    model = ["sh", "-c", 'echo "# saved" >> "$0"; echo "$1"', path, RIGHT]
    report = api.fix(["train.py"], cwd=folder, apply=True, proposer=model)
    assert (report.status, Path(path).read_text()) == ("unfixed", OVERWRITES + "# saved\n")
    assert Path(report.run.notes[-1].partition(" is in ")[2]).read_text() == OVERWRITES


def test_it_is_not_asked_where_the_rules_decide(propose):
    report, prompts, source = propose(OVERWRITES)
    assert (report.status, source, prompts) == ("fixed", MENDED, [])


def test_a_patch_that_trains_like_a_choice_takes_that_choice(propose):
    report, (prompt,), source = propose(ASKS, diff_of(ASKS, CARRIES + "# its own spelling\n"))
    (taken,) = [each for each in report.choices if each.diff == report.diff]
    assert (report.status, report.question) == ("fixed", "")
    assert f"Choice {taken.number} was made by the proposer `sh`" in report.summary
    assert "state.detach()" in source and "its own spelling" not in source
    assert all(choice.diff in prompt for choice in report.choices)


@pytest.fixture
def two_choices(monkeypatch):
    """A question with room for one more choice, however many the rules offer."""
    cause = replace(QUESTION.findings[0].cause, line=1)
    report = replace(QUESTION, findings=(replace(QUESTION.findings[0], cause=cause),))
    held = SimpleNamespace(report=report)
    held.take = lambda number: (held.report, None)
    monkeypatch.setattr(mending, "mend", lambda *_: held)
    rule(monkeypatch, "accepted")
    return held


def test_a_patch_that_trains_otherwise_is_one_more_choice(propose, two_choices):
    asked = []
    report, _, source = propose(OVERWRITES, RIGHT, RIGHT, ask=asked.append)
    assert (report.status, source, report.choices[2].diff) == ("unfixed", OVERWRITES, RIGHT)
    assert "3. the patch of the proposer `sh`" in render(asked[0])
    report, _, source = propose(OVERWRITES, options=Options(choose=3))
    assert (report.status, report.question, source) == ("fixed", "", MENDED)


def test_there_is_never_a_fourth_choice(propose, two_choices):
    choices = (*QUESTION.choices, replace(QUESTION.choices[1], number=3))
    two_choices.report = replace(two_choices.report, choices=choices)
    report, _, _ = propose(OVERWRITES, RIGHT, RIGHT)
    assert (report.choices, report.findings[0].alternatives[-1].diff) == (choices, RIGHT)
    with pytest.raises(UsageError, match="there is no choice 4"):
        propose(OVERWRITES, options=Options(choose=4))


@pytest.mark.slow
def test_the_command_with_a_proposer_and_with_a_pasted_prompt(tmp_path):
    put(tmp_path, "train.py", ASKS)
    put(tmp_path, "answer.md", f"It is carried.\n\n```diff\n{diff_of(ASKS, CARRIES)}```\n")
    assert ASKS.encode() in autofix(tmp_path, "train.py", "--format=prompt").stdout
    done = autofix(tmp_path, "train.py", "--proposer", "cat answer.md", "--format=json")
    report = json.loads(done.stdout)
    assert (report["status"], "the proposer `cat`" in report["summary"]) == ("fixable", True)
    assert (tmp_path / "train.py").read_text() == ASKS


def test_a_proposer_sees_no_secret_and_its_masked_patch_keeps_the_key(propose, search_misses):
    key = "made" + "up0" * 8
    remark = f'  # token="{key}"\n'
    broken, mended = (
        OVERWRITES.replace("+= 1\n", f"+= 1{remark}"),
        MENDED.replace("+ 1\n", f"+ 1{remark}"),
    )
    report, (prompt,), source = propose(
        broken, diff_of(broken, mended).replace(key, "*" * len(key))
    )
    assert (report.status, source) == ("fixed", mended)
    assert key not in prompt + render(report, "json")
