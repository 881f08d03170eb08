"""Attributes, items and calls of values that the pass cannot resolve."""

import ast
import re
from collections.abc import Hashable

from inplace_fix_analysis.domain.autograd_graph import (
    create_assumed_leaf,
    create_node,
    get_grad_edges,
)
from inplace_fix_analysis.domain.conditions import create_likely_condition, get_value_key
from inplace_fix_analysis.domain.escape_analysis import mark_escaped, read_and_escape
from inplace_fix_analysis.domain.events import SaveEvent
from inplace_fix_analysis.domain.frames import CallArguments, EvaluationSite
from inplace_fix_analysis.domain.inserted_copies import record_possible_copy_write
from inplace_fix_analysis.domain.join import join_values
from inplace_fix_analysis.domain.path_conditions import UNCERTAIN
from inplace_fix_analysis.domain.reachability import (
    GuardedTensors,
    read_reachable,
    record_read,
)
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import Edge, GradNode, Origin
from inplace_fix_analysis.domain.values import (
    AbstractValue,
    Class,
    External,
    Function,
    GuardedUnion,
    Instance,
    MappingValue,
    ModuleValue,
    Partial,
    Scalar,
    SequenceValue,
    SliceValue,
    SlotTable,
    TensorValue,
    get_facts,
)
from inplace_fix_analysis.interpreter import error_handlers
from inplace_fix_analysis.interpreter.optional_layers import forget_layer_positions
from inplace_fix_analysis.interpreter.unknown_hooks import record_unknown_hook
from inplace_fix_analysis.limits import LIMITS
from inplace_fix_analysis.project.file_index import FORWARD_HOOK_METHODS

PASSED_OUTSIDE = "it is passed to code outside the project, which may retain it"
UNKNOWN_LAYER = "this layer"
_INPLACE_NAME = re.compile(r"in_?place", re.IGNORECASE)


def create_overridable_default(
    state: InterpreterState, name: str, default: AbstractValue, supplied: bool = True
) -> AbstractValue:
    """Create the value of the parameter `name`, which is `default` unless the caller sets it."""
    if isinstance(default, Scalar) and isinstance(default.value, bool):
        # A caller that enables an `inplace` argument intends the write.
        condition = (
            create_likely_condition(state, default.value) if _INPLACE_NAME.search(name) else None
        )
        return Scalar(default.value, condition=condition, literal=default.literal)
    if isinstance(default, Scalar) and default.value is not None:
        return Scalar(default.value)
    override = state.create_unknown(Origin.OPTION if supplied else Origin.FOREIGN, name=name)
    if isinstance(default, Scalar):
        if _INPLACE_NAME.search(name):
            get_facts(override).conditions["truth", 0] = create_likely_condition(state, False)
        return override
    if isinstance(default, SequenceValue):
        items = [create_overridable_default(state, name, item, supplied) for item in default.items]
        return state.create_sequence(items, default.kind, exact=False)
    if isinstance(default, (External, Class, Function, Partial, Instance)):
        override.storage.origin = Origin.FOREIGN
        is_default, is_overridden = state.conditions.create_guard_pair(no=UNCERTAIN)
        return join_values([(is_default, default), (is_overridden, override)])
    if isinstance(default, MappingValue):
        return state.create_mapping(default.entries.items(), exact=False)
    return default


def widen_default(
    state: InterpreterState, call: CallArguments, name: str, default: AbstractValue
) -> AbstractValue:
    """Make `default` overridable if an unknown `*args` or `**kwargs` of `call` may set `name`."""
    if call.has_unknown_kwargs or call.unknown_args:
        return create_overridable_default(state, name, default, supplied=False)
    return default


def get_unknown_part(
    state: InterpreterState,
    owner: AbstractValue,
    site: EvaluationSite,
    key: AbstractValue | Hashable,
) -> AbstractValue:
    """Return an attribute or item of the unknown `owner`, memoized unless `key` is None."""
    if not isinstance(owner, TensorValue):
        return state.create_unknown()
    if isinstance(key, SliceValue):
        return owner.create_view(site)
    slot = get_value_key(key) if isinstance(key, AbstractValue) else key
    if owner.attributes is not None and slot in owner.attributes:
        return state.fill_absent(
            owner.attributes[slot], lambda: _create_part(state, owner, site, slot)
        )
    return _create_part(state, owner, site, slot)


def _create_part(
    state: InterpreterState, owner: TensorValue, site: EvaluationSite, slot: Hashable
) -> AbstractValue:
    parts, storage = get_facts(owner).derived_values, owner.storage
    if slot in FORWARD_HOOK_METHODS:
        record_unknown_hook(state, owner, str(slot))
    # If `owner` is a tensor, its item is a view that observes writes to it.
    record_read(state, owner, site)
    storage.escape_reason = (
        storage.escape_reason or "an item or attribute of it, which may be a view, is read"
    )
    if slot is None or ("part", slot) not in parts:
        name = slot if isinstance(slot, str) else storage.name
        part = state.create_unknown(storage.origin, owner.autograd.node, name)
        part.storage.site, part.storage.created_at = storage.site, storage.created_at
        part.storage.skipped_calls = storage.skipped_calls
        part.storage.is_layer_weight = (
            slot in ("weight", "bias") and type(site.node) is ast.Attribute
        )
        part.storage.package_calls = storage.package_calls
        part.storage.escape_reason = "it belongs to an object that other code can read"
        if owner.autograd.node and owner.autograd.node.assumed_argument:
            part.autograd.node = create_assumed_leaf(
                part.storage, owner.autograd.node.assumed_argument[0]
            )
        elif storage.has_tensor_fields:
            part.autograd.node = create_assumed_leaf(part.storage, state.argument_caveat)
        parts["part", slot] = part
    return parts["part", slot]


def store_in_unknown(
    state: InterpreterState, owner: AbstractValue, key: AbstractValue | str, value: AbstractValue
) -> None:
    """Store `value` under `key` in the unknown `owner`, so that a later load returns it."""
    if isinstance(owner, TensorValue):
        if owner.attributes is None:
            owner.attributes = SlotTable(0)
        state.store(owner.attributes, key if isinstance(key, str) else get_value_key(key), value)
    elif isinstance(owner, GuardedUnion):
        state.fork_options(owner, lambda option: store_in_unknown(state, option, key, value))


def read_unknown_call_arguments(
    state: InterpreterState, site: EvaluationSite, values: list[AbstractValue], may_retain: bool
) -> tuple[GradNode | None, GuardedTensors]:
    """Record reads of `values`. Return a graph node that depends on them, and their tensors."""
    state.trace.unknown_calls.add(site.node)
    tensors: GuardedTensors = []
    for value in values:
        if may_retain:
            tensors += read_and_escape(state, value, site, PASSED_OUTSIDE)
        else:
            tensors += read_reachable(state, value, site)
        if (isinstance(value, Instance) and value.is_module) or isinstance(value, Function):
            state.trace.unresolved_names.add("forward")
        mark_callers_unresolved(state, value)
        if may_retain:
            mark_escaped(state, [value], PASSED_OUTSIDE)
            forget_layer_positions(state, value)
        function = value.function if isinstance(value, Partial) else value
        if isinstance(function, Function):
            state.trace.unresolved_names.add(getattr(function.node, "name", ""))
    edges: list[Edge] = []
    for guard, tensor in tensors:
        edges += get_grad_edges(state, [(guard, tensor)])
        if tensor.storage.inserted_copies:
            record_possible_copy_write(state, site, tensor, guard)
    return create_node(state, edges), tensors


def mark_callers_unresolved(state: InterpreterState, value: AbstractValue) -> None:
    """If `value` is a module, record that reflection may call any of its functions."""
    if isinstance(value, ModuleValue):
        state.trace.unresolved_names.update(value.module.bindings)


def record_possible_saves(
    state: InterpreterState,
    site: EvaluationSite,
    node: GradNode | None,
    tensors: GuardedTensors,
    operation: str = "unknown code",
) -> None:
    if node is None:
        return
    for guard, tensor in tensors:
        save = SaveEvent(node, tensor, state.path | guard, site, operation, node.edges)
        tensor.storage.possible_saves = (
            *tensor.storage.possible_saves[-LIMITS.max_possible_saves :],
            save,
        )


def call_unknown(
    state: InterpreterState,
    call: CallArguments,
    name: str = "",
    receiver: AbstractValue | None = None,
) -> TensorValue:
    if state.policy.is_precise:
        error_handlers.run_guarded_callbacks(state, call)
    values = [*call.get_values(), receiver] if receiver else call.get_values()
    node, tensors = read_unknown_call_arguments(state, call.site, values, may_retain=True)
    record_possible_saves(state, call.site, node, tensors)
    result = state.create_unknown(Origin.FOREIGN, node, name)
    # The skipped code may have returned an object, whose method this is.
    storages = (t.storage for _, t in tensors if not t.autograd.node or t is receiver)
    skipped_calls = (skipped for storage in storages for skipped in storage.skipped_calls)
    result.storage.skipped_calls = tuple(dict.fromkeys(skipped_calls))
    if isinstance(receiver, TensorValue):
        result.storage.package_calls = receiver.storage.package_calls
    result.storage.site = call.site
    get_facts(result).inplace_argument = call.kwargs.get("inplace")
    return result
