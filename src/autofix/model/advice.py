"""What to do next, as data. Each front end words it in terms of its own flags, fields or tools."""

from dataclasses import dataclass
from typing import Literal

Action = Literal[
    # The status calls for these.
    "apply",
    "choose",
    "judge-a-fix",
    "revise-the-patch",
    "review-the-patch",
    "mend-the-script",
    "mend-warnings",
    # These would let a run see more.
    "watch-longer",
    "watch-fewer-steps",
    "allow-more-time",
    "add-a-module",
    "give-arguments",
    "allow-network",
]


@dataclass(frozen=True)
class Advice:
    action: Action
    #: The module to add, or the number of steps to watch.
    subject: str = ""
