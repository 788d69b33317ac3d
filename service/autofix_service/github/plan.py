"""Decide what to run."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import autofix
from autofix_service.github.clone import Clone
from autofix_service.github.fixes import is_editable
from autofix_service.github.scripts import (
    TooLargeToParse,
    command_for,
    is_training_script,
    largest_file,
    parses,
)
from autofix_service.github.text import clip, code

MOST_GUESSES = 5
#: Of all the files that are searched for scripts, together.
_MOST_BYTES_READ = 64 * 2**20


@dataclass(frozen=True)
class Plan:
    commands: tuple[tuple[str, ...], ...]
    options: autofix.Options
    #: What was changed and is not run, in Markdown.
    left_out: str = ""


def make_plan(
    clone: Clone, changed: Iterable[str], ran_before: Callable[[tuple[str, ...]], bool] | None
) -> Plan:
    """Settings come from the base branch, so a pull request cannot choose how it is judged."""
    try:
        config = autofix.parse_config((clone.read_base("pyproject.toml") or b"").decode())
    except (autofix.UsageError, UnicodeDecodeError) as error:
        raise autofix.UsageError(f"The base branch's settings are not valid: {error}") from None
    if config.commands:
        return Plan(config.commands, config.options)
    sources = {path: entry for path, entry in clone.files.items() if is_editable(path, entry)}
    # A fix can undo a script's only change. It must still run, to show that the fault is gone.
    paths = [path for path in sources if ran_before and ran_before(command_for(path, sources))]
    paths += [path for path in changed if path in sources and path not in paths]
    scripts, too_large = _find_scripts(clone, paths)
    commands = tuple(command_for(path, sources) for path in scripts[:MOST_GUESSES])
    return Plan(commands, config.options, _left_out(len(scripts) - len(commands), too_large))


def _find_scripts(clone: Clone, paths: list[str]) -> tuple[list[str], list[str]]:
    """The training scripts among `paths`, and the files that were too large to look into."""
    scripts, too_large, room = [], [], _MOST_BYTES_READ
    for path in paths:
        entry = clone.files[path]
        if entry.size > min(largest_file(path), room):
            too_large.append(path)
            continue
        room -= entry.size
        try:
            if is_training_script(path, clone.read(entry)) or _was_a_script(clone, path):
                scripts.append(path)
        except TooLargeToParse:
            too_large.append(path)
    return scripts, too_large


def _was_a_script(clone: Clone, path: str) -> bool:
    """A syntax error, say, hides that a file trains."""
    source = clone.read_base(path) or b""
    is_broken = not parses(path, clone.read(clone.files[path]))
    return is_broken and len(source) <= largest_file(path) and is_training_script(path, source)


def _left_out(more_scripts: int, too_large: list[str]) -> str:
    reasons = []
    if more_scripts:
        reasons.append(f"{more_scripts} more changed scripts were not run.")
    if too_large:
        others = f" and {len(too_large) - 1} more" if len(too_large) > 1 else ""
        reasons.append(
            f"Too large to search for training: {code(clip(too_large[0], 200))}{others}."
        )
    if reasons:
        reasons.append("Name the scripts that matter under `[tool.autofix]`.")
    return " ".join(reasons)
