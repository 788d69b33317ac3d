"""Settings for one call."""

from dataclasses import dataclass, fields
from typing import Literal

from autofix.errors import UsageError

LONGEST_TIMEOUT = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to run the script and what may be changed. Each field mirrors a flag or a setting."""

    #: Backward passes to watch. None: until the script fails, ends or has trained for 20 s.
    steps: int | None = None
    #: Wall-clock limit for one run, in seconds. None: an hour to set up, then 180 s to train.
    timeout: float | None = None
    #: Also mend warnings.
    unsafe_fixes: bool = False
    #: The interpreter that trains. None: the active environment's, else autofix's own.
    python: str | None = None
    device: Literal["auto", "cuda", "cpu"] = "auto"
    #: Rules that are neither reported nor mended.
    ignore: tuple[str, ...] = ()
    #: Globs, relative to the working directory, of files that are never edited.
    exclude: tuple[str, ...] = ()
    #: Copy the script's own output to standard error.
    verbose: bool = False
    #: Watch with no budget until the script fails or ends, and verify at least as far.
    until_error: bool = False
    #: Take the choice with this number.
    choose: int | None = None
    #: A warning gives exit code 1.
    strict: bool = False
    #: Trials may send, as well as fetch.
    allow_network: bool = False
    #: The patch to be checked claims to change nothing, so any difference rejects it.
    unchanged: bool = False

    def __post_init__(self) -> None:
        timeout, python = self.timeout, self.python
        for name in ("steps", "choose"):
            number = getattr(self, name)
            whole = number is None or (type(number) is int and number > 0)
            self._require(name, whole, "a whole number above 0")
        seconds = timeout is None or (
            type(timeout) in (int, float) and 0 < timeout <= LONGEST_TIMEOUT
        )
        self._require("timeout", seconds, "a number of seconds, above 0 and up to a million")
        named = python is None or (isinstance(python, str) and python != "" and "\0" not in python)
        self._require("python", named, "the path or name of an interpreter")
        self._require("device", self.device in ("auto", "cuda", "cpu"), "auto, cuda or cpu")
        for name in (field.name for field in fields(self) if field.type is bool):
            self._require(name, isinstance(getattr(self, name), bool), "true or false")
        for name in ("ignore", "exclude"):
            items = getattr(self, name)
            strings = isinstance(items, list | tuple) and all(isinstance(i, str) for i in items)
            self._require(name, strings, "a list of strings")
            object.__setattr__(self, name, tuple(items))

    def _require(self, name: str, holds: bool, expected: str) -> None:
        if not holds:
            value = getattr(self, name)
            raise UsageError(f"{name.replace('_', '-')} must be {expected}, not {value!r}")
