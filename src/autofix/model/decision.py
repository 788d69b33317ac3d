"""How far an edit takes a script from its source, and what speaks for going that far."""

from dataclasses import dataclass
from enum import Enum, IntEnum, auto

from autofix.model.reference import Reference


class Level(IntEnum):
    """What differs between two ways to train. Each level may include those below it."""

    NOTHING = 0
    #: Only the numbers that are printed.
    OUTPUT = auto()
    #: Which weights a value is computed with. With the weights held still, nothing differs.
    TIMING = auto()
    #: The paths that gradients take. With the weights held still, the losses are the same.
    PATHS = auto()
    VALUES = auto()
    #: The steps, their settings or data, or the backward passes that feed them.
    STEPS = auto()


class Effect(Enum):
    """What a row of operators is meant to do, with the least and the most that this changes."""

    SAME = "as the source has it", Level.NOTHING, Level.NOTHING
    NEW_TENSOR = (
        "if the tensor's other names should keep the old values",
        Level.NOTHING,
        Level.VALUES,
    )
    REORDER = "if this is the order that you meant", Level.NOTHING, Level.TIMING
    RECOMPUTE = "if it should follow the weights", Level.TIMING, Level.PATHS
    CUT = "if no gradient should go through it", Level.PATHS, Level.PATHS
    APART = "if each optimizer has a loss of its own", Level.PATHS, Level.PATHS
    CONNECT = "if the loss should train through it", Level.PATHS, Level.PATHS
    RESTART = "if the batches are unrelated", Level.VALUES, Level.VALUES
    RESTART_SEQUENCE = "if the sequences are unrelated", Level.VALUES, Level.VALUES
    OTHER_VALUE = "if this is the value that you meant", Level.VALUES, Level.VALUES
    #: Dropout draws random numbers, so later epochs are shuffled otherwise.
    TRAINING_MODE = "if the model is to train in training mode", Level.VALUES, Level.STEPS
    DROP = "if the statement is a leftover", Level.VALUES, Level.STEPS

    def __init__(self, when: str, least: Level, most: Level) -> None:
        #: When an author means it, unless the rule or the edit has better words.
        self.when = when
        self.least, self.most = least, most


class Weight(IntEnum):
    #: Only orders the choices.
    HINT = auto()
    #: Observed, but it has misled before. It makes a question.
    DOUBT = auto()
    DECIDES = auto()


@dataclass(frozen=True)
class Evidence:
    weight: Weight
    #: None for a doubt that anything should change, as with a layer that may be frozen on purpose.
    favours: Effect | None
    #: What was seen, in the author's terms.
    text: str
    #: Whether, if it decides, the behaviour of the source as it is written must be wrong.
    rules_out: bool = True


def decides(favours: Effect, text: str, rules_out: bool = True) -> Evidence:
    return Evidence(Weight.DECIDES, favours, text, rules_out)


def doubt(favours: Effect | None, text: str) -> Evidence:
    return Evidence(Weight.DOUBT, favours, text)


def hint(favours: Effect, text: str) -> Evidence:
    return Evidence(Weight.HINT, favours, text)


@dataclass(frozen=True)
class Prediction:
    """What an operator can tell of one edit from the recorded run."""

    #: The repair of the unedited source that it must train exactly like.
    reference: Reference | None = None
    #: Edits of one effect are taken for twins, and only one is run, unless they differ in this.
    variant: str = ""
    when: str = ""
    #: Parameters that it must give a gradient.
    needs: frozenset[str] = frozenset()
    #: False if only a run can show its effect, as for a call of the program's own method.
    is_sure: bool = True
    #: True if it overrides a choice of the author's, so that it is only ever offered.
    overrides: bool = False
    #: What speaks for it, once a run has shown that it mends the fault.
    evidence: tuple[Evidence, ...] = ()


class Standing(IntEnum):
    #: The evidence is against it.
    RULED_OUT = auto()
    #: Right only if the author meant it so.
    POSSIBLE = auto()
    SOUND = auto()
