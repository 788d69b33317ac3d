"""What the probe saw in one run, as typed, plain data.

Times come from one counter that orders operations, passes and steps. Parameters go by keys that
are the same in every run of a script: "1.4" is the fifth parameter of the second optimizer.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from autofix.model.checkpoints import Checkpoint
from autofix.model.learning import Learning
from autofix.model.non_finite import NonFinite
from autofix.model.outputs import Output
from autofix.model.protocol import Protocol
from autofix.model.replicas import Member

#: The optimizer number of updates that the script writes out by hand.
BY_HAND = -1
#: A gradient's norm and four projections; None if it is not finite.
Sketch = list[float] | None


class Frame(NamedTuple):
    unit: str
    function: str
    line: int
    #: The rest of the span, with columns in UTF-8 bytes. Python 3.9 and 3.10 give only the line.
    end_line: int | None = None
    column: int | None = None
    end_column: int | None = None


#: The frames outside torch and the standard library, outermost first.
Stack = tuple[Frame, ...]


@dataclass(frozen=True)
class Operation:
    time: int
    stack: Stack
    name: str
    #: For a write by a layer with `inplace=True`: where that layer was made.
    setting: Stack = ()
    #: For a write: a number for the memory that it changed.
    block: int = 0


@dataclass(frozen=True, eq=False)
class Pass:
    """A call of `backward` or `autograd.grad`."""

    time: int
    stack: Stack
    call: str
    retains: bool
    creates: bool
    #: None where it has no value of its own, as under `torch.func`.
    loss: float | None
    #: Whether that is a single number, and not the sum of a tensor that was given a gradient.
    is_number: bool = True
    #: With the weights held: a number for the state of the random generator.
    draws: int = 0
    #: The optimizers whose parameters got gradients.
    feeds: list[int] = field(default_factory=list)
    #: Whether a custom backward or a hook made it, in the middle of another pass.
    is_inner: bool = False
    #: The positions of the inputs for which `autograd.grad` returned None.
    unused: list[int] = field(default_factory=list)
    #: Whether a later pass needed the graph that this one retained.
    reused: bool = False
    #: Whether it went through a graph that the same line retained before a step.
    outdated: bool = False
    # The rest is known only for passes that were watched closely.
    reaches: list[str] = field(default_factory=list)
    #: The optimizers whose layers read the output of another optimizer's layers.
    downstream: list[int] = field(default_factory=list)
    #: The cuts whose values enter its graph, and those that are added to the loss (and where).
    uses: list[int] = field(default_factory=list)
    constants: list[tuple[int, Stack]] = field(default_factory=list)
    #: The cuts that it uses only as single numbers to scale by.
    factors: list[int] = field(default_factory=list)
    #: The cuts whose values a layer with weights is applied to.
    into_layers: list[int] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Step:
    time: int
    stack: Stack
    optimizer: int
    gradients: dict[str, Sketch]
    #: The passes whose gradients it used.
    sources: list[int]
    #: Its entry in `Trace.settings`.
    settings: int = 0
    #: The weights that it left; only at steps 1, 2, 4, 8 and so on.
    weights: dict[str, Sketch] = field(default_factory=dict)
    #: The buffers of the modules that it trains, by name, at those same steps.
    buffers: dict[str, Sketch] = field(default_factory=dict)
    #: The norm of each weight's change, at those same steps of a run that is traced.
    moves: dict[str, float] = field(default_factory=dict)
    #: Whether DistributedDataParallel was asked to average gradients since the step before.
    synchronised: bool = False
    #: Parameters that the optimizer was given and holds no more: ZeRO swaps them for flat copies.
    replaced: list[str] = field(default_factory=list)

    @property
    def size(self) -> float:
        """The norm of all its finite gradients."""
        return math.hypot(*(sketch[0] for sketch in self.gradients.values() if sketch))


@dataclass(frozen=True, eq=False)
class Update:
    """Weights changed: by a step, by hand, or between two calls of a closure."""

    time: int
    stack: Stack
    optimizer: int
    parameters: list[str]


@dataclass(frozen=True)
class Parameter:
    name: str
    optimizers: list[int]
    #: Its shape and first values.
    signature: str = ""
    #: Its number of elements; 0 if it needs no gradient.
    trainable: int = 0


@dataclass(frozen=True, eq=False)
class Cut:
    """A place where a value left the graph."""

    #: detach, rewrap, escape, rebuilt, discrete, no-grad, frozen or grad.
    kind: str
    name: str
    stack: Stack
    #: How many backward passes came before it.
    passes: int
    #: Earlier cuts of the same value; `~n` if it came in as a loss function's target.
    parents: list[int] = field(default_factory=list)
    #: The parameters that the value depends on.
    parameters: list[str] = field(default_factory=list)
    #: Whether its graph had been backpropagated already, and whether it is a term of a loss too.
    spent: bool = False
    also_live: bool = False
    #: What a constructor was given, if not one tensor: "list", "nested", or "mixed" with numbers.
    given: str = ""


@dataclass(frozen=True)
class GraphSize:
    step: int
    stack: Stack
    size: int
    #: (frame depth, variable, nodes older than two steps that it keeps alive).
    kept: list[tuple[int, str, int]]
    #: All such nodes, whoever keeps them.
    old: int = 0


@dataclass(eq=False)
class Node:
    """A node of the graph that a failing pass was to go through."""

    kind: str
    inputs: list["Node"] = field(default_factory=list, repr=False)
    users: list["Node"] = field(default_factory=list, repr=False)
    #: Which output of each input it reads. A node such as `chunk`'s has several.
    slots: list[int] = field(default_factory=list, repr=False)
    #: None for a leaf.
    number: int | None = None
    parameter: str = ""
    #: For a leaf: whether it is an `nn.Parameter` that no module or variable holds.
    is_lost: bool = False
    #: For a leaf: whether it is a plain tensor, and no `nn.Parameter`.
    is_plain: bool = False
    operation: Operation | None = None
    #: The call of a loss function that was given it as its target.
    target_of: Operation | None = None
    #: "freed", "overwritten", or "stale" where new weights went unnoticed.
    state: str = ""
    writes: list[Operation] = field(default_factory=list)
    #: The overwritten parameters that it saved, even those that were frozen or detached for it.
    weights: list[str] = field(default_factory=list)
    #: The cuts whose values its operation read.
    origins: list[int] = field(default_factory=list)
    #: Earlier passes that went through it.
    passes: list[int] = field(default_factory=list)
    #: Whether it reaches this loss, or reached an earlier one, only through sums and scalings.
    term: bool = False
    was_term: bool = False
    #: Whether it was the whole of an earlier loss.
    was_loss: bool = False
    #: Whether an earlier loss multiplied a term by this difference, or by one that subtracts it.
    was_weight: bool = False

    @property
    def time(self) -> int:
        return self.operation.time if self.operation else 0

    @property
    def stack(self) -> Stack:
        return self.operation.stack if self.operation else ()


class Method(NamedTuple):
    """A method, of an object that leads to a holder, which may change what that holds."""

    owner: str
    name: str
    required: list[str]
    #: Whether it seems to give it a first value.
    starts: bool
    #: Whether it overrides a library's method, so that the library may call it.
    is_hook: bool


@dataclass(frozen=True, eq=False)
class Holder:
    """A variable or attribute that held tensors with graphs at some moment."""

    time: int
    stack: Stack
    #: The frame of `stack` in which `path` names it.
    depth: int
    path: str
    #: How its tensors nest, such as "list tuple tensor"; "" if they do not nest evenly.
    form: str
    container: str
    size: int
    #: Of its first tensor.
    shape: list[int]
    #: For each tensor with a graph: its node, and which output of that it is.
    nodes: list[int]
    slots: list[int]
    methods: list[Method]
    #: The length of each list of layers or objects on the way to it, by its path.
    lengths: dict[str, int]

    @property
    def frame(self) -> Frame:
        return self.stack[self.depth]


class Switches(NamedTuple):
    """The values of an object's Boolean settings."""

    #: Those of its constructor.
    parameters: dict[str, bool]
    attributes: dict[str, bool]
    #: The variable that holds it.
    path: str


class Batch(NamedTuple):
    """What a DataLoader handed out."""

    time: int
    #: The lengths of its tensors.
    sizes: list[int]
    shuffled: bool
    #: How many successive examples it holds; 0 if the loader does not work that way.
    rows: int


@dataclass(frozen=True)
class Read:
    """The part of a block of data that one expression brought into the graph before one pass."""

    #: How many backward passes came before it.
    passes: int
    stack: Stack
    #: The same number for the same memory with the same contents.
    block: int
    #: The corners of the part, in the block's coordinates; `high` is just outside it.
    low: list[int]
    high: list[int]
    #: How many views it was read through, and whether they fill it.
    parts: int
    dense: bool
    #: Whether its values entered as they are.
    direct: bool
    #: "picked" if rows were taken out of order, "drawn" if the step drew it at random, or "".
    origin: str = ""
    #: For data made before training: a number for the line, and how many it had made before.
    rank: tuple[int, int] | None = None


class Mark(NamedTuple):
    #: The tensor's node (-1 if it has none), its memory, and when the expression first had it.
    node: int
    block: int
    time: int


@dataclass(frozen=True)
class Sighting:
    """The tensors that one expression of the source evaluated to."""

    frame: Frame
    #: How they nested (see Holder), and "none" or "number" if it ever was one.
    forms: list[str]
    marks: list[Mark]


@dataclass(frozen=True)
class CustomFunction:
    name: str
    unit: str
    #: The first line of its forward.
    line: int
    #: gradients, own-output, instance, view, forward or backward.
    problem: str
    #: Shapes, with None for what is not a tensor.
    inputs: list[list[int] | None] = field(default_factory=list)
    returned: list[list[int] | None] = field(default_factory=list)
    needed: list[bool] = field(default_factory=list)
    #: How many gradients its backward was given, and how many of the last of them are zero.
    received: int = 0
    silent_outputs: int = 0


@dataclass(frozen=True, eq=False)
class Fault:
    """An autograd failure. Which of the later fields are filled depends on `kind`."""

    #: spoilt, no-graph, not-scalar, not-an-input, escape, leaf-write, view-write, inference,
    #: not-a-leaf, rebound, unretained, reentrant, recomputed, unreduced, reduced-twice, scaler,
    #: underivable or function.
    kind: str
    stack: Stack
    #: How many backward passes came before it.
    passes: int
    error: str = ""
    attempt: Pass | None = None
    #: The graph, roots first.
    nodes: list[Node] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    holders: list[Holder] = field(default_factory=list)
    reads: list[Read] = field(default_factory=list)
    #: Whether this pass's data are computed from an earlier pass's, as a simulation's are.
    streams: bool = False
    #: The failing call, and where its tensor was made.
    name: str = ""
    made: Stack = ()
    setting: Stack = ()
    origins: list[int] = field(default_factory=list)
    #: The memory of the tensor that the failing call objects to.
    block: int = 0
    #: The calls that computed that tensor, if it has no graph, latest first.
    lineage: list[Stack] = field(default_factory=list)
    #: Whether recording was off for the failing pass itself.
    unrecorded: bool = False
    #: Whether the tensor that leaves torch holds a single number.
    is_number: bool = False
    #: For a loss of several values: whether some are exactly zero, as under a mask.
    has_zeros: bool = False
    #: For `requires_grad`: the value that it is set to, and whether this line has set it before.
    wanted: bool = False
    again: bool = False
    parameters: list[str] = field(default_factory=list)
    #: The variables that hold the tensor, each with its form (see Holder).
    names: dict[str, str] = field(default_factory=dict)
    #: The same for all that hold any graph, where a deep copy fails: it may meet the others next.
    attached: dict[str, str] = field(default_factory=dict)
    frozen: list[str] = field(default_factory=list)
    origin: str = ""
    position: int = 0
    needs_grad: bool = False
    trained: bool = False
    has_gradient: bool = False
    in_forward: bool = False
    #: Whether what is written depends on other leaves, and whether it has a graph at all.
    takes_graph: bool = False
    computed: bool = False
    #: Whether the write is to the leaf itself, as `table[key] -= x` is, and not to a slice.
    is_whole: bool = False
    #: Whether it goes through a view that a variable holds, such as one row of the leaf.
    through_view: bool = False
    function: CustomFunction | None = None
    #: Whether the input of a derivative is a slice or copy of a tensor that is in the graph.
    is_selection: bool = False
    #: The parameters that DistributedDataParallel objects to.
    members: list[Member] = field(default_factory=list)
    #: The calls of `eval()` after which a model that had trained is still in that mode.
    evaluating: list[Stack] = field(default_factory=list)
    #: By the class of each object that the running code can reach.
    switches: dict[str, Switches] = field(default_factory=dict)

    @property
    def roots(self) -> list[Node]:
        return [node for node in self.nodes if not node.users]

    @property
    def operation(self) -> Operation:
        """The failing call."""
        return Operation(0, self.stack, self.name, self.setting)

    @property
    def call(self) -> str:
        """That of the failing pass (see Pass); "" if no pass failed."""
        return self.attempt.call if self.attempt else ""


@dataclass(frozen=True)
class Caught:
    """An error that the script caught and printed or logged, and that no backward pass followed."""

    error: str
    traceback: str
    #: Where it was raised, and where it was printed, as far down as the frame that caught it.
    stack: Stack
    handler: Stack
    #: Whether it came again and again, more often than at any time that training went on.
    persists: bool
    #: Whether the project defines its class.
    is_own_class: bool


@dataclass(frozen=True, eq=False)
class Trace:
    passes: list[Pass] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    updates: list[Update] = field(default_factory=list)
    parameters: dict[str, Parameter] = field(default_factory=dict)
    cuts: list[Cut] = field(default_factory=list)
    #: Where a loss function was given a value that had left the graph.
    losses: list[Stack] = field(default_factory=list)
    sizes: list[GraphSize] = field(default_factory=list)
    batches: list[Batch] = field(default_factory=list)
    protocol: Protocol = field(default_factory=Protocol)
    learning: Learning = field(default_factory=Learning)
    #: The elements of all parameters that need no gradient.
    frozen: int = 0
    #: The parameters of each empty method of a model that a library calls before the first step.
    callbacks: dict[str, list[str]] = field(default_factory=dict)
    #: Where optimizers were made, and where random numbers were drawn.
    built: list[Stack] = field(default_factory=list)
    random: list[Stack] = field(default_factory=list)
    #: When something was shuffled, and when Python's or NumPy's generator picked among things.
    shuffles: list[int] = field(default_factory=list)
    picks: list[int] = field(default_factory=list)
    sightings: list[Sighting] = field(default_factory=list)
    #: Known only in a run with `Watch.outputs`.
    outputs: list[Output] | None = None
    features: list[str] = field(default_factory=list)
    units: list[str] = field(default_factory=list)
    #: Every place at which the probe saw anything happen.
    stacks: list[Stack] = field(default_factory=list)
    #: Whether operations were still being traced when the run ended.
    traced_to_the_end: bool = True
    #: Each optimizer's class and settings, group by group, as they stood at some step.
    settings: list[list[dict[str, object]]] = field(default_factory=list)
    #: A number for the contents of each batch that a DataLoader handed out.
    digests: list[int] = field(default_factory=list)
    in_first_epoch: bool = False
    #: The spacing of the coarsest numbers that were computed with.
    epsilon: float = 2.0**-23
    #: Of the statements asked about: those that never ran, and the passes until the last one did.
    not_run: list[tuple[str, int, int]] = field(default_factory=list)
    covered_at: int = 0
    #: Seconds since the first backward pass.
    seconds: float = 0.0
    #: Whether it was stopped only because those were more than it was given.
    ran_out_of_time: bool = False
    #: Whether it stopped because its gradients were clearly not the expected ones.
    gave_up: bool = False
    #: How many passes came before a thread died of an error that was not traced.
    thread_failed: int | None = None
    #: "finished", "stopped" by the probe, "crashed", "timeout" or "killed"; and why.
    ended: str = "finished"
    reason: str = ""
    stdout: str = ""
    fault: Fault | None = None
    #: The first pass that went through weights which had changed, and raised nothing.
    hidden: Fault | None = None
    caught: list[Caught] = field(default_factory=list)
    checkpoints: list[Checkpoint] = field(default_factory=list)
    #: Known only in a run with `Reference.examine`.
    non_finite: NonFinite | None = None

    @property
    def spoilt_step(self) -> Step | None:
        """The first step with a gradient that is not finite."""
        return next((step for step in self.steps if None in step.gradients.values()), None)

    @property
    def trained(self) -> set[str]:
        """The parameters that had a gradient at some step."""
        return {key for step in self.steps for key in step.gradients}

    @property
    def moved_by_gradients(self) -> set[str]:
        """The parameters that had a gradient other than zero at some step."""
        every = (pair for step in self.steps for pair in step.gradients.items())
        return {key for key, sketch in every if sketch is None or sketch[0]}

    @property
    def spoilt_loss(self) -> int | None:
        """The first pass whose loss is not finite, of those that an optimizer stepped after."""
        last = self.steps[-1].time if self.steps else 0
        for index, made in enumerate(self.passes):
            if made.call == "backward" and made.is_number and not math.isfinite(made.loss or 0):
                following = next((step for step in self.steps if step.time >= made.time), None)
                was_skipped = following and following.sources and index not in following.sources
                if made.time <= last and not was_skipped:
                    return index
        return None

    def rate(self, step: Step) -> float | None:
        """The largest learning rate of its groups."""
        groups = [] if step.optimizer == BY_HAND else self.settings[step.settings]
        rates = (group.get("lr") for group in groups)
        return max((rate[0] for rate in rates if isinstance(rate, list) and rate), default=None)

    @property
    def went_wrong_at(self) -> int:
        """How many passes came before the fault, or before NaN or infinity; 0 with neither."""
        if self.fault is not None:
            return self.fault.passes
        if step := self.spoilt_step:
            return max(0, sum(made.time <= step.time for made in self.passes) - 1)
        return len(self.passes) if "nan" in self.features else self.spoilt_loss or 0

    @property
    def met_a_spoilt_graph(self) -> bool:
        """Whether it failed on a saved tensor that was freed or overwritten, traced or not."""
        return "spoilt" in self.features or (self.fault is not None and self.fault.kind == "spoilt")

    @property
    def clean(self) -> bool:
        return self.ended in ("finished", "stopped") and self.fault is None

    @property
    def finished(self) -> bool:
        return self.clean and self.ended == "finished"

    @property
    def failure(self) -> str:
        """Why the run is not clean, as a clause."""
        if self.fault is not None and not self.reason:
            return "the script raised " + self.fault.error.partition("\n")[0][:200]
        return self.reason

    def cut(self, number: int) -> Cut:
        """By a number from `Cut.parents` or the like, whether or not it marks a target."""
        return self.cuts[number if number >= 0 else ~number]

    def optimizers(self, keys: Iterable[str]) -> set[int]:
        """The optimizers that own these parameters."""
        known = (self.parameters[key] for key in keys if key in self.parameters)
        return {number for parameter in known for number in parameter.optimizers}

    def name(self, key: str) -> str:
        parameter = self.parameters.get(key)
        if parameter and parameter.name:
            return parameter.name
        owner, _, position = key.rstrip("'").partition(".")
        if not owner.isdigit():
            return "a tensor that no optimizer holds"
        return f"tensor {int(position) + 1} of optimizer {int(owner) + 1}"


def last_part(path: str) -> str:
    """ "states" for a holder's path `net.states[0]`."""
    return re.sub(r"\[[^]]*\]", "", path).rpartition(".")[2]
