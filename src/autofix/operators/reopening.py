"""Undo the cuts between the parameters and a loss, keeping every value."""

import re
from collections.abc import Iterator
from itertools import takewhile

import libcst as cst

from autofix.flow import severing, variables
from autofix.flow.case import Case
from autofix.flow.slice import Slice
from autofix.model.decision import Prediction
from autofix.model.trace import Cut, Stack
from autofix.operators import flags
from autofix.operators.tensors import no_grad
from autofix.operators.unconverting import keep_data_in_torch, unconvert, unconverted
from autofix.source import names
from autofix.source.code import Code, Node, Statement
from autofix.source.edit import Edit


def routes(case: Case, part: Slice) -> Iterator[Edit]:
    """Each way from the parameters to the loss is a behaviour of its own."""
    for route in part.routes:
        cuts = list({(cut.kind, cut.name, cut.stack): cut for cut in route}.values())
        needs = frozenset(key for cut in route for key in cut.parameters)
        edit = Edit(case.code).predicting(Prediction(needs=needs))
        if len(part.routes) > 1:
            edit.title = f"keep the graph at line {case.code.site(route[-1].stack).line}"
            when = "if this is the value to train through"
            edit.predicting(Prediction(variant=edit.title, when=when, needs=needs))
        if case.fault.kind == "not-an-input" and (node := case.code.innermost(route[0].stack)):
            edit.blame(node, "cuts the input off")
        yield _reopen(edit, case, cuts)


def near_routes(case: Case, part: Slice) -> Iterator[Edit]:
    """Unless the pass itself runs unrecorded, for the sake of a caller that may rely on that."""
    code = case.code
    switches = (severing.switch(case, route[0]) for route in part.routes if route)
    here = [code.scope(node) for node in code.along(case.fault.stack)[:1]]
    is_near = any(
        isinstance(s, cst.Expr) or (isinstance(s, cst.With) and [code.scope(s)] == here)
        for s in switches
    )
    if not case.fault.unrecorded or is_near:
        yield from routes(case, part)


def _reopen(edit: Edit, case: Case, cuts: list[Cut]) -> Edit:
    code, done = case.code, set()
    conversions = [each for each in cuts if each.kind in ("detach", "rewrap", "escape", "rebuilt")]
    chosen = {each.stack for each in cuts}
    innocent = {e.stack[-1:] for e in case.trace.cuts if e.stack not in chosen and e.parameters}
    for cut in dict.fromkeys(cuts):
        node = code.innermost(cut.stack)
        if node is None or cut.kind == "discrete":
            return edit.void()
        if cut.kind == "no-grad":
            _record(edit, case, cut, chosen)
        elif cut.kind == "frozen":
            _thaw(edit, case, cut)
        elif cut.kind == "grad":
            flags.switch_on(edit, case, cut.stack, "create_graph")
        elif cut.name == "backward":  # the loss was a plain number, which no statement rebuilt
            pass
        elif _serves_others(case, node, cuts) and _inline(edit, case, cut, node, conversions):
            continue
        elif cut.stack[-1:] in innocent:  # the same line also cuts a value that must stay cut
            edit.void()
        else:
            for statement in _route(code, node, cut, cuts):
                if statement not in done:
                    done.add(statement)
                    unconvert(edit, statement, conversions)
    for node in (n for each in cuts if each.kind == "rebuilt" for n in code.along(each.stack)[:1]):
        if any(each.name == "numpy" for each in cuts):
            for statement in set(names.feeding(code, node)) - done:
                keep_data_in_torch(edit, statement)
    return edit


def _route(code: Code, node: Node, cut: Cut, cuts: list[Cut]) -> list[Statement]:
    """A cut's statement and, for a value rebuilt from NumPy, the statements in between."""
    statement = code.statement(node)
    if cut.kind != "rebuilt":
        return [statement]
    escapes = (n for each in cuts if each.kind == "escape" for n in code.along(each.stack)[:1])
    between = names.fed_by(code, map(code.statement, escapes), names.feeding(code, statement))
    return [statement, *between]


def _record(edit: Edit, case: Case, cut: Cut, chosen: set[Stack]) -> None:
    code, found = case.code, severing.switch(case, cut)
    if isinstance(found, cst.Call) and names.callee(found) == "sample":
        edit.replace(getattr(found.func, "attr", found.func), "rsample")
    elif isinstance(found, cst.Call):
        edit.set_keyword(found, "use_reentrant", "False")
    elif isinstance(found, cst.With):
        _leave_block(edit, case, found)
    elif isinstance(found, cst.Decorator):
        # Its other callers may rely on it for their targets.
        guilty = {node for stack in chosen for node in code.along(stack)}
        calls = _training_calls(case, found)
        if len(calls) < 2 or not _inline(edit, case, cut, found, []):
            for call in set(calls) - guilty if len(calls) > 1 else ():
                edit.suffix(call, ".detach()") if guilty & set(calls) else edit.void()
            edit.delete_line(found)
    elif isinstance(found, cst.Expr) and isinstance(code.scope(found), cst.FunctionDef):
        rest = code.siblings(found)[code.siblings(found).index(found) + 1 :]
        trains = code.loops(found) or any(
            code.lift(node, rest) for node in code.along(case.fault.stack)
        )
        edit.void() if trains or not rest else edit.delete(found).wrap(rest, no_grad(edit, found))
    else:
        edit.void()


def _inline(edit: Edit, case: Case, cut: Cut, inside: Node, cuts: list[Cut]) -> bool:
    """Spell out, at this one call, a one-line function whose other callers may want the cut."""
    code, function = case.code, case.code.scope(inside)
    if not isinstance(function, cst.FunctionDef):
        return False
    name, body = function.name.value, code.after_docstring(function)
    calls = [each for node in code.along(cut.stack) for each in names.calls_at(code, node, name)]
    value = names.value_of(body[0]) if len(body) == 1 and isinstance(body[0], cst.Return) else None
    if value is None or not calls:
        return False
    call, wanted = calls[0], names.parameters(function)
    given = [each.value for each in call.args if not each.keyword and not each.star]
    if wanted[:1] == ["self"] and (owner := names.receiver(call)):
        given.insert(0, owner)
    if len(given) != len(wanted) or not wanted:
        return False
    spelled = dict(zip(wanted, map(edit.operand, given), strict=True))
    pattern = rf"(?<![\w.])({'|'.join(wanted)})\b(?!=)"
    text = re.sub(pattern, lambda found: spelled[found[0]], unconverted(edit, value, cuts))
    is_atom = isinstance(value, cst.Call | cst.Subscript | cst.Attribute)
    edit.replace(call, text if is_atom else f"({text})")
    return True


def _serves_others(case: Case, node: Node, cuts: list[Cut]) -> bool:
    """Whether a function is also called from places that these cuts do not come through."""
    code, function = case.code, case.code.scope(node)
    guilty = {each for cut in cuts for each in code.along(cut.stack)}
    own = case.calls({function.name.value}) if isinstance(function, cst.FunctionDef) else []
    return any(guilty.isdisjoint((each, code.statement(each))) for each in own)


def _training_calls(case: Case, decorator: cst.Decorator) -> list[cst.Call]:
    """The calls of a function that lead to a loss."""
    code, function = case.code, case.code.scope(decorator)
    chains = severing.chains(case, case.fault.origins, case.fault.stack)
    seen = {code.statement(n) for cuts, _ in chains for c in cuts for n in code.along(c.stack)}
    for each in case.calls({"backward"}):
        seen |= {code.statement(each), *names.feeding(code, each)}
    calls = case.calls({function.name.value}) if isinstance(function, cst.FunctionDef) else []
    return [each for each in calls if code.statement(each) in seen]


def _leave_block(edit: Edit, case: Case, block: cst.With) -> None:
    """Take out of a block without gradients what the loss needs, and leave its targets in."""
    code, body = case.code, case.code.body(block)
    seen = {node for stack in case.trace.losses for node in code.along(stack)[:1]}
    losses = [
        each
        for each in code.find(code.scope(block), cst.Call)
        if code.start(each) > code.start(block) and len(each.args) > 1
        if each in seen
    ]
    outputs = {each for call in losses for each in names.feeding(code, call.args[0].value)}
    targets = {each for call in losses for each in names.feeding(code, call.args[1].value)}
    staying = [each for each in body if each in targets - outputs]
    leaving = [each for each in body if each not in staying]
    apart = staying and leaving and not names.fed_by(code, leaving, staying)
    if len(block.items) > 1:
        switch = next(e for e in block.items if names.callee(e.item) in severing.SWITCHES)
        others = ", ".join(code.text(e).rstrip(", ") for e in block.items if e is not switch)
        edit.splice(block, code.start(block.items[0]), code.span(block.items[-1])[1], others)
        for each in staying if apart else ():
            edit.wrap([each], f"with {code.text(switch.item)}:")
    elif apart:
        edit.move(leaving, block, after=code.start(leaving[0]) > code.start(staying[0]))
    else:
        edit.unwrap(block)


def _thaw(edit: Edit, case: Case, cut: Cut) -> None:
    """Undo the freeze in the script's own words; before any pass, only for what is optimized."""
    code = case.code
    for statement in map(code.statement, reversed(code.along(cut.stack))):
        loops = (loop for loop in code.loops(statement) if code.body(loop) == [statement])
        statement = next(loops, statement)
        if thawed := _inverse(case, statement, cut.stack):
            if place := _last_frozen(case, statement):
                edit.after(place, "\n\t".join(map(str.strip, thawed.splitlines())).split("\n"))
            else:
                edit.void() if case.fault.passes else _thaw_optimized(edit, case, statement)
            return
    edit.void()


def _inverse(case: Case, freeze: Statement, stack: Stack) -> str:
    """The statement with its one `False` flipped; or with the inverse of the function it calls."""
    code = case.code
    literals = [word for word in code.find(freeze, cst.Name) if word.value == "False"]
    if literals:
        return code.respelled(freeze, {literals[0]: "True"}) if len(literals) == 1 else ""
    call = names.value_of(freeze) if isinstance(freeze, cst.Expr) else None
    texts = (
        code.project.text(frame.unit) for frame in stack if frame.function == names.callee(call)
    )
    if not isinstance(call, cst.Call) or not any(
        f"def un{names.callee(call)}(" in t for t in texts
    ):
        return ""
    word = call.func.attr if isinstance(call.func, cst.Attribute) else call.func
    return code.respelled(freeze, {word: f"un{names.callee(call)}"})


def _last_frozen(case: Case, freeze: Statement) -> Statement | None:
    """The last step that is meant to run with the parameters frozen; else the end of the block."""
    code, block = case.code, case.code.siblings(freeze)
    failing = [s for n in code.along(case.fault.stack) if (s := code.lift(n, block))]
    rest = takewhile(lambda each: each not in failing, block[block.index(freeze) + 1 :])
    steps = {code.lift(node, block) for step in case.trace.steps for node in code.along(step.stack)}
    if later := [each for each in rest if each in steps]:
        return later[-1]
    kept = [each for each in block if not isinstance(each, cst.Return)]
    # Before any pass, a function may have frozen the parameters for its own work.
    calls_on = len(kept) > kept.index(freeze) + 1 and isinstance(
        code.scope(freeze), cst.FunctionDef
    )
    is_passing = case.fault.passes or (
        calls_on and not variables.is_constructor(code.scope(freeze))
    )
    return kept[-1] if is_passing and not failing else None


def _thaw_optimized(edit: Edit, case: Case, freeze: Statement) -> Edit:
    """Everything was frozen, and then an optimizer was built for one part: that part is meant."""
    code = case.code
    for built in (code.statement(n) for stack in case.trace.built for n in code.along(stack)[:1]):
        call = names.value_of(built)
        if isinstance(call, cst.Call) and call.args and names.targets(built):
            given = call.args[0].value
            owner = names.receiver(given) if names.callee(given) == "parameters" else None
            part = code.text(owner) if isinstance(owner, cst.Attribute | cst.Subscript) else ""
            if part and part not in code.text(freeze):
                return edit.before(built, [f"{part}.requires_grad_(True)"])
            picked = isinstance(given, cst.ListComp | cst.GeneratorExp) and given.for_in.ifs
            if picked and not names.mentions(code, given, "requires_grad"):
                members = f'{code.text(names.targets(built)[0])}.param_groups[0]["params"]'
                name = names.unused_name(code, built, ("p", "weight"))
                lines = [f"for {name} in {members}:", f"\t{name}.requires_grad_(True)"]
                return edit.after(built, lines)
    return edit.void()
