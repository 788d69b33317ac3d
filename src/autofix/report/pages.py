"""The rules' pages. A rule's name is its page's, so listing the rules imports none of them."""

import re
from difflib import get_close_matches
from pathlib import Path

from autofix.errors import UsageError

FOLDER = Path(__file__).parent.parent / "rules"

_TELLING_WORDS = 6
_FREED = "Trying to backward through the graph a second time"
_MODIFIED = "needed for gradient computation has been modified by an inplace operation"
_VIEW = "is a view and is being modified inplace"
_NO_GRAPH = "does not require grad and does not have a grad_fn"
#: What PyTorch says when it meets each fault. This is for looking a rule up: no diagnosis reads it.
ERROR_TEXTS: dict[str, tuple[str, ...]] = {
    "accumulated-loss": (_FREED, _MODIFIED),
    "carried-state": (_FREED, _MODIFIED),
    "checkpointing": (
        "None of the inputs have requires_grad=True",
        "Recomputed values for the following tensors have different metadata",
        "A different number of tensors was saved during the original forward and recomputation",
    ),
    "custom-function": (
        "returned an incorrect number of gradients",
        "returned an invalid gradient at index",
        "returned a gradient different than None",
        "Legacy autograd function with non-static forward method",
        "You must implement either the backward or vjp method",
        "save_for_backward can only save variables",
        "This view was created inside a custom Function",
    ),
    "distributed": (
        "Expected to have finished reduction in the prior iteration",
        "Expected to mark a variable ready only once",
    ),
    "graph-escape": (
        "Can't call numpy() on Tensor that requires grad",
        "Only Tensors created explicitly by the user (graph leaves) support the deepcopy protocol",
        "Can't detach views in-place",
    ),
    "hoisted-graph": (_FREED, _MODIFIED),
    "leaf-write": ("a leaf Variable that requires grad is being used in an in-place operation",),
    "missing-derivative": (
        "not have been used in the graph",
        "The .grad attribute of a Tensor that is not a leaf Tensor is being accessed",
    ),
    "nan-gradient": ("returned nan values in its", "is non-finite, so it cannot be clipped"),
    "non-scalar-loss": ("grad can be implicitly created only for scalar outputs",),
    "overwritten-tensor": (_MODIFIED, _VIEW),
    "severed-graph": (
        _NO_GRAPH,
        "One of the differentiated Tensors does not require grad",
        "torch.utils.checkpoint is incompatible with .grad()",
    ),
    "shared-graph": (_FREED,),
    "stale-weights": (_MODIFIED,),
    "step-protocol": (
        "unscale_() has already been called on this optimizer",
        "unscale_() is being called after step()",
        "step() has already been called since the last update()",
        "No inf checks were recorded",
        "your script did not use scaler.scale",
    ),
    "untrained-parameter": ("optimizer got an empty parameter list",),
}


def rules() -> list[str]:
    return sorted(path.stem.replace("_", "-") for path in FOLDER.glob("*.md"))


def page(rule: str) -> str:
    """The rule's page in Markdown. UsageError, listing the rules, if there is no such rule."""
    if rule not in (known := rules()):
        guess = "".join(f" (did you mean {name}?)" for name in get_close_matches(rule, known, 1))
        raise UsageError(f"unknown rule {rule!r}{guess}; the rules are: {', '.join(known)}")
    return (FOLDER / f"{rule.replace('-', '_')}.md").read_text(encoding="utf-8")


def rules_raising(error: str) -> list[str]:
    """The rules behind an error's text, a few words of it, or a whole traceback."""
    said = _plain(error)
    texts = {rule: [*map(_plain, ERROR_TEXTS.get(rule, ()))] for rule in rules()}
    return [rule for rule in texts if any(_overlap(text, said) for text in texts[rule])]


def _overlap(text: str, said: str) -> bool:
    """Whether one holds the other, or they share a run of words too long for chance."""
    words = text.split()
    runs = (" ".join(words[n : n + _TELLING_WORDS]) for n in range(len(words) - _TELLING_WORDS + 1))
    return text in said or said in text or any(run in said for run in runs)


def explain(subject: str) -> str:
    """The page of a rule or of an error's one cause; for an error with several, a list of them."""
    if len(subject.split()) <= 1:
        return page(subject.strip())
    causes = rules_raising(subject)
    if not causes:
        raise UsageError(
            "no rule is known for that error text. Let autofix run the script, which does not go "
            f"by the text. The rules are: {', '.join(rules())}"
        )
    if len(causes) == 1:
        return page(causes[0])
    titles = "".join(f"- {page(rule).splitlines()[0].lstrip('# ')}\n" for rule in causes)
    return (
        f"This error has several causes, and each needs another fix:\n\n{titles}\n"
        "`autofix SCRIPT` finds out which one is yours. `autofix --explain RULE` prints its page.\n"
    )


def _plain(text: str) -> str:
    """Without the colours and line breaks that a terminal or a log has put in."""
    return " ".join(re.sub(r"\x1b\[[\d;]*m", "", text).lower().split())
