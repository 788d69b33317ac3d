"""The Action from end to end: `autofix-service action` in a job's environment."""

import base64
import json
import os
import re
import signal
import subprocess
import sys

import pytest
import yaml
from github.helpers import (
    BROKEN,
    CAUSE_LINE,
    ROOT,
    break_training,
    configured,
    fences,
    patch_in,
    patched,
)
from github.standin.repository import git
from github.standin.world import ACTIONS_LOGIN, MAIN_REF, READ, WRITE
from service.helpers import COMMAND

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
# Dies with what it was given, so that the check run shows it.
NOSY = """\
import os
names = sorted(name for name in os.environ if "TOKEN" in name or name in ("COPY", "GITHUB_ENV"))
raise RuntimeError(f"given {names} and {open('data.csv').read()}")
loss.backward()
"""


class Job:
    """Runs the last step of action.yml, as a runner would."""

    def __init__(self, hub, folder):
        self.hub, self.folder = hub, folder
        self.workspace = folder / "workspace"
        self.summary = folder / "summary.md"
        self.workspace.mkdir()
        (folder / "autofix-venv" / "bin").mkdir(parents=True)
        (folder / "autofix-venv" / "bin" / "autofix-service").symlink_to(COMMAND)

    def check_out(self):
        origin = f"file://{self.hub.repository.folder}"
        git(self.workspace, "clone", "--quiet", "--depth=1", origin, ".")

    def start(self, event, permissions=WRITE, inputs=None, **env):
        token = self.hub.issue_token(ACTIONS_LOGIN, permissions)
        payload = {key: value for key, value in event.payload.items() if key != "installation"}
        (self.folder / "event.json").write_text(json.dumps(payload))
        values = {name: spec["default"] for name, spec in ACTION["inputs"].items()}
        values |= {"token": token, "python": sys.executable, **(inputs or {})}
        step = ACTION["runs"]["steps"][-1]
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "RUNNER_TEMP": str(self.folder),
            "GITHUB_API_URL": self.hub.api_url,
            "GITHUB_EVENT_NAME": event.name,
            "GITHUB_EVENT_PATH": str(self.folder / "event.json"),
            "GITHUB_RUN_ID": event.delivery,
            "GITHUB_STEP_SUMMARY": str(self.summary),
            "GITHUB_WORKSPACE": str(self.workspace),
            "COPY": f"Bearer {token}",
            **{k: values[re.search(r"inputs\.(\S+)", v)[1]] for k, v in step["env"].items()},
            **env,
        }
        return subprocess.Popen(
            ["bash", "-e", "-c", step["run"]],
            cwd=self.workspace,
            env=environment,
            stdout=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments, **env):
        process = self.start(*arguments, **env)
        output = process.communicate(timeout=300)[0]
        return process.returncode, output


@pytest.fixture
def job(hub, tmp_path):
    return Job(hub, tmp_path)


def test_a_push_is_reviewed_and_its_fix_is_applied(hub, job):
    event = break_training(hub)
    job.check_out()
    assert job.run(event) == (1, "autofix: failure\n")
    (summary,) = hub.said_by_bot()
    assert hub.checks[0]["annotations"][0]["start_line"] == CAUSE_LINE
    assert len(hub.suggestions()) == 1
    assert patch_in(job.summary.read_text()) == patch_in(summary)

    assert job.run(hub.say("/autofix apply")) == (0, "autofix: success\n")
    assert hub.read("train.py") == patched({"train.py": BROKEN}, patch_in(summary))["train.py"]
    assert "**Resolved.**" in hub.said_by_bot()[0]
    assert git(job.workspace, "status", "--short", "--branch") == b"## main...origin/main\n"
    assert b"ghs_" not in (job.workspace / ".git" / "config").read_bytes()


def test_a_forks_read_only_token_gives_annotations_and_a_job_summary(hub, job):
    code, output = job.run(break_training(hub, fork=True), READ)
    assert code == 1
    assert f"::error file=train.py,line={CAUSE_LINE}," in output
    assert patched({"train.py": BROKEN}, patch_in(job.summary.read_text()))
    assert hub.checks == hub.comments == hub.reviews == []
    assert "/autofix" not in job.summary.read_text()

    job.run(hub.say("/autofix apply"))
    (reply,) = hub.said_by_bot("reply")
    assert "on their machine" in reply and "summary" not in reply


def test_the_script_gets_the_workspaces_data_and_no_github_token(hub, job):
    event = hub.open_pull({}, {"train.py": NOSY})
    job.check_out()
    (job.workspace / "data.csv").write_text("1,2,3")
    # As actions/checkout leaves it by default.
    header = f"AUTHORIZATION: basic {base64.b64encode(b'x-access-token:old').decode()}"
    git(job.workspace, "config", f"http.{hub.clone_url.partition('lab')[0]}.extraheader", header)
    secrets = {"ACTIONS_RUNTIME_TOKEN": "a", "GH_TOKEN": "b", "MY_TOKEN": "ghp_" + "c" * 36}
    code, output = job.run(event, GITHUB_ENV="env.txt", HF_TOKEN="d", **secrets)
    assert code == 0
    assert "persist-credentials: false" in output
    assert "given ['HF_TOKEN'] and 1,2,3" in hub.checks[0]["output"]["summary"]


def test_a_changed_workspace_is_left_alone_and_cancelling_concludes_the_check(hub, job):
    event = hub.open_pull({}, {"train.py": "import time\ntime.sleep(999)\nloss.backward()\n"})
    job.check_out()
    (job.workspace / "README").write_text("Edited by an earlier step\n")
    process = job.start(event, PYTHONUNBUFFERED="1")
    assert "fresh copy" in process.stdout.readline()
    # Were the job killed now, no check run would be left in progress.
    assert hub.checks == []
    process.send_signal(signal.SIGTERM)
    process.communicate(timeout=60)
    assert process.returncode == 130
    assert hub.checks[0]["conclusion"] == "cancelled"
    assert (job.workspace / "README").read_text() == "Edited by an earlier step\n"
    assert git(job.workspace, "rev-parse", "HEAD").decode().strip() == hub.repository.tip(MAIN_REF)


def test_a_comment_runs_a_forks_code_only_if_the_workflow_allows_it(hub, job):
    hub.open_pull(configured("gone.py"), {"README": "More\n"}, fork=True)
    assert job.run(hub.say("/autofix")) == (0, "autofix: nothing was run\n")
    assert "does not run a fork's code" in hub.said_by_bot("reply")[0]
    assert job.run(hub.say("/autofix"), inputs={"allow-forks": "true"}) == (0, "autofix: neutral\n")


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("GITHUB_EVENT_NAME", "pull_request_target", "does not run under pull_request_target"),
        ("GITHUB_TOKEN", "", "GITHUB_TOKEN is not set"),
    ],
)
def test_a_wrong_set_up_is_refused(hub, job, name, value, reason):
    code, output = job.run(break_training(hub), **{name: value})
    assert code == 2
    assert output.startswith("::error")
    assert reason in output
    assert hub.log == []


def test_the_manual_matches_the_action_and_the_permissions_that_are_tested():
    manual = (ROOT / "docs" / "github.md").read_text()
    assert [name for name in ACTION["inputs"] if f"| `{name}` |" not in manual] == []
    granted = yaml.safe_load(fences(manual, "yaml")[0])["jobs"]["review"]["permissions"]
    assert {name.replace("-", "_"): level for name, level in granted.items()} == WRITE
    manifest = json.loads(fences(manual, "json")[0])
    assert manifest["default_permissions"] == WRITE | {"issues": "read", "metadata": "read"}
