"""Retries, outages, races and GitHub's limits."""

import time
from dataclasses import replace

import pytest
from autofix_service import database
from autofix_service.errors import Cancelled
from autofix_service.github import open_checks
from autofix_service.github.client import GitHubError, Unavailable
from autofix_service.github.clone import GitError
from autofix_service.settings import Settings
from autofix_service.state import State
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from github.helpers import BROKEN, HEALTHY, break_training, patch_in
from github.standin.server import HANG_UP
from github.standin.world import APP_LOGIN, PULL_REF

POSTS = ("POST .*/check-runs", "PATCH .*/check-runs/", "POST .*/reviews", "POST .*/comments")


def assert_one_of_each(hub):
    (check,) = hub.checks
    assert check["conclusion"] == "failure"
    assert len(check["annotations"]) == len({str(note) for note in check["annotations"]}) > 0
    assert len(hub.reviews) == len(hub.review_comments) == len(hub.said_by_bot()) == 1


def test_a_job_that_runs_twice_makes_no_duplicate(hub, app):
    event = break_training(hub)
    app.handle(event)
    app.handle(event)
    assert_one_of_each(hub)


@pytest.mark.parametrize(("status", "late"), [(502, True), (HANG_UP, True), (500, False)])
def test_a_failure_in_mid_post_makes_no_duplicate(hub, app, status, late):
    for pattern in (*POSTS, "access_tokens", "GET .*/files", "git-upload-pack"):
        hub.fail(pattern, status, late=late)
    app.handle(break_training(hub))
    assert_one_of_each(hub)


def test_a_long_outage_fails_the_job_and_its_retry_finishes(hub, app):
    event = break_training(hub)
    hub.fail("POST .*/comments", 503, times=6)
    with pytest.raises(Unavailable, match="503"):
        app.handle(event)
    assert app.waits == [1, 2, 4, 8, 16]
    assert hub.checks[0]["conclusion"] == "failure"
    app.handle(event)
    assert_one_of_each(hub)


def test_a_failure_closes_the_check_with_the_reason_and_no_token(hub, app):
    hub.fail("info/refs", 500, times=3)
    with pytest.raises(GitError):
        app.handle(break_training(hub))
    (check,) = hub.checks
    assert check["conclusion"] == "neutral"
    assert "500" in check["output"]["summary"]
    assert "ghs_" not in check["output"]["summary"]


def test_two_jobs_at_once_leave_one_summary(hub, app):
    hub.before("POST .*/comments", lambda: hub.add_comment("<!-- autofix:summary ", APP_LOGIN))
    app.handle(break_training(hub))
    (summary,) = hub.said_by_bot()
    assert "```diff" in summary


def test_two_jobs_at_once_leave_one_suggestion(hub, app):
    event = break_training(hub)
    app.handle(event)
    rival = hub.review_comments.pop()
    hub.before("POST .*/reviews", lambda: hub.review_comments.append(rival))
    app.handle(event)
    assert (len(hub.review_comments), len(hub.suggestions())) == (2, 1)


def test_rate_limits_are_waited_out(hub, app):
    reset = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time()) + 3000)}
    hub.fail("GET .*/files", 403, headers=reset)
    hub.fail("POST .*/reviews", 429, headers={"retry-after": "17"})
    hub.fail("POST .*/comments", 403, times=2, message="You have exceeded a secondary rate limit")
    app.handle(break_training(hub))
    assert 2000 < app.waits[0] <= 3000
    assert app.waits[1:] == [17, 60, 120]
    assert_one_of_each(hub)


def test_a_token_that_stops_working_during_the_run_is_replaced(hub, app):
    app.tamper = lambda report: hub.tokens.clear() or report
    app.handle(break_training(hub))
    assert_one_of_each(hub)
    assert [token.permissions["contents"] for token in hub.tokens.values()] == ["read"]


def test_a_token_near_its_end_is_replaced_before_it_is_used(hub, app):
    hub.token_seconds = 200
    hub.before("GET .*/pulls/7$", lambda: setattr(hub, "token_seconds", 3600))
    app.handle(break_training(hub))
    assert len(hub.tokens) == 2


def test_another_key_is_refused(hub, app):
    other = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8)
    pem = other.private_bytes(*form, serialization.NoEncryption()).decode()
    app.environment["AUTOFIX_GITHUB_PRIVATE_KEY"] = pem
    with pytest.raises(GitHubError, match="401 A JSON web token"):
        app.handle(break_training(hub))


def test_a_newer_push_supersedes_a_queued_job(hub, app):
    event = break_training(hub)
    hub.push({"train.py": HEALTHY})
    app.handle(event)
    assert hub.writes() == app.runs == []


@pytest.mark.parametrize("change", ["pushed", "closed"])
def test_a_running_job_posts_nothing_once_it_is_not_wanted(hub, app, change):
    def interfere(report):
        if change == "pushed":
            hub.push({"train.py": HEALTHY})
        else:
            hub.state = "closed"
        return report

    app.tamper = interfere
    app.handle(break_training(hub))
    assert [check["conclusion"] for check in hub.checks] == ["cancelled"]
    assert hub.comments == hub.reviews == []


@pytest.mark.parametrize(
    "write",
    ["POST .*/reviews", "POST .*/comments", "PATCH .*/pulls/comments", "PATCH .*/issues/comments"],
)
def test_a_job_that_waits_to_post_leaves_a_newer_commit_to_its_own_job(hub, app, write):
    event = break_training(hub)
    if write.startswith("PATCH"):
        app.handle(event)
        app.tamper = lambda report: replace(report, status="healthy")
        event = hub.push({"README": "Mended\n"})
    earlier = []

    def push():
        hub.push({"README": "More\n"})
        earlier.extend(hub.writes())

    hub.before(write, push)
    hub.fail(write, 429, headers={"retry-after": "600"})
    app.handle(event)
    assert [line for line in hub.writes()[len(earlier) :] if "check-runs" not in line] == []
    assert hub.checks[-1]["conclusion"] == "cancelled"


def test_a_job_that_is_superseded_while_its_worker_is_dead_closes_its_check(hub, app):
    def lose_the_worker(report):
        raise Cancelled

    app.tamper = lose_the_worker
    event = break_training(hub)
    with pytest.raises(Cancelled):
        app.handle(event)
    hub.push({"train.py": HEALTHY})
    app.handle(event)
    assert [check["conclusion"] for check in hub.checks] == ["cancelled"]


def test_a_check_that_an_outage_left_open_is_closed_once_github_is_back(hub, app, tmp_path):
    state = State(database.connect(Settings(data_dir=tmp_path / "data")))
    event = break_training(hub)
    hub.fail("PATCH .*/check-runs/", 503, times=18)
    with pytest.raises(Unavailable):
        app.handle(event)
    ((request, head),) = app.started
    open_checks.note(state, request, head)
    with app.bot(request) as bot:
        open_checks.close(state, event.delivery, bot.close_if_open)
        assert hub.checks[0]["status"] == "in_progress"
        assert open_checks.deliveries(state) == {event.delivery}
        open_checks.close(state, event.delivery, bot.close_if_open)
    assert [check["conclusion"] for check in hub.checks] == ["neutral"]
    assert open_checks.deliveries(state) == set()


def test_the_exact_head_is_checked_while_github_lags_behind_its_event(hub, app):
    hub.open_pull({}, {"train.py": HEALTHY})
    old, event = hub.head, hub.push({"train.py": BROKEN})
    new = hub.head

    def show(commit):
        return lambda: hub.repository.move(PULL_REF, commit)

    show(old)()
    hub.before("GET .*/pulls/7$", lambda: hub.before("GET .*/pulls/7$", show(new)))
    hub.before("info/refs", show(old))
    hub.before("GET .*/files", show(new))
    app.handle(event)
    assert app.waits == [1]
    assert [(check["head_sha"], check["conclusion"]) for check in hub.checks] == [(new, "failure")]


def test_files_and_comments_beyond_the_first_page_are_read(hub, app):
    notes = {f"notes/{number}.txt": "x\n" for number in range(120)}
    event = hub.open_pull({"train.py": HEALTHY}, notes | {"train.py": BROKEN})
    for number in range(120):
        hub.add_comment(f"Remark {number}", "reader")
    app.handle(event)
    app.handle(event)
    assert_one_of_each(hub)


def test_a_refused_review_leaves_the_patch_in_the_summary(hub, app):
    hub.fail("POST .*/reviews", 422)
    app.handle(break_training(hub))
    (summary,) = hub.said_by_bot()
    assert "```diff" in summary
    assert "suggested" not in summary


def test_a_locked_conversation_still_gets_its_check(hub, app):
    hub.fail("POST .*/comments", 403, message="Unable to create comment because issue is locked.")
    (refusal,) = app.handle(break_training(hub)).refused
    assert "locked" in refusal
    assert hub.checks[0]["conclusion"] == "failure"


def test_a_huge_report_fits_and_keeps_every_annotation(hub, app):
    def inflate(report):
        finding = replace(report.findings[0], related=())
        findings = tuple(replace(finding, message=f"{n} " + "é" * 900) for n in range(120))
        added = "\n+    out = out + skip  # " + "語" * 30_000
        diff = "\n".join(added[1:] if x.startswith("+ ") else x for x in report.diff.split("\n"))
        return replace(report, findings=findings, diff=diff)

    app.tamper = inflate
    event = break_training(hub)
    hub.before("PATCH .*/check-runs/", lambda: hub.fail("PATCH .*/check-runs/", 502, late=True))
    assert app.handle(event).outcome.fix
    assert len(hub.checks[0]["annotations"]) == 120
    assert hub.reviews == []
    (summary,) = hub.said_by_bot()
    assert "too long to show" in summary
    assert "語" not in summary


def test_a_long_report_gives_up_its_findings_before_its_patch(hub, app):
    app.tamper = lambda report: replace(report, findings=report.findings * 300)
    ((_, report),) = app.handle(break_training(hub)).outcome.reports
    assert patch_in(hub.said_by_bot()[0]) == report.patch
