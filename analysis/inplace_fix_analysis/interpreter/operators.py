"""Arithmetic and comparison operators, on numbers, containers and tensors."""

import ast
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from inplace_fix_analysis.domain import model_hooks
from inplace_fix_analysis.domain.conditions import compare_values, get_value_key
from inplace_fix_analysis.domain.escape_analysis import (
    IN_CONTAINER,
    NOT_MODELED,
    has_user_code,
    mark_escaped,
)
from inplace_fix_analysis.domain.frames import CallArguments, EvaluationSite
from inplace_fix_analysis.domain.join import join_values
from inplace_fix_analysis.domain.path_conditions import ALWAYS, UNCERTAIN, BranchCondition
from inplace_fix_analysis.domain.reachability import (
    get_tensors,
    get_true_literals,
    read_reachable,
    record_flag_reads,
    record_read,
)
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import BOOL, Origin
from inplace_fix_analysis.domain.tensor_evidence import (
    create_unknown_result,
    is_known_tensor,
    is_tensor_operand,
)
from inplace_fix_analysis.domain.values import (
    NO_VALUE,
    AbstractValue,
    GuardedUnion,
    Instance,
    MappingValue,
    Scalar,
    SequenceValue,
    SizeValue,
    TensorValue,
    get_constant,
    get_derived_value,
    get_facts,
)
from inplace_fix_analysis.interpreter import (
    calls,
    classes,
    expressions,
    iteration,
    mappings,
    optional_layers,
    registries,
    sequences,
    unknown_values,
)
from inplace_fix_analysis.interpreter.value_predicates import is_proven_tensor, is_setting
from inplace_fix_analysis.limits import LIMITS
from inplace_fix_analysis.write_facts import WriteKind


class Operator(NamedTuple):
    special: str  # "add" for `__add__`
    method: str  # the name of the tensor method
    compute: Callable[[Any, Any], Any] | None


OPERATORS: dict[type, Operator] = {
    ast.Add: Operator("add", "add", operator.add),
    ast.Sub: Operator("sub", "sub", operator.sub),
    ast.Mult: Operator("mul", "mul", operator.mul),
    ast.Div: Operator("truediv", "div", operator.truediv),
    ast.FloorDiv: Operator("floordiv", "floor_divide", operator.floordiv),
    ast.Mod: Operator("mod", "remainder", operator.mod),
    ast.Pow: Operator("pow", "pow", operator.pow),
    ast.MatMult: Operator("matmul", "matmul", None),
    ast.BitAnd: Operator("and", "bitwise_and", operator.and_),
    ast.BitOr: Operator("or", "bitwise_or", operator.or_),
    ast.BitXor: Operator("xor", "bitwise_xor", operator.xor),
    ast.LShift: Operator("lshift", "bitwise_left_shift", None),
    ast.RShift: Operator("rshift", "bitwise_right_shift", None),
}
_SAVING_OPERATORS = (ast.Mult, ast.Div, ast.Pow, ast.MatMult)
_COMPARISONS = {
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}


def evaluate_binary(state: InterpreterState, node: ast.BinOp) -> AbstractValue:
    left = expressions.evaluate_expression(state, node.left)
    right = expressions.evaluate_expression(state, node.right)
    site = state.create_site(node, (node.left, left), (node.right, right))
    site.result = apply_binary_operator(state, site, type(node.op), left, right)
    return site.result


def apply_binary_operator(
    state: InterpreterState,
    site: EvaluationSite,
    op_type: type,
    left: AbstractValue,
    right: AbstractValue,
) -> AbstractValue:
    spec = OPERATORS[op_type]
    if isinstance(left, Scalar) and isinstance(right, Scalar):
        state.trace.tested_literals += filter(None, (left.literal, right.literal))
        return _fold_constants(op_type, left, right)
    if isinstance(left, GuardedUnion) and not _has_only_types(state, left, (TensorValue, Scalar)):
        return state.fork_kinds(
            left, lambda option: apply_binary_operator(state, site, op_type, option, right)
        )
    for owner, other, prefix in ((left, right, ""), (right, left, "r")):
        if isinstance(owner, Instance):
            if method := classes.find_method(state, owner, f"__{prefix}{spec.special}__"):
                return calls.call_value(state, method, CallArguments(site, [other]))
    if state.policy.is_precise and (has_user_code(left) or has_user_code(right)):
        return unknown_values.call_unknown(state, CallArguments(site, [left, right]))
    if isinstance(left, SizeValue) or isinstance(right, SizeValue):
        return state.create_sequence([Scalar(), Scalar()], exact=False)
    if isinstance(left, SequenceValue) or isinstance(right, SequenceValue):
        return _apply_to_sequences(state, site, op_type, left, right)
    if isinstance(left, MappingValue):
        merged = state.create_mapping(left.entries.items(), left.exact)
        mappings.update_mapping(state, merged, right, site)
        return merged
    if isinstance(left, Scalar) and isinstance(left.value, str):
        read_reachable(state, right, site)
        return Scalar()
    if not (is_tensor_operand(state, left) or is_tensor_operand(state, right)):
        return _apply_to_unknowns(state, site, op_type, left, right)
    result = _apply_to_tensors(state, site, op_type, left, right)
    if state.policy.is_precise and _may_be_number(state, left) and _may_be_number(state, right):
        is_tensor, is_number = state.conditions.create_guard_pair(no=UNCERTAIN)
        return join_values([(is_tensor, result), (is_number, Scalar())])
    return result


def _may_be_number(state: InterpreterState, value: AbstractValue) -> bool:
    options = (option for _, option in state.get_options(value))
    return any(isinstance(o, Scalar) and get_constant(o, 0) is not None for o in options)


def _apply_to_tensors(
    state: InterpreterState,
    site: EvaluationSite,
    op_type: type,
    left: AbstractValue,
    right: AbstractValue,
) -> AbstractValue:
    spec = OPERATORS[op_type]
    name, operands = spec.method, [left, right]
    if not is_tensor_operand(state, left) and not get_tensors(state, left):
        operands.reverse()
        if op_type in (ast.Sub, ast.Div, ast.Pow):
            name = f"__r{spec.special}__"
    return model_hooks.apply_tensor_operator(state, name, CallArguments(site, operands))


def _has_only_types(state: InterpreterState, value: AbstractValue, types: tuple[type, ...]) -> bool:
    return all(isinstance(option, types) for _, option in state.get_options(value))


def _apply_to_unknowns(
    state: InterpreterState,
    site: EvaluationSite,
    op_type: type,
    left: AbstractValue,
    right: AbstractValue,
) -> AbstractValue:
    numbers = [_get_number(state, operand) for operand in (left, right)]
    if numbers[0] and numbers[1]:
        return _fold_constants(op_type, numbers[0], numbers[1])
    for operand in (left, right):
        for _, tensor in read_reachable(state, operand, site):
            tensor.storage.may_be_saved |= op_type in _SAVING_OPERATORS and not any(numbers)
    if isinstance(left, TensorValue) and isinstance(right, Scalar) and not left.storage.writes:
        key = op_type, get_value_key(right)
        return get_derived_value(left, key, lambda: create_unknown_result(state))
    return _create_result_like(state, left)


def _create_result_like(state: InterpreterState, operand: AbstractValue) -> TensorValue:
    """Create an unknown result that is boolean if `operand` is, as for `~mask`."""
    result = create_unknown_result(state)
    if isinstance(operand, TensorValue) and operand.dtype is BOOL:
        result.dtype = BOOL
    return result


def _get_number(state: InterpreterState, value: AbstractValue) -> Scalar | None:
    if isinstance(value, TensorValue):
        return get_facts(value).loop_bound
    if isinstance(value, GuardedUnion) and _has_only_types(state, value, (Scalar,)):
        examples = [get_constant(option) for _, option in state.get_options(value)]
        return Scalar(next((example for example in examples if example is not None), NO_VALUE))
    return value if isinstance(value, Scalar) else None


def _fold_constants(op_type: type, left: Scalar, right: Scalar) -> Scalar:
    exact = left.exact and right.exact
    key = op_type, get_value_key(right)
    if not left.exact and isinstance(cached := get_facts(left).derived_values.get(key), Scalar):
        return cached
    value, compute = NO_VALUE, OPERATORS[op_type].compute
    if (
        compute
        and _is_cheap_to_fold(op_type, left.value, right.value)
        and (exact or op_type is not ast.Mod)
    ):
        try:
            value = compute(left.value, right.value)
        except ArithmeticError, TypeError, ValueError:
            value = NO_VALUE
    result = Scalar(value, exact and value is not NO_VALUE, left.is_counter or right.is_counter)
    if is_setting(left) or is_setting(right):
        get_facts(result).is_setting = True
    result.is_last_iteration = left.is_last_iteration and right.exact
    if not result.exact:
        result.operation = op_type, left, right
    if not left.exact:
        get_facts(left).derived_values[key] = result
    return result


def _is_cheap_to_fold(op_type: type, left: object, right: object) -> bool:
    if isinstance(left, str):
        is_short = len(left) < LIMITS.max_folded_string_length and "*" not in left
        return op_type in (ast.Add, ast.Mod) and is_short
    if not isinstance(left, (int, float)) or not isinstance(right, (int, float)):
        return False
    right_limit = LIMITS.max_folded_exponent if op_type is ast.Pow else LIMITS.max_folded_number
    return abs(left) < LIMITS.max_folded_number and abs(right) < right_limit


def _apply_to_sequences(
    state: InterpreterState,
    site: EvaluationSite,
    op_type: type,
    left: AbstractValue,
    right: AbstractValue,
) -> AbstractValue:
    sequence, other = (left, right) if isinstance(left, SequenceValue) else (right, left)
    assert isinstance(sequence, SequenceValue)
    mark_escaped(state, [sequence], IN_CONTAINER)
    if is_proven_tensor(other):  # an array accepts a list as an operand
        call = CallArguments(site, [other, Scalar()])
        return model_hooks.apply_tensor_operator(state, OPERATORS[op_type].method, call)
    if op_type is ast.Add:
        return sequences.concatenate_sequences(state, site, left, right, sequence.kind)
    if op_type is ast.Mult:
        count = get_constant(other)
        exact = isinstance(other, Scalar) and other.exact and isinstance(count, int)
        exact = exact and count <= LIMITS.max_sequence_repeats
        items = sequence.items * (count if exact else 2)
        if not exact:
            optional_layers.group_layers(items)
        return state.create_sequence(items, sequence.kind, exact and sequence.exact)
    if op_type is ast.Mod:
        read_reachable(state, sequence, site)
        return Scalar()
    return unknown_values.call_unknown(state, CallArguments(site, [left, right]))


def apply_inplace_operator(
    state: InterpreterState,
    site: EvaluationSite,
    op_type: type,
    current: AbstractValue,
    operand: AbstractValue,
) -> AbstractValue:
    def apply_to_target(target: AbstractValue) -> AbstractValue:
        if isinstance(target, (TensorValue, GuardedUnion)) and op_type is not ast.MatMult:
            if not isinstance(operand, SequenceValue) or is_known_tensor(state, target):
                name, call = OPERATORS[op_type].method + "_", CallArguments(site, [target, operand])
                return model_hooks.apply_tensor_operator(state, name, call, WriteKind.OPERATOR)
        state.trace.non_tensor_targets.append((site, target))
        if isinstance(target, Instance):
            method = classes.find_method(state, target, f"__i{OPERATORS[op_type].special}__")
            if method:
                return calls.call_value(state, method, CallArguments(site, [operand]))
        content = target.content if isinstance(target, Instance) else target
        if isinstance(content, SequenceValue) and content.kind is list and op_type is ast.Add:
            added = iteration.convert_to_sequence(state, operand, site)
            sequences.extend_sequence(state, content, list(added.items))
            content.exact &= added.exact
            return target
        if isinstance(content, MappingValue) and op_type is ast.BitOr:
            mappings.update_mapping(state, content, operand, site)
            return target
        return apply_binary_operator(state, site, op_type, target, operand)

    return state.fork_kinds(current, apply_to_target)


def evaluate_unary(state: InterpreterState, node: ast.UnaryOp) -> AbstractValue:
    if isinstance(node.op, ast.Not):
        return state.create_boolean(expressions.evaluate_condition(state, node))
    operand = expressions.evaluate_expression(state, node.operand)
    site = state.create_site(node, (node.operand, operand))
    if has_user_code(operand):
        return unknown_values.call_unknown(state, CallArguments(site, [operand]))
    if isinstance(node.op, ast.UAdd):
        return operand
    if is_tensor_operand(state, operand):
        name = "neg" if isinstance(node.op, ast.USub) else "bitwise_not"
        return model_hooks.apply_tensor_operator(state, name, CallArguments(site, [operand]))
    if isinstance(node.op, ast.USub):
        return apply_binary_operator(state, site, ast.Mult, operand, Scalar(-1, exact=True))
    read_reachable(state, operand, site)
    return _create_result_like(state, operand)


def evaluate_comparison(state: InterpreterState, node: ast.Compare) -> AbstractValue:
    left, condition, compared = expressions.evaluate_receiver(state, node.left, node), ALWAYS, None
    for op, comparator in zip(node.ops, node.comparators, strict=True):
        right, op_type = expressions.evaluate_expression(state, comparator), type(op)
        if has_user_code(left) or has_user_code(right):
            mark_escaped(state, [left, right], NOT_MODELED)
        has_atom = any(
            isinstance(v, Scalar) and isinstance(v.value, str | None) for v in (left, right)
        )
        if op_type not in (ast.Is, ast.IsNot) and not has_atom:  # a flag never equals those
            record_flag_reads(state, left)
            record_flag_reads(state, right)
        if op_type in _COMPARISONS:
            site = state.create_site(node, (node.left, left), (comparator, right))
            operands = [left, right] if is_known_tensor(state, left) else [right, left]
            if is_known_tensor(state, operands[0]):
                call = CallArguments(site, operands)
                return model_hooks.apply_tensor_operator(state, _COMPARISONS[op_type], call)
            if isinstance(node.ops[0], (ast.Eq, ast.NotEq)):
                state.trace.tested_literals += get_true_literals(state, left)
            left, right = (_read_comparand(state, site, value) for value in (left, right))
            if isinstance(left, TensorValue) and left.storage.origin is not Origin.OPTION:
                compared = None if isinstance(get_constant(right), str) else left
        elif op_type in (ast.Is, ast.IsNot) and not isinstance(right, Scalar):
            read_reachable(state, state.create_sequence([left, right]), state.create_site(node))
        elif op_type in (ast.In, ast.NotIn):
            registries.load_tested_entry(state, right, left)
        comparison = compare_values(state, op_type, left, right)
        condition = state.conditions.combine_and(condition, comparison)
        left = right
    if compared:
        return _create_possible_mask(state, condition, compared)
    return state.create_boolean(condition)


def _create_possible_mask(
    state: InterpreterState, condition: BranchCondition, compared: TensorValue
) -> AbstractValue:
    """Create the result of comparing the unknown value `compared`: a bool or a boolean mask."""
    mask = create_unknown_result(state)
    mask.dtype, mask.shape, mask.storage.source = BOOL, compared.shape, compared.storage
    get_facts(mask).conditions["truth", 0] = condition
    return mask


def _read_comparand(
    state: InterpreterState, site: EvaluationSite, value: AbstractValue
) -> AbstractValue:
    for guard, tensor in get_tensors(state, value):
        record_read(state, tensor, site, guard)
    return (_get_number(state, value) if isinstance(value, TensorValue) else None) or value
