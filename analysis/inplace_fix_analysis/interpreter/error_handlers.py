"""`try` statements, and the other code that may continue after an op has raised."""

import ast
from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

from inplace_fix_analysis.ast_utils import (
    ERROR_HANDLER_NAME,
    discards_torch_errors,
    get_called_name,
    iterate_local_nodes,
)
from inplace_fix_analysis.domain.conditions import create_constant_condition
from inplace_fix_analysis.domain.frames import CallArguments
from inplace_fix_analysis.domain.join import join_values
from inplace_fix_analysis.domain.path_conditions import UNCERTAIN
from inplace_fix_analysis.domain.reachability import get_tensors
from inplace_fix_analysis.domain.state import Branch, InterpreterState
from inplace_fix_analysis.domain.values import AbstractValue, Class, External, Function, Partial
from inplace_fix_analysis.interpreter import calls, classes, names, statements
from inplace_fix_analysis.project.file_index import get_code_facts

type _Variables = Sequence[tuple[Hashable, AbstractValue]]


def track_discarded_errors(
    state: InterpreterState, is_discarding: bool
) -> AbstractContextManager[None]:
    return _discard_errors(state) if is_discarding and state.policy.is_precise else nullcontext()


@contextmanager
def _discard_errors(state: InterpreterState) -> Iterator[None]:
    trace = state.trace
    skipped_before, trace.skipped_names = trace.skipped_names, set()
    try:
        with state.modes.override(discards_errors=True):
            yield
    finally:
        trace.needs_all_calls |= bool(trace.skipped_names)
        trace.skipped_names |= skipped_before


def may_suppress_errors(state: InterpreterState, manager: Class) -> bool:
    """Whether the `__exit__` of `manager` can return a true value."""
    method = classes.find_member(state, manager, "__exit__")
    nodes = iterate_local_nodes(method.node) if isinstance(method, Function) else ()
    results = (node.value for node in nodes if isinstance(node, ast.Return))
    return any(result and getattr(result, "value", True) for result in results)


def execute_try(state: InterpreterState, node: ast.Try) -> None:
    """Run each handler instead of the body or after it, on an UNCERTAIN path."""

    def execute_handler(handler: ast.ExceptHandler, earlier_values: _Variables = ()) -> None:
        for name, value in earlier_values:  # the error may have preceded any assignment
            guards = state.conditions.create_guard_pair()
            values = value, state.frame.scope.get(name, value)
            state.store(state.frame.scope, name, join_values(zip(guards, values, strict=True)))
        if handler.name:
            names.store_name(state, handler.name, state.create_unknown())
        statements.execute_block(state, handler.body)

    def execute_body() -> None:
        handlers = node.handlers if state.policy.is_precise else []
        outer_checkpoint = state.try_checkpoint
        checkpoint = state.undo_log.create_checkpoint() if handlers else None
        state.try_checkpoint = outer_checkpoint or checkpoint
        try:
            with track_discarded_errors(state, discards_torch_errors(node)):
                statements.execute_block(state, node.body)
        finally:
            state.try_checkpoint = outer_checkpoint
        earlier_values = _find_replaced_variables(state, checkpoint[0]) if checkpoint else []
        normal, *failures = state.conditions.create_exclusive_guards(len(handlers) + 1)
        branches: list[Branch] = [(normal, lambda: statements.execute_block(state, node.orelse))]
        for guard, handler in zip(failures, handlers, strict=True):
            branches.append((guard | UNCERTAIN, partial(execute_handler, handler, earlier_values)))
        state.fork_branches(branches)

    condition = create_constant_condition(True)
    if node.handlers and isinstance(
        node.body[-1], (ast.Return, ast.Raise, ast.Break, ast.Continue)
    ):
        condition = state.conditions.create_condition(no=UNCERTAIN)
    try:
        state.fork_branches(
            [
                (condition.yes, execute_body),
                (condition.no, lambda: execute_handler(node.handlers[0])),
            ]
        )
    finally:
        statements.execute_block(state, node.finalbody)


def _find_replaced_variables(state: InterpreterState, log_length: int) -> _Variables:
    """The tensors that the current frame's variables have held since the log had `log_length`."""
    entries = state.undo_log.entries[log_length:]
    variables = ((name, value) for scope, name, value in entries if scope is state.frame.scope)
    return [pair for pair in dict.fromkeys(variables) if get_tensors(state, pair[1])]


def may_discard_errors(state: InterpreterState, decorator: AbstractValue) -> bool:
    """Whether a function with the uninlined `decorator` may return after its body has raised."""
    if isinstance(decorator, External):
        return ERROR_HANDLER_NAME.search(decorator.name) is not None
    if isinstance(decorator, Class) and may_suppress_errors(state, decorator):
        return True
    return (
        isinstance(decorator, Class | Function) and get_code_facts(decorator.node).discards_errors
    )


def run_guarded_callbacks(state: InterpreterState, call: CallArguments) -> None:
    """Run the callback of a call such as `executor.submit(f, x)`, which stores its error."""
    node = call.site.node
    if isinstance(node, ast.Call) and ERROR_HANDLER_NAME.search(get_called_name(node)):
        for index, value in enumerate(call.args):
            if isinstance(value, Function | Partial) or getattr(value, "is_module", False):
                with track_discarded_errors(state, is_discarding=True):
                    calls.call_value(state, value, call.replace_args(call.args[index + 1 :]))
