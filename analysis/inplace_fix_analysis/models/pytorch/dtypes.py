"""Inferring result dtypes, and whether the out-of-place variant of a write would promote."""

from collections.abc import Iterable
from dataclasses import replace

from inplace_fix_analysis import ops
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import BOOL, LONG, AbstractDType, Origin
from inplace_fix_analysis.domain.values import (
    AbstractValue,
    DTypeValue,
    External,
    GuardedUnion,
    Scalar,
    SequenceValue,
    TensorValue,
    get_constant,
)
from inplace_fix_analysis.limits import LIMITS
from inplace_fix_analysis.ops.autocast import FIRST_OPERAND_OPS, AutocastPolicy, get_autocast_policy
from inplace_fix_analysis.write_facts import Promotion

_ALIASES = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "long": "int64",
    "cfloat": "complex64",
    "cdouble": "complex128",
    "int": "int32",
    "short": "int16",
    "byte": "uint8",
    "char": "int8",
}
_FLOATS = frozenset({"float", "float16", "bfloat16", "float32", "float64"})
_INTEGRAL = frozenset({"bool", "uint8", "int8", "int16", "int32", "int64"})


def parse_dtype_name(name: str) -> AbstractDType | None:
    """Parse the name of a method (`half`), a dtype (`float16`) or a class (`HalfTensor`)."""
    name = name.lower().removesuffix("tensor")
    name = _ALIASES.get(name, name)
    if name in ("bool", "int64"):
        return BOOL if name == "bool" else LONG
    is_dtype = name in _FLOATS | _INTEGRAL or "complex" in name
    return AbstractDType(name, is_cast=True) if is_dtype else None


def get_dtype_argument(value: AbstractValue) -> AbstractDType | None:
    """Return the dtype that `value` denotes as an argument of `to` or as `dtype=`, if any."""
    if isinstance(value, DTypeValue):
        return create_equal_dtype(value.dtype)
    if isinstance(value, GuardedUnion):
        is_dtype = any(get_dtype_argument(option) for _, option in value.options)
        return AbstractDType(is_cast=True) if is_dtype else None
    if isinstance(value, External):
        return parse_dtype_name(value.name.rpartition(".")[2])
    if isinstance(value, TensorValue) and value.storage.is_known_tensor:
        return create_equal_dtype(value.dtype)
    if isinstance(value, TensorValue) and "type" in value.storage.name.lower():
        return AbstractDType(is_cast=True)
    return None


def infer_data_dtype(data: AbstractValue) -> AbstractDType:
    """Return the dtype of `torch.tensor(data)`."""
    if isinstance(data, TensorValue):
        is_known = data.storage.is_known_tensor
        return create_equal_dtype(data.dtype) if is_known else AbstractDType(is_cast=True)
    parts = data.items if isinstance(data, SequenceValue) else [data]
    if not all(map(_is_python_number, parts)):
        return AbstractDType(is_cast=True)  # a NumPy scalar or a tensor has its own dtype
    types = {type(get_constant(part)) for part in parts}
    if types in ({bool}, {int}):
        return BOOL if types == {bool} else LONG
    return AbstractDType("float" if float in types else None)


def _is_python_number(data: AbstractValue) -> bool:
    """Return whether `data` is a number, or a sequence of them nested at most twice."""
    items = data.items if isinstance(data, SequenceValue) else [data]
    rows = (row.items if isinstance(row, SequenceValue) else [row] for row in items)
    return all(isinstance(number, Scalar) for row in rows for number in row)


def is_integral(dtype: AbstractDType) -> bool:
    """Return whether `dtype` is an integer type or bool."""
    return dtype.name in _INTEGRAL


def is_floating(tensor: TensorValue) -> bool:
    return tensor.dtype.name in _FLOATS


def use_model_dtype(tensor: TensorValue) -> None:
    """Generalize the float dtype of a parameter or buffer, since `model.half()` may cast it."""
    if tensor.dtype.name in _FLOATS:
        tensor.dtype = AbstractDType("float", tensor.dtype.is_cast)


def create_equal_dtype(dtype: AbstractDType) -> AbstractDType:
    """For a tensor that may be on another device, where autocast may treat it differently."""
    if is_integral(dtype):
        return dtype
    return replace(dtype, base=None, covered=_list_covered(dtype), parts=(dtype,), results=None)


def _list_covered(dtype: AbstractDType) -> tuple[AbstractDType, ...]:
    return (dtype, *dtype.covered[: LIMITS.max_dtype_bounds])


def _is_covered(dtype: AbstractDType, wider: AbstractDType) -> bool:
    """Whether promoting `dtype` with `wider` provably gives `wider`."""
    covered = _list_covered(wider)
    return dtype in covered or (bool(dtype.parts) and all(p in covered for p in dtype.parts))


def are_equal_dtypes(first: AbstractDType, second: AbstractDType) -> bool:
    return _is_covered(first, second) and _is_covered(second, first)


def infer_result_dtype(
    state: InterpreterState, operation: str, kind: ops.DType, options: list[list[TensorValue]]
) -> AbstractDType:
    """`options` has, for each operand, the tensors that it may be."""
    if kind in (ops.DType.BOOL, ops.DType.LONG):
        return BOOL if kind is ops.DType.BOOL else LONG
    operands = [tensor for tensors in options for tensor in tensors]
    if not operands:
        return AbstractDType("float" if kind is ops.DType.FLOAT else None)
    first = operands[0].dtype
    non_integral = [tensor.dtype for tensor in operands if not is_integral(tensor.dtype)]
    if not non_integral:
        is_logical = operation.startswith(("bitwise_", "logical_"))
        if kind is ops.DType.SAME or (is_logical and all(t.dtype is first for t in operands)):
            return first
        return AbstractDType("float" if kind is ops.DType.FLOAT else None)
    if kind is ops.DType.SAME and is_integral(first):
        return first
    policy = get_autocast_policy(operation)
    # The result takes its dtype from the first operand, or else from the promotion of all.
    is_unary = policy in (AutocastPolicy.LOWERED, AutocastPolicy.NORMALIZATION) or (
        policy is AutocastPolicy.IGNORED and operation in FIRST_OPERAND_OPS
    )
    sources = dict.fromkeys([t.dtype for t in options[0]] if is_unary else non_integral)
    source, *others = sources
    base = source.base or source
    if policy is AutocastPolicy.IGNORED and not others:
        if kind is ops.DType.FLOAT and source.name is None:
            return replace(create_equal_dtype(source), name="float", base=base)
        return source
    result = _create_result_dtype(state, operation, kind, operands, non_integral)
    result.depends_on_autocast = result.name != "float64" and (
        policy is not AutocastPolicy.IGNORED or any(d.depends_on_autocast for d in sources)
    )
    if policy is not AutocastPolicy.IGNORED and state.modes.mixed_precision:
        return result  # the pass does not know where autocast is on
    if kind is not ops.DType.OTHER and all((dtype.base or dtype) is base for dtype in others):
        result.base = base
    if policy is AutocastPolicy.IGNORED:
        _set_promotion_bounds(result, options[:1] if is_unary else options, sources)
    elif policy is AutocastPolicy.LOWERED and result.base:
        return _share_result_dtype(state, base, "", result)
    elif policy in (AutocastPolicy.WIDENED, AutocastPolicy.NORMALIZATION) and not others:
        result.covered = tuple(d for d in _list_covered(source) if d.name in _FLOATS)
        return _share_result_dtype(state, source, operation, result)
    return result


def _create_result_dtype(
    state: InterpreterState,
    operation: str,
    kind: ops.DType,
    operands: list[TensorValue],
    non_integral: list[AbstractDType],
) -> AbstractDType:
    if state.modes.autocast:
        return AbstractDType("float", is_cast=True)
    name = (
        non_integral[0].name if all(d.name == non_integral[0].name for d in non_integral) else None
    )
    if name is None and (kind is ops.DType.FLOAT or any(d.name in _FLOATS for d in non_integral)):
        name = "float"
    # The input of a layer must have the dtype of its weights, whatever its source.
    is_layer_output = operation[:1].isupper() and any(
        tensor.storage.is_parameter for tensor in operands
    )
    return AbstractDType(name, not is_layer_output and any(dtype.is_cast for dtype in non_integral))


def _set_promotion_bounds(
    result: AbstractDType, options: list[list[TensorValue]], sources: Iterable[AbstractDType]
) -> None:
    parts = dict.fromkeys(part for dtype in sources for part in dtype.parts or (dtype,))
    result.parts = tuple(parts) if len(parts) <= LIMITS.max_dtype_bounds else ()
    # A 0-dim operand takes no part in promotion, and `x / 2` shares the dtype of an integer `x`.
    covered = (
        dtype
        for tensors in options
        if all(tensor.shape.has_axes for tensor in tensors)
        for dtype in _list_covered(tensors[0].dtype)
        if dtype.name in _FLOATS and all(_is_covered(dtype, tensor.dtype) for tensor in tensors)
    )
    result.covered = tuple(dict.fromkeys(covered))


def _share_result_dtype(
    state: InterpreterState, source: AbstractDType, operation: str, result: AbstractDType
) -> AbstractDType:
    """In one autocast state, `operation` gives one dtype for all operands of dtype `source`."""
    source.results = source.results or {}
    shared = source.results.setdefault((operation, state.modes.autocast_scope), result)
    shared.name = shared.name or result.name
    return shared


def infer_promotion(
    state: InterpreterState, target: TensorValue, operands: list[TensorValue]
) -> Promotion:
    target_dtype, promotion = target.dtype, Promotion.NONE
    may_be_integer = not is_floating(target) and target.autograd.node is None
    for operand in operands:
        other = operand.dtype
        if _is_covered(other, target_dtype) or other is BOOL or target_dtype is BOOL:
            continue
        if operand.shape.rank == 0 and target.shape.has_axes:
            continue
        if target_dtype.name == other.name and target_dtype.name not in (None, "float"):
            if target_dtype.depends_on_autocast or other.depends_on_autocast:
                promotion = Promotion.POSSIBLE
            continue
        if is_integral(other) and not is_integral(target_dtype) and is_floating(target):
            continue
        is_data = operand.storage.origin is Origin.FOREIGN and operand.autograd.node is None
        may_differ = target_dtype.is_cast or other.is_cast or state.modes.mixed_precision
        if may_differ or may_be_integer or (is_data and operand.storage.site is not None):
            return Promotion.REACHED
        promotion = Promotion.POSSIBLE
    return promotion
