"""Methods of tensors, and of unknown values that may be tensors."""

from collections.abc import Callable

from inplace_fix_analysis import ops
from inplace_fix_analysis.domain import model_hooks
from inplace_fix_analysis.domain.autograd_graph import detach_on_path, set_requires_grad
from inplace_fix_analysis.domain.conditions import evaluate_truth, may_be_flag
from inplace_fix_analysis.domain.escape_analysis import (
    escape_value,
    mark_arguments_escaped,
    read_and_escape,
)
from inplace_fix_analysis.domain.events import SaveEvent
from inplace_fix_analysis.domain.frames import CallArguments
from inplace_fix_analysis.domain.reachability import get_tensors, read_reachable, record_read
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import AbstractDType, AbstractShape, Origin
from inplace_fix_analysis.domain.tensor_evidence import (
    is_known_tensor,
    is_tensor_operand,
    mark_as_tensor,
    mark_probable_tensors,
)
from inplace_fix_analysis.domain.values import (
    TRUE,
    AbstractValue,
    DTypeValue,
    GuardedUnion,
    LearnedFacts,
    Scalar,
    TensorValue,
    get_facts,
)
from inplace_fix_analysis.interpreter.calls import call_value
from inplace_fix_analysis.interpreter.container_methods import CONTAINER_METHODS
from inplace_fix_analysis.interpreter.deferred_calls import record_list_use
from inplace_fix_analysis.interpreter.iteration import convert_to_sequence
from inplace_fix_analysis.interpreter.subscripts import index_size
from inplace_fix_analysis.interpreter.unknown_hooks import record_unknown_hook
from inplace_fix_analysis.interpreter.unknown_values import (
    PASSED_OUTSIDE,
    call_unknown,
    get_unknown_part,
)
from inplace_fix_analysis.models.pytorch.backward import (
    call_backward_method,
    register_accumulation_hook,
)
from inplace_fix_analysis.models.pytorch.custom_functions import (
    register_gradient_hook,
    save_for_backward,
)
from inplace_fix_analysis.models.pytorch.distributions import (
    DISTRIBUTION_METHODS,
    call_distribution_method,
    is_distribution,
)
from inplace_fix_analysis.models.pytorch.dtypes import create_equal_dtype, get_dtype_argument
from inplace_fix_analysis.models.pytorch.numpy_arrays import (
    call_array_method,
    create_array,
    create_shared_conversion,
)
from inplace_fix_analysis.models.pytorch.op_dispatch import apply_op, apply_tensor_method
from inplace_fix_analysis.models.pytorch.tensor_attributes import METADATA_MEMBERS, read_shape
from inplace_fix_analysis.models.pytorch.unknown_layers import (
    call_unknown_layer,
    call_unknown_module_method,
    get_unknown_weight,
)
from inplace_fix_analysis.models.pytorch.writes import record_layout_use, record_write
from inplace_fix_analysis.project.file_index import FORWARD_HOOK_METHODS
from inplace_fix_analysis.write_facts import WriteKind

_LAYOUT_DEPENDENT_METHODS = frozenset({"as_strided", "set_", "unfold"})
_LAYOUT_READING_METHODS = frozenset(
    {"stride", "is_contiguous", "storage_offset", "data_ptr", "untyped_storage", "storage"}
    | {"as_strided", "is_set_to", "_is_view", "dim_order"}
)
# Other objects commonly have these methods too, with a tensor as the argument.
_AMBIGUOUS_METHODS = frozenset(
    {"add", "map_", "apply_", "values", "indices", "sort", "type", "new", "log"}
)
# A call of one of these does not prove that the receiver is a tensor.
_NON_EXCLUSIVE_METHODS = frozenset(
    {"log", "sub", "scatter", "select", "split", "view", "index", "where"}
)


@model_hooks.call_tensor_method.implement
def call_tensor_method(
    state: InterpreterState, receiver: AbstractValue, name: str, call: CallArguments
) -> AbstractValue:
    if isinstance(receiver, TensorValue) and is_distribution(receiver):
        return _call_on_unknown(state, receiver, name, call)
    if name in ("as_subclass", "_make_subclass"):
        state.trace.global_blocker = (
            "an operand of a tensor subclass would change the result's type"
        )
    tensors = get_tensors(state, receiver)
    is_tensor = is_known_tensor(state, receiver)
    if is_tensor and any(tensor.created_as_array for _, tensor in tensors):
        return state.fork_options(
            receiver, lambda option: _call_on_array(state, option, name, call)
        )
    for _, tensor in tensors if name in _LAYOUT_READING_METHODS else ():
        record_layout_use(tensor, is_direct=True)
    if (model := _METHOD_MODELS.get(name)) and (is_tensor or name not in _AMBIGUOUS_METHODS):
        return model(state, receiver, call)
    if name in _LAYOUT_DEPENDENT_METHODS:
        for _, tensor in tensors + get_tensors(state, call.get_argument(0)):
            storage = tensor.storage
            if name == "as_strided":
                storage.untracked_writes |= storage.unobserved_writes
            storage.escape_reason = storage.escape_reason or "code depends on its memory layout"
    if name in METADATA_MEMBERS:
        read_shape(state, call.site, receiver)
        return Scalar()
    op = ops.find_op("torch.Tensor." + name)
    if op and (is_tensor or _acts_as_tensor(state, receiver, name, call)):
        copies = state.policy.inserted_copies
        is_proof = name not in _NON_EXCLUSIVE_METHODS and not (copies and call.site.span in copies)
        is_likely_tensor = is_tensor_operand(state, receiver) and ops.is_tensor_only_method(name)
        if not is_tensor and is_proof and ops.is_tensor_only_method(name):
            mark_as_tensor(state, receiver)
        if not is_tensor and not is_likely_tensor:  # such as `queue.put(x)`
            mark_arguments_escaped(state, call)
        result = apply_op(state, op, call.replace_args([receiver, *call.args]))
        if not is_tensor and name not in _NON_EXCLUSIVE_METHODS:
            mark_probable_tensors(call.site, tensors + get_tensors(state, result))
        return result
    if isinstance(receiver, GuardedUnion):
        return state.fork_options(
            receiver, lambda option: call_tensor_method(state, option, name, call)
        )
    if not isinstance(receiver, TensorValue):  # `torch.Tensor.name(instance_of_subclass)`
        return call_unknown(state, call, name, receiver)
    return _call_on_unknown(state, receiver, name, call)


def _call_on_array(
    state: InterpreterState, receiver: AbstractValue, name: str, call: CallArguments
) -> AbstractValue:
    if isinstance(receiver, TensorValue) and receiver.created_as_array:
        return call_array_method(state, receiver, name, call)
    return call_tensor_method(state, receiver, name, call)


def _acts_as_tensor(
    state: InterpreterState, receiver: AbstractValue, name: str, call: CallArguments
) -> bool:
    """Distinguish a tensor method, `x.relu()`, from `backbone.relu(x)` or `writer.add(x)`."""
    if name in _AMBIGUOUS_METHODS and (call.args or name != "log"):
        return False
    if is_tensor_operand(state, receiver) or name.endswith("_"):
        return True
    return not any(is_tensor_operand(state, argument) for argument in call.args[:1])


def _call_on_unknown(
    state: InterpreterState, receiver: TensorValue, name: str, call: CallArguments
) -> AbstractValue:
    site = call.site
    if receiver.attributes and name in receiver.attributes:
        return call_value(state, state.narrow_union(receiver.attributes[name]), call)
    if result := call_unknown_module_method(state, receiver, name, call):
        return result
    if name in ("items", "values", "keys") and not call.args:
        values = convert_to_sequence(state, receiver, site).items
        pairs = [state.create_sequence([Scalar(), value]) for value in values]
        items = {"items": pairs, "values": values}.get(name, [Scalar()])
        return state.create_sequence(items, list, exact=False)
    if name in ("get", "pop") and call.args:
        return get_unknown_part(state, receiver, site, call.args[0])
    if name == "astype" and "copy" not in call.kwargs:
        record_read(state, receiver, site)
        return create_array(state, site, dtype=get_dtype_argument(call.get_argument(0)))
    state.trace.unresolved_names.add(name)
    if name in FORWARD_HOOK_METHODS:
        record_unknown_hook(state, receiver, name)
    if name in ("append", "extend", "insert"):
        record_list_use(state, receiver)
    if name in DISTRIBUTION_METHODS and receiver.storage.site:
        return call_distribution_method(state, receiver, name, call)
    is_layer = receiver.storage.origin in (Origin.OPTION, Origin.STATE) or name == "forward"
    if is_layer and name not in CONTAINER_METHODS and receiver.autograd.node is None:
        layer = receiver if name == "forward" else get_unknown_part(state, receiver, site, name)
        if isinstance(layer, TensorValue):
            for value in call.get_values():
                read_and_escape(state, value, site, PASSED_OUTSIDE)
            get_facts(layer).weight = get_facts(layer).weight or get_facts(receiver).weight
            result = call_unknown_layer(state, layer, call)
            return escape_value(state, result, PASSED_OUTSIDE) if name != "forward" else result
    return call_unknown(state, call, name, receiver)


def _call_size(
    state: InterpreterState, receiver: AbstractValue, call: CallArguments
) -> AbstractValue:
    size = read_shape(state, call.site, receiver)
    return index_size(size, call.get_argument(0, "dim")) if call.get_values() else size


def _call_requires_grad(
    state: InterpreterState, receiver: AbstractValue, call: CallArguments
) -> AbstractValue:
    for _, tensor in get_tensors(state, receiver):
        if not tensor.storage.is_known_tensor and tensor.storage.origin is Origin.OPTION:
            tensor = get_unknown_weight(state, tensor)
        set_requires_grad(state, call.site, tensor, call.get_argument(0, "requires_grad", TRUE))
    return receiver


def _detach_inplace(
    state: InterpreterState, receiver: AbstractValue, call: CallArguments
) -> AbstractValue:
    result = receiver
    if isinstance(receiver, TensorValue) and (saves := _find_input_saves(receiver)):
        result = record_write(state, call.site, WriteKind.METHOD, "detach_", receiver)
        write = state.trace.writes[-1]
        write.overwritten = [save for save in write.overwritten if save in saves]
        write.possibly_overwritten = ()
    for value in dict.fromkeys((receiver, result)):
        for guard, tensor in get_tensors(state, value):
            detach_on_path(state, call.site, tensor, state.path | guard)
    return result


def _find_input_saves(tensor: TensorValue) -> list[SaveEvent]:
    """The saves that refer to the `grad_fn` of `tensor`, and fail to unpack without it."""
    node = tensor.autograd.node
    return [
        save
        for save in (tensor.storage.saves or () if node and node.edges else ())
        if save.tensor is tensor and save.node is not node and save.node.freed_guard is None
        # Linear saves a view of any input that is not a matrix.
        if not save.unchecked_reason
        and (save.operation.lower() != "linear" or tensor.shape.rank == 2)
    ]


def _call_numpy(
    state: InterpreterState, receiver: AbstractValue, call: CallArguments
) -> AbstractValue:
    mark_as_tensor(state, receiver)
    return create_shared_conversion(state, call.site, receiver, array=True)


def _retain_grad(
    state: InterpreterState, receiver: AbstractValue, call: CallArguments
) -> AbstractValue:
    return escape_value(state, receiver, "its gradient is retained")


def _access_memory(
    state: InterpreterState, receiver: AbstractValue, call: CallArguments
) -> AbstractValue:
    read_and_escape(state, receiver, call.site, "its memory is used directly")
    return Scalar()


def _convert_to_number(
    state: InterpreterState, receiver: AbstractValue, call: CallArguments
) -> AbstractValue:
    read_reachable(state, receiver, call.site)
    return Scalar()


def _call_item(
    state: InterpreterState, receiver: AbstractValue, call: CallArguments
) -> AbstractValue:
    number = _convert_to_number(state, receiver, call)
    if isinstance(receiver, TensorValue) and may_be_flag(receiver):
        return Scalar(condition=evaluate_truth(state, receiver), facts=LearnedFacts(is_number=True))
    return number


def _call_tolist(
    state: InterpreterState, receiver: AbstractValue, call: CallArguments
) -> AbstractValue:
    return state.create_sequence(
        [_convert_to_number(state, receiver, call), Scalar()], list, exact=False
    )


def _call_new(
    state: InterpreterState, receiver: AbstractValue, call: CallArguments
) -> AbstractValue:
    tensors = get_tensors(state, receiver)
    if is_known_tensor(state, call.get_argument(0)) or not tensors:
        return call.get_argument(0)
    shape = AbstractShape() if call.args else AbstractShape((0,))
    return state.create_tensor(call.site, None, create_equal_dtype(tensors[0][1].dtype), shape)


def _call_type(
    state: InterpreterState, receiver: AbstractValue, call: CallArguments
) -> AbstractValue:
    if not call.get_values():
        return Scalar()
    dtype = call.get_values()[0]
    target_dtype = dtype if get_dtype_argument(dtype) else DTypeValue(AbstractDType(is_cast=True))
    return apply_tensor_method(state, "to", CallArguments(call.site, [receiver, target_dtype]))


_METHOD_MODELS: dict[
    str, Callable[[InterpreterState, AbstractValue, CallArguments], AbstractValue]
] = {
    "size": _call_size,
    "requires_grad_": _call_requires_grad,
    "detach_": _detach_inplace,
    "numpy": _call_numpy,
    "retain_grad": _retain_grad,
    "item": _call_item,
    "tolist": _call_tolist,
    "new": _call_new,
    "type": _call_type,
    "share_memory_": lambda state, receiver, call: escape_value(state, receiver, "it is shared"),
    "data_ptr": _access_memory,
    "untyped_storage": _access_memory,
    "backward": call_backward_method,
    "register_hook": register_gradient_hook,
    "register_post_accumulate_grad_hook": register_accumulation_hook,
    "save_for_backward": save_for_backward,
}
