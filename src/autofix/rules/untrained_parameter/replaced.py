"""An optimizer holds a tensor that the model has since swapped for a copy."""

from collections.abc import Iterator

from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.model.decision import Level
from autofix.model.protocol import Orphan
from autofix.model.trace import Trace
from autofix.rules.base import Symptom, Warned


def inspect(case: Case) -> Iterator[Symptom]:
    trace, code = case.trace, case.code
    by_optimizer = {trace.parameters[key].optimizers[0]: key for key in originals(trace).values()}
    for number, key in by_optimizer.items():
        built = trace.protocol.optimizers[number].stack
        copies = [cut.stack for cut in trace.cuts if key in cut.parameters and not cut.passes]
        sites = [code.site(built, "holds the old tensor")]
        sites[:0] = (code.site(stack, "makes a new tensor") for stack in copies[-1:])
        yield Warned(
            message="an optimizer holds a tensor that was replaced by a copy, so the copy gets "
            "the gradients and does not train",
            cause=sites[0],
            related=sites[1:],
            slice=Slice(replacing=(copies[-1], built)) if copies else None,
            concerns=Level.STEPS,  # another optimizer may take them
            advice="Make the optimizer after the tensor has been moved, cast or loaded.",
        )


def originals(trace: Trace) -> dict[Orphan, str]:
    """For each tensor that gets gradients in place of an optimized one, the key of that."""
    stepping = {step.optimizer for step in trace.steps}.intersection(trace.protocol.optimizers)
    idle = {
        parameter.signature: key
        for key, parameter in trace.parameters.items()
        if key in trace.protocol.unchanged - trace.trained and parameter.trainable
        if stepping.issuperset(parameter.optimizers)
    }
    plain = (orphan for orphan in trace.protocol.orphans if orphan.origin in ("tensor", "own"))
    signatures = {orphan: orphan.identity.partition(" ")[2] for orphan in plain}
    return {orphan: idle[signed] for orphan, signed in signatures.items() if signed in idle}
