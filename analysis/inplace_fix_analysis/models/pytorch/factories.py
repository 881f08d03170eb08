"""Functions that create tensors and leaves."""

from inplace_fix_analysis.domain.autograd_graph import create_leaf_node, set_requires_grad
from inplace_fix_analysis.domain.frames import CallArguments
from inplace_fix_analysis.domain.join import join_values
from inplace_fix_analysis.domain.model_registry import (
    Model,
    Retention,
    register_model,
    register_models,
)
from inplace_fix_analysis.domain.reachability import get_tensors, read_reachable
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import LONG, AbstractDType, AbstractShape, Origin
from inplace_fix_analysis.domain.tensor_evidence import is_known_tensor
from inplace_fix_analysis.domain.values import (
    FALSE,
    NONE,
    TRUE,
    AbstractValue,
    Scalar,
    SequenceValue,
    TensorValue,
    get_constant,
)
from inplace_fix_analysis.models.pytorch.dtypes import (
    get_dtype_argument,
    infer_data_dtype,
    use_model_dtype,
)
from inplace_fix_analysis.models.pytorch.nn_layers import create_parameter
from inplace_fix_analysis.models.pytorch.numpy_arrays import create_shared_conversion
from inplace_fix_analysis.models.pytorch.op_dispatch import apply_tensor_method
from inplace_fix_analysis.models.pytorch.shapes import create_shape
from inplace_fix_analysis.models.pytorch.views import create_detached, join_copy_or_alias

_SIZED_FACTORIES = frozenset({"zeros", "ones", "empty", "rand", "randn"})

_INTEGER_FACTORIES = frozenset({"randint", "randperm"})


def refine_factory_result(
    state: InterpreterState, name: str, call: CallArguments, result: AbstractValue
) -> AbstractValue:
    """Set what the op table lacks on a factory's `result`: shape, dtype and `requires_grad`."""
    if not isinstance(result, TensorValue) or result.storage.site is not call.site:
        return result
    if name in _SIZED_FACTORIES:
        result.shape = create_shape(call.args, call.exact and not call.unknown_args)
    elif name in ("full", "randint") and call.args:
        size = call.args[0] if name == "full" else call.args[-1]
        result.shape = create_shape([size])
    elif name in ("arange", "randperm", "linspace"):
        result.shape = AbstractShape((None,))
    if "dtype" not in call.kwargs:
        if name in _SIZED_FACTORIES or name in _INTEGER_FACTORIES:
            result.dtype = AbstractDType("float") if name in _SIZED_FACTORIES else LONG
        elif name in ("arange", "full"):
            result.dtype = AbstractDType()
    elif get_dtype_argument(call.kwargs["dtype"]) is None:
        result.dtype = AbstractDType(is_cast=True)
    if "requires_grad" in call.kwargs:
        set_requires_grad(state, call.site, result, call.kwargs["requires_grad"])
    return result


@register_model("torch.tensor", retention=Retention.NONE)
def _call_tensor(state: InterpreterState, call: CallArguments) -> AbstractValue:
    data = call.get_argument(0, "data")
    read_reachable(state, data, call.site)
    dtype = get_dtype_argument(call.kwargs.get("dtype", NONE)) or infer_data_dtype(data)
    result = state.create_tensor(call.site, None, dtype)
    if isinstance(data, Scalar):
        result.shape.sizes = ()
    elif isinstance(data, SequenceValue) and all(isinstance(item, Scalar) for item in data.items):
        result.shape.sizes = (len(data.items) if data.exact else None,)
    set_requires_grad(state, call.site, result, call.kwargs.get("requires_grad", FALSE))
    return result


@register_model("torch.as_tensor", "torch.asarray", retention=Retention.NONE)
def _call_as_tensor(state: InterpreterState, call: CallArguments) -> AbstractValue:
    data = call.get_argument(0, "data")
    if isinstance(data, TensorValue) and data.created_as_array:
        shared = create_shared_conversion(state, call.site, data, array=False)
        if "dtype" not in call.kwargs:
            return shared
        return join_copy_or_alias(state, _call_tensor(state, call), shared)
    if is_known_tensor(state, data):
        return apply_tensor_method(state, "to", call)
    copy = _call_tensor(state, call)
    return join_copy_or_alias(state, copy, data) if isinstance(data, TensorValue) else copy


def _create_leaf_model(default: AbstractValue, is_parameter: bool) -> Model:
    def run_model(state: InterpreterState, call: CallArguments) -> AbstractValue:
        tensors = get_tensors(state, call.get_argument(0, "data"))
        tensors = tensors or [(0, create_parameter(state, call.site))]
        requires_grad, options = call.get_argument(1, "requires_grad", default), []
        for guard, tensor in tensors:
            if not is_parameter and not get_constant(requires_grad):
                options.append((guard, tensor))  # `Variable(x)` is a no-op
                continue
            leaf = create_detached(call.site, tensor)
            leaf.base, leaf.storage.is_known_tensor = None, True
            if tensor.overlap_guard is not None:
                leaf.view_site = tensor.view_site  # a clone of the leaf would not be a leaf
            if is_parameter:
                leaf.storage.is_parameter, leaf.storage.origin = True, Origin.STATE
                use_model_dtype(leaf)
                create_leaf_node(leaf.autograd, call.site)
            if requires_grad is not TRUE or not is_parameter:
                set_requires_grad(state, call.site, leaf, requires_grad)
            options.append((guard, leaf))
        return join_values(options)

    return run_model


@register_model("torch.from_numpy", retention=Retention.NONE)
def _call_from_numpy(state: InterpreterState, call: CallArguments) -> AbstractValue:
    return create_shared_conversion(state, call.site, call.get_argument(0), array=False)


register_model("torch.Size")(lambda state, call: call.get_argument(0))
register_model("torch.nn.Parameter")(_create_leaf_model(TRUE, is_parameter=True))
register_models({"torch.autograd.Variable": _create_leaf_model(FALSE, False)}, Retention.NONE)
