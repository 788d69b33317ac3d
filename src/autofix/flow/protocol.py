"""What became of each pass's gradients: which calls cleared, read or stepped on them."""

from collections.abc import Iterable

import libcst as cst

from autofix.flow.case import Case
from autofix.flow.turns import Event, Turns
from autofix.model.protocol import Call
from autofix.model.trace import Pass, Step
from autofix.source import names, stepping
from autofix.source.code import Statement

#: The method of a GradScaler behind each kind of call.
SCALER_METHODS = {
    "scale": "scale",
    "unscale": "unscale_",
    "scaled-step": "step",
    "update": "update",
}
_HOOKS = frozenset(
    "register_hook register_backward_hook register_full_backward_hook retain_grad "
    "register_post_accumulate_grad_hook".split()
)


class Loop(Turns):
    def __init__(self, case: Case) -> None:
        super().__init__(case.trace)
        self.case, self.code = case, case.code

    def statement(self, event: Event) -> Statement | None:
        return self.code.statement_at(event.stack)

    def clears(self, event: Event, number: int) -> bool:
        """Whether it clears this optimizer's gradients, by `zero_grad` or by hand."""
        if not isinstance(event, Call) or number not in event.optimizers:
            return False
        if event.kind in ("read", "write"):
            return self.clearing(event) is not None
        return event.kind == "clear"

    def clearing(self, call: Call) -> Statement | None:
        node = self.code.innermost(call.stack)
        return stepping.clearing(self.code, node) if node else None

    def wipe(self, each: Pass, number: int) -> Call | None:
        """The call that cleared a pass's gradients before this optimizer could step on them."""
        for event in self.after(each):
            if isinstance(event, Call) and self.clears(event, number):
                return event
            if self.is_step(event, number):
                break
        return None

    def usual_wipe(self, each: Pass, number: int) -> Call | None:
        """Clearing by hand is seen only after a line's first passes, which stand for the rest."""
        if self.index[each] in self.trace.protocol.watched:
            return self.wipe(each, number)
        first = next(other for other in self.trace.passes if other.stack == each.stack)
        by_hand = self.wipe(first, number)
        return by_hand if by_hand and by_hand.kind != "clear" else self.wipe(each, number)

    def is_step(self, event: Event, number: int) -> bool:
        if isinstance(event, Call):
            return event.kind == "scaled-step" and number in event.optimizers
        return isinstance(event, Step) and event.optimizer == number

    def scaled_step(self, step: Step) -> Call | None:
        """The GradScaler's call that took this step."""
        calls = self.every("scaled-step", step.optimizer)
        return next((each for each in calls if each.stack == step.stack), None)

    def may_be_read(self, passes: Iterable[Pass], number: int) -> bool:
        """Whether the script may have a use of its own for these gradients."""
        protocol = self.trace.protocol
        watched = [each for each in passes if self.index[each] in protocol.watched]
        for each in watched:
            if self.index[each] in protocol.reach_tensors and self._mentions_gradients(each):
                return True
            for event in self.until_next_pass(each):
                if self.clears(event, number):
                    break
                if isinstance(event, Call) and event.kind == "read" and number in event.optimizers:
                    return True
        return not watched

    def has_hooks(self, each: Pass) -> bool:
        """Whether a file that leads to this pass asks to be handed gradients."""
        units = {frame.unit for frame in each.stack}
        return any(self.code.source(call).unit in units for call in self.case.calls(_HOOKS))

    def _mentions_gradients(self, each: Pass) -> bool:
        code, units = self.code, {frame.unit for frame in each.stack}
        return any(
            node.attr.value == "grad"
            and names.last_name(node.value) not in ("autograd", "func")
            and not stepping.clearing(code, node)
            for module in code.modules(units, [".grad"])
            for node in code.find(module, cst.Attribute)
        )

    def every(self, kind: str, number: int | None = None) -> list[Call]:
        found = (each for each in self.trace.protocol.calls if each.kind == kind)
        return [each for each in found if number is None or number in each.optimizers]


def spellings(loop: Loop, number: int) -> list[str]:
    """What the source calls an optimizer: where it steps, is cleared and is made."""
    code, found = loop.code, []
    for step in loop.steps.get(number, [])[:1]:
        has_closure = any(loop.in_closure(loop.trace.passes[index]) for index in step.sources)
        if optimizer := stepping.stepped(code, step.stack, has_closure):
            found.append(code.text(optimizer))
    for call in loop.every("clear", number)[:16]:
        owner = names.receiver(stepping.call_at(code, call.stack, "zero_grad"))
        if owner and call.by_optimizer:
            found.append(code.text(owner))
    made = loop.trace.protocol.optimizers.get(number)
    for node in code.along(made.stack if made else ()):
        statement = code.statement(node)
        if node in (statement, names.value_of(statement)):
            found += map(code.text, names.targets(statement)[:1])
            if names.targets(statement):
                break
    return list(dict.fromkeys(found))
