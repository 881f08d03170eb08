"""`for` and `while`. A long loop runs twice, so that writes meet the previous iteration's saves."""

import ast
from collections.abc import Callable
from functools import partial
from itertools import product

from inplace_fix_analysis.domain.frames import ControlRegion
from inplace_fix_analysis.domain.join import join_values
from inplace_fix_analysis.domain.path_conditions import UNCERTAIN, is_contradictory
from inplace_fix_analysis.domain.state import InterpreterState, PathTerminated
from inplace_fix_analysis.domain.values import NONE, AbstractValue, GuardedUnion, TensorValue
from inplace_fix_analysis.interpreter import assignment, expressions, iteration, statements


def execute_for(state: InterpreterState, node: ast.For | ast.AsyncFor) -> None:
    source = expressions.evaluate_expression(state, node.iter)
    site = state.create_site(node.iter, (node.iter, source))

    def run_iterations(loop: ControlRegion) -> None:
        def visit_item(item: AbstractValue) -> None:
            state.frame.statement = node
            assignment.assign_target(state, node.target, item)
            _execute_iteration(state, loop, node.body)

        old_variables = dict(state.frame.scope)
        is_nonempty = iteration.has_first_item(source)
        exact = iteration.iterate_items(state, source, site, visit_item)
        if not (exact or is_nonempty) and state.policy.is_precise:
            _join_zero_iterations(state, old_variables)

    def run_or_skip(loop: ControlRegion) -> None:
        entered, skipped = state.conditions.create_guard_pair(no=UNCERTAIN)
        state.fork_branches([(entered, lambda: run_iterations(loop)), (skipped, lambda: None)])

    # What follows a body that always exits is reached only with an empty iterable.
    always_exits = isinstance(node.body[-1], ast.Break | ast.Return | ast.Raise)
    may_skip = always_exits and state.policy.is_precise
    _execute_loop(state, node, run_or_skip if may_skip else run_iterations)


def _join_zero_iterations(
    state: InterpreterState, old_variables: dict[object, AbstractValue]
) -> None:
    """Add the tensors in `old_variables` as UNCERTAIN options, for a loop that does not run."""
    scope = state.frame.scope
    entered, skipped = state.conditions.create_guard_pair(no=UNCERTAIN)
    for name, old in old_variables.items():
        new = scope.get(name, old)
        if new is old or not (
            _has_tensor_option(old) and isinstance(new, TensorValue | GuardedUnion)
        ):
            continue
        if _may_change_storage(state, old, new):
            state.store(scope, name, join_values([(entered, new), (skipped, old)]))


def _may_change_storage(state: InterpreterState, old: AbstractValue, new: AbstractValue) -> bool:
    """False if the variable has the same memory on each path, as after `total += x`."""
    pairs = product(state.get_options(old), state.get_options(new))
    return any(
        getattr(before, "storage", before) is not getattr(after, "storage", after)
        for (old_guard, before), (new_guard, after) in pairs
        if not is_contradictory(old_guard | new_guard)
    )


def _has_tensor_option(value: AbstractValue) -> bool:
    options = value.options if isinstance(value, GuardedUnion) else [(0, value)]
    return any(isinstance(option, TensorValue) for _, option in options)


def execute_while(state: InterpreterState, node: ast.While) -> None:
    def run_iterations(loop: ControlRegion) -> None:
        with iteration.approximate_loop(state):
            for _ in range(2):
                state.abandon_call_if_exhausted()
                state.frame.statement = node
                condition = expressions.evaluate_condition(state, node.test)
                exit_loop = partial(state.exit_region, loop)
                state.fork_branches([(condition.yes, lambda: None), (condition.no, exit_loop)])
                _execute_iteration(state, loop, node.body)
            expressions.evaluate_condition(state, node.test)

    _execute_loop(state, node, run_iterations)


def _execute_loop(
    state: InterpreterState,
    node: ast.For | ast.AsyncFor | ast.While,
    run_iterations: Callable[[ControlRegion], None],
) -> None:
    loop = state.open_region()
    result: AbstractValue | None = NONE
    try:
        run_iterations(loop)
        statements.execute_block(state, node.orelse)
    except PathTerminated:
        result = None
    state.close_region(loop, result)


def _execute_iteration(state: InterpreterState, loop: ControlRegion, body: list[ast.stmt]) -> None:
    frame, region = state.frame, state.open_region()
    outer_loop, frame.loop = frame.loop, (loop, region)
    result: AbstractValue | None = NONE
    try:
        statements.execute_block(state, body)
    except PathTerminated:
        result = None
    finally:
        frame.loop = outer_loop
    state.close_region(region, result)
