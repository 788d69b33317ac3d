"""Set a command's run beside the base branch's, to tell what is the pull request's doing."""

from dataclasses import dataclass, replace

import autofix
from autofix_service.github.clone import Clone
from autofix_service.github.engine import (
    Command,
    Engine,
    inconclusive,
    only_misses_lines,
    report_of,
)

#: The patch is parsed in the run, but held in memory outside it.
_LARGEST_CHANGE = 8 * 2**20


@dataclass(frozen=True)
class Comparison:
    #: The command's report on the merge result.
    own: autofix.Report
    #: Its report on the base. None if that was not needed, or the base lacks the script.
    base: autofix.Report | None = None
    #: For a healthy run: the verdict on the claim that the pull request changes nothing.
    change: autofix.Report | None = None
    #: Whether the pull request changes a binary file, which that verdict does not cover.
    has_binary_changes: bool = False

    @property
    def is_identical(self) -> bool:
        """On the steps that ran. Most pull requests also change code that a command never runs."""
        if self.change is not None and only_misses_lines(self.change):
            return self.change.verification.evidence == "reference"
        return self.change is not None and self.change.status == "accepted"

    @property
    def needs_the_base(self) -> bool:
        return bool(self.own.exit_code) or not self.is_identical

    @property
    def is_failing(self) -> bool:
        """Whether it has a fault, or warnings that `strict` does not allow."""
        return self.own.status != "inconclusive" and bool(self.own.exit_code)

    @property
    def is_inherited(self) -> bool:
        """Whether the base has all that makes it fail."""
        if not self.is_failing or self.base is None:
            return False
        faults = _faults(self.own)
        return bool(faults) and faults <= _faults(self.base)

    @property
    def newly_crashes(self) -> bool:
        trains_on_the_base = self.base is not None and self.base.status != "inconclusive"
        return self.own.status == "inconclusive" and trains_on_the_base

    @property
    def differs(self) -> bool:
        """Whether both train, and a difference between them was seen."""
        if self.change is None or self.base is None or self.base.status != "healthy":
            return False
        return self.change.status == "rejected"

    @property
    def differing_modules(self) -> list[str]:
        parameters = self.change.verification.parameters if self.change else ()
        names = (parameter.name for parameter in parameters if not parameter.agrees)
        return list(dict.fromkeys(name.rpartition(".")[0] or name for name in names))


def is_in_the_base(clone: Clone, command: Command) -> bool:
    """False if there is no base to compare with, or the script is new."""
    if clone.base is None:
        return False
    script = command[0].removeprefix("./")
    return script not in clone.files or bool(clone.entries(clone.base, script))


def with_the_change(
    own: autofix.Report, clone: Clone, engine: Engine, command: Command, options: autofix.Options
) -> Comparison:
    """`engine` runs on the merge result, from which autofix undoes the change in memory."""
    if own.status != "healthy" or not is_in_the_base(clone, command):
        return Comparison(own)
    patch = clone.change_to_the_base()
    if len(patch) > _LARGEST_CHANGE:
        return Comparison(own, change=inconclusive("The change is too large to compare."))
    change = report_of(engine, command, replace(options, unchanged=True, unsafe_fixes=False), patch)
    return Comparison(own, change=change, has_binary_changes=b"\nBinary files " in patch)


def _faults(report: autofix.Report) -> set[tuple[str, str, str]]:
    """By the text of the line, whose number the pull request may have moved."""
    counted = (found for found in report.findings if found.severity == "error" or report.strict)
    return {(found.rule, found.cause.path, found.cause.source.strip()) for found in counted}
