"""What a rule gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from autofix.flow.slice import Slice
from autofix.model.decision import Effect, Evidence, Level
from autofix.source.code import Site


@dataclass(frozen=True, kw_only=True)
class Symptom:
    """What is wrong, where, and what took part. An edit mends it if its run shows it no more."""

    #: The registry fills this in.
    rule: str = ""
    message: str
    cause: Site
    related: Sequence[Site] = ()
    severity: Literal["error", "warning"] = "error"
    #: None if no edit can mend it.
    slice: Slice | None = field(default_factory=Slice)
    #: What is wrong with the training as the source has it, so that any mend must change it.
    concerns: Level = Level.NOTHING
    evidence: Sequence[Evidence] = ()
    #: In the author's terms: what to ask if several behaviours are left, and when each is meant.
    question: str = "Is this what you meant?"
    when: Mapping[Effect, str] = field(default_factory=dict)
    #: What to do by hand if no patch is written.
    advice: str = ""
    #: How much of the fault is left, where one cause takes several edits.
    extent: int = 0
    #: True if another rule's warning, where the run has one, is its cause. That is then the error.
    is_a_consequence: bool = False


@dataclass(frozen=True, kw_only=True)
class Warned(Symptom):
    """A fault that the script may live with. Only `--unsafe-fixes` mends it."""

    severity: Literal["error", "warning"] = "warning"
