"""The tree of an `nn.Module`: its children, parameters and buffers."""

import ast
from collections.abc import Iterator

from inplace_fix_analysis.ast_utils import get_called_name
from inplace_fix_analysis.domain import model_hooks
from inplace_fix_analysis.domain.frames import EvaluationSite
from inplace_fix_analysis.domain.path_conditions import UNCERTAIN
from inplace_fix_analysis.domain.reachability import get_reachable_tensors, get_tensors
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import Origin
from inplace_fix_analysis.domain.values import (
    AbstractValue,
    GuardedUnion,
    Instance,
    MappingValue,
    Scalar,
    SequenceValue,
    TensorValue,
    get_facts,
)
from inplace_fix_analysis.interpreter.attributes import DYNAMIC_PREFIX
from inplace_fix_analysis.interpreter.mappings import set_entry
from inplace_fix_analysis.interpreter.sequences import extend_sequence, set_sequence_item
from inplace_fix_analysis.interpreter.value_predicates import is_module_instance
from inplace_fix_analysis.models.pytorch.unknown_layers import get_unknown_weight, mark_as_layers


def is_sequential(module: Instance) -> bool:
    return "torch.nn.Sequential" in module.external_bases


def _list_module_options(value: AbstractValue) -> list[Instance]:
    options = value.options if type(value) is GuardedUnion else ((0, value),)
    return [option for _, option in options if type(option) is Instance and option.is_module]


@model_hooks.record_submodule_write.implement
def _register_submodule(
    state: InterpreterState, site: EvaluationSite, module: Instance, name: str, value: AbstractValue
) -> None:
    """Update the content of a container `module`, where `module.name = value` changes a child."""
    mark_as_layers(state, value)
    content = module.content
    is_added = isinstance(site.node, ast.Call) and get_called_name(site.node) == "add_module"
    if isinstance(content, MappingValue) and is_added:
        is_known = not name.startswith(DYNAMIC_PREFIX)
        set_entry(state, content, Scalar(name, exact=True) if is_known else Scalar(), value)
    if not isinstance(content, SequenceValue):
        return
    old = module.attributes.get(name)
    if old in content.items or (name.isdigit() and int(name) < len(content.items)):
        index = content.items.index(old) if old in content.items else int(name)
        set_sequence_item(state, site, content, Scalar(index, exact=True), value)
    elif is_sequential(module) and (
        is_added or any(is_module_instance(v) for _, v in state.get_options(value))
    ):
        extend_sequence(state, content, [value], adds_item=True)


def iterate_children(module: Instance) -> Iterator[tuple[str, AbstractValue]]:
    content = module.content
    children = [(k, v) for k, v in module.attributes.items() if isinstance(k, str)]
    if isinstance(content, SequenceValue):
        items = set(content.items)
        names = {value: name for name, value in children}
        unlisted = [(name, value) for name, value in children if value not in items]
        children = [(names.get(v, str(i)), v) for i, v in enumerate(content.items)] + unlisted
    elif isinstance(content, MappingValue):
        items = set(content.entries.values())
        children = [(name, value) for name, value in children if value not in items]
        children += [(key if isinstance(key, str) else "", v) for key, v in content.entries.items()]
    for name, value in children:
        if _list_module_options(value):
            yield name, value


def iterate_modules(
    module: Instance, prefix: str = "", seen: set[AbstractValue] | None = None
) -> Iterator[tuple[str, Instance]]:
    seen = set() if seen is None else seen
    seen.add(module)
    yield prefix, module
    for name, value in iterate_children(module):
        for child in _list_module_options(value):
            if not child.deferred_constructor and child not in seen:
                yield from iterate_modules(child, f"{prefix}.{name}".lstrip("."), seen)


def list_named_state(
    state: InterpreterState, module: Instance, parameters: bool = True
) -> list[tuple[str, TensorValue]]:
    """List the parameters of `module` and its descendants, or the buffers if not `parameters`."""
    names: dict[TensorValue, str] = {}
    owners = list(iterate_modules(module))
    state.budget.consume_values(sum(len(owner.attributes) for _, owner in owners))
    for prefix, owner in owners:
        slots = list(owner.attributes.items())
        if owner.content:
            tensors = (tensor for _, tensor in get_reachable_tensors(owner.content))
            slots.append(("", state.create_sequence(tensors)))
        for name, value in slots:
            for guard, tensor in get_tensors(state, value):
                if parameters and not tensor.storage.is_known_tensor and not guard & UNCERTAIN:
                    if tensor.storage.origin is Origin.OPTION or get_facts(tensor).weight:
                        tensor = get_unknown_weight(state, tensor)
                if tensor.storage.is_known_tensor and tensor.storage.is_parameter == parameters:
                    names.setdefault(tensor, f"{prefix}.{name}".lstrip("."))
    return [(name, tensor) for tensor, name in names.items()]


def list_parameters(state: InterpreterState, module: Instance) -> list[TensorValue]:
    return [tensor for _, tensor in list_named_state(state, module)]
