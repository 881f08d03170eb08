"""`container[index]`: reading, assigning and updating."""

import ast
from functools import partial

from inplace_fix_analysis.domain import model_hooks
from inplace_fix_analysis.domain.escape_analysis import NOT_MODELED, mark_escaped, read_and_escape
from inplace_fix_analysis.domain.frames import CallArguments, EvaluationSite
from inplace_fix_analysis.domain.reachability import get_tensors
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import BOOL, AbstractShape
from inplace_fix_analysis.domain.tensor_evidence import is_known_tensor, is_tensor_operand
from inplace_fix_analysis.domain.values import (
    AbstractValue,
    External,
    Function,
    GuardedUnion,
    Instance,
    MappingValue,
    Partial,
    Scalar,
    SequenceValue,
    SizeValue,
    SliceValue,
    TensorValue,
    get_constant,
)
from inplace_fix_analysis.interpreter import (
    assignment,
    calls,
    classes,
    container_methods,
    expressions,
    layer_factories,
    mappings,
    sequences,
    unknown_values,
)
from inplace_fix_analysis.interpreter.list_ownership import release_item_writes

KERNEL_LAUNCH = "triton.jit()[]"


def create_subscript_site(
    state: InterpreterState,
    site_node: ast.expr | ast.stmt,
    node: ast.Subscript,
    container: AbstractValue,
    index: AbstractValue,
    *other_operands: tuple[ast.expr, AbstractValue],
) -> EvaluationSite:
    parts = [(node.slice, index)]
    if isinstance(node.slice, ast.Tuple) and isinstance(index, SequenceValue):
        parts = list(zip(node.slice.elts, index.items, strict=False))
    return state.create_site(site_node, (node.value, container), *parts, *other_operands)


def load_subscript(
    state: InterpreterState, site: EvaluationSite, container: AbstractValue, index: AbstractValue
) -> AbstractValue:
    return state.fork_kinds(container, lambda kind: _load_from_kind(state, site, kind, index))


def _load_from_kind(
    state: InterpreterState, site: EvaluationSite, container: AbstractValue, index: AbstractValue
) -> AbstractValue:
    if isinstance(container, (TensorValue, GuardedUnion)):
        if is_tensor_index(state, container, index):
            return model_hooks.load_tensor_index(state, site, container, index)
        if isinstance(container, GuardedUnion):
            return state.fork_options(
                container, lambda option: _load_from_kind(state, site, option, index)
            )
        return unknown_values.get_unknown_part(state, container, site, index)
    if isinstance(container, Instance):
        if method := classes.find_method(state, container, "__getitem__"):
            return layer_factories.call_getitem(
                state, container, method, CallArguments(site, [index])
            )
        if container.content is None:
            fields = state.create_sequence(container.attributes.values(), exact=False)
            by_name = container.attributes.get(get_constant(index))
            return by_name or sequences.get_sequence_item(state, fields, index)
        part = _load_from_kind(state, site, container.content, index)
        is_module_slice = container.is_module and isinstance(index, SliceValue)
        if is_module_slice and isinstance(part, SequenceValue):
            scope, origin = state.create_scope(), container.construction_site
            return Instance(
                None, container.external_bases, scope, origin, is_module=True, content=part
            )
        return part
    if isinstance(container, SequenceValue):
        return state.fork_options(index, partial(sequences.get_sequence_item, state, container))
    if isinstance(container, MappingValue):
        return state.fork_options(
            index, lambda key: mappings.get_entry(state, site, container, key, None)
        )
    if isinstance(container, SizeValue):
        return index_size(container, index)
    if isinstance(container, Function) and "jit" in container.decorators:
        return Partial(External(KERNEL_LAUNCH), (container,))
    if isinstance(container, Scalar):
        return container_methods.get_character(container, index)
    mark_escaped(state, [index], NOT_MODELED)
    return state.create_unknown()


def store_subscript(
    state: InterpreterState,
    site: EvaluationSite,
    container: AbstractValue,
    index: AbstractValue,
    value: AbstractValue,
) -> None:
    is_key = isinstance(get_constant(index), str)
    state.trace.item_stores.append((site, index if is_key else container))
    state.fork_kinds(container, lambda kind: _store_in_kind(state, site, kind, index, value))


def _store_in_kind(
    state: InterpreterState,
    site: EvaluationSite,
    container: AbstractValue,
    index: AbstractValue,
    value: AbstractValue,
) -> None:
    if isinstance(container, Instance):
        if method := classes.find_method(state, container, "__setitem__"):
            calls.call_value(state, method, CallArguments(site, [index, value]))
            return
        container = container.content or container
    if isinstance(container, MappingValue):
        mappings.set_entry(state, container, index, value)
    elif isinstance(container, SequenceValue):
        sequences.set_sequence_item(state, site, container, index, value)
    elif _may_be_tensor_write(state, container, index):
        model_hooks.store_tensor_index(state, site, container, index, value)
    else:
        if is_tensor_operand(state, container) and not isinstance(get_constant(index), str):
            # This counts as a write if later code proves that `container` is a tensor.
            model_hooks.store_tensor_index(state, site, container, index, value)
        mark_escaped(state, [index, value], unknown_values.PASSED_OUTSIDE)
        read_and_escape(state, value, site, unknown_values.PASSED_OUTSIDE)
        unknown_values.store_in_unknown(state, container, index, value)


def update_subscript(
    state: InterpreterState,
    node: ast.AugAssign,
    target: ast.Subscript,
    container: AbstractValue,
    index: AbstractValue,
) -> None:
    def update_target(option: AbstractValue) -> None:
        may_be_tensor = isinstance(option, (TensorValue, GuardedUnion))
        if may_be_tensor and is_tensor_index(state, option, index):
            operand = expressions.evaluate_expression(state, node.value)
            site = create_subscript_site(state, node, target, option, index, (node.value, operand))
            model_hooks.store_tensor_index(state, site, option, index, operand, type(node.op))
        else:
            site = create_subscript_site(state, target, target, option, index)
            current = _load_from_kind(state, site, option, index)
            write_count = len(state.trace.writes)
            result = assignment.evaluate_augmented_operator(state, node, current)
            if isinstance(option, SequenceValue):
                release_item_writes(state, node, option, index, state.trace.writes[write_count:])
            if not may_be_tensor:
                _store_in_kind(state, site, option, index, result)

    state.fork_kinds(container, update_target)


def get_index_parts(index: AbstractValue) -> tuple[AbstractValue, ...]:
    return index.items if isinstance(index, SequenceValue) and index.kind is tuple else (index,)


def is_tensor_index(
    state: InterpreterState, container: AbstractValue, index: AbstractValue
) -> bool:
    """Return whether `container[index]` indexes a tensor rather than an unknown list or dict."""
    if any(isinstance(get_constant(part), str) for part in get_index_parts(index)):
        return False
    if all(tensor.storage.is_known_tensor for _, tensor in get_tensors(state, container)):
        return True
    if isinstance(index, SequenceValue):
        return any(
            isinstance(part, SliceValue)
            or get_constant(part, 0) in (..., None)
            or is_known_tensor(state, part)
            for part in index.items
        )
    is_mask = isinstance(index, TensorValue) and index.dtype is BOOL
    return is_mask or is_known_tensor(state, index) or get_constant(index, 0) in (..., None)


def _may_be_tensor_write(
    state: InterpreterState, container: AbstractValue, index: AbstractValue
) -> bool:
    if not isinstance(container, (TensorValue, GuardedUnion)):
        return False
    return is_tensor_index(state, container, index) or isinstance(index, SliceValue)


def index_size(size: SizeValue, index: AbstractValue) -> AbstractValue:
    axis = get_constant(index)
    if isinstance(index, SliceValue):
        return SizeValue(AbstractShape())
    if not isinstance(axis, int) or not getattr(index, "exact", False):
        return Scalar()
    length = size.shape.get_size(axis)
    return Scalar(is_size=True) if length is None else Scalar(length, exact=True)
