"""Indexing a tensor, and assigning through an index."""

import ast
from enum import IntEnum

from inplace_fix_analysis import ops
from inplace_fix_analysis.ast_utils import is_in_place_name
from inplace_fix_analysis.domain import model_hooks
from inplace_fix_analysis.domain.autograd_graph import create_node, get_grad_edges, record_saves
from inplace_fix_analysis.domain.frames import EvaluationSite
from inplace_fix_analysis.domain.join import join_values
from inplace_fix_analysis.domain.path_conditions import UNCERTAIN
from inplace_fix_analysis.domain.reachability import GuardedTensors, get_tensors, record_read
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import BOOL, LONG, AbstractDType, AbstractShape, GradNode
from inplace_fix_analysis.domain.tensor_evidence import mark_probable_tensors
from inplace_fix_analysis.domain.values import (
    AbstractValue,
    GuardedUnion,
    Scalar,
    SequenceValue,
    SliceValue,
    TensorValue,
    get_constant,
)
from inplace_fix_analysis.interpreter.operators import OPERATORS
from inplace_fix_analysis.interpreter.subscripts import get_index_parts
from inplace_fix_analysis.interpreter.value_predicates import is_none
from inplace_fix_analysis.models.pytorch.op_dispatch import describe_argument
from inplace_fix_analysis.models.pytorch.slices import create_selections
from inplace_fix_analysis.models.pytorch.views import create_view, join_copy_or_alias
from inplace_fix_analysis.models.pytorch.writes import rebind_target, record_write
from inplace_fix_analysis.write_facts import WriteKind


class IndexKind(IntEnum):
    BASIC = 0  # returns a view
    EITHER = 1  # an unknown value, or a tensor that may have rank 0
    ADVANCED = 2  # returns a copy


def _classify_index(state: InterpreterState, part: AbstractValue) -> IndexKind:
    if isinstance(part, GuardedUnion):
        kinds = {_classify_index(state, option) for _, option in state.get_options(part)}
        return kinds.pop() if len(kinds) == 1 else IndexKind.EITHER
    if isinstance(part, TensorValue):
        if part.facts and part.facts.loop_bound:
            return IndexKind.BASIC
        has_length = part.shape.rank or (part.facts and part.facts.length)
        return IndexKind.ADVANCED if part.dtype is BOOL or has_length else IndexKind.EITHER
    return IndexKind.ADVANCED if isinstance(part, SequenceValue) else IndexKind.BASIC


def _infer_indexed_shape(shape: AbstractShape, parts: tuple[AbstractValue, ...]) -> AbstractShape:
    if shape.rank is None or any(get_constant(part, 0) is ... for part in parts):
        return AbstractShape()
    rest, sizes = list(shape.sizes), []
    for part in parts:
        if is_none(part):
            sizes.append(1)
        elif not rest or not isinstance(part, (SliceValue, Scalar)):
            return AbstractShape()
        elif isinstance(part, SliceValue):
            size = rest.pop(0)
            is_full_slice = all(map(is_none, part.bounds))
            sizes.append(size if is_full_slice and isinstance(size, int) else None)  # type: ignore[arg-type]
        else:
            rest.pop(0)
    return AbstractShape((*sizes, *rest))


def _infer_selected_shape(shape: AbstractShape, index: AbstractValue) -> AbstractShape:
    """Only the rank of `x[index]` is inferred, and only if `index` is one mask or index tensor."""
    if not isinstance(index, TensorValue) or index.is_array:
        return AbstractShape()
    source, offset = shape.get_symbolic_rank()
    index_source, index_rank = index.shape.get_symbolic_rank()
    if index.dtype is BOOL and index_source in (None, source):
        source, offset = None if index_source else source, offset - index_rank + 1
    elif index.dtype is LONG and index_source is None and index_rank:
        offset += index_rank - 1
    else:
        return AbstractShape()
    return (
        AbstractShape((..., None), (source, offset)) if source else AbstractShape((None,) * offset)
    )


def _is_index_put(target: TensorValue, index: AbstractValue, value: AbstractValue) -> bool:
    """Unlike `index_put`, an assignment accepts a number, and drops leading axes of size 1."""
    if not (isinstance(index, TensorValue) and isinstance(value, TensorValue)):
        return False
    source, offset = _infer_selected_shape(target.shape, index).get_symbolic_rank()
    value_source, value_offset = value.shape.get_symbolic_rank()
    are_tensors = index.storage.is_known_tensor and value.storage.is_known_tensor
    is_comparable = are_tensors and value_source is source and not value.is_array
    return is_comparable and value.shape.has_axes and value_offset <= offset


def _create_indexed_view(
    state: InterpreterState,
    site: EvaluationSite,
    tensors: GuardedTensors,
    parts: tuple[AbstractValue, ...],
) -> AbstractValue:
    steps = (part.bounds[2] for part in parts if isinstance(part, SliceValue))
    has_step = any(get_constant(step, 0) not in (None, 1) for step in steps)

    def create_option(tensor: TensorValue) -> TensorValue:
        view = create_view(state, site, tensor, _infer_indexed_shape(tensor.shape, parts))
        view.is_noncontiguous |= any(get_constant(part, 0) not in (None, ...) for part in parts[1:])
        view.is_noncontiguous |= has_step or tensor.is_permuted
        view.overlap_guard = None if tensor.overlap_guard is None else UNCERTAIN
        view.selections = create_selections(state, tensor, parts)
        return view

    return join_values((guard, create_option(tensor)) for guard, tensor in tensors)


def _read_and_save_index(
    state: InterpreterState, site: EvaluationSite, index: AbstractValue, node: GradNode | None
) -> None:
    """Record reads of the masks and index tensors in `index`, and save them for `node`."""
    tensors = get_tensors(state, index)
    for guard, tensor in tensors:
        record_read(state, tensor, site, guard)
        tensor.storage.is_integral = True
    if node:
        saved = [(guard, t) for guard, t in tensors if t.shape.rank != 0 and not t.created_as_array]
        record_saves(state, site, "indexing", node, saved, node.edges)


@model_hooks.load_tensor_index.implement
def _load_index(
    state: InterpreterState, site: EvaluationSite, container: AbstractValue, index: AbstractValue
) -> AbstractValue:
    tensors, parts = get_tensors(state, container), get_index_parts(index)
    if not tensors:
        return state.create_unknown()
    if len(parts) > 1:
        mark_probable_tensors(site, tensors)
    kind = max((_classify_index(state, part) for part in parts), default=IndexKind.BASIC)
    if kind is IndexKind.BASIC or (kind is IndexKind.EITHER and _is_written_and_discarded(site)):
        return _create_indexed_view(state, site, tensors, parts)
    for guard, tensor in tensors:
        record_read(state, tensor, site, guard)
    first, node = tensors[0][1], create_node(state, get_grad_edges(state, tensors))
    _read_and_save_index(state, site, index, node)
    copy = state.create_tensor(site, node, first.dtype if len(tensors) == 1 else AbstractDType())
    copy.created_as_array, copy.storage.source = first.created_as_array, first.storage
    copy.storage.is_known_tensor = first.storage.is_known_tensor
    if kind is IndexKind.ADVANCED:
        shapes = {tensor.shape for _, tensor in tensors}
        copy.shape = _infer_selected_shape(first.shape, index) if len(shapes) == 1 else copy.shape
        return copy
    copy.storage.may_be_view = True
    return join_copy_or_alias(state, copy, _create_indexed_view(state, site, tensors, parts))


@model_hooks.store_tensor_index.implement
def _store_index(
    state: InterpreterState,
    site: EvaluationSite,
    container: AbstractValue,
    index: AbstractValue,
    value: AbstractValue,
    operator: type | None = None,
) -> None:
    tensors, operands = get_tensors(state, container), get_tensors(state, value)
    for guard, tensor in tensors + operands:
        record_read(state, tensor, site, guard)
    target_edges, operand_edges = get_grad_edges(state, tensors), get_grad_edges(state, operands)
    node = create_node(state, target_edges + operand_edges)
    _read_and_save_index(state, site, index, node)
    name = "indexed assignment"
    if operator and node and (op := ops.find_op(f"torch.Tensor.{OPERATORS[operator].method}_")):
        saves = op.get_effects((ops.Arg.TENSOR, describe_argument(state, value)), ()).saves
        for key, edges in ((0, target_edges), (1, operand_edges)):
            if edges and key in saves and 1 in saves[key].always:
                record_saves(state, site, op.name.rpartition(".")[2], node, operands, edges)
    write_count = len(state.trace.writes)
    operand_tensors = [tensor for _, tensor in operands]
    record_write(state, site, WriteKind.INDEX, name, container, node, operand_tensors)
    target = site.node.target if isinstance(site.node, ast.AugAssign) else site.node
    mask = index if isinstance(index, TensorValue) and index.dtype is BOOL else None
    for write in state.trace.writes[write_count:]:
        has_same_layout = mask and mask.shape is write.tensor.shape and not mask.is_permuted
        write.has_full_mask = bool(has_same_layout and _is_number(state, value))
        write.operand_value = value
        write.is_index_put = not operator and _is_index_put(write.tensor, index, value)
        if isinstance(target, ast.Subscript):
            rebind_target(state, target.value, write.tensor, write)


def _is_number(state: InterpreterState, value: AbstractValue) -> bool:
    return all(isinstance(option, Scalar) for _, option in state.get_options(value))


def _is_written_and_discarded(site: EvaluationSite) -> bool:
    """`x[i].zero_()` has an effect only if `x[i]` is a view."""
    match site.statement:
        case ast.Expr(ast.Call(ast.Attribute(receiver, method))):
            return receiver is site.node and is_in_place_name(method)
    return False
