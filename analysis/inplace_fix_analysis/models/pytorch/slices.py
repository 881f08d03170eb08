"""The part of a tensor that a slice selects, so that a write to one slice spares another."""

import ast
from types import EllipsisType

from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.values import (
    AbstractValue,
    Scalar,
    Selection,
    SliceValue,
    TensorValue,
)
from inplace_fix_analysis.intervals import Bound, Range, create_index_range, create_intervals

_SIZE_OPERATORS = (ast.Add, ast.Mult, ast.FloorDiv)


def create_selections(
    state: InterpreterState, tensor: TensorValue, parts: tuple[AbstractValue, ...]
) -> tuple[Selection, ...]:
    """The `selections` of `tensor[parts]`."""
    ranges: list[Range | EllipsisType] = []
    for part in parts:
        if isinstance(part, SliceValue):
            ranges.append((_create_bound(part.bounds[0]), _create_bound(part.bounds[1])))
        elif not (isinstance(part, Scalar) and part.exact) or isinstance(part.value, bool):
            return tensor.selections  # it may add an axis
        elif part.value is ... or isinstance(part.value, int):
            ranges.append(... if part.value is ... else create_index_range(part.value))
    frame, intervals = state.frame, tuple(create_intervals(ranges))
    if not intervals or frame.is_comprehension or _may_overlap(tensor):
        return tensor.selections
    # A pass omits iterations, so slices from different ones are never compared.
    return (*tensor.selections, Selection((tensor, frame, frame.loop and frame.loop[1]), intervals))


def _may_overlap(tensor: TensorValue | None) -> bool:
    while tensor and tensor.overlap_guard is None:
        tensor = tensor.base
    return tensor is not None


def _create_bound(value: AbstractValue) -> Bound | None:
    """None unless `value` is known to be a number."""
    if not isinstance(value, Scalar) or value.is_counter:
        return None
    if value.exact:
        return Bound(value.value) if type(value.value) is int else None
    if value.operation and value.operation[0] is ast.Mult:
        _, *operands = value.operation
        for factor, other in (operands, operands[::-1]):
            if factor.exact and type(factor.value) is int and (bound := _create_bound(other)):
                return bound.scale_by(factor.value)
    is_number = value.operation or value.is_size or type(value.value) is int
    return Bound(1, value, _is_size(value)) if is_number else None


def _is_size(value: Scalar) -> bool:
    if value.exact:
        return type(value.value) is int and value.value >= 0
    if value.operation:
        operator, left, right = value.operation
        return operator in _SIZE_OPERATORS and _is_size(left) and _is_size(right)
    return value.is_size
