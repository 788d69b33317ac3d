"""The command's options, and which of them go together. `%autofix` takes the same."""

import os
import re
import shlex
import sys
from dataclasses import dataclass
from itertools import dropwhile
from typing import Any, Literal, get_args

import click

from autofix.errors import UsageError
from autofix.report.formats import Format

_STATUSES = """\b
Exit codes:
  0  healthy, fixed, or the patch is accepted
  1  fixable: a verified patch exists and was not written; or a warning under --strict
  2  wrong usage, unreadable input, or a fault in autofix
  3  unfixed, a question, or the patch is rejected
  4  inconclusive: another crash, a timeout, or no backward pass

With no SCRIPT, runs the commands under [tool.autofix] in pyproject.toml."""


#: Of a saved log, only the end is read for `--explain`.
_END_OF_LOG = 1 << 20


@dataclass(frozen=True)
class Request:
    #: Empty if no script was named.
    command: tuple[str, ...]
    #: The fields of Options that were given.
    flags: dict[str, Any]
    format: Format | Literal["diff"]
    apply: bool
    patch_file: str | None
    proposer: str | None


def parse(arguments: list[str]) -> Request | str:
    """What to run; or what to print in its place, such as the help."""
    # Not click's own `main`, which gives Ctrl-C and a closed pipe exit 1, the code for `fixable`.
    try:
        with _autofix.make_context("autofix", arguments) as context:
            request: Request = _autofix.invoke(context)
    except _Shown as shown:
        return str(shown)
    except click.ClickException as error:
        raise UsageError(f"{error.format_message()}\nTry `autofix --help`.") from None
    return request


class _Shown(Exception):
    """An option that is answered at once, with this text."""


class _Command(click.Command):
    """Gives the script what follows `--`. Before it, only a launcher has words of its own."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        try:
            stray = super().parse_args(ctx, args[:end])
        except click.NoSuchOption as error:
            raise _misplaced(error.format_message().rstrip(), error.option_name) from None
        words = [ctx.params.pop("script"), *stray]
        ctx.params["words"] = tuple(word for word in words if word is not None)
        ctx.params["arguments"] = tuple(args[end + 1 :])
        return []

    def format_usage(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write_usage("autofix", "SCRIPT [OPTIONS] [-- ARGUMENTS]")
        formatter.write_usage("autofix", "-m MODULE [OPTIONS] [-- ARGUMENTS]", prefix=" " * 7)


def _misplaced(problem: str, words: str) -> click.UsageError:
    return click.UsageError(
        f"{problem}\nThe script's own arguments go after `--`: autofix SCRIPT -- {words} ..."
    )


def _show(context: click.Context, option: click.Parameter, value: str | bool | None) -> None:
    if value is None or value is False:
        return
    if option.name == "help":
        raise _Shown(context.get_help() + "\n")
    if option.name == "version":
        from autofix.version import version

        raise _Shown(f"autofix {version()}\n")
    from autofix.report import pages

    subject = str(value)
    raise _Shown(pages.explain(subject if subject in pages.rules() else _traceback(subject)))


def _traceback(subject: str) -> str:
    """The text itself, or that of the file or the pipe that it names."""
    if subject == "-" and (sys.stdin is None or sys.stdin.isatty()):
        raise UsageError("--explain - reads a traceback from a pipe: python train.py 2>&1 | ...")
    if subject == "-":
        return sys.stdin.buffer.read()[-_END_OF_LOG:].decode(errors="replace")
    if not os.path.isfile(subject):
        return subject
    try:
        with open(subject, "rb") as file:
            file.seek(max(os.path.getsize(subject) - _END_OF_LOG, 0))
            return file.read().decode(errors="replace")
    except OSError as error:
        raise UsageError(f"cannot read {subject}: {error.strerror}") from None


def _entry(words: tuple[str, ...], module: str | None) -> tuple[str, ...]:
    """The command up to its own arguments. Variables and a launcher may come before the script."""
    rest = list(dropwhile(lambda word: re.match(r"[A-Za-z_]\w*=", word), words))
    scripts = [n for n, word in enumerate(rest) if word.endswith((".py", ".ipynb"))]
    if module is not None and scripts:
        raise _misplaced("Give a script or -m MODULE, not both.", shlex.quote(rest[scripts[0]]))
    if scripts and (stray := rest[scripts[0] + 1 :]):
        raise _misplaced(f"Unexpected argument {stray[0]!r}.", shlex.join(stray))
    return words if module is None else (*words, "-m", module)


_AT_ONCE: dict[str, Any] = {"callback": _show, "expose_value": False, "is_eager": True}


@click.command(
    cls=_Command,
    epilog=_STATUSES,
    add_help_option=False,
    context_settings={"allow_extra_args": True, "max_content_width": 100},
)
@click.argument("script", required=False)
@click.option("-m", "module", metavar="MODULE", help="Run a module, as `python -m` does.")
@click.option("-u", is_flag=True, hidden=True, expose_value=False)  # As in `python -u train.py`.
@click.option("--apply", "--fix", "apply", is_flag=True, help="Write the patch, if it is verified.")
@click.option("--diff", is_flag=True, help="Print only the patch, fit for `git apply`.")
@click.option("--check-patch", metavar="FILE", help="Judge this diff (- for standard input).")
@click.option(
    "--unchanged",
    is_flag=True,
    default=None,
    help="The diff claims to change nothing: reject it for any difference.",
)
@click.option(
    "--proposer",
    metavar="COMMAND",
    help="Where no rule has a patch, prompt this command and verify the diff that it prints.",
)
@click.option(
    "--unsafe-fixes/--no-unsafe-fixes",
    default=None,
    help="Also mend warnings, whose fix changes a run that completes today.",
)
@click.option("--choose", type=int, metavar="N", help="Take this choice, to answer a question.")
@click.option("--strict/--no-strict", default=None, help="Exit with 1 if there is a warning.")
@click.option(
    "--format",
    type=click.Choice(get_args(Format)),
    default="text",
    metavar="FORMAT",
    help="text (default), json, sarif, github, markdown or prompt.",
)
@click.option(
    "--python", metavar="PATH", help="The interpreter that trains (default: the active one)."
)
@click.option(
    "--device",
    type=click.Choice(["auto", "cuda", "cpu"]),
    help="auto (default) is what the script asks for, or the CPU if that is absent.",
)
@click.option(
    "--steps", type=int, metavar="N", help="Backward passes to watch (default: 20 s of them)."
)
@click.option(
    "--until-error",
    is_flag=True,
    default=None,
    help="Watch with no budget, until the script fails or ends.",
)
@click.option(
    "--timeout",
    type=float,
    metavar="S",
    help="Seconds that one run may take (default: an hour to set up, then 180 to train).",
)
@click.option(
    "--allow-network",
    is_flag=True,
    default=None,
    help="Let trials upload and write to servers. They may publish untrained models.",
)
@click.option("-v", "--verbose", is_flag=True, help="Show the script's own output.")
@click.option(
    "--explain",
    metavar="WHAT",
    help="Explain a rule, PyTorch's error text, or a saved traceback.",
    **_AT_ONCE,
)
@click.option("--version", is_flag=True, help="Print the version.", **_AT_ONCE)
@click.option("-h", "--help", is_flag=True, help="Print this help.", **_AT_ONCE)
def _autofix(
    words: tuple[str, ...],
    module: str | None,
    arguments: tuple[str, ...],
    apply: bool,
    diff: bool,
    check_patch: str | None,
    proposer: str | None,
    format: Format,
    **flags: Any,
) -> Request:
    """Find the line behind a PyTorch autograd error, rewrite it, and verify the gradients.

    SCRIPT is a Python file, a notebook, a shell script or a command such as torchrun. `python`
    and NAME=value may stand before it. Nothing is written without --apply.
    """
    if "" in (*words[:1], module, check_patch):
        raise click.UsageError("An empty name was given for the script, module or patch.")
    entry = _entry(words, module)
    if arguments and not entry:
        raise click.UsageError("Name the script before `--`, and its arguments after.")
    if check_patch and (apply or diff):
        raise click.UsageError("--check-patch only judges; it cannot go with --apply or --diff.")
    if check_patch and flags["choose"] is not None:
        raise click.UsageError("--choose takes one of autofix's patches; --check-patch has yours.")
    if flags["unchanged"] and not check_patch:
        raise click.UsageError("--unchanged is a claim about a patch: give one with --check-patch.")
    if check_patch and proposer is not None:
        raise click.UsageError("--proposer asks for a patch; --check-patch has one already.")
    if flags["until_error"] and flags["steps"] is not None:
        raise click.UsageError("--until-error has no budget; it cannot go with --steps.")
    if diff and format != "text":
        raise click.UsageError(
            f"--diff prints only the patch; it cannot go with --format {format}."
        )
    given = {name: value for name, value in flags.items() if value is not None}
    return Request(
        entry + arguments, given, "diff" if diff else format, apply, check_patch, proposer
    )
