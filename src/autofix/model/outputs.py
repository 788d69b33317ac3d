"""What a run leaves behind other than gradients, and which branches it took."""

from dataclasses import dataclass, field

#: For each number or tensor in a value, by its place in that: the number, or the tensor's sketch.
Sample = dict[str, list[float]]


@dataclass(frozen=True, eq=False)
class Output:
    #: Of an expression: "handed" to a call whose result is dropped, or put into a text; "computed"
    #: while recording is off; an "arm" of `if`/`else`, `and` or `or`; the "test" of an `if`; or a
    #: "bound", such as `step < 1000`. Otherwise what is "saved", an optimizer's "state" for one
    #: parameter, or a tensor that is "kept", such as a buffer or an average of the weights.
    kind: str
    #: The expression's text, or the tensor's path.
    name: str
    unit: str = ""
    line: int = 0
    statement: str = ""
    #: The same for two statements that differ only in what they hand out at this place.
    slot: str = ""
    #: By how many steps came before them.
    samples: dict[str, list[Sample]] = field(default_factory=dict)
    #: An arm was true if it ran.
    was_true: bool = False
    was_false: bool = False
