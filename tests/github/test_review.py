"""What the bot says about a pull request."""

from dataclasses import replace

import pytest
from github.helpers import (
    ALSO_BROKEN,
    BROKEN,
    CAUSE_LINE,
    CRASHING,
    HEALTHY,
    break_training,
    configured,
    patch_in,
    patched,
)
from github.standin.world import APP_LOGIN

import autofix


def test_a_fault_is_reported_and_its_suggestion_is_exactly_the_verified_patch(hub, app):
    ((_, report),) = app.handle(break_training(hub)).outcome.reports

    (check,) = hub.checks
    assert (check["head_sha"], check["conclusion"]) == (hub.head, "failure")
    cause = check["annotations"][0]
    assert (cause["path"], cause["start_line"]) == ("train.py", CAUSE_LINE)
    assert cause["annotation_level"] == "failure"
    (summary,) = hub.said_by_bot()
    assert f"train.py:{CAUSE_LINE}" in summary
    assert "reference" in summary
    assert patch_in(summary) == report.patch

    event = hub.commit_suggestions()
    assert hub.read("train.py") == patched({"train.py": BROKEN}, report.patch)["train.py"]
    app.handle(event)
    (summary,) = hub.said_by_bot()
    assert f"**Resolved.** autofix finds no autograd fault in {hub.head}" in summary
    assert hub.checks[-1]["conclusion"] == "success"


def test_a_fix_outside_the_diff_is_only_in_the_summary(hub, app):
    app.handle(hub.open_pull({"train.py": BROKEN + "# TODO\n"}, {"train.py": BROKEN}))
    assert hub.reviews == []
    (summary,) = hub.said_by_bot()
    assert patched({"train.py": BROKEN}, patch_in(summary))["train.py"] != BROKEN.encode()
    assert "suggested" not in summary


def test_a_healthy_pull_request_gets_a_green_check_and_no_comment(hub, app):
    app.handle(hub.open_pull({"train.py": BROKEN}, {"train.py": HEALTHY}))
    assert [check["conclusion"] for check in hub.checks] == ["success"]
    assert hub.comments == hub.reviews == []


def test_an_inconclusive_run_is_neutral_with_the_reason(hub, app):
    app.handle(hub.open_pull({}, {"train.py": CRASHING}))
    (check,) = hub.checks
    assert check["conclusion"] == "neutral"
    assert "data.csv" in check["output"]["summary"]
    assert hub.comments == []


def test_an_inconclusive_push_withdraws_the_offer_and_resolves_nothing(hub, app):
    app.handle(hub.open_pull({}, {"train.py": BROKEN}))
    app.handle(hub.push({"train.py": CRASHING}))
    (summary,) = hub.said_by_bot()
    assert "Not known to be resolved" in summary
    assert "```diff" not in summary


def test_later_pushes_edit_the_summary_and_keep_a_suggestion_that_still_holds(hub, app):
    app.handle(break_training(hub))
    app.handle(hub.push({"README": "More\n"}))
    (summary,) = hub.said_by_bot()
    assert f"Checked {hub.head}" in summary
    assert len(hub.reviews) == 1
    assert [check["conclusion"] for check in hub.checks] == ["failure", "failure"]


def test_it_is_silent_when_no_training_script_changed(hub, app):
    changes = {"README": "More\n", "util.py": "X = 1\n", "old.py": None, ".github/x.py": BROKEN}
    app.handle(hub.open_pull({"train.py": BROKEN, "old.py": BROKEN}, changes))
    assert hub.writes() == app.runs == []


def test_a_forks_large_file_is_not_parsed_and_the_check_says_so(hub, app, monkeypatch):
    monkeypatch.delattr("autofix_service.github.scripts.ast")
    app.handle(hub.open_pull({}, {"train.py": BROKEN + "x," * 200_000}, fork=True))
    (check,) = hub.checks
    assert (check["conclusion"], app.runs) == ("neutral", [])
    assert "Too large to search for training: `train.py`" in check["output"]["summary"]


def test_under_strict_a_warning_fails_the_check(hub, app):
    place = autofix.Location(path="train.py", line=1)
    warning = autofix.Finding(rule="r", severity="warning", message="m", cause=place)
    app.tamper = lambda report: replace(report, findings=(warning,), strict=True)
    app.handle(hub.open_pull({"train.py": BROKEN}, {"train.py": HEALTHY}))
    assert [check["conclusion"] for check in hub.checks] == ["failure"]


def test_a_summary_is_out_of_date_once_there_is_nothing_to_run(hub, app):
    app.handle(break_training(hub))
    app.handle(hub.push({"train.py": None}))
    (summary,) = hub.said_by_bot()
    assert "Out of date" in summary


def test_commands_come_from_the_base_branch_as_it_is_now(hub, app):
    event = hub.open_pull({"train.py": BROKEN}, configured("nothing.py"))
    main = hub.repository.tip("refs/heads/main")
    hub.repository.commit("refs/heads/main", configured("train.py"), main)
    app.handle(event)
    assert app.runs == [(("train.py",), None)]
    assert hub.checks[0]["conclusion"] == "failure"


@pytest.mark.parametrize(
    ("base", "reason"),
    [
        ({"pyproject.toml": "[tool.autofix]\nstep = 3\n"}, "no key 'step'"),
        ({"pyproject.toml": b"\xff"}, "not valid"),
        (configured("gone.py"), "gone.py"),
    ],
)
def test_bad_settings_are_neutral_with_the_reason(hub, app, base, reason):
    app.handle(hub.open_pull(base, {"README": "More\n"}))
    (check,) = hub.checks
    assert check["conclusion"] == "neutral"
    assert reason in check["output"]["summary"]


BOTH = {"train.py": BROKEN, "lm.py": ALSO_BROKEN}


@pytest.mark.slow
def test_two_commands_make_one_fix_that_is_verified_under_both(hub, app):
    outcome = app.handle(hub.open_pull(configured(*BOTH), BOTH)).outcome
    assert [command for command, patch in app.runs if patch] == [("train.py",), ("lm.py",)]
    assert "Part 2 of 2" in hub.review_comments[1]["body"]

    hub.commit_suggestions()
    expected = patched(BOTH, b"".join(report.patch for _, report in outcome.reports))
    assert {path: hub.read(path) for path in BOTH} == expected


def test_part_of_a_fix_is_never_offered_alone(hub, app):
    base = configured(*BOTH) | {"lm.py": ALSO_BROKEN}
    app.handle(hub.open_pull(base, {"train.py": BROKEN}))
    assert hub.reviews == []
    assert hub.said_by_bot()[0].count("```diff") == 2


@pytest.mark.parametrize(
    ("tampered", "status", "reason"),
    [(2, "unfixed", "no verified patch"), (4, "rejected", "under every command")],
)
def test_a_fix_is_withdrawn_unless_it_holds_for_every_command(hub, app, tampered, status, reason):
    app.handle(hub.open_pull(configured(*BOTH), BOTH))
    assert len(hub.suggestions()) == 2
    app.runs.clear()
    app.tamper = lambda r: replace(r, status=status) if len(app.runs) == tampered else r
    app.handle(hub.push({"README": "More\n"}))
    assert hub.suggestions() == []
    assert reason in hub.said_by_bot()[0]
    assert "/autofix apply" not in hub.said_by_bot()[0]


def test_a_comment_that_only_looks_like_the_summary_is_left_alone(hub, app):
    event = break_training(hub)
    forged = f"<!-- autofix:summary head={hub.head} fix=abc applied= ran= -->"
    hub.add_comment(forged, "stranger")
    app.handle(event)
    assert [comment["user"]["login"] for comment in hub.comments] == ["stranger", APP_LOGIN]
    assert hub.comments[0]["body"] == forged


def test_a_key_on_the_mended_line_is_never_shown_and_is_pushed_as_it_was(hub, app):
    key = "made" + "up0" * 8
    remark = f'+ skip  # token="{key}"'
    broken = BROKEN.replace("+= skip", remark.replace("+", "+="))
    app.handle(
        hub.open_pull(
            {"train.py": HEALTHY, **configured(f"train.py --token {key}")}, {"train.py": broken}
        )
    )
    assert hub.reviews == []
    app.handle(hub.say("/autofix apply"))
    assert hub.read("train.py") == HEALTHY.replace("+ skip", remark).encode()
    assert key not in str([hub.said_by_bot(), hub.checks])
