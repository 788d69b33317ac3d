"""The command as a process: arguments, streams, signals and exit codes."""

import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import pytest
from front.helpers import put

from autofix.cli import main
from autofix.cli.arguments import parse
from autofix.report import pages

COMMAND = [sys.executable, str(Path(__file__).with_name("stand_in.py"))]
ENV = {"PATH": os.environ["PATH"], "TERM": "xterm", "PYTHONUTF8": "1"}


@pytest.fixture
def run(tmp_path):
    def run(*arguments, cwd=tmp_path, env=None, **streams):
        streams = {"stdout": PIPE, "stderr": PIPE} | streams
        return subprocess.run([*COMMAND, *arguments], cwd=cwd, env=ENV | (env or {}), **streams)

    return run


@pytest.fixture
def call(tmp_path, monkeypatch, capfd):
    """The command in this process, for what ends before the engine."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def call(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(arguments)
        return ended.value.code, *capfd.readouterr()

    return call


def asked(done):
    return json.loads(json.loads(done.stdout)["summary"])


@pytest.mark.parametrize(
    ("words", "command"),
    [
        ("t.py --format json -- --help -- --apply", "t.py --help -- --apply"),
        ("--format=json -m pkg.train -- -m 1", "-m pkg.train -m 1"),
        ("torchrun --format json -- --nproc-per-node 2 t.py", "torchrun --nproc-per-node 2 t.py"),
        ("python -u t.py --apply -- --lr 1", "python t.py --lr 1"),
        ("A=1 B=x.py python3 -m pkg", "A=1 B=x.py python3 -m pkg"),
        ("bash -- run.sh -v", "bash run.sh -v"),
        ("uv run t.py", "uv run t.py"),
    ],
)
def test_the_script_gets_what_follows_the_dashes(words, command):
    assert parse(words.split()).command == tuple(command.split())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("t.py --lr 1", "go after `--`: autofix SCRIPT -- --lr"),
        ("t.py data.csv", "go after `--`: autofix SCRIPT -- data.csv"),
        ("python t.py data.csv", "go after `--`: autofix SCRIPT -- data.csv"),
        ("t.py --choose 0", "--choose must be"),
        ("t.py --choose 1 --check-patch p", "--check-patch has yours"),
        ("t.py --proposer llm --check-patch p", "--check-patch has one already"),
        ("t.py --proposer '", "cannot be split into words"),
        ("t.py --proposer=", "must be a command"),
        ("t.py --until-error --steps 3", "cannot go with --steps"),
        ("t.py -m pkg", "not both"),
        ("-- t.py", "Name the script"),
        ("", "nothing to run"),
        ("t.py --steps 0", "--steps must be"),
        ("t.py --timeout nan", "--timeout must be"),
        ("t.py --format xml", "'xml' is not one of"),
        ("t.py --diff --format json", "cannot go with"),
        ("t.py --apply --check-patch p", "cannot go with"),
        ("t.py --check-patch p", "cannot read the patch p"),
        ("--explain ../../__init__", "unknown rule"),
    ],
)
def test_wrong_usage(call, words, message):
    code, out, err = call(*words.split())
    assert (code, out) == (2, "")
    assert message in err


def test_explain_prints_the_page_or_lists_the_rules(call, tmp_path, monkeypatch):
    put(tmp_path, "leaf_write.md", "# Leaf write\n")
    monkeypatch.setattr(pages, "FOLDER", tmp_path)
    assert call("--explain", "leaf-write") == (0, "# Leaf write\n", "")
    assert call("--explain", "x")[2].endswith("the rules are: leaf-write\n")


def test_version(call):
    code, out, _ = call("--version")
    assert (code, out[:8], out[8].isdigit()) == (0, "autofix ", True)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "autofix", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--check-patch" in done.stdout
    assert "click" in imported
    assert not imported & {"torch", "libcst", "rich", "nbformat", "autofix.model.report"}


def test_flags_win_over_configuration(run, tmp_path):
    settings = "command = 'a.py -x'\nsteps = 3\ntimeout = 9\nunsafe-fixes = true\npython = 'env/py'"
    put(tmp_path, "pyproject.toml", f"[tool.autofix]\n{settings}")
    (tmp_path / "sub").mkdir()
    got = asked(run("--format=json", "--steps=7", "--no-unsafe-fixes", cwd=tmp_path / "sub"))
    assert (got["steps"], got["timeout"], got["unsafe_fixes"]) == (7, 9, False)
    assert (got["command"], got["cwd"]) == (["a.py", "-x"], str(tmp_path))
    assert got["python"] == str(tmp_path / "env/py")


def test_only_the_command_line_names_a_proposer(run, call, tmp_path):
    got = asked(run("t.py", "--format=json", "--proposer", "llm -m x", "--until-error"))
    assert (got["proposer"], got["until_error"]) == ("llm -m x", True)
    put(tmp_path, "pyproject.toml", "[tool.autofix]\nproposer = 'llm'")
    code, _, err = call("t.py")
    assert (code, "has no key 'proposer'" in err) == (2, True)


def test_strict_fails_on_a_warning_of_any_command(run, tmp_path):
    settings = "strict = true\ncommands = ['healthy.py', 'warned.py']"
    put(tmp_path, "pyproject.toml", f"[tool.autofix]\n{settings}")
    done = run()
    assert done.returncode == 1
    assert done.stdout.endswith(b"1 warning remains, which --strict makes exit code 1.\n")
    assert run("--no-strict").returncode == 0


def test_several_commands_give_one_object_and_the_worst_status(run, tmp_path):
    put(
        tmp_path,
        "pyproject.toml",
        "[tool.autofix]\ncommands = ['a.py', 'unfixed.py', 'healthy.py']",
    )
    done = run("--format=json", "--fix")
    report = json.loads(done.stdout)
    assert (done.returncode, report["status"]) == (3, "unfixed")
    assert [each["status"] for each in report["reports"]] == ["fixed", "unfixed", "healthy"]
    assert b"unfixed: `a.py` is fixable; `unfixed.py` is unfixed" in run().stdout


def test_a_fix_written_before_an_error_is_mentioned(run, tmp_path):
    put(tmp_path, "pyproject.toml", "[tool.autofix]\ncommands = ['a.py', 'missing.py']")
    done = run("--apply")
    assert done.returncode == 2
    assert b"missing.py: no such file\nThe fix for `a.py` was written" in done.stderr


def test_diff_prints_the_bytes_and_nothing_else(run):
    assert run("t.py", "--diff").stdout == b"-caf\xe9\r\n"
    done = run("inconclusive.py", "--diff")
    assert (done.returncode, done.stdout) == (4, b"")
    assert b"inconclusive" in done.stderr


def test_a_patch_on_standard_input(run):
    assert (
        asked(run("t.py", "--check-patch", "-", "--format=json", input=b"-a\r\n"))["patch"]
        == "-a\r\n"
    )


def test_errors_are_one_safe_message_in_any_locale(run):
    done = run("é\x1b[2J/missing.py", env={"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stderr) == (
        2,
        b"autofix: \\xe9\\x1b[2J/missing.py: no such file\n",
    )
    done = run("bug.py")
    assert (done.returncode, done.stdout) == (2, b"")
    assert b"internal fault: KeyError" in done.stderr
    assert b"Traceback" not in done.stderr
    assert b"Traceback" in run("bug.py", env={"AUTOFIX_DEBUG": "1"}).stderr


def test_a_closed_pipe_is_quiet_and_keeps_the_exit_code(run):
    reader, writer = os.pipe()
    os.close(reader)
    done = run("unfixed.py", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (3, b"")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_lets_the_engine_clean_up(tmp_path, number):
    with subprocess.Popen(
        [*COMMAND, "hang.py"],
        cwd=tmp_path,
        stdout=PIPE,
        stderr=PIPE,
        # A shell ignores Ctrl-C for its background jobs, and so would the command.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == b"running\n"
        process.send_signal(number)
        printed, said = process.communicate()
    assert printed == b"cleaned up\n"
    assert said.startswith(b"warning[kept-graph]") and said.endswith(b"\nautofix: interrupted\n")
    assert process.returncode == 128 + number


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_progress_and_colour(tmp_path, no_color):
    terminal, inner = pty.openpty()
    env = ENV | {"NO_COLOR": no_color}
    with subprocess.Popen([*COMMAND, "slow.py"], cwd=tmp_path, env=env, stdout=inner, stderr=inner):
        os.close(inner)
        seen = b""
        while b"Run again" not in seen:
            seen += os.read(terminal, 4096)
            if b"s watching slow.py" in seen:
                (tmp_path / "seen").touch()
    os.close(terminal)
    report = seen.rpartition(b"\r\x1b[K")[2]
    assert b"s watching" not in report
    assert (b"\x1b[" in report) == (not no_color)
