"""Backward passes: `backward`, `torch.autograd.grad`, and the graph nodes that they reach."""

from inplace_fix_analysis.domain.autograd_graph import get_grad_edges, is_leaf, record_saves
from inplace_fix_analysis.domain.conditions import evaluate_truth
from inplace_fix_analysis.domain.events import BackwardEvent, GradientAction
from inplace_fix_analysis.domain.frames import CallArguments, EvaluationSite
from inplace_fix_analysis.domain.model_registry import Retention, register_model
from inplace_fix_analysis.domain.path_conditions import UNCERTAIN, is_contradictory
from inplace_fix_analysis.domain.reachability import (
    get_reachable_tensors,
    get_tensors,
    read_reachable,
    record_read,
)
from inplace_fix_analysis.domain.state import InterpreterState, PassStopped
from inplace_fix_analysis.domain.storage import AbstractDType, Edge, GradNode
from inplace_fix_analysis.domain.tensor_evidence import is_known_tensor, is_tensor_operand
from inplace_fix_analysis.domain.values import (
    NONE,
    AbstractValue,
    Partial,
    SequenceValue,
    get_facts,
)
from inplace_fix_analysis.interpreter.calls import call_value
from inplace_fix_analysis.interpreter.unknown_values import call_unknown
from inplace_fix_analysis.models.pytorch.grad_modes import override_grad_mode
from inplace_fix_analysis.models.pytorch.optimizers import record_gradient_event

_HOOKED_PARAMETERS = "accumulation hooks"  # a key of `InterpreterState.stable_values`


def call_backward_method(
    state: InterpreterState, receiver: AbstractValue, call: CallArguments
) -> AbstractValue:
    if call.args and not is_tensor_operand(state, receiver):  # accelerator.backward(loss)
        return call_backward(state, CallArguments(call.site, call.args[:1], call.kwargs))
    return call_backward(state, call.replace_args([receiver, *call.args]))


@register_model("torch.autograd.backward", retention=Retention.NONE)
def call_backward(state: InterpreterState, call: CallArguments) -> AbstractValue:
    """`torch.autograd.backward(tensors, grad_tensors, retain_graph, create_graph)`."""
    seeds = call.get_argument(1, "gradient", call.get_argument(None, "grad_tensors"))
    inputs = call.get_argument(None, "inputs")
    outputs = call.get_argument(0, "tensors")
    event, gradient_node = _backpropagate_call(state, call, outputs, inputs, seeds, 2, True)
    leaves = {node.leaf for node in event.reached if node.leaf}
    for leaf in leaves:
        leaf.has_grad, leaf.grad_cleared_guard = True, None
        if gradient_node:
            leaf.grad = state.create_tensor(call.site, gradient_node, AbstractDType("float"))
    event.gradient_event = record_gradient_event(state, call.site, GradientAction.BACKWARD, leaves)
    if state.policy.stops_at_backward:
        raise PassStopped
    return NONE


@register_model("torch.autograd.grad", retention=Retention.NONE)
def call_grad(state: InterpreterState, call: CallArguments) -> AbstractValue:
    """`torch.autograd.grad(outputs, inputs, grad_outputs, retain_graph, create_graph)`."""
    outputs, inputs = call.get_argument(0, "outputs"), call.get_argument(1, "inputs")
    seeds = call.get_argument(2, "grad_outputs")
    _, gradient_node = _backpropagate_call(state, call, outputs, inputs, seeds, 3)
    count, exact = 1, True
    if isinstance(inputs, SequenceValue):
        count, exact = len(inputs.items) or 1, inputs.exact
    gradients = [
        state.create_tensor(call.site, gradient_node, AbstractDType("float")) for _ in range(count)
    ]
    exact = exact and (count > 1 or is_known_tensor(state, inputs))
    return state.create_sequence(gradients, exact=exact)


def _backpropagate_call(
    state: InterpreterState,
    call: CallArguments,
    outputs: AbstractValue,
    inputs: AbstractValue,
    seeds: AbstractValue,
    retain_position: int,
    accumulates: bool = False,
) -> tuple[BackwardEvent, GradNode | None]:
    """Run a backward pass. Also return the gradients' graph node, if `create_graph` may be set.

    `retain_position` is the position of `retain_graph`, which `create_graph` follows.
    """
    site = call.site
    create_graph_guard = evaluate_truth(
        state, call.get_argument(retain_position + 1, "create_graph")
    ).yes
    retain = call.get_argument(retain_position, "retain_graph")
    retains_graph = evaluate_truth(state, retain).yes is not None
    retains_graph |= retain is NONE and create_graph_guard is not None
    roots = get_grad_edges(state, read_reachable(state, outputs, site))
    targets = get_reachable_tensors(inputs)
    for guard, tensor in targets:
        tensor.storage.is_trained = True
        tensor.storage.trained_writes |= tensor.visible_writes
        if not is_leaf(tensor.autograd):  # a write moves it to another node
            record_read(state, tensor, site, guard)
    input_nodes = {node for _, node in get_grad_edges(state, targets)}
    if accumulates and _HOOKED_PARAMETERS in state.stable_values:
        _run_accumulation_hooks(state, site, roots, input_nodes)
    event = run_backward(state, site, roots, input_nodes, frees=not retains_graph)
    seed_tensors = read_reachable(state, seeds, site)
    if create_graph_guard is None:
        return event, None
    sources = roots + get_grad_edges(state, seed_tensors)
    edges = [(guard | state.path | create_graph_guard, node) for guard, node in sources]
    gradient_node = GradNode(edges, state.advance_clock(), is_gradient=True)
    record_saves(state, site, "the graph of this gradient", gradient_node, seed_tensors, edges)
    return event, gradient_node


def register_accumulation_hook(
    state: InterpreterState, receiver: AbstractValue, call: CallArguments
) -> AbstractValue:
    """`receiver.register_post_accumulate_grad_hook(hook)`."""
    state.trace.needs_whole_backward = True
    hook = call.get_argument(0, "hook")
    earlier = getattr(state.stable_values.get(_HOOKED_PARAMETERS), "items", ())
    pairs = [Partial(hook, (tensor,)) for _, tensor in get_tensors(state, receiver)]
    state.stable_values[_HOOKED_PARAMETERS] = state.create_sequence([*earlier, *pairs])
    return call_unknown(state, call, receiver=receiver)


def _run_accumulation_hooks(
    state: InterpreterState, site: EvaluationSite, roots: list[Edge], inputs: set[GradNode]
) -> None:
    """Call each hook when its gradient is complete, followed by the rest of the backward pass."""
    reached = run_backward(state, site, roots, inputs, frees=False).reached
    first_uses: dict[GradNode, int] = {}
    for node in reached:
        for _, parent in node.edges:
            first_uses[parent] = min(node.time, first_uses.get(parent, node.time))
    pending = []
    for hook in getattr(state.stable_values[_HOOKED_PARAMETERS], "items", ()):
        (parameter,) = hook.args
        if first_use := first_uses.get(parameter.autograd.node):
            # Each reentrant checkpoint is a backward of its own, which calls the hook.
            reentrant_time = get_facts(parameter).reentrant_time
            pending.append((max(first_use, reentrant_time), bool(reentrant_time), hook))
    for time, is_reentrant, hook in sorted(pending, key=lambda item: -item[0]):
        leaf = hook.args[0].autograd
        leaf.has_grad, leaf.grad_cleared_guard = True, None
        write_count = len(state.trace.writes)
        with override_grad_mode(state, enabled=False):
            call_value(state, hook, CallArguments(site, []))
        for write in state.trace.writes[write_count:]:
            write.step = None  # it cannot be moved below the backward that calls it
            write.overwritten = [
                save
                for save in write.overwritten
                if save.node.time < time and (save.checkpoint or not is_reentrant)
            ]


def run_backward(
    state: InterpreterState,
    site: EvaluationSite | None,
    roots: list[Edge],
    inputs: set[GradNode],
    frees: bool,
) -> BackwardEvent:
    """Record a backward pass from `roots`, limited to the paths to `inputs` if there are any."""
    path = state.path
    reached: set[GradNode] = set()
    pending = list(roots)
    while pending:
        guard, node = pending.pop()
        if node in reached or (guard and is_contradictory(guard | path)):
            continue
        if node.freed_guard is None or node.freed_guard & ~path or not node.edges:
            reached.add(node)
            pending += node.edges
    if inputs and not inputs.isdisjoint(reached):
        dependents = set(inputs)
        for node in sorted(reached, key=lambda node: node.time):
            if any(parent in dependents for _, parent in node.edges):
                dependents.add(node)
        reached = {node for node in reached & dependents if node.leaf or node not in inputs}
    event = BackwardEvent(site, roots, path, state.advance_clock(), reached)
    state.trace.backwards.append(event)
    if frees and not path & UNCERTAIN:
        for node in reached:
            if node.has_saves and node.freed_guard is None:
                node.freed_guard, node.freed_at = path, event.time
    return event
