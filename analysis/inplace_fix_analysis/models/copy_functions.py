"""`copy.copy` and `copy.deepcopy`."""

from dataclasses import replace

from inplace_fix_analysis.domain.autograd_graph import create_leaf_node, is_leaf
from inplace_fix_analysis.domain.frames import CallArguments, EvaluationSite
from inplace_fix_analysis.domain.model_registry import Retention, register_model
from inplace_fix_analysis.domain.reachability import record_read
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import Origin
from inplace_fix_analysis.domain.values import (
    AbstractValue,
    GuardedUnion,
    Instance,
    LearnedFacts,
    MappingValue,
    SequenceValue,
    SlotTable,
    TensorValue,
    get_facts,
)
from inplace_fix_analysis.interpreter.deferred_modules import run_deferred_constructor


@register_model("copy.copy")
def _call_copy(state: InterpreterState, call: CallArguments) -> AbstractValue:
    value = call.get_argument(0)
    if isinstance(value, SequenceValue):
        return state.create_sequence(value.items, value.kind, value.exact)
    if isinstance(value, MappingValue):
        return state.create_mapping(value.entries.items(), value.exact)
    if isinstance(value, Instance):
        instance = _create_empty_copy(state, value)
        instance.attributes.update(value.attributes)
        return instance
    return value


def _create_empty_copy(state: InterpreterState, old: Instance) -> Instance:
    if old.deferred_constructor:
        run_deferred_constructor(state, old)
    old_facts = get_facts(old)
    facts = LearnedFacts(dict(old_facts.conditions), layer_options=old_facts.layer_options)
    facts.is_wrapped = old_facts.is_wrapped
    return replace(
        old,
        attributes=state.create_scope(),
        facts=facts,
        is_skipped=False,
        deferred_constructor=None,
    )


def copy_deep(state: InterpreterState, site: EvaluationSite, value: AbstractValue) -> AbstractValue:
    copies: dict[AbstractValue, AbstractValue] = {}

    def copy_value(old: AbstractValue) -> AbstractValue:
        if old in copies:
            return copies[old]
        if isinstance(old, TensorValue):
            copies[old] = _copy_tensor(state, site, old)
        elif isinstance(old, GuardedUnion):
            options = tuple((guard, copy_value(option)) for guard, option in old.options)
            copies[old] = GuardedUnion(options)
        elif isinstance(old, SequenceValue):
            copies[old] = state.create_unknown()  # the placeholder for a list that contains itself
            copies[old] = state.create_sequence(map(copy_value, old.items), old.kind, old.exact)
        elif isinstance(old, MappingValue):
            copies[old] = mapping = state.create_mapping([], old.exact)
            mapping.entries.update({key: copy_value(entry) for key, entry in old.entries.items()})
        elif isinstance(old, Instance):
            copies[old] = instance = _create_empty_copy(state, old)
            instance.attributes.update(
                {name: copy_value(slot) for name, slot in old.attributes.items()}
            )
            content = old.content and copy_value(old.content)
            instance.content = (
                content if isinstance(content, (SequenceValue, MappingValue)) else None
            )
        return copies.get(old, old)

    result = copy_value(value)
    state.budget.consume_values(len(copies))
    return result


def _copy_tensor(state: InterpreterState, site: EvaluationSite, old: TensorValue) -> TensorValue:
    record_read(state, old, site)
    if not old.storage.is_known_tensor:
        origin = Origin.OPTION if old.storage.origin is Origin.OPTION else Origin.FRESH
        unknown = state.create_unknown(origin, name=old.storage.name)
        unknown.storage.site = site
        return unknown
    new = state.create_tensor(site, None, old.dtype, old.shape)
    new.created_as_array = old.created_as_array
    if old.storage.is_parameter:
        new.storage.is_parameter, new.storage.origin = True, Origin.STATE
    if is_leaf(old.autograd):
        create_leaf_node(new.autograd, old.autograd.leaf_site)
        if old.autograd.requires_grad is not None:
            new.autograd.requires_grad = SlotTable(0)
            new.autograd.requires_grad.update(old.autograd.requires_grad)
    return new


@register_model("copy.deepcopy", retention=Retention.NONE)
def _call_deepcopy(state: InterpreterState, call: CallArguments) -> AbstractValue:
    return copy_deep(state, call.site, call.get_argument(0))
