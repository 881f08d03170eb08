"""Executing statements."""

import ast
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from inplace_fix_analysis.ast_utils import (
    FunctionNode,
    discards_torch_errors,
    get_last_name,
    iterate_blocks,
)
from inplace_fix_analysis.domain.escape_analysis import IN_CONTAINER, escape_value, mark_escaped
from inplace_fix_analysis.domain.frames import CallArguments
from inplace_fix_analysis.domain.path_conditions import ALWAYS, NEVER, UNCERTAIN
from inplace_fix_analysis.domain.reachability import read_reachable
from inplace_fix_analysis.domain.state import InterpreterState, PathTerminated
from inplace_fix_analysis.domain.values import (
    NONE,
    AbstractValue,
    Class,
    ContextManagerValue,
    External,
    Instance,
    MappingValue,
    SequenceValue,
    TensorValue,
)
from inplace_fix_analysis.interpreter import (
    assignment,
    attributes,
    calls,
    classes,
    container_methods,
    error_handlers,
    expressions,
    functions,
    loops,
    names,
    patterns,
)

_AUTOCAST_NAME = re.compile(r"(?i)cast|(?<![a-z])amp|precision|dtype|ctx|context|getattr")
_CONTAINER_TYPES = frozenset({"list", "tuple", "dict", "List", "Tuple", "Sequence", "Mapping"})


def execute_statement(state: InterpreterState, statement: ast.stmt) -> None:
    state.budget.consume_step()
    state.frame.statement = statement
    EXECUTORS.get(type(statement), _execute_unmodeled)(state, statement)


def _execute_unmodeled(state: InterpreterState, statement: ast.stmt) -> None:
    expressions.evaluate_unmodeled(state, statement)
    for body in iterate_blocks(statement):
        execute_conditionally(state, body)


def execute_block(state: InterpreterState, body: list[ast.stmt]) -> None:
    for statement in body:
        execute_statement(state, statement)


def execute_conditionally(state: InterpreterState, body: list[ast.stmt]) -> None:
    condition = state.conditions.create_condition()
    execute_body = partial(execute_block, state, body)
    state.fork_branches([(condition.yes, execute_body), (condition.no, lambda: None)])


def _execute_if(state: InterpreterState, node: ast.If) -> None:
    condition = expressions.evaluate_condition(state, node.test)
    if _only_raises(node.body) and not node.orelse and not state.try_checkpoint:
        if condition.no is not None or not state.policy.is_precise:
            state.path |= (condition.no or 0) & ~UNCERTAIN
            return
    if condition is ALWAYS or condition is NEVER:
        execute_block(state, node.body if condition is ALWAYS else node.orelse)
    else:
        body, orelse = (partial(_execute_side, state, node, outcome) for outcome in (True, False))
        state.fork_branches([(condition.yes, body), (condition.no, orelse)])


def _execute_side(state: InterpreterState, node: ast.If, outcome: bool) -> None:
    if name := _find_container_name(node.test, outcome):
        value = state.frame.scope.get(name)
        if isinstance(value, TensorValue) and not value.attributes:
            # The other side may use it as a tensor, which must not count for this one.
            container = state.create_unknown(value.storage.origin, value.autograd.node, name)
            container.storage = replace(
                value.storage,
                is_known_tensor=False,
                escape_reason=IN_CONTAINER,
                saves=None,
                writes=None,
            )
            escape_value(state, value, IN_CONTAINER)
            state.store(state.frame.scope, name, container)
    execute_block(state, node.body if outcome else node.orelse)


def _find_container_name(test: ast.expr, outcome: bool) -> str | None:
    """The variable that is a list, a tuple or a dict if `test` has `outcome`."""
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            return _find_container_name(operand, not outcome)
        case ast.Call(ast.Name("isinstance"), [ast.Name(name), types]) if outcome:
            type_names = map(get_last_name, getattr(types, "elts", [types]))
            return name if _CONTAINER_TYPES.issuperset(type_names) else None
    return None


def _only_raises(body: list[ast.stmt]) -> bool:
    return len(body) == 1 and isinstance(body[0], ast.Raise)


def _execute_return(state: InterpreterState, node: ast.Return) -> None:
    value = expressions.evaluate_expression(state, node.value) if node.value else NONE
    if state.frame.region:
        state.exit_region(state.frame.region, value)


def _execute_jump(state: InterpreterState, node: ast.Break | ast.Continue) -> None:
    if state.frame.loop:
        state.exit_region(state.frame.loop[isinstance(node, ast.Continue)])


def _execute_raise(state: InterpreterState, node: ast.Raise) -> None:
    if state.policy.is_precise:
        expressions.evaluate_unmodeled(state, node)
    if state.try_checkpoint:  # a handler may read everything stored since the `try`
        stored = (value for _, value in state.undo_log.get_changes(*state.try_checkpoint).values())
        read_reachable(state, state.create_sequence(stored), state.create_site(node))
    raise PathTerminated


def _execute_delete(state: InterpreterState, node: ast.Delete) -> None:
    for target in node.targets:
        if isinstance(target, ast.Subscript):
            container = expressions.evaluate_expression(state, target.value)
            container = getattr(container, "content", None) or container
            call = CallArguments(
                state.create_site(target),
                [expressions.evaluate_expression(state, target.slice), NONE],
            )
            if isinstance(container, (MappingValue, SequenceValue)):
                container_methods.call_container_method(state, container, "pop", call)
        elif isinstance(target, ast.Attribute):
            owner = expressions.evaluate_expression(state, target.value)
            if isinstance(owner, Instance):
                state.store(owner.attributes, target.attr, NONE)


def _execute_assert(state: InterpreterState, node: ast.Assert) -> None:
    expressions.evaluate_condition(state, node.test)
    if node.msg and state.policy.is_precise:  # the exception holds it
        mark_escaped(state, [expressions.evaluate_expression(state, node.msg)], IN_CONTAINER)


def _execute_with(state: InterpreterState, node: ast.With | ast.AsyncWith, index: int = 0) -> None:
    if index == len(node.items):
        with error_handlers.track_discarded_errors(state, discards_torch_errors(node)):
            execute_block(state, node.body)
        return
    item = node.items[index]

    def execute_body(target: AbstractValue) -> None:
        if item.optional_vars:
            assignment.assign_target(state, item.optional_vars, target)
        with state.modes.override(autocast_scope=object()):
            _execute_with(state, node, index + 1)

    def enter_manager(manager: AbstractValue) -> None:
        if isinstance(manager, ContextManagerValue):
            manager.run(execute_body)
        elif isinstance(manager, Instance) and manager.cls:
            call = CallArguments(state.create_site(item.context_expr), [])
            enter_method = attributes.load_attribute(state, manager, "__enter__", call.site.node)
            target = calls.call_value(state, enter_method, call)
            with error_handlers.track_discarded_errors(
                state, error_handlers.may_suppress_errors(state, manager.cls)
            ):
                execute_body(target)
            exit_method = attributes.load_attribute(state, manager, "__exit__", call.site.node)
            calls.call_value(state, exit_method, call.replace_args([NONE] * 3))
        else:
            state.modes.mixed_precision |= _may_be_autocast(state, item.context_expr)
            execute_body(state.create_unknown())

    state.fork_options(expressions.evaluate_expression(state, item.context_expr), enter_manager)


def _may_be_autocast(state: InterpreterState, manager: ast.expr) -> bool:
    """For an unknown context manager: whether its name suggests it, or is only a variable's."""
    callee = manager.func if isinstance(manager, ast.Call) else manager
    if isinstance(callee, ast.Name) and not isinstance(
        names.load_name(state, callee.id), External | Class
    ):
        return True
    return _AUTOCAST_NAME.search(ast.unparse(callee)) is not None


def _execute_definition(state: InterpreterState, node: FunctionNode | ast.ClassDef) -> None:
    if isinstance(node, ast.ClassDef):
        names.store_name(state, node.name, classes.define_class(state, node))
    else:
        names.store_name(state, node.name, functions.define_function(state, node))


# A lambda defers the attribute lookup on a module that may still be importing.
EXECUTORS: dict[type, Callable[[InterpreterState, Any], object]] = {
    ast.Pass: lambda state, node: None,
    ast.TypeAlias: _execute_unmodeled,
    ast.Expr: lambda state, node: assignment.execute_expression(state, node),
    ast.Assign: lambda state, node: assignment.execute_assignment(state, node),
    ast.AnnAssign: lambda state, node: assignment.execute_assignment(state, node),
    ast.AugAssign: lambda state, node: assignment.execute_augmented_assignment(state, node),
    ast.For: lambda state, node: loops.execute_for(state, node),
    ast.AsyncFor: lambda state, node: loops.execute_for(state, node),
    ast.While: lambda state, node: loops.execute_while(state, node),
    ast.FunctionDef: _execute_definition,
    ast.AsyncFunctionDef: _execute_definition,
    ast.ClassDef: _execute_definition,
    ast.Import: lambda state, node: names.import_names(state, node),
    ast.ImportFrom: lambda state, node: names.import_names(state, node),
    ast.Global: lambda state, node: names.declare_outer_names(state, node),
    ast.Nonlocal: lambda state, node: names.declare_outer_names(state, node),
    ast.If: _execute_if,
    ast.Return: _execute_return,
    ast.Break: _execute_jump,
    ast.Continue: _execute_jump,
    ast.Raise: _execute_raise,
    ast.Delete: _execute_delete,
    ast.Assert: _execute_assert,
    ast.Try: lambda state, node: error_handlers.execute_try(state, node),
    ast.TryStar: lambda state, node: error_handlers.execute_try(state, node),
    ast.With: _execute_with,
    ast.AsyncWith: _execute_with,
    ast.Match: lambda state, node: patterns.execute_match(state, node),
}
