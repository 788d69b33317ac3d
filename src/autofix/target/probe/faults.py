"""Describe a failure by the state of the graph and its tensors, never by the error's wording."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from . import checkpoints, derivatives, functions, graph, holders, numbering, private
from .operations import Operation, is_write

if TYPE_CHECKING:
    from .watcher import Watcher

Fault = dict[str, Any]


def error_text(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def of_backward(
    watcher: Watcher, roots: list[torch.Tensor], arguments: dict[str, Any], error: BaseException
) -> Fault | None:
    inputs = list(graph.tensors_in((arguments.get("inputs"),)))
    dead = [root for root in roots if not root.requires_grad]
    unflagged = [index for index, given in enumerate(inputs) if not given.requires_grad]
    if unflagged and "outputs" in arguments and not _recording(watcher)["unrecorded"]:
        subject = inputs[unflagged[0]]
        return {
            "kind": "not-an-input",
            "position": unflagged[0],
            "needs_grad": True,
            "trained": isinstance(subject, torch.nn.Parameter),
            "block": private.address(subject),
            "lineage": watcher.feeding.lineage(subject),
        }
    if dead:
        return {
            "kind": "no-graph",
            "origins": _origins(watcher, dead[0]) or sorted(watcher.cuts.rebuilt("backward")),
            "frozen": _frozen(watcher),
        } | _recording(watcher)
    seeds = arguments.get("grad_tensors"), arguments.get("grad_outputs")
    nodes = graph.walk(map(private.node_of, roots))
    if not list(graph.tensors_in(seeds)) and any(root.numel() != 1 for root in roots):
        facts = {"made": made_at(watcher, roots[0]), "has_zeros": not bool(roots[0].all())}
        return {"kind": "not-scalar"} | facts | snapshot(watcher, roots, nodes, {})
    states = _states(watcher, nodes, error)
    if states:
        return {"kind": "spoilt"} | snapshot(watcher, roots, nodes, states)
    if inputs and (node := private.refusing_checkpoint(error)) is not None:
        return {"kind": "reentrant", "made": _stack_of(watcher, node)}
    reached = {id(leaf) for leaf in graph.leaves(nodes)} | set(map(id, nodes))
    for position, given in enumerate(inputs):
        if "outputs" in arguments and reached.isdisjoint({id(given), id(private.node_of(given))}):
            return {
                "kind": "not-an-input",
                "position": position,
                "needs_grad": not given.requires_grad,
                "block": private.address(given),
                "made": made_at(watcher, given),
                "is_selection": derivatives.selected_from(given, set(nodes)) is not None,
            }
    if any(graph.kind(node) == "NotImplemented" for node in nodes):
        return {"kind": "underivable"} | snapshot(watcher, roots, nodes, {})
    return None


def of_outputs(
    watcher: Watcher, roots: list[torch.Tensor], outputs: list[private.Node]
) -> Fault | None:
    """The fault that a pass would meet if it also went through these outputs of compiled calls."""
    tops = list(map(private.node_of, roots))
    nodes = graph.walk([*tops, *outputs])
    states = _states(watcher, nodes, None)
    if not states:
        return None
    fault = snapshot(watcher, roots, nodes, states)
    trained = set(graph.walk(tops))
    for node, entry in zip(nodes, fault["nodes"]):
        if graph.is_leaf(node) and node not in trained:
            entry["parameter"] = ""  # the loss owes it no gradient
    return fault | {"kind": "spoilt"}


def of_operation(
    watcher: Watcher, name: str, kwargs: dict[str, Any], operands: list[torch.Tensor]
) -> Fault | None:
    if not operands:
        return None
    fault = _of_operands(watcher, name, kwargs, operands)
    return fault and {"block": private.address(operands[0])} | fault


def _of_operands(
    watcher: Watcher, name: str, kwargs: dict[str, Any], operands: list[torch.Tensor]
) -> Fault | None:
    first = operands[0]
    if first.requires_grad and (
        name in ("numpy", "__array__")
        or (name in ("__deepcopy__", "requires_grad_") and not private.is_leaf(first))
        or (name == "detach_" and first._base is not None)
    ):
        nodes = graph.walk([private.node_of(first)])
        keys = watcher.ledger.keys(graph.leaves(nodes))
        return snapshot(watcher, [first], nodes, {}) | {
            "kind": "escape",
            "is_number": first.numel() == 1,
            "name": name,
            "parameters": keys,
            "names": _names(watcher, first),
            "attached": _attached(watcher) if name == "__deepcopy__" else {},
            "made": made_at(watcher, first),
            "wanted": bool(kwargs.get("requires_grad")),
            "again": watcher.stacks.current() in watcher.operations.flagging,
        }
    if not torch.is_grad_enabled():
        return None
    live = any(operand.requires_grad for operand in operands)
    if kwargs.get("out") is not None and live:
        return {"kind": "view-write", "name": name, "origin": "OUT"}
    if is_write(name, kwargs) and live:
        if origin := private.view_origin(first):
            return _view_write(watcher, name, first, origin, [])
        if (leaf := private.leaf_behind(first)) is not None:
            return _leaf_write(watcher, name, first, leaf, operands[1:])
    for operand in operands:
        address = private.address(operand)
        if operand.is_inference() and (live or is_write(name, kwargs)):
            return {
                "kind": "inference",
                "made": watcher.operations.inference.get(address),
                "block": address,
            }
        if (
            operand.requires_grad
            and private.view_origin(operand)
            and private.node_of(operand) is None
        ):
            writes = watcher.operations.writes.get(address, [])[-1:]
            return _view_write(watcher, name, operand, private.view_origin(operand), writes)
    return None


def of_crash(watcher: Watcher, error: BaseException) -> Fault | None:
    """Faults that torch raises in its Python code, known by the frame that raised them."""
    if found := watcher.replicas.fault_behind(error) or checkpoints.fault_behind(watcher, error):
        return found
    traceback = error.__traceback__
    while traceback is not None and traceback.tb_next is not None:
        traceback = traceback.tb_next
    if traceback is None:
        return None
    code, names = traceback.tb_frame.f_code, traceback.tb_frame.f_locals
    stack = watcher.stacks.of_traceback(error.__traceback__)
    if (refused := watcher.operations.refusals.tensor_behind(traceback)) is not None:
        with private.unobserved():
            return _of_refusal(watcher, refused, stack)
    if isinstance(error, AttributeError) and getattr(error, "name", "") == "backward":
        origins = sorted(watcher.cuts.rebuilt("backward", stack)) if watcher.cuts.escapes else []
        return {"kind": "no-graph", "stack": stack, "origins": origins} if origins else None
    if code is torch.autograd.Function.__call__.__code__:
        facts = functions.describe(type(names["self"])) | {"problem": "instance"}
        return {"kind": "function", "stack": stack, "function": facts}
    tensor = names.get("param" if code.co_name == "add_param_group" else "value")
    if not isinstance(tensor, torch.Tensor) or private.node_of(tensor) is None:
        return None
    if code.co_name == "add_param_group":
        return {"kind": "not-a-leaf", "stack": stack, "made": made_at(watcher, tensor)}
    if code is torch.nn.Module.__setattr__.__code__:
        return {"kind": "rebound", "stack": stack, "made": stack}
    return None


def _of_refusal(watcher: Watcher, tensor: torch.Tensor, stack: int) -> Fault | None:
    """A leaf, or a constant that never had a graph, is refused for what it is."""
    if not private.is_leaf(tensor):
        nodes = graph.walk([private.node_of(tensor)])
        facts: Fault = {"kind": "escape", "name": "refusal", "stack": stack}
        facts["parameters"] = watcher.ledger.keys(graph.leaves(nodes))
        return snapshot(watcher, [tensor], nodes, {}) | facts | {"block": private.address(tensor)}
    origins = [] if tensor.requires_grad else _origins(watcher, tensor)
    return {"kind": "no-graph", "stack": stack, "origins": origins} if origins else None


def _origins(watcher: Watcher, constant: torch.Tensor) -> list[int]:
    """The cuts that a tensor without a graph comes from."""
    # An optimizer's step reads `.grad` with recording off, where no such read is followed.
    if any(weight.grad is constant for weight in watcher.ledger.every_tensor()):
        watcher.cuts.gradient_read(constant)
    return sorted(watcher.cuts.of(constant))


def made_at(watcher: Watcher, tensor: torch.Tensor) -> int | None:
    """The stack at which a tensor was computed or left the graph."""
    node = private.node_of(tensor)
    if node is not None:
        return _stack_of(watcher, node)
    origins = [cut for cut in watcher.cuts.of(tensor) if cut >= 0]
    return watcher.cuts.records[max(origins)]["stack"] if origins else None


def snapshot(
    watcher: Watcher,
    roots: list[torch.Tensor],
    nodes: list[private.Node],
    states: dict[private.Node, tuple[str, list[Operation]]],
) -> Fault:
    index = {node: position for position, node in enumerate(nodes)}
    terms = set(graph.terms(map(private.node_of, roots)))
    walked = list(watcher.history.walked.items())
    described, lost = [], _lost_parameters(watcher, nodes)
    weights = {private.address(weight): weight for weight in watcher.ledger.every_tensor()}
    for node in nodes:
        entry: dict[str, Any] = {
            "kind": graph.kind(node),
            "inputs": [index[n] for n in graph.inputs(node)],
            "slots": [slot for below, slot in node.next_functions if below is not None],
        }
        if graph.is_leaf(node):
            entry["parameter"] = next(iter(watcher.ledger.keys([node.variable])), "")
            entry["is_lost"] = id(node.variable) in lost
            entry["is_plain"] = not isinstance(node.variable, torch.nn.Parameter)
        else:
            number = entry["number"] = numbering.of(node)
            entry["operation"] = watcher.operations.maker(node)
            if entry["operation"] >= 0:
                entry["origins"] = sorted(watcher.operations.log[entry["operation"]].origins)
            entry["target_of"] = watcher.operations.targets.get(number, -1)
            entry["passes"] = [i for i, each in walked if number in each.nodes]
            entry["term"] = node in terms
            entry["was_term"] = any(number in each.terms for _, each in walked)
            entry["was_loss"] = any(number in each.whole for _, each in walked)
            entry["was_weight"] = any(number in each.weights for _, each in walked)
        if node in states:
            entry["state"] = states[node][0]
            entry["weights"] = watcher.ledger.keys(
                weights[block] for block in _saved_blocks(watcher, node) if block in weights
            )
            entry["writes"] = [
                (*w[:3], watcher.operations.settings.get(w.time), *w.addresses[:1])
                for w in states[node][1]
            ]
        described.append(entry)
    return watcher.feeding.export() | {
        "nodes": described,
        "operations": [operation[:3] for operation in watcher.operations.log],
        "holders": [each for found in watcher.holders for each in found],
    }


def _saved_blocks(watcher: Watcher, node: private.Node) -> set[int]:
    """The memory of the overwritten tensors that a node saved; else that of all its operands."""
    names = [name for name, state in private.spoilt(node) if state == "overwritten"]
    saved = {private.address(t) for name in names for t in private.saved_tensors(node, name)}
    index = watcher.operations.maker(node)
    if names and not saved and index >= 0:
        saved = set(watcher.operations.log[index].addresses)
    return saved - {0}


def _lost_parameters(watcher: Watcher, nodes: list[private.Node]) -> set[int]:
    weights = (leaf for leaf in graph.leaves(nodes) if isinstance(leaf, torch.nn.Parameter))
    lost = {id(weight) for weight in weights if watcher.ledger.find(weight) is None}
    for holder in holders.find(watcher.stacks.user_frames()) if lost else ():
        lost -= set(map(id, holder.tensors))
    return lost


def _states(
    watcher: Watcher, nodes: list[private.Node], error: BaseException | None
) -> dict[private.Node, tuple[str, list[Operation]]]:
    states: dict[private.Node, tuple[str, list[Operation]]] = {}
    for node in nodes:
        for name, state in private.spoilt(node):
            saved = tuple(map(private.address, private.saved_tensors(node, name)))
            writes = _later_writes(watcher, node, saved) if state == "overwritten" else []
            states[node] = (state, states.get(node, (state, []))[1] + writes)
    if error is None:
        return states
    raised = private.spoilt_state(error)
    # The failing pass freed the nodes that it got through; only earlier passes' work counts.
    earlier = set().union(*(each.nodes for each in watcher.history.walked.values() if each.frees))
    old = {n: s for n, s in states.items() if s[0] != "freed" or numbering.of(n) in earlier}
    states = old if old or raised != "freed" else states
    if raised and raised not in (state for state, _ in states.values()):
        # Some nodes, such as that of a write to a slice, do not show what they saved.
        spent = watcher.cuts.spent
        for node in nodes:
            if graph.is_leaf(node) or private.saved_names(node):
                continue
            if raised == "freed" and numbering.of(node) in spent:
                states[node] = (raised, [])
            elif raised == "overwritten" and graph.kind(node) == "CopySlices":
                if _operation_name(watcher, node) not in ("__setitem__", "copy_", "add_", "sub_"):
                    states[node] = (raised, _later_writes(watcher, node, ()))
        states = states or {nodes[0]: (raised, [])}
    inputs = map(private.address, private.checkpointed(error))
    writes = [w for block in inputs for w in watcher.operations.writes.get(block, [])[-1:]]
    return {node: (state, own or writes) for node, (state, own) in states.items()}


def _stack_of(watcher: Watcher, node: private.Node) -> int | None:
    index = watcher.operations.maker(node)
    return watcher.operations.log[index].stack if index >= 0 else None


def _operation_name(watcher: Watcher, node: private.Node) -> str:
    index = watcher.operations.maker(node)
    return watcher.operations.log[index].name if index >= 0 else ""


def _later_writes(watcher: Watcher, node: private.Node, saved: tuple[int, ...]) -> list[Operation]:
    index = watcher.operations.maker(node)
    if index < 0:
        return []
    maker = watcher.operations.log[index]
    found: dict[int, Operation] = {}
    for address in saved or maker.addresses:
        later = [
            write for write in watcher.operations.writes.get(address, ()) if write.time > maker.time
        ]
        # A call's own write comes before it saves its result, but after it saves its operands.
        own = [
            write
            for write in later[:1]
            if write.time == maker.time + 1 and write.stack == maker.stack
        ]
        for write in reversed(later[len(own) :] or own):
            found[write.stack] = write
    return sorted(found.values())[:8]


def _view_write(
    watcher: Watcher, name: str, view: torch.Tensor, origin: str, writes: list[Operation]
) -> Fault:
    fault: Fault = {
        "kind": "view-write",
        "name": name,
        "origin": origin,
        "made": made_at(watcher, view),
    }
    fault["setting"] = watcher.operations.setting()
    if writes:
        fault |= {"stack": writes[0].stack, "name": writes[0].name}
    if origin == "IN_CUSTOM_FUNCTION" and watcher.functions.latest:
        fault["function"] = watcher.functions.latest | {"problem": "view"}
    return fault


def _leaf_write(
    watcher: Watcher,
    name: str,
    target: torch.Tensor,
    leaf: torch.Tensor,
    others: list[torch.Tensor],
) -> Fault:
    sources = graph.leaves(graph.walk(map(private.node_of, others)))
    sources += [other for other in others if private.is_leaf(other) and other.requires_grad]
    return {
        "kind": "leaf-write",
        "setting": watcher.operations.setting(),
        "name": name,
        "trained": isinstance(leaf, torch.nn.Parameter) or watcher.ledger.find(leaf) is not None,
        "has_gradient": leaf.grad is not None,
        "in_forward": private.running_module() is not None,
        "takes_graph": any(source is not leaf for source in sources),
        "computed": any(private.node_of(other) is not None for other in others),
        "through_view": target.shape != leaf.shape and _is_held(watcher, target),
        "is_whole": target is leaf and name != "__setitem__",
        "parameters": watcher.ledger.keys([leaf, *sources]),
    }


def _is_held(watcher: Watcher, tensor: torch.Tensor) -> bool:
    frames = watcher.stacks.user_frames()[-1:]
    return any(
        variable is tensor for frame in frames for variable in holders.variables(frame).values()
    )


def _names(watcher: Watcher, tensor: torch.Tensor) -> dict[str, str]:
    found = holders.find(watcher.stacks.user_frames())
    base = private.base(tensor)
    holding = (each for each in found if any(private.base(t) is base for t in each.tensors))
    return {holder.path: holders.form(holder.value) for holder in holding}


def _attached(watcher: Watcher) -> dict[str, str]:
    found = holders.find(watcher.stacks.user_frames())
    holding = (holder for holder in found if not all(map(private.is_leaf, holder.tensors)))
    return {holder.path: holders.form(holder.value) for holder in holding}


def _recording(watcher: Watcher) -> Fault:
    off = not torch.is_grad_enabled() or torch.is_inference_mode_enabled()
    return {"unrecorded": off}


def _frozen(watcher: Watcher) -> list[str]:
    """The variables that hold an optimizer's tensors which do not require grad."""
    return sorted(
        {
            holder.path
            for holder in holders.find(watcher.stacks.user_frames())
            if type(holder.value) is torch.Tensor
            and not holder.value.requires_grad
            and watcher.ledger.find(holder.value) is not None
        }
    )
