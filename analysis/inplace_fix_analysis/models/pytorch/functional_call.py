"""`torch.func.functional_call`, which calls a module with its parameters replaced."""

from inplace_fix_analysis.domain.autograd_graph import create_node, get_grad_edges
from inplace_fix_analysis.domain.frames import CallArguments
from inplace_fix_analysis.domain.model_registry import Retention, register_model
from inplace_fix_analysis.domain.reachability import get_tensors, read_reachable
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.values import (
    AbstractValue,
    Instance,
    MappingValue,
    SequenceValue,
    SlotTable,
    TensorValue,
)
from inplace_fix_analysis.interpreter.calls import call_value, unpack_keywords
from inplace_fix_analysis.interpreter.mappings import update_mapping
from inplace_fix_analysis.models.pytorch.module_calls import BATCH_COUNT
from inplace_fix_analysis.models.pytorch.module_tree import iterate_modules, list_parameters
from inplace_fix_analysis.models.pytorch.unknown_layers import get_unknown_weight


@register_model(
    "torch.func.functional_call",
    "torch.nn.utils.stateless.functional_call",
    retention=Retention.CALLS_ARGUMENT,
)
def _call_functionally(state: InterpreterState, call: CallArguments) -> AbstractValue:
    module = call.get_argument(0, "module")
    args = call.get_argument(2, "args", state.create_sequence([]))
    inner = CallArguments(call.site, [args])
    if isinstance(args, SequenceValue) and args.kind is tuple:
        inner.args = list(args.items)
    unpack_keywords(state, inner, call.get_argument(3, "kwargs", state.create_mapping([])))
    dicts, replacements = (
        call.get_argument(1, "parameter_and_buffer_dicts"),
        state.create_mapping([]),
    )
    tensors = read_reachable(state, dicts, call.site)
    for part in dicts.items if isinstance(dicts, SequenceValue) else [dicts]:
        if isinstance(part, MappingValue):
            replacements.entries.update(part.entries)  # the call does not retain them
        else:
            update_mapping(state, replacements, part, call.site)
    edges = get_grad_edges(state, tensors)

    def call_option(option: AbstractValue) -> AbstractValue:
        if isinstance(option, Instance):
            parameters = list_parameters(state, option)
        else:
            parameters = [get_unknown_weight(state, t) for _, t in get_tensors(state, option)]
        swapped = _swap_parameters(state, option, replacements)
        originals = [(tensor, tensor.storage, tensor.autograd) for tensor in parameters]
        for tensor in parameters:
            placeholder = state.create_tensor(call.site, create_node(state, edges), tensor.dtype)
            tensor.storage, tensor.autograd = placeholder.storage, placeholder.autograd
            tensor.storage.is_parameter = True
        try:
            return call_value(state, option, inner)
        finally:
            if (span := call.site.span) in state.policy.inserted_copies:
                if not isinstance(option, Instance):
                    state.trace.unknown_module_copies.add(span)
                is_written = any(t.storage.writes for t in (*parameters, *(t for _, t in tensors)))
                blocker = "the module writes to its own parameters" if is_written else None
                if not (isinstance(option, TensorValue) or getattr(option, "is_module", False)):
                    blocker = "the callee is not an nn.Module"
                state.trace.copy_blockers[span] = state.trace.copy_blockers.get(span) or blocker
            for tensor, storage, history in originals:
                tensor.storage, tensor.autograd = storage, history
            for slots, name, value in swapped:
                state.store(slots, name, value)

    return state.fork_options(module, call_option)


def _swap_parameters(
    state: InterpreterState, module: AbstractValue, replacements: MappingValue
) -> list[tuple[SlotTable, str, AbstractValue]]:
    """Store `replacements` in `module` by qualified name. Return the previous slot values."""
    if not isinstance(module, Instance):
        return []
    swapped = []
    has_unknown_names = not all(isinstance(key, str) for key in replacements.entries)
    for prefix, owner in iterate_modules(module):
        for name, value in list(owner.attributes.items()):
            new = replacements.entries.get(f"{prefix}.{name}".lstrip("."))
            if has_unknown_names and name == BATCH_COUNT:
                new = new or state.create_unknown()
            if new:
                swapped.append((owner.attributes, str(name), value))
                state.store(owner.attributes, name, state.fill_absent(new, lambda old=value: old))  # type: ignore[misc]
    return swapped
