"""A custom Function's backward is not the derivative of its forward."""

from collections.abc import Iterator

from autofix.flow import functions
from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.model.decision import Level, doubt
from autofix.model.reference import Reference
from autofix.rules.base import Symptom, Warned

_CHECKED = Reference("the original, with its Functions checked", check_functions=True)


def inspect_with_a_run(case: Case) -> Iterator[Symptom]:
    if "function" not in case.trace.features or not case.trace.clean:
        return
    for found in case.survey(_CHECKED).learning.backwards:
        function = functions.wrong(case, found)
        returns = function.returns() if function else []
        how = f"is off by {found.difference:.0%} from the derivative of its forward"
        if found.ignores_gradient:
            how = "does not multiply by the gradient that it is handed"
        yield Warned(
            message=f"the backward of `{found.name}` {how}",
            cause=case.code.site(returns[-1] if returns else found.stack, "gives that gradient"),
            slice=Slice(observed=found),
            concerns=Level.PATHS,
            evidence=[] if found.ignores_gradient else [doubt(None, "it may differ on purpose")],
            question=f"Should `{found.name}` give the true derivative of its forward?",
            advice="Return the incoming gradient times the forward's slope. "
            "`torch.autograd.gradcheck` tests that.",
        )
