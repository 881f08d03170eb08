"""Calling an `nn.Module`: its `forward` and its hooks."""

import ast
from functools import partial
from typing import NamedTuple

from inplace_fix_analysis.ast_utils import get_called_name
from inplace_fix_analysis.domain import model_hooks
from inplace_fix_analysis.domain.autograd_graph import get_grad_edges, get_grad_guard
from inplace_fix_analysis.domain.conditions import evaluate_presence, evaluate_truth
from inplace_fix_analysis.domain.escape_analysis import mark_escaped
from inplace_fix_analysis.domain.events import BroadcastEvent
from inplace_fix_analysis.domain.frames import CallArguments, EvaluationSite
from inplace_fix_analysis.domain.join import join_values
from inplace_fix_analysis.domain.reachability import get_tensors, get_true_literals, map_tensors
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import GradNode, Origin, ViewRestriction
from inplace_fix_analysis.domain.values import (
    FALSE,
    NONE,
    TRUE,
    AbstractValue,
    GuardedUnion,
    Instance,
    Scalar,
    SequenceValue,
    TensorValue,
    get_constant,
    get_derived_value,
)
from inplace_fix_analysis.interpreter.calls import call_value
from inplace_fix_analysis.interpreter.classes import find_method, record_class_call
from inplace_fix_analysis.interpreter.deferred_modules import (
    is_context_module,
    record_skipped_module,
)
from inplace_fix_analysis.interpreter.iteration import visit_if_present
from inplace_fix_analysis.interpreter.optional_layers import get_conditional_items
from inplace_fix_analysis.interpreter.package_calls import mark_inherited
from inplace_fix_analysis.interpreter.value_predicates import is_proven_tensor
from inplace_fix_analysis.models.pytorch.compilation import call_compiled
from inplace_fix_analysis.models.pytorch.custom_functions import call_with_gradients
from inplace_fix_analysis.models.pytorch.module_tree import is_sequential, list_named_state
from inplace_fix_analysis.models.pytorch.nn_layers import apply_layer
from inplace_fix_analysis.models.pytorch.unknown_layers import mark_as_layers
from inplace_fix_analysis.models.pytorch.views import join_copy_or_alias
from inplace_fix_analysis.models.pytorch.writes import record_write
from inplace_fix_analysis.write_facts import INPUT_SUFFIX, WriteKind

IN_TRANSFORM = "transform"  # a key of `AutogradModes.slots`: a `torch.func` transform is active
BATCH_COUNT = "num_batches_tracked"  # it represents all buffers of a batch norm


class _HookKey(NamedTuple):
    """A key in `Instance.attributes` that cannot collide with an attribute name."""

    kind: str
    with_kwargs: bool = False


_FORWARD_PRE_HOOKS = _HookKey("before"), _HookKey("before", with_kwargs=True)
_FORWARD_HOOKS = _HookKey("after"), _HookKey("after", with_kwargs=True)
_BACKWARD_HOOK = _HookKey("backward")


@model_hooks.call_module.implement
def call_module(state: InterpreterState, module: Instance, call: CallArguments) -> AbstractValue:
    state.budget.consume_step()
    if is_context_module(state, module):
        record_skipped_module(state, module)  # its own writes are not analyzed
    else:
        record_class_call(state, module.cls)
    slots, site = module.attributes, call.site
    site.module = site.module or module
    name = get_called_name(site.node) if isinstance(site.node, ast.Call) else ""
    if name and state.policy.is_precise:
        for value in call.get_values():
            for _, tensor in get_tensors(state, value):
                tensor.storage.layer_names |= {name + INPUT_SUFFIX}
    for key in _FORWARD_PRE_HOOKS:
        if key in slots:
            _run_hooks(state, slots[key], _create_hook_call(state, module, call, key), NONE)
    if backward_hook := slots.get(_BACKWARD_HOOK):
        call = call.replace_args(
            [_apply_backward_hook(state, backward_hook, arg) for arg in call.args]
        )
    if forward := slots.get("forward") or find_method(state, module, "forward"):
        is_compiled = module.facts and module.facts.is_compiled
        result = (call_compiled if is_compiled else call_value)(state, forward, call)
    else:
        result = call_builtin_forward(state, module, call)
    for key in _FORWARD_HOOKS:
        if key in slots:
            hook_call = _create_hook_call(state, module, call, key)
            result = _run_hooks(state, slots[key], hook_call, result)
    for _, tensor in get_tensors(state, result):
        tensor.storage.module_exit_time = state.clock
        if state.policy.is_precise and isinstance(site.node, ast.Call):
            tensor.storage.layer_names |= {name}
    if module.facts and module.facts.broadcasts_buffers:
        _record_broadcast(state, module, site, result)
    return _apply_backward_hook(state, backward_hook, result) if backward_hook else result


def _record_broadcast(
    state: InterpreterState, module: Instance, site: EvaluationSite, result: AbstractValue
) -> None:
    if isinstance(site.node, ast.Call) and get_called_name(site.node) == "module":
        return  # `wrapper.module(x)` bypasses the wrapper
    buffers = list_named_state(state, module, parameters=False)
    if any(tensor.storage.saves or name.endswith(BATCH_COUNT) for name, tensor in buffers):
        nodes = [node for _, node in get_grad_edges(state, get_tensors(state, result))]
        event = BroadcastEvent(site, state.path, state.advance_clock(), nodes)
        state.trace.broadcasting_calls.setdefault(module, []).append(event)


def _create_hook_call(
    state: InterpreterState, module: Instance, call: CallArguments, key: _HookKey
) -> CallArguments:
    kwargs = [state.create_mapping(call.kwargs.items())] if key.with_kwargs else []
    return CallArguments(call.site, [module, state.create_sequence(call.args), *kwargs])


def _run_hooks(
    state: InterpreterState, hooks: AbstractValue, call: CallArguments, result: AbstractValue
) -> AbstractValue:
    if isinstance(hooks, GuardedUnion):  # registered on some paths only
        return state.fork_options(hooks, lambda option: _run_hooks(state, option, call, result))
    for hook in hooks.items if isinstance(hooks, SequenceValue) else ():
        hook_call = call.replace_args(call.args if result is NONE else [*call.args, result])
        returned = call_value(state, hook, hook_call)
        if get_tensors(state, returned):
            if result is NONE or not is_proven_tensor(returned):
                mark_escaped(state, [returned, *hook_call.args], "a hook may replace or return it")
            if isinstance(returned, SequenceValue) or is_proven_tensor(returned):
                result = returned
    return result


def _apply_backward_hook(
    state: InterpreterState, hook: AbstractValue, value: AbstractValue
) -> AbstractValue:
    condition, literals = evaluate_presence(state, hook), get_true_literals(state, hook)
    if get_grad_guard(state) is None or condition.yes is None or not literals:
        return value

    def restrict_view(tensor: TensorValue) -> TensorValue:
        if tensor.autograd.node is None:
            return tensor
        view, note = tensor.create_view(None), "this full backward hook wraps the module's tensors"
        view.restriction = ViewRestriction(literals[0], note, state.clock)
        return view

    wrapped = map_tensors(state, value, restrict_view)
    if condition.no is None:
        return wrapped
    return join_values([(condition.yes, wrapped), (condition.no, value)])


def call_builtin_forward(
    state: InterpreterState, module: Instance, call: CallArguments
) -> AbstractValue:
    if module.layer:
        if state.modes.slots.get(IN_TRANSFORM) is TRUE and "BatchNorm" in module.layer.name:
            _update_running_statistics(state, module, call)
        return apply_layer(state, module, call)
    if not is_sequential(module) or not isinstance(module.content, SequenceValue):
        forward = get_derived_value(module, "forward", lambda: state.create_unknown(Origin.STATE))
        mark_inherited(module, [forward])
        return call_value(state, forward, call)
    activation = state.create_scope()
    activation[0] = call.get_argument(0, "input")

    def apply_child(layer: AbstractValue) -> None:
        mark_as_layers(state, layer)
        layer_call = CallArguments(call.site, [state.narrow_union(activation[0])])
        state.store(activation, 0, call_value(state, layer, layer_call))

    for layer in get_conditional_items(state, module.content):
        visit_if_present(state, layer, apply_child)
    if not (module.content.exact or module.content.is_nonempty):  # it may have no layer
        output = state.narrow_union(activation[0])
        return join_copy_or_alias(state, output, call.get_argument(0, "input"))
    return state.narrow_union(activation[0])


def _update_running_statistics(
    state: InterpreterState, module: Instance, call: CallArguments
) -> None:
    """Record the write of a batch norm to its buffers, which only a transform rejects."""
    slots = module.attributes
    training = state.fill_absent(slots.get("training"), lambda: state.modes.training)
    tracks = evaluate_truth(state, slots.get("track_running_stats", TRUE))
    condition = state.conditions.combine_and(evaluate_truth(state, training), tracks)
    buffer, inputs = slots.get(BATCH_COUNT, NONE), get_tensors(state, call.get_argument(0))

    def write_buffer() -> None:
        operands = [tensor for _, tensor in inputs]
        record_write(state, call.site, WriteKind.OTHER, "a batch norm", buffer, None, operands)

    state.fork_branches([(condition.yes, write_buffer), (condition.no, lambda: None)])


def _register_hook(
    key: _HookKey, state: InterpreterState, module: Instance, call: CallArguments
) -> AbstractValue:
    def append_hook(hooks: AbstractValue) -> AbstractValue:
        earlier = hooks.items if isinstance(hooks, SequenceValue) else ()
        return state.create_sequence([*earlier, call.get_argument(0, "hook")])

    if key is _BACKWARD_HOOK:
        state.trace.needs_whole_backward = True
        state.store(module.attributes, key, Scalar(True, True, literal=call.site))
        hook = call.get_argument(0, "hook")
        call_with_gradients(state, call.site, hook, GradNode([]), [module], as_tuples=True)
    else:
        state.trace.accesses_submodules = state.trace.has_forward_hook = True
        key = key._replace(
            with_kwargs=get_constant(call.kwargs.get("with_kwargs", FALSE)) is not False
        )
        hooks = state.fork_options(module.attributes.get(key, NONE), append_hook)
        state.store(module.attributes, key, hooks)
    return state.create_unknown()


HOOK_METHODS = {
    "register_forward_hook": partial(_register_hook, _FORWARD_HOOKS[0]),
    "register_forward_pre_hook": partial(_register_hook, _FORWARD_PRE_HOOKS[0]),
    "register_full_backward_hook": partial(_register_hook, _BACKWARD_HOOK),
    "register_full_backward_pre_hook": partial(_register_hook, _BACKWARD_HOOK),
}
