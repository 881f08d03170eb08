"""Partial shape inference: enough to prove that a mask or a slice covers a whole tensor."""

from inplace_fix_analysis import ops
from inplace_fix_analysis.domain.storage import AbstractShape
from inplace_fix_analysis.domain.values import (
    AbstractValue,
    Scalar,
    SequenceValue,
    SizeValue,
    TensorValue,
    get_constant,
)


def get_exact_size(value: AbstractValue) -> int | None:
    is_size = isinstance(value, Scalar) and value.exact and isinstance(value.value, int)
    return get_constant(value) if is_size and get_constant(value) >= 0 else None


def create_shape(values: list[AbstractValue], is_complete: bool = True) -> AbstractShape:
    """Return the shape of `torch.zeros(*values)`."""
    if len(values) == 1 and isinstance(values[0], SizeValue):
        return values[0].shape
    if len(values) == 1 and isinstance(values[0], SequenceValue):
        is_complete, values = values[0].exact, list(values[0].items)
    elif len(values) == 1 and get_exact_size(values[0]) is None:
        return AbstractShape()  # an unknown value may be a number or a whole size
    if not is_complete or not all(isinstance(value, (Scalar, TensorValue)) for value in values):
        return AbstractShape()
    return AbstractShape(tuple(get_exact_size(value) for value in values))


def infer_result_shape(kind: ops.Shape, options: list[list[TensorValue]]) -> AbstractShape:
    """`options` has, for each operand, the tensors that it may be."""
    if not options or kind is ops.Shape.OTHER:
        return AbstractShape()
    options = options[:1] if kind is ops.Shape.SAME else options
    operands = [tensor for tensors in options for tensor in tensors]
    first = operands[0].shape
    others = operands[len(options[0]) :]
    if all(t.shape is first for t in options[0]) and all(
        t.shape is first or t.shape.rank == 0 for t in others
    ):
        return first
    if any(
        t.shape.rank is None or t.shape.sizes != ts[0].shape.sizes for ts in options for t in ts
    ):
        has_axes = any(all(t.shape.has_axes for t in tensors) for tensors in options)
        ranks = {t.shape.get_symbolic_rank() for t in operands}
        unknown = [(shape, offset) for shape, offset in ranks if shape]
        # No other operand has more axes than one of unknown rank that is certain to be used.
        is_decided = len(unknown) == 1 and any(
            all(t.shape.rank is None and t.shape.has_axes for t in tensors) for tensors in options
        )
        is_decided = len(ranks) == 1 or (is_decided and all(s or n <= 1 for s, n in ranks))
        sizes = (..., None) if has_axes else (...,)
        return AbstractShape(sizes, unknown[0] if unknown and is_decided else None)
    rank = max(len(tensor.shape.sizes) for tensor in operands)
    return AbstractShape(tuple(_broadcast_axis(operands, axis) for axis in range(-rank, 0)))


def _broadcast_axis(operands: list[TensorValue], axis: int) -> int | None:
    sizes = {t.shape.get_size(axis) for t in operands if -axis <= len(t.shape.sizes)} - {1}
    return next((size for size in sizes if size is not None), None) if sizes else 1


def replace_axis_size(
    shape: AbstractShape, axis: int, size: int | None, rank: int | None = None
) -> AbstractShape:
    """Set `axis` to `size`. With `rank`, as for a convolution, the spatial sizes become unknown."""
    if rank is None:
        source, offset = shape.get_symbolic_rank()
        if shape.rank:
            return AbstractShape((*shape.sizes[:axis], size))
        return AbstractShape((..., size), (source, offset) if source else None)
    if shape.rank != rank:
        return AbstractShape((..., None))
    return AbstractShape((shape.get_size(0), size, *[None] * (rank - 2)))
