"""Dicts: entry access, updates and methods."""

from collections.abc import Hashable

from inplace_fix_analysis.domain.escape_analysis import IN_CONTAINER, mark_escaped
from inplace_fix_analysis.domain.frames import CallArguments, EvaluationSite
from inplace_fix_analysis.domain.join import join_values
from inplace_fix_analysis.domain.path_conditions import UNCERTAIN
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.values import (
    ABSENT,
    NONE,
    AbstractValue,
    Class,
    External,
    Function,
    GuardedUnion,
    Instance,
    MappingValue,
    Partial,
    Scalar,
    TensorValue,
    get_constant,
)
from inplace_fix_analysis.interpreter import (
    calls,
    iteration,
    names,
    optional_layers,
    registries,
    unknown_values,
)
from inplace_fix_analysis.interpreter.item_selection import (
    escape_candidates,
    join_other_items,
    select_any_item,
)
from inplace_fix_analysis.interpreter.value_predicates import has_constant, is_setting
from inplace_fix_analysis.limits import LIMITS


def _get_key(value: AbstractValue) -> Hashable:
    return get_constant(value) if has_constant(value) else value


def set_entry(
    state: InterpreterState,
    mapping: MappingValue,
    key: AbstractValue,
    value: AbstractValue,
    is_temporary: bool = False,
) -> None:
    if not (isinstance(key, Scalar) and key.exact):
        mapping.exact = False
        if state.policy.is_precise and (isinstance(key, TensorValue) or is_setting(key)):
            _join_replacement(state, mapping, value)
    optional_layers.group_added_layers(state, [value], mapping.entries.epoch)
    mark_escaped(state, [key] if is_temporary else [key, value], IN_CONTAINER)
    state.store(mapping.entries, _get_key(key), value)


def _join_replacement(state: InterpreterState, mapping: MappingValue, value: AbstractValue) -> None:
    """`value` may replace any callable in `mapping`. Tensors need no join, since they escape."""
    for key, entry in list(mapping.entries.items()):
        if isinstance(key, str) and isinstance(
            entry, Function | Partial | External | Class | Instance
        ):
            guards = state.conditions.create_guard_pair(no=UNCERTAIN)
            state.store(mapping.entries, key, join_values(zip(guards, (entry, value), strict=True)))


def update_mapping(
    state: InterpreterState, mapping: MappingValue, source: AbstractValue, site: EvaluationSite
) -> None:
    if isinstance(source, Instance) and source.content:
        source = source.content
    if isinstance(source, GuardedUnion):
        state.fork_options(source, lambda option: update_mapping(state, mapping, option, site))
    elif isinstance(source, MappingValue):
        mapping.exact &= source.exact
        for key, value in list(source.entries.items()):
            mark_escaped(state, [value], IN_CONTAINER)
            old = mapping.entries.get(key, ABSENT)
            state.store(mapping.entries, key, state.fill_absent(value, lambda old=old: old))  # type: ignore[misc]
    elif isinstance(source, TensorValue):
        mapping.exact = False
        part = unknown_values.get_unknown_part(state, source, site, None)
        state.store(mapping.entries, source, part)
    elif not isinstance(source, Scalar):
        pairs = iteration.convert_to_sequence(state, source, site)
        mapping.exact &= pairs.exact

        def set_pair(pair: AbstractValue) -> None:
            key, value = iteration.unpack_items(state, pair, site, 2, None)
            set_entry(state, mapping, key, value)

        for pair in pairs.items:
            iteration.visit_if_present(state, pair, set_pair)


def fill_mapping(
    state: InterpreterState, mapping: MappingValue, call: CallArguments
) -> MappingValue:
    """Add the arguments of `call` to `mapping`, as `dict(...)` and `dict.update(...)` do."""
    mapping.exact &= bool(mapping.entries.epoch or call.get_values())  # it may be a registry
    if call.args and not isinstance(call.args[0], External):
        update_mapping(state, mapping, call.args[0], call.site)
    keywords = state.create_mapping(call.kwargs.items(), not call.has_unknown_kwargs)
    update_mapping(state, mapping, keywords, call.site)
    return mapping


def get_entry(
    state: InterpreterState,
    site: EvaluationSite,
    mapping: MappingValue,
    key: AbstractValue,
    default: AbstractValue | None,
) -> AbstractValue:
    """Return `mapping[key]`, or `mapping.get(key, default)` if `default` is not None."""
    entry = mapping.entries.get(_get_key(key))
    value = state.fill_absent(entry, lambda: _get_missing_entry(state, site, mapping, key, default))
    is_registry = mapping in state.trace.registries  # its other entries may not be loaded
    entry = mapping.entries.get(_get_key(key)) if is_registry else entry
    if not (entry and isinstance(key, Scalar) and has_constant(key)) or key.exact or key.is_counter:
        return value
    others = [other for other in mapping.entries.values() if other is not entry]
    if is_setting(key) and len(others) < LIMITS.max_item_candidates:
        return select_any_item(state, [value, *others])  # the user may select any entry
    if is_registry or len(others) > LIMITS.max_alternative_entries:
        others = [escape_candidates(state, others)]
    return join_other_items(state, value, others)


def _get_missing_entry(
    state: InterpreterState,
    site: EvaluationSite,
    mapping: MappingValue,
    key: AbstractValue,
    default: AbstractValue | None,
) -> AbstractValue:
    if mapping.default_factory and default is None:
        value = calls.call_value(state, mapping.default_factory, CallArguments(site, []))
        set_entry(state, mapping, key, value)
        return value
    frame = mapping.defining_frame
    if frame and (registered := names.find_registered(state, frame, get_constant(key))):
        return registered
    if (frame or not mapping.entries.epoch) and isinstance(text := get_constant(key), str):
        if registered := registries.find_registered_entry(state, mapping, text):
            return registered
    is_exact_key = isinstance(key, Scalar) and key.exact
    if mapping in state.trace.registries and not is_exact_key:
        return escape_candidates(state, list(mapping.entries.values()))
    if default is not None and mapping.exact and (is_exact_key or not mapping.entries):
        return default
    candidates = [
        v for k, v in mapping.entries.items() if isinstance(k, AbstractValue) or not is_exact_key
    ]
    if default is not None and not candidates:
        name = str(get_constant(key, ""))
        return unknown_values.create_overridable_default(state, name, default, supplied=False)
    if not candidates:  # the pass has missed the code that sets this key
        return escape_candidates(state, list(mapping.entries.values()))
    if len(candidates) > LIMITS.max_item_candidates:
        return escape_candidates(state, candidates)
    first, *others = candidates
    if is_exact_key and default is None and others and isinstance(first, TensorValue):
        # As in a batch dict, each key has its own tensor, which is the same on every lookup.
        escape_candidates(state, candidates)
        return unknown_values.get_unknown_part(state, first, site, key)
    return select_any_item(state, candidates + ([default] if default else []))


def call_dict_method(
    state: InterpreterState, mapping: MappingValue, name: str, call: CallArguments
) -> AbstractValue:
    mark_escaped(state, [*mapping.entries.values(), *call.get_values()], IN_CONTAINER)
    views = {
        "keys": lambda key, value: key,
        "values": lambda key, value: value,
        "items": lambda key, value: state.create_sequence([key, value]),
    }
    if name in views:
        return iteration.list_entries(state, mapping, views[name])
    if name in ("get", "pop", "setdefault"):
        key = call.get_argument(0)
        default = None if name == "pop" and len(call.args) < 2 else call.get_argument(1)
        value = state.fork_options(
            key, lambda option: get_entry(state, call.site, mapping, option, default)
        )
        if name == "setdefault":
            set_entry(state, mapping, key, value)
        elif name == "pop" and _get_key(key) in mapping.entries:
            state.store(mapping.entries, _get_key(key), ABSENT)
        return value
    if name == "update":
        fill_mapping(state, mapping, call)
    elif name == "clear":
        for entry_key in list(mapping.entries):
            state.store(mapping.entries, entry_key, ABSENT)
    elif name == "copy":
        return state.create_mapping(mapping.entries.items(), mapping.exact)
    else:
        mapping.exact = mapping.ordered = False
        optional_layers.forget_layer_positions(state, mapping)
        unknown_values.call_unknown(state, call)
        return select_any_item(state, list(mapping.entries.values()))
    return NONE
