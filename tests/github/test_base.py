"""The pull request beside its base branch: whose fault it is, and what else changes."""

import pytest
from github.helpers import BROKEN, CAUSE_LINE, HEALTHY, break_training, configured

MODEL = """\
import torch
from torch import nn

torch.manual_seed(0)
body, head = nn.Linear(3, 4), nn.Linear(4, 1)
optimizer = torch.optim.SGD([*body.parameters(), *head.parameters()], lr=0.1)
for step in range(8):
    x = torch.randn(5, 3)
    loss = (head(body(x).tanh()) - x[:, :1]).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
README = {"README": "More\n"}


def checked(hub):
    check = hub.checks[-1]
    return check["conclusion"], check["output"]["title"]


def test_a_fault_of_the_base_does_not_fail_a_pull_request(hub, app):
    app.handle(hub.open_pull(configured("train.py") | {"train.py": BROKEN}, README))
    assert checked(hub) == ("neutral", "The base branch has this fault already")
    assert "has this fault already" in hub.said_by_bot("summary")[0]

    second = BROKEN.replace("    loss.backward()\n", "    loss.backward()\n" * 2)
    app.handle(hub.push({"train.py": second}))
    assert checked(hub)[0] == "failure"


@pytest.mark.parametrize("mistake", ["block(1)", "block(", "__import__('absent')"])
def test_a_new_crash_of_another_kind_fails_and_is_explained(hub, app, mistake):
    base = {"train.py": HEALTHY}
    app.handle(hub.open_pull(base, {"train.py": HEALTHY.replace("block().", f"{mistake}.")}))
    assert checked(hub) == ("failure", "This pull request stops the script from training")
    (summary,) = hub.said_by_bot("summary")
    shown = summary.partition("<details>")[0]
    assert any(said in shown for said in ("TypeError", "not valid Python", "imports absent"))
    assert "--" not in summary.partition("-->")[2].replace("---", "")


def test_a_crash_that_the_base_has_too_is_neutral(hub, app):
    app.handle(hub.open_pull(configured("train.py") | {"train.py": "open('data.csv')\n"}, README))
    assert (checked(hub)[0], hub.comments) == ("neutral", [])


@pytest.mark.parametrize("change", [README, {"train.py": MODEL.replace("loss", "error")}])
def test_unchanged_gradients_are_said_to_be_identical(hub, app, change):
    app.handle(hub.open_pull(configured("train.py") | {"train.py": MODEL}, change))
    assert checked(hub) == ("success", "Gradients identical to the base on 8 steps")
    assert hub.comments == []
    assert len(app.comparing_runs) == 1


def test_changed_gradients_are_named_with_the_vitals_side_by_side(hub, app):
    changed = MODEL.replace("tanh()", "relu()")
    app.handle(hub.open_pull({"train.py": MODEL}, {"train.py": changed}))
    assert checked(hub) == ("success", "No autograd fault, and the run differs from the base")
    (summary,) = hub.said_by_bot("summary")
    assert "The gradients of `body`, `head` differ from the base's, from step 1." in summary
    (losses,) = (line.split("|") for line in summary.splitlines() if line.startswith("| Loss"))
    assert losses[2] != losses[3]


@pytest.mark.parametrize(
    ("change", "title"),
    [
        ({"rate.txt": "0.5\n"}, "No autograd fault, and the run differs from the base"),
        ({"scale.bin": b"\0\2"}, "No autograd fault"),
        ({"old.py": None, "new.py": "X = 1\n"}, "Gradients identical to the base on 8 steps"),
    ],
    ids=["settings", "binary data", "a renamed module"],
)
def test_files_beside_the_script_count_as_far_as_they_can_be_compared(hub, app, change, title):
    source = MODEL.replace("lr=0.1", "lr=float(open('rate.txt').read())")
    source = source.replace("randn(5, 3)", "randn(5, 3) * open('scale.bin', 'rb').read()[1]")
    base = {"train.py": source, "rate.txt": "0.1\n", "scale.bin": b"\0\1", "old.py": "X = 1\n"}
    app.handle(hub.open_pull(configured("train.py") | base, change))
    assert checked(hub) == ("success", title), hub.checks[-1]["output"]["summary"]


def test_the_merge_result_is_run_and_its_fix_lands_on_the_heads_lines(hub, app):
    break_training(hub)
    hub.push_to_base({"train.py": "# one\n# two\n" + HEALTHY})
    ((_, report),) = app.handle(hub.say("/autofix")).outcome.reports
    assert report.findings[0].cause.line == CAUSE_LINE + 2
    assert hub.checks[0]["annotations"][0]["start_line"] == CAUSE_LINE
    assert hub.suggestions() == [("train.py", CAUSE_LINE, CAUSE_LINE, "    out = out + skip\n")]
    app.handle(hub.say("/autofix apply"))
    assert hub.read("train.py") == HEALTHY.encode()


def test_a_fault_that_only_the_merge_has_fails_and_gets_no_fix_for_the_head(hub, app):
    linear = HEALTHY.replace("torch.sigmoid(weight)", "squash(weight)")
    linear = linear.replace("skip = ", "squash = torch.neg\nskip = ")
    hub.open_pull({"train.py": linear}, {"train.py": linear.replace("torch.neg", "torch.tanh")})
    hub.push_to_base({"train.py": linear.replace("out = out + skip", "out += skip")})
    outcome = app.handle(hub.say("/autofix")).outcome
    assert (checked(hub)[0], outcome.fix) == ("failure", None)
    assert "merge that branch first" in hub.said_by_bot("summary")[0]


@pytest.mark.parametrize("cause", ["a conflict", "GitHub is slow"])
def test_with_no_merge_the_head_runs_alone_and_the_summary_says_so(hub, app, cause):
    break_training(hub)
    if cause == "a conflict":
        hub.push_to_base({"train.py": HEALTHY.replace("out + skip", "skip + out")})
    else:
        hub.is_slow_to_merge = True
    app.handle(hub.say("/autofix"))
    assert (checked(hub)[0], app.comparing_runs) == ("failure", [])
    assert "its head ran alone" in hub.said_by_bot("summary")[0]


def test_a_one_line_fix_takes_a_short_comment_and_its_suggestion_gives_the_reason(hub, app):
    ((_, report),) = app.handle(break_training(hub)).outcome.reports
    before, _, folded = hub.said_by_bot("summary")[0].partition("<details>")
    shown = before.splitlines()[1:] + folded.partition("</details>")[2].splitlines()
    assert len(list(filter(None, shown))) <= 18
    assert report.findings[0].message in hub.review_comments[0]["body"]
