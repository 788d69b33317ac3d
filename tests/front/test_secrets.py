"""Secrets are masked on every way out, ordinary text is not, and patches still apply."""

import json
import shlex
import subprocess
from dataclasses import replace
from typing import get_args

import pytest
from front.helpers import (
    CARRIED,
    FIXABLE,
    GIT_ENV,
    MENDED,
    OVERWRITES,
    SEEDED,
    autofix,
    diff_of,
    git,
    put,
    replaced,
    report_saying,
)
from hypothesis import given
from hypothesis import strategies as st

from autofix import Location, Report, UsageError, fix, mask_secrets, render
from autofix.mcp.answers import answer
from autofix.model.report import Excerpt, Run
from autofix.report.formats import Format
from autofix.report.merge import merge
from autofix.source.project import Project

# Made up, and joined here so that no scanner takes them for real.
KEY = "made" + "up0" * 8
STARS = "*" * len(KEY)
DASHES = "-" * 5
PEM = f"{DASHES}BEGIN PRIVATE KEY{DASHES}\n{KEY}\n{KEY}\n{DASHES}END PRIVATE KEY{DASHES}"
SECRET_LINE = f'hub_token = "{KEY}"\n'

PLACES = [
    "WANDB_API_KEY=@@ python train.py",
    "export PGPASSWORD='@@'",
    "train.py --token @@ --lr 0.1",
    "train.py --hub-token=@@",
    'subprocess.run(["upload", "--api-key", "@@"])',
    'load("gpt2", token="@@")',
    'Model(use_auth_token="@@")',
    'os.environ["X_API_KEY"] = "@@"',
    "os.environ.setdefault('HF_TOKEN', '@@')",
    'os.getenv("OPENAI_API_KEY") or "@@"',
    'wandb.login(relogin=True, key="@@")',
    'huggingface_hub.login("@@")',
    'parser.add_argument("--token", type=str, default="@@")',
    'clientSecret: str = """@@"""',
    '{"password": "@@", "user": "me"}',
    r'    "login(token=\"@@\")\n",',
    "api_key: @@",
    "API_KEY_PROD = '@@'",
    "%env HF_TOKEN @@",
    "!wandb login @@",
    'headers = {"Authorization": "Bearer @@"}',
    'requests.get(url, auth=("me", "@@"))',
    "postgresql://me:@@@db.example/runs",
    "https://@@@git.example/repo.git",
    "POST https://bucket.example/a?X-Amz-Signature=@@&b=1",
    "https://data.example/shard?token=@@",
]
ORDINARY = [
    'tokenizer(pad_token="<pad>", eos_token="</s>", unk_token="unknown_word")',
    "train.py --max-tokens 512 --tokenizer gpt2 --pad-token endoftext1 --metric-key val_loss",
    "TOKENIZERS_PARALLELISM=false MAX_TOKEN=512 PWD=/home/me train.py",
    "train.py --use_auth_token True --token-file secrets/token.txt --password $PASSWORD",
    'sorted(rows, key="loss"); LABEL_KEY = "labels_top5_v2"; token = "the"',
    f'load("gpt2", revision="{"0a1b" * 10}", cache_key="{"0a1b" * 10}")',
    'load(token=args.token, api_key=api_key, password=getpass(), secret=os.environ["S"])',
    'HF_TOKEN=os.environ["HF_TOKEN"]; token = tokens[step]; token = length-1',
    'print("token:", token, "password: ", x); api_key = f"{prefix}_key"',
    'parser.add_argument("--token", "-t", help="pass --token to log in"); "--token TOKEN"',
    'token = "[CLS]"; forward_pass = "eager_mode"; hf_hub_download(name); "sk-learn-baseline"',
    "http://localhost:8080/a@b ssh://git@git.example/repo key, value = self.key(x), x ** 2",
    f'if text.startswith("{DASHES}BEGIN PRIVATE KEY{DASHES}"): return load(text)',
]


@pytest.mark.parametrize("place", PLACES)
def test_a_secret_is_masked_and_nothing_else(place):
    masked = mask_secrets(place.replace("@@", KEY, 1))
    assert masked == place.replace("@@", STARS, 1) == mask_secrets(masked)


@pytest.mark.parametrize("prefix", ["hf" + "_", "ghp" + "_", "sk" + "-proj-", "xoxb" + "-"])
def test_a_known_shape_needs_no_name(prefix):
    assert mask_secrets(f"401 for {prefix}{KEY}.") == f"401 for {'*' * len(prefix)}{STARS}."


@pytest.mark.parametrize("text", [PEM, repr(PEM), json.dumps(repr(PEM)), PEM[:-26]])
def test_a_private_key_is_masked(text):
    assert mask_secrets(text) == text.replace(KEY, STARS)


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_is_left_alone(text):
    assert mask_secrets(text) == text


@pytest.mark.parametrize("line", ORDINARY[1:4])
def test_an_ordinary_command_is_left_alone(line):
    report = Report(status="healthy", run=Run(command=tuple(shlex.split(line))))
    assert report.masked() == report


def test_the_shortest_secret_of_a_command_is_masked():
    command = ["DB_PASSWORD=a b", "train.py", "--token", "abc", "--tag", "abcd"]
    assert mask_secrets(shlex.join(command), command) == (
        "'DB_PASSWORD=***' train.py --token '***' --tag abcd"
    )


@pytest.mark.parametrize("told_by", ["command", "source"])
def test_an_echo_is_masked_in_every_field_and_on_every_way_out(told_by):
    report = report_saying(f"refused {KEY}")
    (finding,) = report.findings
    place = replace(finding.cause, path="train.py")
    report = replace(report, findings=(replace(finding, rule="x", cause=place, related=()),))
    if told_by == "command":
        report = replace(report, run=replace(report.run, command=("train.py", "--token", KEY)))
    else:
        report = replace(report, excerpts=(Excerpt(path="train.py", text=SECRET_LINE),))
    outputs = [render(report, format) for format in get_args(Format)]
    for output in (*outputs, str(report.to_json()), str(answer(report))):
        assert KEY not in output
        assert STARS in output.replace("\\", "")


def test_an_echo_of_the_environment_is_masked():
    report = Report(status="inconclusive", summary=f"refused {KEY} in /home/me")
    masked = report.masked({"HF_TOKEN": KEY, "PWD": "/home/me"})
    assert masked.summary == f"refused {STARS} in /home/me"


def test_a_span_after_a_secret_is_still_underlined():
    source = f'out = load(token="{KEY}")(memory)'
    column = source.index("memory") + 1
    cause = Location(path="a.py", line=1, column=column, end_column=column + 6, source=source)
    lines = render(replace(FIXABLE, findings=(replace(CARRIED, cause=cause),))).splitlines()
    code, underline = lines[3:5]
    assert STARS in code
    assert code.index("memory") == underline.index("^" * 6)


def test_a_usage_error_is_masked(tmp_path):
    with pytest.raises(UsageError, match=r"--token=\*{28}"):
        fix([f"--token={KEY}"], cwd=tmp_path)


def report_on(folder, old, new):
    project = Project(folder)
    diff = replaced(project, put(folder, "train.py", old), old, new).diff()
    return Report(status="fixable", diff=diff).masked()


def git_takes(folder, diff):
    check = ["git", "apply", "--check"]
    done = subprocess.run(check, cwd=folder, input=diff.encode(), capture_output=True, env=GIT_ENV)
    return done.returncode == 0


@SEEDED
@given(
    rows=st.lists(st.tuples(st.sampled_from("   -+"), st.booleans()), min_size=1, max_size=12),
    ending=st.sampled_from(["\n", "\r\n"]),
    is_ended=st.booleans(),
)
def test_any_patch_near_secrets_gives_the_right_bytes(tmp_path_factory, rows, ending, is_ended):
    folder = tmp_path_factory.mktemp("patch")
    lines = [
        (sign, f'x{number}_token = "{KEY}"' if is_secret else f"x{number} = 1")
        for number, (sign, is_secret) in enumerate([(" ", False), ("+", False), *rows])
    ]
    old, new = (
        ending.join(line for sign, line in lines if sign != other) + ending * is_ended
        for other in "+-"
    )
    report = report_on(folder, old, new)
    assert KEY not in report.diff
    assert report.masked() == report
    assert git_takes(folder, report.diff) == (STARS not in report.diff)
    git(folder, "apply", given=report.patch)
    assert (folder / "train.py").read_bytes() == new.encode()


@pytest.mark.parametrize("secret", [SECRET_LINE, f'pem = """{PEM}"""\n'])
def test_context_with_a_secret_is_left_out(tmp_path, secret):
    old = f"{secret}a = 1\nb = 2\n{secret}c = 3\n"
    new = old.replace("a = 1", "a = 0").replace("c = 3", "c = 0")
    report = report_on(tmp_path, old, new)
    assert KEY.encode() not in report.patch
    assert (report.patch, report.run.notes) == (report.diff.encode(), ())
    git(tmp_path, "apply", given=report.patch)
    assert (tmp_path / "train.py").read_text() == new


def test_merged_reports_keep_the_exact_patch(tmp_path):
    report = report_on(tmp_path, f"a = 1\n{SECRET_LINE}", f"a = 0\n{SECRET_LINE}")
    whole = merge([report, Report(status="healthy")])
    assert (whole.diff, whole.patch) == (report.diff, report.patch)
    assert KEY.encode() in whole.patch


CALL = f'a = 1\nout = load(x, token="{KEY}")\nb = 2\n'


@pytest.mark.parametrize("stars", [STARS, "***"])
@pytest.mark.parametrize(
    "new",
    [
        CALL.replace("a = 1", "a = 0"),
        CALL.replace("(x,", "(x.clone(),"),
        CALL + f'again = load(y, token="{KEY}")\n',
        CALL + 'print("**********")\n',
    ],
)
def test_a_patch_of_masked_source_gets_its_secrets_back(tmp_path, new, stars):
    unit = put(tmp_path, "train.py", CALL)
    _, after = Project(tmp_path).with_patch(diff_of(CALL, new).replace(KEY, stars).encode())
    assert after.text(unit) == new


@pytest.mark.parametrize("line", [f'copy = "{STARS}"', 'connect(password="********")'])
def test_a_mask_of_unknown_meaning_is_never_written(tmp_path, line):
    put(tmp_path, "train.py", CALL)
    with pytest.raises(UsageError, match="holds a masked secret"):
        Project(tmp_path).with_patch(diff_of(CALL, f"{CALL}{line}\n").encode())


def test_the_command_hides_a_key_on_the_line_that_it_mends(tmp_path):
    remark = f'  # token="{KEY}"\n'
    put(tmp_path, "train.py", OVERWRITES.replace("+= 1\n", f"+= 1{remark}"))
    other = KEY.replace("0", "1")
    done = autofix(tmp_path, f"WANDB_API_KEY={other}", "train.py", "--apply")
    assert done.returncode == 0, done.stderr
    assert STARS.encode() in done.stdout
    assert b"up0" not in done.stdout and b"up1" not in done.stdout
    assert (tmp_path / "train.py").read_text() == MENDED.replace("+ 1\n", f"+ 1{remark}")
