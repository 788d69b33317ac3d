"""`/autofix`, `/autofix apply`, and forks."""

import random
from dataclasses import replace

import pytest
from autofix_service.github.clone import GitError
from github.helpers import (
    BROKEN,
    CAUSE_LINE,
    HEALTHY,
    break_training,
    configured,
    patch_in,
    patched,
)
from github.standin.repository import Link
from github.standin.world import APP_LOGIN, BRANCH_REF, MAIN_REF, PULL_REF

PUSH = "git-receive-pack"


@pytest.fixture
def offered(hub, app):
    """The head of a pull request on which a fix is on offer."""
    app.handle(break_training(hub))
    app.runs.clear()
    return hub.head


def test_a_comment_or_either_button_runs_it_again(hub, app, offered):
    app.handle(hub.say(" /AutoFix \r\nplease", "owner"))
    app.handle(hub.press_rerun())
    app.handle(hub.press_rerun_all())
    app.handle(hub.press_rerun_all("reader"))
    assert len(app.runs) == 3
    assert (len(hub.checks), len(hub.reviews), len(hub.said_by_bot())) == (4, 1, 1)


def test_a_command_with_nothing_to_run_is_answered(hub, app):
    hub.open_pull({}, {"README": "More\n"})
    app.handle(hub.say("/autofix"))
    assert "nothing to run" in hub.said_by_bot("reply")[0]


def test_a_command_on_a_closed_pull_request_is_answered(hub, app, offered):
    hub.state = "closed"
    app.handle(hub.say("/autofix apply"))
    assert "closed" in hub.said_by_bot("reply")[0]
    assert (hub.head, app.runs) == (offered, [])


def test_apply_pushes_exactly_the_verified_patch_once(hub, app, offered):
    patch = patch_in(hub.said_by_bot()[0])
    command = hub.say("/autofix apply")
    app.handle(command)

    facts = hub.repository.git("log", "-1", "--format=%P %an", "--name-only", hub.head)
    assert facts.decode().split() == [offered, APP_LOGIN, "train.py"]
    assert hub.read("train.py") == patched({"train.py": BROKEN}, patch)["train.py"]
    assert (hub.checks[-1]["head_sha"], hub.checks[-1]["conclusion"]) == (hub.head, "success")
    (summary,) = hub.said_by_bot()
    assert f"**Resolved.** autofix pushed {hub.head}" in summary

    writes = hub.writes()
    app.handle(command)
    app.handle(hub.pushed(offered, APP_LOGIN))
    assert hub.writes() == writes
    assert len(app.runs) == 1


def test_apply_keeps_a_files_bytes_whatever_its_attributes_say(hub, app):
    source = BROKEN.replace("\n", "\r\n").encode() + b"# $Id$ \xc3\xa9"
    app.handle(hub.open_pull({".gitattributes": "*.py text eol=lf ident\n"}, {"train.py": source}))
    assert hub.reviews == []
    app.handle(hub.say("/autofix apply"))
    old, new = source.split(b"\r\n"), hub.read("train.py").split(b"\r\n")
    assert [n for n, pair in enumerate(zip(old, new, strict=True), 1) if len(set(pair)) > 1] == [
        CAUSE_LINE
    ]


def test_apply_is_not_green_while_another_command_is_inconclusive(hub, app):
    app.handle(hub.open_pull(configured("train.py", "gone.py"), {"train.py": BROKEN}))
    app.handle(hub.say("/autofix apply"))
    assert hub.read("train.py") != BROKEN.encode()
    assert (hub.checks[-1]["head_sha"], hub.checks[-1]["conclusion"]) == (hub.head, "neutral")


def test_a_person_cannot_skip_the_check_by_copying_the_bots_commit_message(hub, app, offered):
    app.handle(hub.push({"README": "More\n"}, message="Fix\n\nAutofix-Request: 1"))
    assert (hub.checks[-1]["head_sha"], hub.checks[-1]["conclusion"]) == (hub.head, "failure")


def test_a_command_gets_a_reaction_and_a_mistyped_one_the_usage(hub, app, offered):
    texts = ["/autofix aply", "/autofix apply now", "/autofix apply -1", "/autofix 1"]
    commands = [hub.say(text) for text in texts]
    for command in commands:
        app.handle(command)
    assert hub.reactions == {(command.payload["comment"]["id"], "eyes") for command in commands}
    assert ["`/autofix apply N`" in reply for reply in hub.said_by_bot("reply")] == [True] * 4
    assert (hub.head, app.runs) == (offered, [])


def test_apply_in_the_second_of_the_summary_is_carried_out(hub, app, offered):
    command = hub.say("/autofix apply")
    hub.comments[0]["updated_at"] = command.payload["comment"]["created_at"]
    app.handle(command)
    assert hub.read("train.py") == HEALTHY.encode()


def test_apply_is_not_green_while_strict_has_a_warning_left(hub, app):
    settings = {"pyproject.toml": "[tool.autofix]\nstrict = true\n", "train.py": HEALTHY}
    source = BROKEN.replace("loss.backward()", "loss.backward(retain_graph=True)")
    app.handle(hub.open_pull(settings, {"train.py": source}))
    app.handle(hub.say("/autofix apply"))
    assert b"out = out + skip" in hub.read("train.py")
    assert (hub.checks[-1]["head_sha"], hub.checks[-1]["conclusion"]) == (hub.head, "failure")
    assert "A warning remains" in hub.said_by_bot("summary")[0]


def test_a_fork_that_adds_too_much_is_not_fetched(hub, app, monkeypatch):
    monkeypatch.setattr("autofix_service.github.clone.LARGEST_FORK", 1 << 20)
    noise = random.Random(0).randbytes
    event = hub.open_pull({"own.bin": noise(2 << 20)}, {"train.py": BROKEN}, fork=True)
    assert app.handle(event).conclusion == "neutral"
    with pytest.raises(GitError, match="adds more than 1 MiB"):
        app.handle(hub.push({"vast.bin": noise(2 << 20)}))
    assert "adds more than 1 MiB" in hub.checks[-1]["output"]["summary"]


def test_commands_need_write_permission(hub, app, offered):
    for login, text in [
        ("reader", "/autofix apply"),
        ("reader", "/autofix"),
        ("ghost", "/autofix"),
    ]:
        app.handle(hub.say(text, login))
    assert (hub.head, app.runs) == (offered, [])
    assert ["write permission" in reply for reply in hub.said_by_bot("reply")] == [True, True]


def test_apply_needs_a_patch_on_offer(hub, app):
    break_training(hub)
    app.handle(hub.say("/autofix apply"))
    assert "no verified patch" in hub.said_by_bot("reply")[0]
    assert app.runs == []


@pytest.mark.parametrize("moment", ["unchecked", "checked", "running"])
def test_apply_does_nothing_once_the_head_has_moved(hub, app, offered, moment):
    command = hub.say("/autofix apply")
    if moment == "running":
        app.tamper = lambda report: hub.push({"README": "More\n"}) and report
    else:
        push = hub.push({"README": "More\n"})
        if moment == "checked":
            app.handle(push)
    app.handle(command)
    assert hub.read("train.py") == BROKEN.encode()
    assert "Nothing was pushed" in hub.said_by_bot("reply")[0]


@pytest.mark.parametrize("change", ["advanced", "rewound", "deleted"])
def test_a_last_moment_change_to_the_branch_is_never_overwritten(hub, app, offered, change):
    repository, left = hub.repository, []

    def interfere():
        if change == "advanced":
            hub.push({"README": "More\n"})
        elif change == "rewound":
            hub.move_head(repository.tip(MAIN_REF))
        else:
            repository.git("update-ref", "-d", BRANCH_REF)
        left.append(repository.tip(BRANCH_REF))

    # The token for the push is the last thing that the bot asks for.
    app.tamper = lambda report: hub.before("access_tokens", interfere) or report
    app.handle(hub.say("/autofix apply"))
    assert [repository.tip(BRANCH_REF)] == left
    assert "could not push" in hub.said_by_bot("reply")[0]


def test_apply_pushes_no_other_patch_than_the_one_that_was_shown(hub, app, offered):
    app.tamper = lambda r: replace(r, diff=r.diff.replace("\n+    out", "\n+    out = out"))
    app.handle(hub.say("/autofix apply"))
    assert hub.head == offered
    assert "did not give the patch that was offered" in hub.said_by_bot("reply")[0]


def test_it_says_so_when_the_branch_is_protected(hub, app, offered):
    hook = hub.repository.folder / "hooks" / "pre-receive"
    hook.parent.mkdir()
    hook.write_text("#!/bin/sh\necho 'GH006: Protected branch update failed'\nexit 1\n")
    hook.chmod(0o755)
    app.handle(hub.say("/autofix apply"))
    assert hub.head == offered
    assert "GH006" in hub.said_by_bot("reply")[0]


def test_it_says_so_when_the_app_may_only_read(hub, app):
    hub.app_permissions["contents"] = "read"
    app.handle(break_training(hub))
    app.handle(hub.say("/autofix apply"))
    assert "no write permission for Contents" in hub.said_by_bot("reply")[0]
    assert "not granted" in hub.complaints.pop()


def test_a_push_whose_answer_is_lost_still_counts(hub, app, offered):
    hub.fail(f"POST .*{PUSH}", 502, late=True)
    app.handle(hub.say("/autofix apply"))
    assert f"pushed {hub.head}" in hub.said_by_bot("summary")[0]
    assert hub.said_by_bot("reply") == []


@pytest.mark.parametrize("seen", ["the old head", "a newer head"])
def test_a_push_is_announced_unless_another_has_followed_it(hub, app, offered, seen):
    def after_the_push():
        if seen == "the old head":
            hub.repository.move(PULL_REF, offered)
        else:
            hub.push({"README": "More\n"})

    hub.before(f"POST .*{PUSH}", lambda: hub.before("PATCH .*/check-runs/", after_the_push))
    assert app.handle(hub.say("/autofix apply")).conclusion == "success"
    assert ("**Resolved.**" in hub.said_by_bot("summary")[0]) == (seen == "the old head")


def test_a_job_that_dies_after_its_push_finishes_without_another(hub, app, offered):
    command = hub.say("/autofix apply")
    hub.before(f"POST .*{PUSH}", lambda: hub.fail("check-runs", 404))
    with pytest.raises(Exception, match="404"):
        app.handle(command)
    pushed = hub.head
    app.handle(command)
    assert hub.head == pushed != offered
    assert f"pushed {pushed}" in hub.said_by_bot("summary")[0]
    assert hub.checks[-1]["conclusion"] == "success"


def edit(path):
    return f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-old\n+new\n"


FORGERIES = {
    "workflow": edit(".github/workflows/ci.yml"),
    "script under .github": edit(".GitHub/check.py"),
    "not Python": edit("setup.cfg"),
    "outside": edit("../outside.py"),
    "new file": "--- /dev/null\n+++ b/new.py\n@@ -0,0 +1 @@\n+new\n",
    "deletion": "--- a/util.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-old\n",
    "mode": "diff --git a/util.py b/util.py\nold mode 100644\nnew mode 100755\n",
    "rename": "diff --git a/util.py b/u.py\nrename from util.py\nrename to u.py\n",
    "link": edit("link.py").replace("-old\n", "-old\n\\ No newline at end of file\n"),
}


def test_a_forged_patch_is_never_offered_or_pushed(hub, app):
    others = (".github/workflows/ci.yml", ".GitHub/check.py", "setup.cfg", "util.py")
    base = dict.fromkeys(others, "old\n") | {"link.py": Link("old"), "train.py": HEALTHY}
    event = hub.open_pull(base, {"train.py": BROKEN})
    for name, forgery in FORGERIES.items():
        app.tamper = lambda report, forgery=forgery: replace(report, diff=report.diff + forgery)
        outcome = app.handle(event).outcome
        assert outcome.fix is None, name
        assert ("does not apply" if name == "outside" else "does more") in outcome.withheld, name
    app.handle(hub.say("/autofix apply"))
    assert hub.reviews == []
    assert not any(PUSH in line for line in hub.log)


def test_a_fork_runs_only_when_a_maintainer_asks_and_only_that_commit(hub, app):
    app.handle(break_training(hub, fork=True))
    assert hub.checks[0]["conclusion"] == "neutral"
    assert "/autofix" in hub.checks[0]["output"]["summary"]
    app.handle(hub.say("/autofix", "author"))
    assert app.runs == []

    app.handle(hub.say("/autofix"))
    assert len(app.runs) == len(hub.suggestions()) == 1
    assert "/autofix apply" not in hub.said_by_bot("summary")[0]

    app.handle(hub.say("/autofix apply"))
    assert "cannot push to a fork" in hub.said_by_bot("reply")[-1]

    command = hub.say("/autofix")
    app.handle(hub.push({"README": "Not what the maintainer saw\n"}))
    app.handle(command)
    assert "pushed to after that comment" in hub.said_by_bot("reply")[-1]
    assert len(app.runs) == 1
    assert hub.suggestions() == []
    assert "Out of date" in hub.said_by_bot("summary")[0]


def test_a_fork_pushed_to_in_the_second_of_the_comment_does_not_run(hub, app):
    break_training(hub, fork=True)
    command = hub.say("/autofix")
    hub.pushed_at = command.payload["comment"]["created_at"]
    app.handle(command)
    assert app.runs == []
    assert "pushed to after that comment" in hub.said_by_bot("reply")[0]


def test_the_operator_can_allow_forks(hub, app):
    app.environment["AUTOFIX_GITHUB_ALLOW_FORKS"] = "true"
    app.handle(break_training(hub, fork=True))
    assert hub.checks[0]["conclusion"] == "failure"
