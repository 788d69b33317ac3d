"""What the bot says of a run beside the base branch's, in Markdown."""

from collections.abc import Iterable

from autofix.model.vitals import LoopVitals, Vitals
from autofix.report import vitals
from autofix.report.markdown import prose
from autofix.report.wording import count
from autofix_service.github.comparing import Comparison
from autofix_service.github.text import clip, code, encodable

_MOST_MODULES, _MOST_LOOPS = 8, 3
_BINARY = "Changes to binary files are no part of this comparison."


def describe(compared: Comparison) -> str:
    """Empty if there is nothing to say that the report does not."""
    base, change = compared.base, compared.change
    if compared.newly_crashes:
        return "**This pull request stops the script from training.** It gets further on the base."
    if compared.is_inherited:
        return "**The base branch has this fault already,** so it does not fail this pull request."
    if compared.own.status == "inconclusive" and base is not None:
        return "It does not train on the base branch either."
    if change is None:
        return ""
    binary = f" {_BINARY}" if compared.has_binary_changes else ""
    if compared.is_identical and binary:
        return f"Its text files change no gradient on {extent([compared])}.{binary}"
    if compared.is_identical:
        doubt = "" if change.status == "accepted" else f" {_quoted(change.summary)}"
        return f"**Gradients identical to the base on {extent([compared])}.**{doubt}"
    if base is None or base.status != "healthy":
        return "It does not train cleanly on the base branch, so there is nothing to compare with."
    if not compared.differs:
        return f"Whether it trains like the base is not known. {_quoted(change.summary)}{binary}"
    lead = _difference(compared) + binary
    return f"{lead}\n\n{_side_by_side(base.run.vitals, compared.own.run.vitals)}".strip()


def extent(comparisons: Iterable[Comparison]) -> str:
    """How far all of them were compared."""
    proofs = [compared.change.verification for compared in comparisons if compared.change]
    if steps := min(proof.steps for proof in proofs):
        return count(steps, "step")
    return count(min(proof.passes for proof in proofs), "backward pass", "backward passes")


def _difference(compared: Comparison) -> str:
    assert compared.change is not None, "a difference was seen"
    modules = compared.differing_modules
    if not modules:
        return f"**The run differs from the base's.** {_quoted(compared.change.summary)}"
    named = ", ".join(_name(module) for module in modules[:_MOST_MODULES])
    more = f" and {len(modules) - _MOST_MODULES} more" if modules[_MOST_MODULES:] else ""
    steps = [parameter.step for parameter in compared.change.verification.parameters]
    since = f", from step {min(filter(None, steps))}" if any(steps) else ""
    lead = "**This pull request changes what is learnt.**"
    return f"{lead} The gradients of {named}{more} differ from the base's{since}."


def _side_by_side(base: Vitals, own: Vitals) -> str:
    if not base.loops or not own.loops:
        return ""
    rows = [("Trainable weights", f"{base.trainable:,}", f"{own.trainable:,}")]
    pairs = list(zip(base.loops, own.loops, strict=False))[:_MOST_LOOPS]
    for theirs, ours in pairs:
        before, after = _measures(theirs), _measures(ours)
        rows += [(name, value, after[name]) for name, value in before.items() if name in after]
    lines = [("", "Base", "This pull request"), ("---",) * 3, *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _measures(loop: LoopVitals) -> dict[str, str]:
    found = {"Optimizer": f"{_name(loop.optimizer)}, {count(loop.steps_taken, 'step')}"}
    found["Loss"] = vitals.from_to(loop.first_loss, loop.last_loss)
    if loop.first_rate is not None:
        found["Rate"] = vitals.from_to(loop.first_rate, loop.last_rate)
    for module in loop.modules[:_MOST_MODULES]:
        norm = f"{vitals.number(module.gradient)} at step {loop.measured_at}"
        found[f"Gradient of {_name(module.name)}"] = norm
    return found


def _name(text: str) -> str:
    """In a table, a bar ends the cell even inside a code span."""
    return code(clip(text, 100).replace("|", "/"))


def _quoted(summary: str) -> str:
    return prose(encodable(clip(summary, 1_000)))
