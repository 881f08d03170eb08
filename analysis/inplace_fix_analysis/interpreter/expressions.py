"""Evaluating expressions."""

import ast
from collections.abc import Callable
from functools import partial
from typing import Any

from inplace_fix_analysis.ast_utils import is_metadata_access
from inplace_fix_analysis.domain.conditions import evaluate_truth
from inplace_fix_analysis.domain.escape_analysis import (
    NOT_MODELED,
    is_consumed_immediately,
    mark_escaped,
)
from inplace_fix_analysis.domain.frames import EvaluationSite
from inplace_fix_analysis.domain.path_conditions import ALWAYS, BranchCondition
from inplace_fix_analysis.domain.reachability import (
    get_tensors,
    get_true_literals,
    read_reachable,
    record_stale_read,
)
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.values import (
    NO_VALUE,
    NONE,
    AbstractValue,
    MappingValue,
    Scalar,
    SequenceValue,
    SliceValue,
)
from inplace_fix_analysis.interpreter import (
    attributes,
    calls,
    comprehensions,
    functions,
    iteration,
    mappings,
    names,
    operators,
    package_calls,
    subscripts,
)
from inplace_fix_analysis.interpreter.list_ownership import begin_ownership, mark_stored
from inplace_fix_analysis.scopes import find_positional_arguments


def evaluate_expression(state: InterpreterState, node: ast.expr) -> AbstractValue:
    if type(node) is ast.Name:  # half of all nodes
        value = names.load_name(state, node.id)
        if state.trace.tracked_writes and state.policy.is_precise:
            # Every use counts as a read, so the models need not report reads themselves.
            _record_stale_reads(state, node, value)
        return value
    if type(node) is ast.Call:
        return calls.evaluate_call(state, node)
    return EVALUATORS.get(type(node), evaluate_unmodeled)(state, node)


def evaluate_receiver(
    state: InterpreterState, receiver: ast.expr, parent: ast.expr
) -> AbstractValue:
    """Evaluate `receiver`, without recording a read if `parent` only accesses its metadata."""
    if type(receiver) is ast.Name and is_metadata_access(parent):
        value = names.load_name(state, receiver.id)
        if state.trace.reshaping_writes:
            _record_stale_reads(state, receiver, value, state.trace.reshaping_writes)
        return value
    return evaluate_expression(state, receiver)


def _record_stale_reads(
    state: InterpreterState, node: ast.Name, value: AbstractValue, write_mask: int = -1
) -> None:
    """Record a read of each tensor in `value` that does not observe a write in `write_mask`."""
    for guard, tensor in get_tensors(state, value):
        if tensor.storage.unobserved_writes & ~tensor.visible_writes & write_mask:
            record_stale_read(state, tensor, state.create_site(node), guard)


def evaluate_unmodeled(state: InterpreterState, node: ast.AST) -> AbstractValue:
    """Mark all operands of `node` as escaped, since its result may alias any of them."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr):
            mark_escaped(state, [evaluate_expression(state, child)], NOT_MODELED)
        elif not isinstance(child, ast.stmt):
            evaluate_unmodeled(state, child)
    return state.create_unknown()


def _evaluate_constant(state: InterpreterState, node: ast.Constant) -> AbstractValue:
    if node.value is True:
        return Scalar(True, True, literal=EvaluationSite(state.frame, node, state.frame.statement))
    return Scalar(node.value, True)


def _evaluate_attribute(state: InterpreterState, node: ast.Attribute) -> AbstractValue:
    owner = evaluate_receiver(state, node.value, node)
    return attributes.load_attribute(state, owner, node.attr, node)


def _evaluate_subscript(state: InterpreterState, node: ast.Subscript) -> AbstractValue:
    container = evaluate_expression(state, node.value)
    index = evaluate_expression(state, node.slice)
    site = subscripts.create_subscript_site(state, node, node, container, index)
    return subscripts.load_subscript(state, site, container, index)


def _evaluate_slice(state: InterpreterState, node: ast.Slice) -> AbstractValue:
    lower, upper, step = (
        evaluate_expression(state, n) if n else NONE for n in (node.lower, node.upper, node.step)
    )
    return SliceValue((lower, upper, step))


def evaluate_display(
    state: InterpreterState, node: ast.List | ast.Tuple | ast.Set
) -> SequenceValue:
    kind = tuple if isinstance(node, ast.Tuple) else list
    items: list[AbstractValue] = []
    exact, rest = True, None
    for element in node.elts:
        if isinstance(element, ast.Starred):
            iterable = evaluate_expression(state, element.value)
            part = iteration.convert_to_sequence(state, iterable, state.create_site(element))
            items += part.items
            exact, rest = exact and part.exact, rest or part.rest
        else:
            items.append(evaluate_expression(state, element))
    sequence = state.create_sequence(items, kind, exact)
    sequence.rest = rest
    if (
        state.policy.is_precise
        and (kind is list or not exact)
        and not is_temporary_display(state, node)
    ):
        begin_ownership(state, node, sequence)
        mark_stored(state, sequence, items)
    return sequence


def is_temporary_display(state: InterpreterState, display: ast.expr) -> bool:
    """Return whether `display` is a positional argument of a call, or is iterated immediately."""
    statement = state.frame.statement
    is_argument = statement is not None and display in find_positional_arguments(statement)
    return is_argument or is_consumed_immediately(state, display)


def _evaluate_dict(state: InterpreterState, node: ast.Dict) -> AbstractValue:
    # Statements that run only on demand may fill an empty dict. See `registries`.
    is_registry = "regist" in _get_class_name(state)
    may_be_filled = not node.keys and (is_registry or not state.undo_log.epoch)
    mapping = state.create_mapping([], exact=not may_be_filled)
    if state.frame.parent is None or is_registry:
        mapping.defining_frame = state.frame
    for key, value in zip(node.keys, node.values, strict=True):
        add_dict_item(state, node, mapping, key, value)
    return mapping


def _get_class_name(state: InterpreterState) -> str:
    owner = state.frame.function and state.frame.function.owner
    return owner.node.name.lower() if owner else ""


def add_dict_item(
    state: InterpreterState,
    display: ast.Dict | ast.DictComp,
    mapping: MappingValue,
    key: ast.expr | None,
    value: ast.expr,
    is_temporary: bool = False,
) -> None:
    """Evaluate `key: value`, or `**value` if `key` is None, and add it to `mapping`."""
    if key is None:
        source = evaluate_expression(state, value)
        mappings.update_mapping(state, mapping, source, state.create_site(display))
    else:
        key_value, entry = evaluate_expression(state, key), evaluate_expression(state, value)
        mappings.set_entry(state, mapping, key_value, entry, is_temporary)


def _evaluate_conditional(state: InterpreterState, node: ast.IfExp) -> AbstractValue:
    condition = evaluate_condition(state, node.test)
    body, orelse = (partial(evaluate_expression, state, part) for part in (node.body, node.orelse))
    return state.fork_branches([(condition.yes, body), (condition.no, orelse)])


def _evaluate_boolean_operator(
    state: InterpreterState, node: ast.BoolOp, start: int = 0
) -> AbstractValue:
    value = evaluate_expression(state, node.values[start])
    if start == len(node.values) - 1:
        return value
    state.trace.tested_literals += get_true_literals(state, value)
    is_symbolic, is_and = _is_symbolic_boolean(value), isinstance(node.op, ast.And)
    condition = evaluate_truth(state, value)
    short_circuits, continues = (condition.no, condition.yes) if is_and else condition
    rest: list[AbstractValue] = []

    def evaluate_rest() -> AbstractValue:
        rest.append(_evaluate_boolean_operator(state, node, start + 1))
        return rest[0]

    result = state.fork_branches(
        [(short_circuits, lambda: state.narrow_union(value)), (continues, evaluate_rest)]
    )
    if is_symbolic and rest and _is_symbolic_boolean(rest[0]):
        # A join of two booleans would lose their conditions.
        combine = state.conditions.combine_and if is_and else state.conditions.combine_or
        return state.create_boolean(combine(condition, evaluate_truth(state, rest[0])))
    return result


def _is_symbolic_boolean(value: AbstractValue) -> bool:
    return isinstance(value, Scalar) and value.condition is not None and value.value is NO_VALUE


def _evaluate_f_string(state: InterpreterState, node: ast.JoinedStr) -> AbstractValue:
    text, exact, is_complete = "", True, True
    for part in node.values:
        value = evaluate_expression(state, part)
        if isinstance(value, Scalar) and value.value is not NO_VALUE:
            text += str(value.value)
            exact = exact and value.exact and not getattr(part, "format_spec", None)
        else:
            read_reachable(state, value, state.create_site(node))
            is_complete = False
    return Scalar(text, exact) if is_complete else Scalar()


def _evaluate_formatted_value(state: InterpreterState, node: ast.FormattedValue) -> AbstractValue:
    if node.format_spec:
        evaluate_expression(state, node.format_spec)
    return evaluate_expression(state, node.value)


def _evaluate_named_expression(state: InterpreterState, node: ast.NamedExpr) -> AbstractValue:
    value, inner_frame = evaluate_expression(state, node.value), state.frame
    while state.frame.is_comprehension and state.frame.parent:  # it binds in the enclosing scope
        state.frame = state.frame.parent
    names.store_name(state, node.target.id, value)
    state.frame = inner_frame
    return value


def _evaluate_yield(state: InterpreterState, node: ast.Yield | ast.YieldFrom) -> AbstractValue:
    value = evaluate_expression(state, node.value) if node.value else NONE
    mark_escaped(state, [value], "a generator yields it and may still use it")
    emit = state.frame.on_yield
    if emit and isinstance(node, ast.YieldFrom):
        iteration.iterate_items(state, value, state.create_site(node), emit)
    elif emit:
        emit(value)
    return state.create_unknown()


def _evaluate_operand(state: InterpreterState, node: ast.Await | ast.Starred) -> AbstractValue:
    return evaluate_expression(state, node.value)


# A lambda defers the attribute lookup on a module that may still be importing.
EVALUATORS: dict[type, Callable[[InterpreterState, Any], AbstractValue]] = {
    ast.Name: evaluate_expression,
    ast.Call: evaluate_expression,
    ast.FormattedValue: _evaluate_formatted_value,
    ast.TemplateStr: evaluate_unmodeled,
    ast.Interpolation: evaluate_unmodeled,
    ast.Constant: _evaluate_constant,
    ast.Attribute: _evaluate_attribute,
    ast.Subscript: _evaluate_subscript,
    ast.Slice: _evaluate_slice,
    ast.BinOp: lambda state, node: operators.evaluate_binary(state, node),
    ast.UnaryOp: lambda state, node: operators.evaluate_unary(state, node),
    ast.Compare: lambda state, node: operators.evaluate_comparison(state, node),
    ast.Lambda: lambda state, node: functions.define_function(state, node),
    ast.BoolOp: _evaluate_boolean_operator,
    ast.IfExp: _evaluate_conditional,
    ast.List: evaluate_display,
    ast.Tuple: evaluate_display,
    ast.Set: evaluate_display,
    ast.Dict: _evaluate_dict,
    ast.JoinedStr: _evaluate_f_string,
    ast.ListComp: lambda state, node: comprehensions.evaluate_comprehension(state, node),
    ast.SetComp: lambda state, node: comprehensions.evaluate_comprehension(state, node),
    ast.DictComp: lambda state, node: comprehensions.evaluate_comprehension(state, node),
    ast.GeneratorExp: lambda state, node: comprehensions.evaluate_generator(state, node),
    ast.NamedExpr: _evaluate_named_expression,
    ast.Yield: _evaluate_yield,
    ast.YieldFrom: _evaluate_yield,
    ast.Await: _evaluate_operand,
    ast.Starred: _evaluate_operand,
}


def evaluate_condition(state: InterpreterState, node: ast.expr) -> BranchCondition:
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return evaluate_condition(state, node.operand).negate()
    if not isinstance(node, ast.BoolOp):
        value = evaluate_expression(state, node)
        state.trace.tested_literals += get_true_literals(state, value)
        condition = evaluate_truth(state, value)
        if state.frame.module.is_installed:
            package_calls.record_condition(state, condition)
        return condition
    is_and, base_path = isinstance(node.op, ast.And), state.path
    conjunction = ALWAYS
    for operand in node.values:
        if conjunction.yes is None:
            break
        state.path = base_path | conjunction.yes
        condition = evaluate_condition(state, operand)
        condition = condition if is_and else condition.negate()
        conjunction = state.conditions.combine_and(conjunction, condition)
    state.path = base_path
    return conjunction if is_and else conjunction.negate()
