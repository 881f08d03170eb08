"""Members that an object inherits from a class outside the project."""

import ast

from inplace_fix_analysis.domain import model_hooks
from inplace_fix_analysis.domain.escape_analysis import mark_arguments_escaped
from inplace_fix_analysis.domain.frames import CallArguments
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.values import (
    NONE,
    AbstractValue,
    Class,
    Instance,
    Method,
    get_constant,
)
from inplace_fix_analysis.interpreter.attributes import set_slot
from inplace_fix_analysis.interpreter.container_methods import (
    CONTAINER_METHODS,
    call_container_method,
)
from inplace_fix_analysis.interpreter.mappings import fill_mapping
from inplace_fix_analysis.interpreter.sequences import concatenate_sequences
from inplace_fix_analysis.interpreter.unknown_values import call_unknown
from inplace_fix_analysis.models.pytorch.custom_functions import apply_custom_function
from inplace_fix_analysis.models.pytorch.nn_module import call_module_method, get_module_attribute
from inplace_fix_analysis.models.pytorch.optimizers import (
    SCALER,
    call_optimizer_method,
    call_scaler_method,
    has_optimizer_method,
    initialize_optimizer,
    is_optimizer,
    record_settings_access,
)
from inplace_fix_analysis.models.pytorch.unknown_layers import mark_as_layers


@model_hooks.record_attribute_read.implement
def _record_attribute_read(
    state: InterpreterState, owner: Instance, name: str, node: ast.expr | ast.stmt
) -> None:
    if name == "param_groups":
        record_settings_access(state, state.create_site(node), owner)
    value = owner.attributes.get(name)
    if isinstance(value, Instance) and value.is_module and value.content:
        mark_as_layers(state, value.content)


@model_hooks.get_inherited_attribute.implement
def _get_inherited_attribute(
    state: InterpreterState, owner: Instance, name: str
) -> AbstractValue | None:
    if owner.is_module:
        return get_module_attribute(state, owner, name)
    if has_optimizer_method(owner, name) or name in ("__init__", "__setattr__"):
        return Method(owner, name)
    if owner.content and name in CONTAINER_METHODS:
        return Method(owner.content, name)
    return None


@model_hooks.call_inherited_method.implement
def _call_inherited_method(
    state: InterpreterState, receiver: Instance | Class, name: str, call: CallArguments
) -> AbstractValue:
    if isinstance(receiver, Class):
        if name == "apply" and any("autograd" in base for base in receiver.external_bases):
            return apply_custom_function(state, receiver, call)
        return call_unknown(state, call, name)
    if receiver.is_module:
        return call_module_method(state, receiver, name, call)
    if name == "__setattr__" and isinstance(key := get_constant(call.get_argument(0)), str):
        set_slot(state, call.site, receiver, key, call.get_argument(1))
    elif name == "__init__":
        _initialize_base(state, receiver, call)
    elif SCALER in receiver.external_bases:
        return call_scaler_method(state, name, call)
    elif has_optimizer_method(receiver, name):
        call_optimizer_method(state, receiver, name, call)
    elif receiver.content:
        return call_container_method(state, receiver.content, name, call)
    else:
        return call_unknown(state, call, name, receiver)
    return NONE


def _initialize_base(state: InterpreterState, instance: Instance, call: CallArguments) -> None:
    mark_arguments_escaped(state, call)
    if is_optimizer(instance):
        initialize_optimizer(state, instance, call)
    elif any(name.lower().endswith("dict") for name in instance.external_bases):
        instance.content = fill_mapping(state, state.create_mapping([]), call)
    elif "list" in instance.external_bases:
        empty = state.create_sequence([])
        items = call.get_argument(0, default=empty)
        instance.content = concatenate_sequences(state, call.site, empty, items, list)
    else:
        call_unknown(state, call)
