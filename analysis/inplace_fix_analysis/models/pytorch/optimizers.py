"""Optimizers, gradient scalers and the `.grad` of leaves."""

import ast
from collections.abc import Iterator

from inplace_fix_analysis.domain import model_hooks
from inplace_fix_analysis.domain.autograd_graph import is_leaf
from inplace_fix_analysis.domain.events import GradientAction, GradientEvent
from inplace_fix_analysis.domain.frames import CallArguments, EvaluationSite
from inplace_fix_analysis.domain.model_registry import register_model
from inplace_fix_analysis.domain.reachability import (
    get_children,
    get_reachable_tensors,
    get_tensors,
)
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import AbstractDType, AutogradMeta, Origin
from inplace_fix_analysis.domain.values import (
    NONE,
    TRUE,
    AbstractValue,
    Instance,
    MappingValue,
    Scalar,
    SequenceValue,
    TensorValue,
    get_constant,
)
from inplace_fix_analysis.interpreter.attributes import load_attribute
from inplace_fix_analysis.interpreter.calls import call_value
from inplace_fix_analysis.interpreter.iteration import convert_to_sequence
from inplace_fix_analysis.interpreter.operators import apply_binary_operator
from inplace_fix_analysis.interpreter.sequences import extend_sequence
from inplace_fix_analysis.limits import LIMITS
from inplace_fix_analysis.models.pytorch.grad_modes import override_grad_mode
from inplace_fix_analysis.models.pytorch.writes import record_write
from inplace_fix_analysis.write_facts import WriteKind

SCALER = "GradScaler"
_OPTIMIZER_METHODS = frozenset({"step", "zero_grad", "add_param_group"})
_SCALER_METHODS = frozenset({"scale", "step", "update", "unscale_"})


def is_optimizer(instance: Instance) -> bool:
    return any(
        name.startswith("torch.optim.") and "lr_" not in name for name in instance.external_bases
    )


def has_optimizer_method(instance: Instance, name: str) -> bool:
    if SCALER in instance.external_bases:
        return name in _SCALER_METHODS
    return name in _OPTIMIZER_METHODS and is_optimizer(instance)


def create_optimizer(state: InterpreterState, name: str, call: CallArguments) -> AbstractValue:
    optimizer = Instance(None, [name], state.create_scope(), call.site)
    model_hooks.call_inherited_method(state, optimizer, "__init__", call)
    return optimizer


def initialize_optimizer(state: InterpreterState, instance: Instance, call: CallArguments) -> None:
    state.store(instance.attributes, "param_groups", state.create_sequence([], list))
    state.store(instance.attributes, "fused", call.kwargs.get("fused", NONE))
    parameters = convert_to_sequence(state, call.get_argument(0, "params"), call.site)
    has_groups = parameters.items and isinstance(parameters.items[0], MappingValue)
    groups = parameters.items if has_groups else [state.create_mapping([("params", parameters)])]
    for group in groups:
        _add_group(state, instance, group, call.site)


def _add_group(
    state: InterpreterState, optimizer: Instance, group: AbstractValue, site: EvaluationSite
) -> None:
    groups = optimizer.attributes.get("param_groups")
    if not (isinstance(groups, SequenceValue) and isinstance(group, MappingValue)):
        return
    if "params" in group.entries:
        tensors = [tensor for _, tensor in get_tensors(state, group.entries["params"])]
        for tensor in tensors:
            tensor.storage.is_trained, tensor.storage.trained_writes = True, -1
        entries = [("params", state.create_sequence(tensors, list))]
        extend_sequence(state, groups, [state.create_mapping(entries, exact=False)])


def list_optimized_parameters(state: InterpreterState, optimizer: Instance) -> list[TensorValue]:
    groups = optimizer.attributes.get("param_groups", NONE)
    return list(dict.fromkeys(tensor for _, tensor in get_reachable_tensors(groups)))


def call_optimizer_method(
    state: InterpreterState, optimizer: Instance, name: str, call: CallArguments
) -> None:
    if name == "add_param_group":
        _add_group(state, optimizer, call.get_argument(0), call.site)
    elif name == "zero_grad":
        zero_grad(state, call, list_optimized_parameters(state, optimizer))
    else:
        if call.get_values():
            call_value(state, call.get_argument(0, "closure"), CallArguments(call.site, []))
        parameters = list_optimized_parameters(state, optimizer)
        stepped = [tensor for tensor in parameters if tensor.autograd.has_grad_on(state.path)]
        write_count = len(state.trace.writes)
        step = update_parameters(state, call.site, "step", stepped)
        step.leaves = _get_leaves(parameters)
        step.optimizer = optimizer
        if get_constant(optimizer.attributes.get("fused")):
            for write in state.trace.writes[write_count:]:
                write.unchecked_reason = "a fused optimizer does not increment the version counter"


def _get_leaves(parameters: list[TensorValue]) -> set[AutogradMeta]:
    return {tensor.autograd for tensor in parameters}


def update_parameters(
    state: InterpreterState, site: EvaluationSite, operation: str, parameters: list[TensorValue]
) -> GradientEvent:
    step = record_gradient_event(state, site, GradientAction.STEP, _get_leaves(parameters))
    step.tensors = parameters
    write_count = len(state.trace.writes)
    with override_grad_mode(state, enabled=False):
        for tensor in parameters:
            is_expanded = tensor.overlap_guard is not None
            if tensor.storage.saves or tensor.storage.inserted_copies or is_expanded:
                record_write(state, site, WriteKind.OTHER, operation, tensor)
    for write in state.trace.writes[write_count:]:
        write.step = step
    if any(write.overwritten for write in state.trace.writes[write_count:]):
        step.retained_graphs = [
            (call, *retained)
            for call in site.iterate_call_stack()
            for name, value in call.frame.scope.items()
            for retained in _iterate_retained_graphs(state, str(name), state.narrow_union(value))
        ]
    return step


def _iterate_retained_graphs(
    state: InterpreterState, path: str, value: AbstractValue, depth: int = 0
) -> Iterator[tuple[str, AbstractValue]]:
    """Yield the access path and value of `value` or its attributes, where they retain a graph."""
    if isinstance(value, Instance):
        for name, slot in (
            value.attributes.items() if depth < LIMITS.max_retained_graph_depth else ()
        ):
            if isinstance(name, str):
                attribute = state.narrow_union(slot)
                yield from _iterate_retained_graphs(state, f"{path}.{name}", attribute, depth + 1)
    elif isinstance(value, MappingValue) and depth < LIMITS.max_retained_graph_depth:
        for key, slot in value.entries.items():
            if isinstance(key, str) and key.isidentifier():
                item = state.narrow_union(slot)
                yield from _iterate_retained_graphs(state, f'{path}["{key}"]', item, depth + 1)
    elif any(t.autograd.node and t.autograd.node.edges for _, t in get_tensors(state, value)):
        is_list = isinstance(value, SequenceValue) and value.kind is list  # its items may change
        yield path, state.create_sequence(get_children(value), list) if is_list else value


def call_scaler_method(state: InterpreterState, name: str, call: CallArguments) -> AbstractValue:
    if name == "scale":
        outputs = call.get_argument(0, "outputs")
        return apply_binary_operator(state, call.site, ast.Mult, outputs, Scalar())
    if name == "step":
        step = load_attribute(state, call.get_argument(0, "optimizer"), "step", call.site.node)
        return call_value(state, step, CallArguments(call.site, []))
    return NONE


def record_gradient_event(
    state: InterpreterState, site: EvaluationSite, action: GradientAction, leaves: set[AutogradMeta]
) -> GradientEvent:
    event = GradientEvent(action, site, state.path, state.advance_clock(), leaves)
    if action in (GradientAction.BACKWARD, GradientAction.STEP):
        variables = state.frame.scope.items()
        event.variables = {str(name): state.narrow_union(value) for name, value in variables}
    if action is GradientAction.BACKWARD:
        for earlier in state.trace.gradient_events[-LIMITS.max_recent_gradient_events :]:
            if earlier.action is GradientAction.STEP and earlier.read_before_time is None:
                if any(tensor.storage.last_read > earlier.time for tensor in earlier.tensors):
                    earlier.read_before_time = event.time
    state.trace.gradient_events.append(event)
    return event


def record_settings_access(
    state: InterpreterState, site: EvaluationSite, optimizer: Instance
) -> None:
    leaves = _get_leaves(list_optimized_parameters(state, optimizer))
    record_gradient_event(state, site, GradientAction.SETTINGS, leaves)


def zero_grad(state: InterpreterState, call: CallArguments, parameters: list[TensorValue]) -> None:
    record_gradient_event(state, call.site, GradientAction.ZERO, _get_leaves(parameters))
    if get_constant(call.get_argument(0, "set_to_none", TRUE)) is False:
        _write_gradients(state, call.site, "zero_grad", parameters)
        return
    for tensor in parameters:
        history = tensor.autograd
        if history.has_grad_on(state.path):
            history.grad_cleared_guard = state.path
        history.grad = None


@register_model(
    "torch.nn.utils.clip_grad_norm_",
    "torch.nn.utils.clip_grad_norm",
    "torch.nn.utils.clip_grad_value_",
)
def clip_gradients(state: InterpreterState, call: CallArguments) -> AbstractValue:
    parameters = [tensor for _, tensor in get_tensors(state, call.get_argument(0, "parameters"))]
    for tensor in parameters:
        _mark_gradient_used(tensor)
    record_gradient_event(state, call.site, GradientAction.USE, _get_leaves(parameters))
    _write_gradients(state, call.site, "gradient clipping", parameters)
    return state.create_tensor(call.site, None, AbstractDType("float"))


def _write_gradients(
    state: InterpreterState, site: EvaluationSite, operation: str, parameters: list[TensorValue]
) -> None:
    with override_grad_mode(state, enabled=False):
        for tensor in parameters:
            if tensor.autograd.grad and tensor.autograd.grad.storage.saves:
                record_write(state, site, WriteKind.OTHER, operation, tensor.autograd.grad)


def _mark_gradient_used(tensor: TensorValue) -> None:
    tensor.storage.is_trained = True
    tensor.storage.trained_writes |= tensor.visible_writes


def get_gradient(
    state: InterpreterState, site: EvaluationSite, tensor: TensorValue
) -> AbstractValue:
    history = tensor.autograd
    _mark_gradient_used(tensor)
    if is_leaf(history):
        record_gradient_event(state, site, GradientAction.USE, {history})
    elif history.node or not tensor.storage.is_known_tensor:
        state.trace.reads_unknown_gradient = True
    if history.grad is None:
        history.grad = state.create_unknown(Origin.STATE, name="grad")
        history.grad.storage.is_known_tensor = tensor.storage.is_known_tensor
    history.grad.storage.origin, history.grad.storage.site = Origin.STATE, None
    return history.grad


def looks_like_optimizer(state: InterpreterState, call: CallArguments) -> bool:
    """Return whether `call` passes a list of parameters and, possibly, a learning rate."""
    parameters = call.get_argument(0, "params")
    tensors = get_tensors(state, parameters) if isinstance(parameters, SequenceValue) else []
    has_parameters = bool(tensors) and all(tensor.storage.is_parameter for _, tensor in tensors)
    return has_parameters and ("lr" in call.kwargs or call.has_unknown_kwargs)
