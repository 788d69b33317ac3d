"""Events, settings and changed files."""

import json
import tomllib

import pytest
from autofix_service.errors import SetupError
from autofix_service.github.events import BadEvent, parse_event
from autofix_service.github.scripts import TooLargeToParse, command_for, is_training_script
from autofix_service.github.settings import read_settings
from github.helpers import BROKEN, ROOT, app_environment, break_training
from github.standin.world import APP_LOGIN


def test_only_a_persons_new_command_on_a_pull_request_counts(hub):
    texts = [
        "/autofixes",
        "try /autofix",
        "> /autofix apply",
        "",
        "a\n/autofix",
    ]
    events = [hub.say(text) for text in texts] + [hub.say("/autofix apply", APP_LOGIN)]
    edited, on_issue = hub.say("/autofix"), hub.say("/autofix")
    edited.payload["action"] = "edited"
    del on_issue.payload["issue"]["pull_request"]
    for event in (*events, edited, on_issue):
        assert parse_event(event.name, event.payload, "key") is None


def test_an_edit_counts_only_if_it_changes_the_base(hub):
    edit = break_training(hub).payload | {"action": "edited"}
    assert parse_event("pull_request", edit | {"changes": {"title": {}}}, "key") is None
    assert parse_event("pull_request", edit | {"changes": {"base": {}}}, "key").kind == "push"


def test_a_malformed_event_names_its_fault(hub):
    good = break_training(hub).payload
    for payload, reason in [
        ([], "shape"),
        ({"action": "opened"}, "no field 'pull_request'"),
        (good | {"repository": {"id": 1, "full_name": "a/b/../c"}}, "no valid repository"),
        (good | {"pull_request": {"number": 7, "head": {"sha": "--help"}}}, "no valid head"),
    ]:
        with pytest.raises(BadEvent, match=reason):
            parse_event("pull_request", payload, "key")


def test_the_key_may_be_text_one_line_or_a_path(hub, private_key, tmp_path):
    (tmp_path / "key.pem").write_text(private_key)
    for value in (private_key, private_key.replace("\n", "\\n"), str(tmp_path / "key.pem")):
        settings = read_settings(app_environment(hub, value))
        assert settings.private_key.strip() == private_key.strip()
        assert "BEGIN" not in repr(settings)
    assert read_settings({}) is None


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("WEBHOOK_SECRET", " "),
        ("PRIVATE_KEY", "-----BEGIN RSA PRIVATE KEY-----\nhush"),
        ("PRIVATE_KEY", "hush"),
        ("API_URL", "github.example.com"),
        ("ALLOW_FORKS", "maybe"),
        ("QUEUE", "tpu"),
    ],
)
def test_a_bad_setting_is_named(hub, private_key, name, value):
    with pytest.raises(SetupError, match=f"AUTOFIX_GITHUB_{name}") as raised:
        read_settings(app_environment(hub, private_key) | {f"AUTOFIX_GITHUB_{name}": value})
    assert "hush" not in str(raised.value)


@pytest.mark.parametrize(
    "case",
    ["package-soil-running-centre", "notebook-shuttlecock-drag", "three-faults-cart-controller"],
)
def test_of_a_projects_files_only_its_entry_point_is_run(case):
    folder = ROOT / "fixtures" / "cases" / case
    project = folder / "project"
    paths = [path for path in project.rglob("*") if path.suffix in (".py", ".ipynb")]
    files = {path.relative_to(project).as_posix(): path.read_bytes() for path in paths}
    (script,) = [path for path, source in files.items() if is_training_script(path, source)]
    command = command_for(script, files)
    assert (
        tuple(tomllib.loads((folder / "case.toml").read_text())["run"][: len(command)]) == command
    )


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("tests/test_model.py", BROKEN),
        ("engine.py", "def step(loss):\n    loss.backward()\n"),
        ("deploy.py", "import torch\nprint('loss.backward()')\n"),
        ("train.py", "print('the 9:15 to Leeds')\n"),
        ("train.py", "def (:\0"),
        ("train.py", "(" * 5000),
        ("train.ipynb", '{"cells": 3}'),
    ],
    ids=range(7),
)
def test_other_files_are_not_run(path, source):
    assert not is_training_script(path, source.encode())


def test_a_notebook_may_have_large_outputs_but_not_vast_code_or_structure():
    def notebook(source, outputs):
        cell = {"cell_type": "code", "source": source, "outputs": outputs}
        return json.dumps({"cells": [cell]}).encode()

    assert is_training_script("a.ipynb", notebook(BROKEN, ["a, [picture]" * 600_000]))
    for vast in (notebook("x," * 200_000, []), notebook(BROKEN, [[]] * 600_000)):
        with pytest.raises(TooLargeToParse):
            is_training_script("a.ipynb", vast)


def test_a_file_name_is_never_taken_for_an_option():
    assert command_for("-c.py", set()) == ("./-c.py",)
