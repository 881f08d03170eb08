"""Attributes of tensors, and of unknown values that may be tensors."""

from inplace_fix_analysis import ops
from inplace_fix_analysis.ast_utils import RESHAPING_METHODS
from inplace_fix_analysis.domain import model_hooks
from inplace_fix_analysis.domain.autograd_graph import set_requires_grad
from inplace_fix_analysis.domain.conditions import create_likely_condition, get_memoized_condition
from inplace_fix_analysis.domain.escape_analysis import escape_value, read_and_escape
from inplace_fix_analysis.domain.events import GradientAction
from inplace_fix_analysis.domain.frames import CallArguments, EvaluationSite
from inplace_fix_analysis.domain.join import join_values
from inplace_fix_analysis.domain.reachability import get_tensors, record_read
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import AbstractDType
from inplace_fix_analysis.domain.values import (
    NONE,
    AbstractValue,
    DTypeValue,
    GuardedUnion,
    Method,
    Scalar,
    SizeValue,
    TensorValue,
    get_facts,
)
from inplace_fix_analysis.interpreter.unknown_values import (
    PASSED_OUTSIDE,
    call_unknown,
    get_unknown_part,
    store_in_unknown,
)
from inplace_fix_analysis.models.pytorch.custom_functions import store_on_context
from inplace_fix_analysis.models.pytorch.distributions import (
    get_distribution_attribute,
    is_distribution,
)
from inplace_fix_analysis.models.pytorch.dtypes import are_equal_dtypes
from inplace_fix_analysis.models.pytorch.optimizers import get_gradient, record_gradient_event
from inplace_fix_analysis.models.pytorch.views import create_detached, create_view
from inplace_fix_analysis.models.pytorch.writes import record_layout_use, record_write
from inplace_fix_analysis.write_facts import WriteKind

METADATA_MEMBERS = frozenset(
    {"device", "ndim", "is_cuda", "is_sparse", "is_leaf", "layout", "is_meta", "is_quantized"}
    | {"dim", "numel", "nelement", "stride", "is_contiguous", "element_size", "is_floating_point"}
)
_VIEW_ATTRIBUTES = frozenset({"T", "mT", "H", "mH", "real", "imag"})


def read_shape(state: InterpreterState, site: EvaluationSite, value: AbstractValue) -> SizeValue:
    tensors = get_tensors(state, value)
    for guard, tensor in tensors:
        if any(write.operation in RESHAPING_METHODS for write in tensor.storage.writes or ()):
            record_read(state, tensor, site, guard)
    is_uniform = tensors and all(tensor.shape is tensors[0][1].shape for _, tensor in tensors)
    return SizeValue(tensors[0][1].shape if is_uniform else state.create_unknown().shape)


@model_hooks.get_tensor_attribute.implement
def _get_attribute(
    state: InterpreterState, site: EvaluationSite, value: AbstractValue, name: str
) -> AbstractValue:
    if name == "shape" or name in METADATA_MEMBERS:
        size = read_shape(state, site, value)
        return size if name == "shape" else Scalar()
    if name == "dtype":
        dtypes = [tensor.dtype for _, tensor in get_tensors(state, value)]
        is_uniform = dtypes and all(are_equal_dtypes(kind, dtypes[0]) for kind in dtypes)
        merged_dtype = AbstractDType(is_cast=any(dtype.is_cast for dtype in dtypes))
        return DTypeValue(dtypes[0] if is_uniform else merged_dtype)
    if name == "requires_grad" and isinstance(value, GuardedUnion):
        tensors = get_tensors(state, value)
        # A result per option would lose its guard before a branch uses it.
        if any(t.autograd.node and t.autograd.requires_grad is None for _, t in tensors):
            return Scalar(condition=create_likely_condition(state, True))
    if not isinstance(value, TensorValue):
        return state.fork_options(value, lambda option: _get_attribute(state, site, option, name))
    if is_distribution(value):
        return get_distribution_attribute(state, site, value, name)
    storage = value.storage
    if name == "data":
        return create_detached(site, value, has_separate_counter=True)
    if name in _VIEW_ATTRIBUTES and (storage.is_known_tensor or value.autograd.node):
        view = create_view(state, site, value)
        view.is_permuted = True
        return view
    if name == "grad":
        return get_gradient(state, site, value)
    if name in ("requires_grad", "grad_fn"):
        return _get_requires_grad(state, value, name)
    if (
        storage.is_known_tensor
        and ops.find_op("torch.Tensor." + name)
        and not value.created_as_array
    ):
        return Method(escape_value(state, value, "one of its methods is kept as a value"), name)
    if name == "weight" and not storage.is_known_tensor and (weight := get_facts(value).weight):
        return weight
    if storage.is_known_tensor and not (value.attributes and name in value.attributes):
        if name == "size":
            return Scalar()
        record_layout_use(value, is_direct=True)  # such as `_base` or `_version`
        if state.policy.is_precise:
            return call_unknown(state, CallArguments(site, [value]), name)
        return state.create_unknown(name=name)
    return get_unknown_part(state, value, site, name)


def _get_requires_grad(state: InterpreterState, tensor: TensorValue, name: str) -> AbstractValue:
    history = tensor.autograd
    if name == "requires_grad" and history.requires_grad is not None:
        return state.narrow_union(history.requires_grad[0])
    if history.node is None and not tensor.storage.is_known_tensor:
        return state.create_boolean(get_memoized_condition(state, tensor, name))
    condition = create_likely_condition(state, history.node is not None)
    if name == "requires_grad":
        return Scalar(condition=condition)
    outcomes = zip(condition, (Scalar(True, exact=True), NONE), strict=True)
    return join_values((guard, outcome) for guard, outcome in outcomes if guard is not None)


def _restore_data(state: InterpreterState, tensor: TensorValue) -> None:
    """`tensor.data = original` cancels the assignments to `.data` since the last backward."""
    last_backward = state.trace.backwards[-1].time if state.trace.backwards else 0
    for write in tensor.storage.writes or ():
        is_pending = write.time > last_backward and not state.path & ~write.guard
        if write.operation == ".data =" and is_pending:
            write.overwritten = []


@model_hooks.set_tensor_attribute.implement
def _set_attribute(
    state: InterpreterState,
    site: EvaluationSite,
    tensor: TensorValue,
    name: str,
    value: AbstractValue,
) -> None:
    if name == "requires_grad":
        set_requires_grad(state, site, tensor, value)
    elif name == "data":
        state.modes.mixed_precision |= any(t.dtype.is_cast for _, t in get_tensors(state, value))
        read_and_escape(state, value, site, "it became another tensor's .data")
        escape_value(state, tensor, "it shares the memory of its assigned .data")
        if not any(source.storage is tensor.storage for _, source in get_tensors(state, value)):
            data = create_detached(site, tensor, has_separate_counter=True)
            record_write(state, site, WriteKind.OTHER, ".data =", data)
            state.trace.writes[-1].operand_value = value
        else:
            _restore_data(state, tensor)
    elif name == "grad":
        sources = read_and_escape(state, value, site, "it became a .grad")
        tensor.autograd.grad = sources[0][1] if sources else None
        tensor.autograd.has_grad, tensor.autograd.grad_cleared_guard = bool(sources), None
        action = GradientAction.USE if sources else GradientAction.ZERO
        record_gradient_event(state, site, action, {tensor.autograd})
    elif not store_on_context(state, site, tensor, name, value):
        read_and_escape(state, value, site, PASSED_OUTSIDE)
        escape_value(state, tensor, "it has a custom attribute, which a new tensor would lack")
        store_in_unknown(state, tensor, name, value)
