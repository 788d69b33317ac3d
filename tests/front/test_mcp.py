"""The installed `autofix-mcp`, driven by the SDK's own client."""

import os
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from anyio.from_thread import start_blocking_portal
from front.helpers import ASKS, BIN, MENDED, OVERWRITES, diff_of, git, put
from mcp import Client, StdioServerParameters
from runner.helpers import eventually, processes_in, snapshot


class Agent:
    def __init__(self, portal, client):
        self.portal, self.client, self.progress = portal, client, []

    def start(self, tool, **arguments):
        async def note(progress, total, message):
            self.progress.append((progress, message))

        self.progress.clear()
        call = partial(self.client.call_tool, tool, arguments, progress_callback=note)
        return self.portal.start_task_soon(call)

    def call(self, tool, **arguments):
        return self.start(tool, **arguments).result()

    def answer(self, tool, folder, **arguments):
        result = self.call(tool, command=["python", "train.py"], cwd=str(folder), **arguments)
        assert not result.is_error, result
        return result.structured_content


@pytest.fixture(scope="module")
def agent():
    server = StdioServerParameters(command=str(BIN / "autofix-mcp"))
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(server)) as client,
    ):
        yield Agent(portal, client)


def test_no_tool_that_runs_the_script_claims_to_be_read_only(agent):
    tools = agent.portal.call(agent.client.list_tools).tools
    read_only = {tool.name: tool.annotations.read_only_hint for tool in tools}
    assert read_only == {
        "diagnose": False,
        "check_patch": False,
        "explain": True,
        "apply_fix": False,
    }


def test_a_question_is_asked_and_its_answer_written(agent, tmp_path):
    put(tmp_path, "train.py", ASKS)
    before = snapshot(tmp_path)
    asked = agent.answer("diagnose", tmp_path)
    assert (asked["status"], snapshot(tmp_path)) == ("unfixed", before)
    assert asked["question"] and "`choose`" in asked["next"]
    cause = asked["findings"][0]["cause"]
    assert (cause["path"], cause["source"]) == (
        "train.py",
        ASKS.split("\n")[cause["line"] - 1].strip(),
    )
    counts, stages = zip(*agent.progress, strict=True)
    assert list(counts) == sorted(set(counts)) and len(set(stages)) > 2

    fixed = agent.answer("apply_fix", tmp_path, choose=2)
    assert (fixed["status"], fixed["diff"]) == ("fixed", asked["choices"][1]["diff"])
    git(tmp_path, "apply", "--reverse", given=fixed["diff"].encode())
    assert (tmp_path / "train.py").read_text() == ASKS


@pytest.mark.parametrize(
    ("edit", "status"),
    [
        ("rates = rates * 2", "rejected"),
        pytest.param("rates = rates + 1", "accepted", marks=pytest.mark.slow),
    ],
)
def test_a_patch_is_judged_with_the_reason(agent, tmp_path, edit, status):
    put(tmp_path, "train.py", OVERWRITES)
    patch = diff_of(OVERWRITES, MENDED.replace("rates = rates + 1", edit))
    judged = agent.answer("check_patch", tmp_path, patch=patch)
    assert (judged["status"], "diff" in judged) == (status, False)
    assert bool(judged.get("objections")) == (status == "rejected")
    assert (tmp_path / "train.py").read_text() == OVERWRITES


def test_cancelling_ends_the_trial_and_the_server_goes_on(agent, tmp_path):
    put(tmp_path, "run.sh", "sleep 300 &\nsleep 300\n")
    running = agent.start("apply_fix", command=["run.sh"], cwd=str(tmp_path), timeout=600)
    assert eventually(lambda: len(processes_in(tmp_path)) >= 5)  # keeper, worker, shell, sleeps
    running.cancel()
    assert eventually(lambda: not processes_in(tmp_path))
    page = agent.call("explain", rule="grad can be implicitly created only for scalar outputs")
    assert page.content[0].text.startswith("# non-scalar-loss")


@pytest.mark.parametrize(
    ("tool", "arguments", "words"),
    [
        ("diagnose", {"command": ["absent.py"]}, "cannot find absent.py"),
        ("diagnose", {"command": "train.py"}, "valid list"),
        ("diagnose", {"command": ["train.py"], "steps": 0}, "steps must be"),
        ("diagnose", {"command": ["train.py"], "cwd": "/absent"}, "/absent does not exist"),
        ("check_patch", {"command": ["true"], "patch": "Detach it."}, "holds no change"),
        ("explain", {"rule": "carried-sate"}, "did you mean carried-state"),
    ],
)
def test_bad_input_is_an_error_that_names_the_cause(agent, tmp_path, tool, arguments, words):
    result = agent.call(tool, **{"cwd": str(tmp_path)} | arguments)
    assert result.is_error
    assert words in result.content[0].text


def test_the_projects_settings_are_read(agent, tmp_path):
    put(tmp_path, "pyproject.toml", "[tool.autofix]\npython = 'absent/python'")
    result = agent.call("diagnose", command=["train.py"], cwd=str(tmp_path))
    assert f"cannot find the interpreter {tmp_path}{os.sep}absent" in result.content[0].text


def test_without_the_extra_it_says_what_to_install():
    code = "import sys; sys.modules['mcp'] = None; from autofix.mcp import main; main()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, "pip install '.[mcp]'" in done.stderr) == (2, True)


WAITS_FOR_A_SIGNAL = (
    "import time, urllib.request\n"
    "while urllib.request.urlopen({url!r}).read() != b'go':\n    time.sleep(0.05)\n"
)


def test_a_long_call_answers_with_what_is_known_and_is_taken_up_again(tmp_path):
    """The mended script waits for a server, which holds it up for as long as the test likes."""
    gate = tmp_path / "gate"
    put(gate, "signal", "wait")
    handler = partial(SimpleHTTPRequestHandler, directory=gate)
    code = "from autofix.mcp import main, server; server.SECONDS_TO_ANSWER = 0.2; main()"
    impatient = StdioServerParameters(command=sys.executable, args=["-c", code])
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), handler) as web,
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(impatient)) as client,
    ):
        threading.Thread(target=web.serve_forever, daemon=True).start()
        ending = WAITS_FOR_A_SIGNAL.format(url=f"http://127.0.0.1:{web.server_port}/signal")
        put(tmp_path, "project/train.py", OVERWRITES + ending)
        ask = partial(Agent(portal, client).answer, "apply_fix", tmp_path / "project")
        assert eventually(lambda: "findings" in ask())
        so_far = ask()
        assert (so_far["status"], so_far["findings"][0]["rule"]) == (
            "running",
            "overwritten-tensor",
        )
        put(gate, "signal", "go")
        answers = []
        assert eventually(lambda: answers.append(ask()) or answers[-1]["status"] != "running")
        web.shutdown()
    assert answers[-1]["status"] == "fixed"
    assert (tmp_path / "project/train.py").read_text() == MENDED + ending
