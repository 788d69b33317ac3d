"""A question, from the comment that asks it to the commit that answers it."""

from dataclasses import replace

import pytest
from github.helpers import break_training, configured, fences, patched
from service.scripts import ASKING

import autofix

FILES = {"train.py": ASKING}


def ask(hub, app, **details):
    ((_, report),) = app.handle(hub.open_pull({}, FILES, **details)).outcome.reports
    return report


def mended(report, number):
    return patched(FILES, report.choices[number - 1].patch)["train.py"]


def test_a_question_is_asked_in_the_summary_and_its_answer_is_pushed(hub, app):
    report, asked_at = ask(hub, app), hub.head
    (summary,) = hub.said_by_bot()
    assert report.question in summary.partition("<details>")[0]
    assert {choice.diff for choice in report.choices} <= set(fences(summary, "diff"))
    assert "`/autofix apply 1` or `/autofix apply 2`" in summary
    assert hub.checks[0]["conclusion"] == "failure"
    assert "question" in hub.checks[0]["output"]["title"]

    app.handle(hub.say("/autofix apply"))
    app.handle(hub.say("/autofix apply 9"))
    unanswered, unknown = hub.said_by_bot("reply")
    assert "question to answer first. Comment `/autofix apply 1` or" in unanswered
    assert "no choice 9" in unknown
    assert (hub.head, hub.reviews, len(app.runs)) == (asked_at, [], 1)

    answer = hub.say("/autofix apply 2")
    app.handle(answer)
    assert hub.read("train.py") == mended(report, 2) != mended(report, 1)
    assert hub.repository.git("log", "-1", "--format=%P", hub.head).decode().strip() == asked_at
    assert (hub.checks[-1]["head_sha"], hub.checks[-1]["conclusion"]) == (hub.head, "success")
    assert "Choice 2 was taken" in hub.said_by_bot("summary")[0]
    writes = hub.writes()
    app.handle(answer)
    assert hub.writes() == writes


def test_an_answer_is_not_pushed_if_a_fresh_run_numbers_the_choices_otherwise(hub, app):
    first, second, *_ = ask(hub, app).choices
    swapped = (replace(second, number=1), replace(first, number=2))
    app.tamper = lambda report: replace(report, choices=swapped)
    app.handle(hub.say("/autofix apply 1"))
    assert hub.read("train.py") == ASKING.encode()
    assert "did not give the patch that was offered" in hub.said_by_bot("reply")[0]


def test_a_fork_gets_the_answer_as_suggestions(hub, app):
    hub.open_pull({}, FILES, fork=True)
    ((_, report),) = app.handle(hub.say("/autofix")).outcome.reports
    assert hub.suggestions() == []
    app.handle(hub.say("/autofix apply 1"))
    assert "Choice 1 is now the fix on offer" in hub.said_by_bot("reply")[0]
    hub.commit_suggestions()
    assert hub.read("train.py") == mended(report, 1)


def test_a_forged_choice_is_not_offered(hub, app):
    def forge(report):
        first, *others = report.choices
        new_file = "--- /dev/null\n+++ b/new.py\n@@ -0,0 +1 @@\n+new\n"
        return replace(report, choices=(replace(first, diff=first.diff + new_file), *others))

    app.tamper = forge
    ask(hub, app)
    assert "/autofix apply 1" not in hub.said_by_bot()[0]
    app.handle(hub.say("/autofix apply 1"))
    assert "no choice 1" in hub.said_by_bot("reply")[0]


def test_a_decided_reports_other_choice_can_be_taken(hub, app):
    def with_another(report):
        own = autofix.Choice(number=1, title="own", diff=report.diff)
        other = replace(own, number=2, diff=report.diff.replace("\n+    out", "\n+    out = out"))
        return replace(report, choices=(own, other))

    app.tamper = with_another
    app.handle(break_training(hub))
    assert "For another choice, comment `/autofix apply 2`." in hub.said_by_bot()[0]
    assert len(hub.suggestions()) == 1
    app.handle(hub.say("/autofix apply 2"))
    assert b"out = out = " in hub.read("train.py")


@pytest.mark.parametrize("second", ["decided", "asking"])
def test_with_several_commands_a_choice_must_make_one_whole_fix(hub, app, second):
    real = ask(hub, app)
    b_patch = "--- a/b.py\n+++ b/b.py\n@@ -1 +1 @@\n-old\n+new\n"
    b = autofix.Report(status="fixable", diff=b_patch)
    if second == "asking":
        b = replace(real, choices=(replace(real.choices[0], diff=b_patch),))
    reports = {("train.py",): real, ("b.py",): b}
    app.engine = lambda _, command, __, patch: (
        autofix.Report(status="accepted") if patch else reports[command]
    )
    outcome = app.handle(
        hub.open_pull(configured("train.py", "b.py") | {"b.py": "old\n"}, FILES)
    ).outcome
    if second == "asking":
        assert outcome.choices == {}
        assert "different questions" in hub.said_by_bot()[0]
    else:
        assert outcome.choices[2].files["train.py"][1] == mended(real, 2)
        assert outcome.choices[2].files["b.py"][1] == b"new\n"
        assert sum(bool(patch) for _, patch in app.runs) == 2 * len(real.choices)
    assert (outcome.fix, hub.reviews) == (None, [])
