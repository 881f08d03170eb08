"""NumPy arrays, which matter where they share memory with a tensor."""

from inplace_fix_analysis.domain.escape_analysis import (
    NOT_MODELED,
    escape_value,
    mark_arguments_escaped,
)
from inplace_fix_analysis.domain.frames import CallArguments, EvaluationSite
from inplace_fix_analysis.domain.inserted_copies import record_copy
from inplace_fix_analysis.domain.join import join_values
from inplace_fix_analysis.domain.model_registry import register_package_model
from inplace_fix_analysis.domain.reachability import get_tensors, read_reachable
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import AbstractDType
from inplace_fix_analysis.domain.tensor_evidence import create_unknown_result, is_known_tensor
from inplace_fix_analysis.domain.values import (
    NONE,
    AbstractValue,
    Scalar,
    TensorValue,
    get_constant,
)
from inplace_fix_analysis.models.pytorch.dtypes import get_dtype_argument, parse_dtype_name
from inplace_fix_analysis.models.pytorch.views import create_detached
from inplace_fix_analysis.models.pytorch.writes import record_write
from inplace_fix_analysis.write_facts import WriteKind

_VIEW_FUNCTIONS = frozenset(
    {"reshape", "ravel", "squeeze", "transpose", "swapaxes", "view", "expand_dims", "moveaxis"}
    | {"asarray", "asanyarray", "ascontiguousarray", "atleast_1d", "atleast_2d", "flip", "diagonal"}
)
_WRITING_METHODS = frozenset({"fill", "sort", "put", "partition"})
_WRITING_FUNCTIONS = frozenset({"copyto", "put", "putmask", "place", "fill_diagonal", "shuffle"})
_COPYING_FUNCTIONS = frozenset(
    {"copy", "array", "astype", "sum", "mean", "std", "min", "max", "abs", "clip", "exp", "log"}
    | {"sqrt", "stack", "concatenate", "zeros_like", "ones_like", "argmax", "item", "tolist"}
    | _WRITING_FUNCTIONS
)
_FLOAT64_FACTORIES = ("zeros", "ones", "empty")
_SCALAR_FUNCTIONS = frozenset({"item", "tolist", "randint", "seed", "any", "all"})


def create_shared_conversion(
    state: InterpreterState, site: EvaluationSite, value: AbstractValue, array: bool
) -> AbstractValue:
    """Model `tensor.numpy()` and `torch.from_numpy`: same memory, separate version counter."""
    options = []
    for guard, tensor in get_tensors(state, value):
        converted = create_detached(site, tensor, has_separate_counter=True)
        converted.created_as_array = array
        if not array and tensor.dtype.name is None:
            converted.dtype = AbstractDType(is_cast=True)  # NumPy defaults to float64
        if not tensor.storage.is_known_tensor:
            tensor.created_as_array = tensor.storage.is_numpy = not array
            tensor.storage.is_known_tensor = True
        options.append((guard, converted))
    return join_values(options) if options else create_array(state, site, array)


def create_array(
    state: InterpreterState,
    site: EvaluationSite,
    array: bool = True,
    dtype: AbstractDType | None = None,
) -> TensorValue:
    # NumPy defaults to float64, so an unknown dtype may differ from the model's.
    result = state.create_tensor(site, None, dtype or AbstractDType(is_cast=True))
    result.created_as_array = array
    return result


def call_array_method(
    state: InterpreterState, array: TensorValue, name: str, call: CallArguments
) -> AbstractValue:
    if name in _WRITING_METHODS:
        record_write(state, call.site, WriteKind.OTHER, name, array)
        return NONE
    return call_numpy_function(state, name, call.replace_args([array, *call.args]))


@register_package_model("numpy")
def call_numpy_function(state: InterpreterState, name: str, call: CallArguments) -> AbstractValue:
    name, site, first = name.rpartition(".")[2], call.site, call.get_argument(0)
    is_view = name in _VIEW_FUNCTIONS or get_constant(call.kwargs.get("copy")) is False
    if is_view and isinstance(first, TensorValue) and first.created_as_array:
        return first.create_view(site)
    if is_view and is_known_tensor(state, first):
        return create_shared_conversion(state, site, first, array=True)
    for value in call.get_values():
        read_reachable(state, value, site)
    may_alias = name not in _COPYING_FUNCTIONS or "copy" in call.kwargs
    if may_alias:
        mark_arguments_escaped(state, call)
    target = first if name in _WRITING_FUNCTIONS else call.kwargs.get("out")
    if target and is_known_tensor(state, target):
        return record_write(state, site, WriteKind.OTHER, name, target)
    if name in _SCALAR_FUNCTIONS:
        return Scalar()
    if name in ("prod", "ceil", "floor"):
        return create_unknown_result(state)
    if call.args and all(isinstance(value, Scalar) for value in call.get_values()):
        if name not in (*_FLOAT64_FACTORIES, "full", "arange", "eye", "linspace"):
            return create_unknown_result(state)  # a number, since all arguments are numbers
    dtype_position = 1 if name in (*_FLOAT64_FACTORIES, "astype") else None
    dtype = get_dtype_argument(call.get_argument(dtype_position, "dtype"))
    default_dtype = parse_dtype_name("float64") if name in _FLOAT64_FACTORIES else None
    result = create_array(state, site, dtype=dtype or default_dtype)
    if may_alias and any(get_tensors(state, value) for value in call.get_values()):
        escape_value(state, result, NOT_MODELED)
    if name == "copy" and state.policy.inserted_copies:
        record_copy(state, site, first, result)
    return result
