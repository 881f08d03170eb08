"""Call expressions, and the dispatch on the type of the callee."""

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from inplace_fix_analysis.ast_utils import find_differentiated_name
from inplace_fix_analysis.domain import model_hooks
from inplace_fix_analysis.domain.escape_analysis import (
    has_user_code,
    is_consumed_immediately,
    mark_arguments_escaped,
)
from inplace_fix_analysis.domain.frames import CallArguments, EvaluationSite
from inplace_fix_analysis.domain.inserted_copies import check_copy_receiver
from inplace_fix_analysis.domain.model_registry import FUNCTION_MODELS, PACKAGE_MODELS, Retention
from inplace_fix_analysis.domain.path_conditions import UNCERTAIN
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import AbstractDType
from inplace_fix_analysis.domain.values import (
    AbstractValue,
    Class,
    ContextManagerValue,
    External,
    Function,
    GuardedUnion,
    Instance,
    MappingValue,
    Method,
    Partial,
    Scalar,
    SequenceValue,
    TensorValue,
)
from inplace_fix_analysis.interpreter import (
    attributes,
    classes,
    container_methods,
    deferred_calls,
    deferred_modules,
    expressions,
    functions,
    iteration,
    mappings,
    names,
    package_calls,
    unknown_values,
)


def evaluate_call(state: InterpreterState, node: ast.Call) -> AbstractValue:
    function = node.func
    head = function.value if isinstance(function, ast.Attribute) else function
    target = expressions.evaluate_receiver(state, head, node)
    operands = [(head, target)]
    call = CallArguments(EvaluationSite(state.frame, node, state.frame.statement, operands), [])
    differentiated = find_differentiated_name(node) if state.policy.is_precise else None
    for argument in node.args:
        if differentiated and argument is differentiated:
            value = names.load_name(state, differentiated.id)
        else:
            value = expressions.evaluate_expression(state, argument)
        operands.append((argument, value))
        if isinstance(argument, ast.Starred):
            _unpack_arguments(state, call, value)
        else:
            call.args.append(value)
    for keyword in node.keywords:
        value = expressions.evaluate_expression(state, keyword.value)
        if keyword.arg:
            call.kwargs[keyword.arg] = value
            operands.append((keyword.value, value))
        else:
            unpack_keywords(state, call, value)
    if state.policy.inserted_copies and call.site.span in state.policy.inserted_copies:
        check_copy_receiver(state, call.site, target)
    if not isinstance(function, ast.Attribute):
        result = call_value(state, target, call)
    elif isinstance(target, GuardedUnion):
        result = state.fork_kinds(target, partial(_call_attribute, state, function, call))
    else:
        result = _call_attribute(state, function, call, target)
    call.site.result, state.trace.calls[node] = result, call.site
    return result


def _call_attribute(
    state: InterpreterState, function: ast.Attribute, call: CallArguments, owner: AbstractValue
) -> AbstractValue:
    if isinstance(owner, (TensorValue, GuardedUnion)):
        return model_hooks.call_tensor_method(state, owner, function.attr, call)
    return call_value(state, attributes.load_attribute(state, owner, function.attr, function), call)


def _unpack_arguments(state: InterpreterState, call: CallArguments, value: AbstractValue) -> None:
    if isinstance(value, TensorValue) and not value.storage.is_known_tensor:
        deferred_calls.record_list_use(state, value)
        call.unknown_args = value
        return
    sequence = (
        iteration.convert_to_sequence(state, value, call.site)
        if not isinstance(value, SequenceValue)
        else value
    )
    call.args += sequence.items
    call.exact &= sequence.exact
    call.unknown_args = sequence.rest


def unpack_keywords(state: InterpreterState, call: CallArguments, value: AbstractValue) -> None:
    mapping = value if isinstance(value, MappingValue) else state.create_mapping([])
    if mapping is not value:
        mappings.update_mapping(state, mapping, value, call.site)
    named = {key: entry for key, entry in mapping.entries.items() if isinstance(key, str)}
    call.kwargs.update(named)
    call.has_unknown_kwargs |= not mapping.exact or len(named) < len(mapping.entries)


def call_value(
    state: InterpreterState, callee: AbstractValue, call: CallArguments
) -> AbstractValue:
    if isinstance(callee, External):
        return _call_external(state, callee.name, call)
    if isinstance(callee, Partial):
        bound = call.replace_args([*callee.args, *call.args])
        if callee.kwargs:
            bound.kwargs = {**callee.kwargs, **call.kwargs}
        return call_value(state, callee.function, bound)
    if isinstance(callee, Function):
        return functions.call_function(state, callee, call)
    if isinstance(callee, Instance):
        if callee.is_skipped:
            return deferred_modules.skip_module_call(state, callee, call)
        if method := classes.find_method(state, callee, "__call__"):
            classes.record_class_call(state, callee.cls)
            return call_value(state, method, call)
        if callee.is_module:
            return model_hooks.call_module(state, callee, call)
    if isinstance(callee, Method):
        return _call_modeled_method(state, callee.receiver, callee.name, call)
    if isinstance(callee, Class):
        return classes.instantiate_class(state, callee, call)
    if isinstance(callee, GuardedUnion):
        options = [o for o in state.get_options(callee) if not isinstance(o[1], Scalar)]
        if options:
            started_at = state.advance_clock()
            union = GuardedUnion(tuple(options))
            result = state.fork_options(union, lambda option: call_value(state, option, call))
            return _drop_uncertain_new_tensors(result, started_at)
    if isinstance(callee, TensorValue):
        return model_hooks.call_unknown_value(state, callee, call)
    if isinstance(callee, ContextManagerValue) and call.args and isinstance(call.args[0], Function):
        function = call.args[0]
        return replace(function, contexts=(callee, *function.contexts))
    result = unknown_values.call_unknown(state, call)
    if isinstance(callee, Instance):
        package_calls.mark_inherited(callee, [result, *call.get_values()])
    return result


def _drop_uncertain_new_tensors(result: AbstractValue, started_at: int) -> AbstractValue:
    """Keep one of the new tensors from uncertain callees: they have no finding and no alias."""
    if not isinstance(result, GuardedUnion):
        return result
    new_tensors = [
        (guard, value)
        for guard, value in result.options
        if guard & UNCERTAIN
        and isinstance(value, TensorValue)
        and value.storage.created_at >= started_at
        and not value.storage.escape_reason
    ]
    if len(new_tensors) < 2:
        return result
    (_, kept), *redundant = new_tensors
    if any(tensor.dtype is not kept.dtype for _, tensor in redundant):
        kept.dtype = AbstractDType(kept.dtype.name, kept.dtype.is_cast)
    return GuardedUnion(tuple(option for option in result.options if option not in redundant))


def _call_modeled_method(
    state: InterpreterState, receiver: AbstractValue, name: str, call: CallArguments
) -> AbstractValue:
    if isinstance(receiver, (TensorValue, GuardedUnion)):
        return model_hooks.call_tensor_method(state, receiver, name, call)
    if isinstance(receiver, (Instance, Class)):
        return model_hooks.call_inherited_method(state, receiver, name, call)
    return container_methods.call_container_method(state, receiver, name, call)


def _call_external(state: InterpreterState, name: str, call: CallArguments) -> AbstractValue:
    if name not in FUNCTION_MODELS:
        fallback = PACKAGE_MODELS.get(name.partition(".")[0], model_hooks.call_unmodeled_external)
        return fallback(state, name, call)
    model, retention = FUNCTION_MODELS[name]
    if not (state.policy.is_precise and _may_retain_arguments(state, retention, call)):
        return model(state, call)
    mark_arguments_escaped(state, call)
    result = model(state, call)
    if retention is Retention.LAZY_ITERATOR and isinstance(result, SequenceValue):
        result.kind = Iterator
    return result


def _may_retain_arguments(
    state: InterpreterState, retention: Retention, call: CallArguments
) -> bool:
    if retention is Retention.LAZY_ITERATOR:
        return not is_consumed_immediately(state, call.site.node)
    if retention is Retention.NONE:
        return any(map(has_user_code, call.get_values()))
    return retention is Retention.MAY_RETAIN
