"""Comprehensions and generator expressions."""

import ast
from collections.abc import Iterator
from functools import partial

from inplace_fix_analysis.domain.frames import Frame
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.values import AbstractValue, MappingValue, SequenceValue
from inplace_fix_analysis.interpreter import assignment, expressions, iteration, sequences
from inplace_fix_analysis.interpreter.list_ownership import begin_ownership

Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp


def evaluate_comprehension(state: InterpreterState, node: Comprehension) -> AbstractValue:
    outer = state.frame
    is_temporary = state.policy.is_precise and expressions.is_temporary_display(state, node)
    result: SequenceValue | MappingValue
    if isinstance(node, ast.DictComp):
        result = state.create_mapping([])
    else:
        result = state.create_sequence([], list if isinstance(node, ast.ListComp) else Iterator)
        begin_ownership(state, node, result)

    def run_clause(index: int) -> None:
        if index == len(node.generators):
            _add_element(state, node, result, is_temporary)
            return
        clause = node.generators[index]

        def visit_item(item: AbstractValue) -> None:
            assignment.assign_target(state, clause.target, item)
            apply_filters(clause.ifs, index)

        source = expressions.evaluate_expression(state, clause.iter)
        result.ordered &= getattr(source, "ordered", True)
        iteration.iterate_items(state, source, state.create_site(clause.iter), visit_item)

    def apply_filters(filters: list[ast.expr], index: int) -> None:
        if not filters:
            run_clause(index + 1)
            return
        condition = expressions.evaluate_condition(state, filters[0])
        apply_rest = partial(apply_filters, filters[1:], index)
        state.fork_branches([(condition.yes, apply_rest), (condition.no, lambda: None)])

    state.frame = Frame(
        outer.module,
        state.create_scope(),
        outer,
        outer.function,
        outer.call,
        statement=outer.statement,
        arguments=outer.arguments,
        started_at=outer.started_at,
        depth=outer.depth,
        is_comprehension=True,
    )
    try:
        run_clause(0)
    finally:
        state.frame = outer
    return result


def _add_element(
    state: InterpreterState,
    node: Comprehension,
    result: SequenceValue | MappingValue,
    is_temporary: bool,
) -> None:
    if isinstance(node, ast.DictComp) and isinstance(result, MappingValue):
        # `{**item for item in items}` has its operand in `key`.
        key, value = (None, node.key) if node.value is None else (node.key, node.value)
        expressions.add_dict_item(state, node, result, key, value, is_temporary)
    elif not isinstance(node, ast.DictComp) and isinstance(result, SequenceValue):
        display = ast.copy_location(ast.Tuple([node.elt]), node)  # `elt` may be starred
        element = expressions.evaluate_display(state, display)
        sequences.extend_sequence(
            state, result, list(element.items), is_temporary, not isinstance(node.elt, ast.Starred)
        )
        result.exact &= element.exact


def evaluate_generator(state: InterpreterState, node: ast.GeneratorExp) -> AbstractValue:
    with iteration.track_lazy_reads(state, node):
        return evaluate_comprehension(state, node)
