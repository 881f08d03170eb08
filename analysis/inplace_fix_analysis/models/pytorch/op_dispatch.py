"""Resolving a call of an op to its effects in the op table, and applying them."""

from collections.abc import Callable
from functools import partial

from inplace_fix_analysis import ops
from inplace_fix_analysis.domain import model_hooks
from inplace_fix_analysis.domain.conditions import evaluate_truth
from inplace_fix_analysis.domain.escape_analysis import has_user_code, mark_arguments_escaped
from inplace_fix_analysis.domain.frames import CallArguments, EvaluationSite
from inplace_fix_analysis.domain.inserted_copies import record_possible_copy_write
from inplace_fix_analysis.domain.reachability import get_tensors, get_true_literals
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import Origin
from inplace_fix_analysis.domain.tensor_evidence import (
    create_unknown_result,
    is_known_tensor,
    is_tensor_operand,
    mark_as_tensor,
)
from inplace_fix_analysis.domain.values import (
    FALSE,
    NO_VALUE,
    NONE,
    TRUE,
    AbstractValue,
    GuardedUnion,
    Scalar,
    SequenceValue,
    TensorValue,
)
from inplace_fix_analysis.models.pytorch.op_application import OpApplication, Operands
from inplace_fix_analysis.models.pytorch.writes import record_out_write, record_write
from inplace_fix_analysis.write_facts import WriteKind

_OPTION_NAMES = ("dim", "dim0", "dim1", "keepdim", "p", "k", "size", "eps", "training", "dtype")


def describe_argument(state: InterpreterState, value: AbstractValue) -> object:
    """Return the constant or the `ops.Arg` kind by which the op table resolves `value`."""
    if isinstance(value, TensorValue):
        return ops.Arg.NUMBER if value.facts and value.facts.loop_bound else ops.Arg.TENSOR
    if isinstance(value, Scalar):
        if value.exact or (value.value is not NO_VALUE and isinstance(value.value, (str, bool))):
            return value.value if not isinstance(value.value, (bytes, complex)) else ops.Arg.UNKNOWN
        return ops.Arg.NUMBER
    if isinstance(value, GuardedUnion):
        kinds = [describe_argument(state, option) for _, option in state.get_options(value)]
        for kind in (ops.Arg.TENSOR, ops.Arg.TENSORS):
            if kind in kinds:
                return kind
        return next((kind for kind in kinds if kind is not None), None)
    if isinstance(value, SequenceValue):
        if any(is_tensor_operand(state, tensor) for _, tensor in get_tensors(state, value)):
            return ops.Arg.TENSORS
    return ops.Arg.UNKNOWN


@model_hooks.apply_tensor_operator.implement
def apply_tensor_method(
    state: InterpreterState,
    name: str,
    call: CallArguments,
    write_kind: WriteKind = WriteKind.METHOD,
) -> AbstractValue:
    op = ops.find_op("torch.Tensor." + name)
    return apply_op(state, op, call, write_kind) if op else create_unknown_result(state)


def apply_op(
    state: InterpreterState,
    op: ops.OpSpec,
    call: CallArguments,
    write_kind: WriteKind = WriteKind.METHOD,
) -> AbstractValue:
    if state.policy.is_precise and any(map(has_user_code, call.get_values())):
        mark_arguments_escaped(state, call)
    if "out" in call.kwargs:
        return _apply_with_out(state, op, call)
    inplace_position = op.get_position("inplace")
    if inplace_position is None:
        return _apply_resolved_op(state, op, call, write_kind, None)
    kwargs = {key: value for key, value in call.kwargs.items() if key != "inplace"}
    args = call.args[:inplace_position]
    for value in (*args, *kwargs.values()):
        state.trace.tested_literals += get_true_literals(state, value)

    def apply_with_inplace(inplace: AbstractValue, literal: EvaluationSite | None) -> AbstractValue:
        resolved = CallArguments(call.site, args, {**kwargs, "inplace": inplace})
        return _apply_resolved_op(state, op, resolved, WriteKind.INPLACE_ARGUMENT, literal)

    inplace_argument = call.get_argument(inplace_position, "inplace")
    return fork_on_inplace(state, inplace_argument, apply_with_inplace)


def fork_on_inplace(
    state: InterpreterState,
    inplace: AbstractValue,
    action: Callable[[AbstractValue, EvaluationSite | None], AbstractValue],
) -> AbstractValue:
    """Call `action` with each possible value of `inplace`, and the site of its `True` literal."""

    def fork_option(option: AbstractValue) -> AbstractValue:
        condition, literal = evaluate_truth(state, option), getattr(option, "literal", None)
        if_true, if_false = partial(action, TRUE, literal), partial(action, FALSE, None)
        return state.fork_branches([(condition.yes, if_true), (condition.no, if_false)])

    return state.fork_options(inplace, fork_option)


def _apply_resolved_op(
    state: InterpreterState,
    op: ops.OpSpec,
    call: CallArguments,
    write_kind: WriteKind,
    literal: EvaluationSite | None,
) -> AbstractValue:
    operands: Operands = {**dict(enumerate(call.args)), **call.kwargs}  # type: ignore[dict-item]
    kinds = {key: describe_argument(state, value) for key, value in operands.items()}
    first = call.get_argument(0)
    if op.takes_list and kinds.get(0) is not ops.Arg.TENSORS and not is_known_tensor(state, first):
        kinds[0] = ops.Arg.TENSORS if get_tensors(state, first) else kinds.get(0)
    ambiguous_keys = [
        key
        for key, kind in kinds.items()
        if kind is ops.Arg.TENSOR and key != 0 and not _is_data_operand(state, operands[key])
    ]
    for name in _OPTION_NAMES if ambiguous_keys else ():
        for key in (name, op.get_position(name)):
            if key is not None and key in ambiguous_keys:
                ambiguous_keys.remove(key)
                kinds[key] = ops.Arg.NUMBER
    effects = _resolve_effects(op, kinds)
    _mark_tensor_operands(state, op, call, operands, effects)
    effects_with_numbers = effects
    if ambiguous_keys and effects.shape is ops.Shape.BROADCAST:
        as_numbers = dict.fromkeys(ambiguous_keys, ops.Arg.NUMBER)
        effects_with_numbers = _resolve_effects(op, kinds | as_numbers)
    name = op.name.rpartition(".")[2]
    application = OpApplication(state, call.site, name, effects, operands, effects_with_numbers)
    application.has_known_tensor |= not _is_method(op)
    application.has_dtype_argument = (
        call.get_argument(op.get_position("dtype"), "dtype") is not NONE
    )
    if effects.writes in (0, "input", "tensor", "self"):
        return application.write_target(write_kind, literal, variant=op.out_of_place)
    application.renormalize_weight(None)
    if state.policy.inserted_copies:
        _record_side_effects(state, op, application)
    return application.create_result(call)


def _is_method(op: ops.OpSpec) -> bool:
    return ".Tensor." in op.name


def _mark_tensor_operands(
    state: InterpreterState,
    op: ops.OpSpec,
    call: CallArguments,
    operands: Operands,
    effects: ops.OpEffects,
) -> None:
    """Mark the unknown operands as tensors where `op` accepts nothing else."""
    first = call.get_argument(0)
    if op.takes_list:
        for item in getattr(first, "items", ()):
            mark_as_tensor(state, item)
    elif not _is_method(op) or (effects.shape is ops.Shape.OTHER and is_known_tensor(state, first)):
        for key in effects.saves:
            if key in operands and (key == 0 or effects.shape is not ops.Shape.BROADCAST):
                mark_as_tensor(state, operands[key])
    if ".masked_" in op.name and is_known_tensor(state, first):
        mark_as_tensor(state, call.get_argument(1, "mask"))


def _record_side_effects(
    state: InterpreterState, op: ops.OpSpec, application: OpApplication
) -> None:
    """Normalization updates its running statistics, so it must not receive a copy of them."""
    keys: set[ops.Key | None] = {application.effects.writes}
    for name in ("running_mean", "running_var"):
        keys |= {name, op.get_position(name)}
    for key, tensors in application.operand_tensors.items():
        for guard, tensor in tensors if key in keys else ():
            record_possible_copy_write(state, application.site, tensor, guard)


def _is_data_operand(state: InterpreterState, value: AbstractValue) -> bool:
    """Return whether `value` is a tensor or a layer output, and so not an option such as `dim`."""
    outputs = (Origin.LAYER_OUTPUT, Origin.SUPPLIED_OUTPUT)
    return is_known_tensor(state, value) or any(
        t.storage.origin in outputs and t.autograd.node for _, t in get_tensors(state, value)
    )


def _resolve_effects(op: ops.OpSpec, kinds: dict[ops.Key, object]) -> ops.OpEffects:
    return op.get_effects(
        tuple(kind for key, kind in kinds.items() if isinstance(key, int)),
        tuple((key, kind) for key, kind in kinds.items() if isinstance(key, str)),
    )


def _apply_with_out(state: InterpreterState, op: ops.OpSpec, call: CallArguments) -> AbstractValue:
    kwargs = dict(call.kwargs)
    target = kwargs.pop("out")
    result = apply_op(state, op, CallArguments(call.site, call.args, kwargs))
    tensors = get_tensors(state, target)
    if all(
        t.storage.origin is Origin.ARGUMENT and not t.storage.is_known_tensor for _, t in tensors
    ):
        return result  # a forwarded `out` parameter, which is usually None
    if not isinstance(target, SequenceValue):
        mark_as_tensor(state, target)
        return record_out_write(state, call.site, op.name.rpartition(".")[2], target, result)
    return state.create_sequence(
        record_write(state, call.site, WriteKind.OTHER, "out=", t) for t in target.items
    )
