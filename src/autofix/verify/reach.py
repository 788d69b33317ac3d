"""Whether the run reached all that a patch changes, and whether an edit got anywhere."""

from autofix.model.trace import Trace


def unseen(lines: list[int]) -> str:
    """Given the changed lines that never ran."""
    return f"changes {_listed(lines)}, which never ran" if lines else ""


def skipped_derivative(run: Trace, before: Trace) -> str:
    """Leaving out the code that asks for a derivative ends its error, and mends nothing."""
    failed = before.fault.attempt if before.fault else None
    if failed is None or failed.call != "grad" or failed.is_inner or not failed.stack:
        return ""
    functions = {frame.function for frame in failed.stack}
    stacks = {made.stack for made in run.passes if made.call == "grad"}
    if any(functions <= {frame.function for frame in stack} for stack in stacks):
        return ""
    return f"never gets to the derivative that failed on line {failed.stack[-1].line}"


def empty_derivative(run: Trace, before: Trace) -> str:
    """With `allow_unused`, an input that is not in the graph gives None in place of an error."""
    fault = before.fault
    if fault is None or fault.kind != "not-an-input" or not fault.needs_grad:
        return ""
    if len(run.passes) <= fault.passes or fault.position not in run.passes[fault.passes].unused:
        return ""
    return "gets None from the derivative that failed, as its input is still not in the graph"


def _listed(numbers: list[int]) -> str:
    shown = ", ".join(map(str, numbers[:4])) + (" and more" if len(numbers) > 4 else "")
    return f"line {shown}" if len(numbers) == 1 else f"lines {shown}"


def caused_the_next_fault(before: Trace, after: Trace, on_edited_line: bool) -> bool:
    """Whether a fault is an edit's own doing, and not one that the first had been hiding."""
    old, new = before.fault, after.fault
    if old is None or new is None:
        return old is None and new is not None
    if new.passes < old.passes - 1:
        return True
    if new.passes <= old.passes:
        if new.kind in ("no-graph", "not-an-input") and old.kind in ("spoilt", "not-scalar"):
            return True
        if new.name == "__array__" and old.kind == "no-graph":
            return True  # the value now has its graph, and the rest of the way is still NumPy's
    lost_a_leaf = new.kind in ("no-graph", "leaf-write", "rebound", "not-a-leaf")
    return on_edited_line and lost_a_leaf and old.kind not in (new.kind, "not-a-leaf")
