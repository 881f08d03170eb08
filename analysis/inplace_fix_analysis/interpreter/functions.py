"""Functions defined in the project: definition, argument binding and inlined calls."""

import ast
import re
from collections.abc import Callable, Iterator
from functools import partial
from weakref import WeakKeyDictionary

from inplace_fix_analysis.ast_utils import (
    FunctionNode,
    get_base_names,
    get_called_name,
    iterate_local_nodes,
)
from inplace_fix_analysis.domain.escape_analysis import IN_CONTAINER, mark_escaped, mark_if_captured
from inplace_fix_analysis.domain.frames import CallArguments, EvaluationSite, Frame
from inplace_fix_analysis.domain.path_conditions import UNCERTAIN
from inplace_fix_analysis.domain.reachability import get_tensors
from inplace_fix_analysis.domain.state import InterpreterState, PassStopped, PathTerminated
from inplace_fix_analysis.domain.storage import BOOL, LONG, AbstractDType, Origin
from inplace_fix_analysis.domain.values import (
    NONE,
    AbstractValue,
    Class,
    ContextManagerValue,
    Function,
    GeneratorValue,
    Scalar,
    get_constant,
)
from inplace_fix_analysis.interpreter import (
    calls,
    classes,
    decorators,
    deferred_calls,
    error_handlers,
    expressions,
    inlining_policy,
    statements,
    unknown_values,
)
from inplace_fix_analysis.interpreter.value_predicates import may_be_absent
from inplace_fix_analysis.project import file_index
from inplace_fix_analysis.project.entry_points import EntryPoint

REDEFINES_CODE = "the program replaces globals, defaults or classes by reflection"
_ENVIRONMENT_PREDICATE = re.compile(r"is_\w*(available|enabled|tracing|compiling)$")
_is_generator_cache: WeakKeyDictionary[ast.AST, bool] = WeakKeyDictionary()


def define_function(
    state: InterpreterState, node: FunctionNode | ast.Lambda, owner: Class | None = None
) -> Function:
    closure = state.frame.parent if owner and state.frame.parent else state.frame
    function = Function(node, closure, owner)
    # The defaults of methods and of imported functions are evaluated on demand.
    if closure.function or (state.undo_log.epoch and not owner):
        for default in filter(None, node.args.defaults + node.args.kw_defaults):
            function.defaults[default] = expressions.evaluate_expression(state, default)
        mark_escaped(state, function.defaults.values(), "it is the default of a parameter")
        for decorator in getattr(node, "decorator_list", ()) if state.policy.is_precise else ():
            if isinstance(decorator, ast.Call) and get_called_name(decorator) != "wraps":
                expressions.evaluate_unmodeled(state, decorator)
    if closure.function and not owner and not closure.module.is_installed:
        state.nested_functions.append(function)
    if isinstance(node, ast.Lambda):
        function.statement = closure.statement if closure.function else None
    else:
        for decorator in reversed(node.decorator_list):
            decorators.apply_decorator(state, function, decorator)
    return function


def get_function_text(function: Function) -> str:
    return function.closure.module.source.get_node_lines(function.node)


def _is_generator(function: Function) -> bool:
    node = function.node
    if node not in _is_generator_cache:
        _is_generator_cache[node] = "yield" in get_function_text(function) and any(
            isinstance(part, (ast.Yield, ast.YieldFrom)) for part in iterate_local_nodes(node)
        )
    return _is_generator_cache[node]


def call_function(
    state: InterpreterState, function: Function, call: CallArguments
) -> AbstractValue:
    module, name = function.closure.module, getattr(function.node, "name", "")
    state.trace.calling_statements.add(state.frame.statement)
    if (
        not call.get_values()
        and _ENVIRONMENT_PREDICATE.match(name)
        and not _returns_constant(function)
    ):
        return state.stable_values.setdefault(function.node, Scalar())
    if module.reads_frames and "f_locals" in file_index.get_code_facts(function.node).attributes:
        state.trace.global_blocker = "a function reads the variables of its callers"
    if state.policy.is_precise and file_index.get_code_facts(function.node).redefines_code:
        state.trace.global_blocker = REDEFINES_CODE
    if state.policy.stops_at_backward and state.policy.training_entries:
        if get_entry_point(function) in state.policy.training_entries:
            state.trace.needs_all_calls = True  # a call's own budget may end before its backward
            raise PassStopped
    if inlining_policy.should_skip_call(state, function, call):
        if (
            state.policy.is_prepass
            and name == "__init__"
            and getattr(call.get_argument(0), "is_module", False)
        ):
            raise PassStopped  # the function uses the module's attributes, and may write to them
        state.trace.has_skipped_constructor |= state.constructor_depth > 0
        state.trace.unresolved_names.add(name)
        state.trace.skipped_names.add(name)
        is_truncated = not state.policy.is_prepass and inlining_policy.is_past_limit(state)
        if is_truncated and inlining_policy.has_tensors(state, call):
            state.trace.truncated_entries.update(_iterate_active_entry_points(call.site))
        return unknown_values.call_unknown(state, call)
    if call.site.statement and not function.decorators.isdisjoint(decorators.OPAQUE):
        return unknown_values.call_unknown(state, call)
    if (
        call.site.statement
        and function.owner
        and _is_abstract(function, call)
        and not state.constructor_depth
    ):
        output = unknown_values.call_unknown(state, call, name)
        output.storage.origin = Origin.SUPPLIED_OUTPUT  # by a subclass
        return output
    if function.closure.function:
        state.called_functions.add(function)
    elif name:
        entry = get_entry_point(function)
        if deferred_calls.can_defer_call(state, function, entry, call):
            return deferred_calls.defer_call(state, entry, call)
        if entry.top_name in state.policy.target_names:
            state.trace.inlined_targets.add(entry.top_name)
        if not (
            state.path & UNCERTAIN and file_index.get_code_facts(function.node).has_training_call
        ):
            state.record_reached(entry)  # a possible caller does not decide a training loop
    is_wrapped = decorators.has_unmodeled_wrapper(function) and call.site.statement
    if is_wrapped:
        mark_escaped(state, call.get_values(), decorators.WRAPPER_MAY_KEEP)
    if wrapper := function.wrapper:
        with state.modes.override(autocast_scope=object()):
            return _run_in_contexts(state, function, lambda: calls.call_value(state, wrapper, call))
    frame = Frame(module, state.create_scope(), function.closure, function, call.site)
    frame.arguments, frame.started_at = call.get_values(), state.advance_clock()
    frame.depth = state.frame.depth + 1
    _bind_arguments(state, frame, function, call)
    for parameter, value in frame.scope.items() if state.policy.is_precise else ():
        mark_if_captured(state, frame, str(parameter), value)
    if _is_generator(function):
        run = partial(_run_generator, state, frame, function)
        is_context_manager = "contextmanager" in function.decorators
        return ContextManagerValue(run) if is_context_manager else GeneratorValue(run)
    path, defers_calls = state.path, state.defers_calls
    state.defers_calls = defers_calls and deferred_calls.defers_nested_calls(state, name, call)
    may_cast = is_wrapped or "custom_fwd" in function.decorators
    is_guarded = decorators.DISCARDS_ERRORS in function.decorators
    with (
        inlining_policy.limit_call_budget(state, function, name, call),
        error_handlers.track_discarded_errors(state, is_guarded),
    ):
        autocast_scope = state.modes.autocast_scope
        if may_cast or function.contexts:
            state.modes.autocast_scope = frame
        try:
            result = _run_body(state, frame, function)
        except PathTerminated:  # an abstract method, or an error that only the abstraction causes
            if state.budget.cost > state.budget.abandon_at and name:
                state.trace.truncated_entries.add(get_entry_point(function))
                state.trace.has_skipped_constructor |= state.constructor_depth > 0
            state.path = path
            return unknown_values.call_unknown(state, call)
        finally:
            state.defers_calls, state.modes.autocast_scope = defers_calls, autocast_scope
    state.path = path
    if is_wrapped:
        mark_escaped(state, [result], decorators.WRAPPER_MAY_KEEP)
    for _, tensor in get_tensors(state, result) if may_cast and state.policy.is_precise else ():
        if tensor.dtype not in (BOOL, LONG):
            tensor.dtype = AbstractDType(tensor.dtype.name, tensor.dtype.is_cast, True)
    return result


def _is_abstract(function: Function, call: CallArguments) -> bool:
    """In an ABC, the body of an `abstractmethod` runs only if a subclass calls it by `super`."""
    match function.node.body:
        case [ast.Raise()] | [ast.Expr(ast.Constant()), ast.Raise()]:
            return True
        case [ast.Pass() | ast.Expr(ast.Constant())] | [ast.Expr(ast.Constant()), ast.Pass()]:
            return "abstractmethod" in function.decorators
    match call.site.node if "abstractmethod" in function.decorators else None:
        case ast.Call(ast.Attribute(ast.Name("self"))):
            ancestors = function.owner.ancestors if function.owner else ()
            return any("ABC" in get_base_names(cls.node) for cls in ancestors)
    return False


def _returns_constant(function: Function) -> bool:
    match function.node.body:
        case [ast.Return(ast.Constant())] | [ast.Expr(), ast.Return(ast.Constant())]:
            return True
    return False


def get_entry_point(function: Function) -> EntryPoint:
    owner = f"{function.owner.node.name}." if function.owner else ""
    return EntryPoint(function.closure.module.path, owner + getattr(function.node, "name", ""))


def _iterate_active_entry_points(call: EvaluationSite) -> Iterator[EntryPoint]:
    for site in call.iterate_call_stack():
        if site.frame.function:
            yield get_entry_point(site.frame.function)
        if site.module and site.module.cls:
            yield from classes.get_class_entry_points(site.module.cls)


def _run_in_contexts(
    state: InterpreterState, function: Function, body: Callable[[], AbstractValue], index: int = 0
) -> AbstractValue:
    if index == len(function.contexts):
        return body()
    results: list[AbstractValue] = []
    function.contexts[index].run(
        lambda _: results.append(_run_in_contexts(state, function, body, index + 1))
    )
    return results[0]


def _run_body(state: InterpreterState, frame: Frame, function: Function) -> AbstractValue:
    if not function.contexts:
        return _execute_body(state, frame, function)
    return _run_in_contexts(state, function, lambda: _execute_body(state, frame, function))


def _execute_body(state: InterpreterState, frame: Frame, function: Function) -> AbstractValue:
    caller, state.frame = state.frame, frame
    scripted = state.modes.scripted
    state.modes.scripted = scripted or "script" in function.decorators
    try:
        if isinstance(function.node, ast.Lambda):
            frame.statement = function.statement
            return expressions.evaluate_expression(state, function.node.body)
        frame.region = state.open_region(frame.scope)
        result: AbstractValue | None = NONE
        try:
            for statement in function.node.body:
                if isinstance(statement, ast.Return) and statement.value:
                    frame.statement = statement
                    result = expressions.evaluate_expression(state, statement.value)
                    break
                if state.policy.inlined_lines is not None:
                    state.abandon_call_if_exhausted()
                statements.execute_statement(state, statement)
        except PathTerminated:
            result = None
        return state.close_region(frame.region, result)
    finally:
        state.frame = caller
        if "script" in function.decorators:
            state.modes.scripted = scripted


def _run_generator(
    state: InterpreterState,
    frame: Frame,
    function: Function,
    visit: Callable[[AbstractValue], None],
) -> None:
    consumer, consumer_mode = state.frame, state.modes.grad

    def emit_value(value: AbstractValue) -> None:
        generator_mode, state.frame = state.modes.grad, consumer
        if function.contexts:  # a decorator's mode ends at each `yield`
            state.modes.grad = consumer_mode
        try:
            with state.modes.override(autocast_scope=object()):
                visit(value)
        finally:
            state.frame = frame
            if function.contexts:
                state.modes.grad = generator_mode

    frame.on_yield = emit_value
    with state.modes.override(autocast_scope=frame):
        _run_body(state, frame, function)


def _bind_arguments(
    state: InterpreterState, frame: Frame, function: Function, call: CallArguments
) -> None:
    signature, scope = function.node.args, frame.scope
    positional = signature.posonlyargs + signature.args
    defaults = [None] * (len(positional) - len(signature.defaults)) + signature.defaults
    kwargs = dict(call.kwargs)
    pairs = zip(positional + signature.kwonlyargs, defaults + signature.kw_defaults, strict=True)
    for index, (parameter, default) in enumerate(pairs):
        name = parameter.arg
        if index < min(len(positional), len(call.args)):
            value = call.args[index]
        elif name in kwargs:
            value = _fill_default(state, function, kwargs.pop(name), default)
        elif default is None and call.unknown_args:
            value = unknown_values.get_unknown_part(state, call.unknown_args, call.site, index)
        elif default is None:
            value = state.create_unknown(name=name)
        else:
            value = evaluate_default(state, function, default)
            value = unknown_values.widen_default(state, call, name, value)
        scope[name] = value
        if frame.name == "__init__" and function.owner and _may_revert_to_default(value, default):
            state.trace.reconfigurable_entries.update(
                classes.get_class_entry_points(function.owner)
            )
    if signature.vararg:
        exact = call.exact and not call.unknown_args
        varargs = state.create_sequence(call.args[len(positional) :], exact=exact)
        varargs.rest = call.unknown_args
        if not varargs.exact:
            mark_escaped(state, varargs.items, IN_CONTAINER)
        scope[signature.vararg.arg] = varargs
    if signature.kwarg:
        scope[signature.kwarg.arg] = state.create_mapping(
            kwargs.items(), not call.has_unknown_kwargs
        )


def _may_revert_to_default(value: AbstractValue, default: ast.expr | None) -> bool:
    """Whether `value` is only an example, and turns on an option that `default` turns off."""
    is_example = isinstance(value, Scalar) and not value.exact and not value.is_counter
    if not is_example or not isinstance(default, ast.Constant) or default.value:
        return False
    return bool(get_constant(value)) and not isinstance(get_constant(value), bool)


def _fill_default(
    state: InterpreterState, function: Function, value: AbstractValue, default: ast.expr | None
) -> AbstractValue:
    if default is None or not may_be_absent(value):
        return value
    return state.fill_absent(value, lambda: evaluate_default(state, function, default))


def evaluate_default(
    state: InterpreterState, function: Function, default: ast.expr
) -> AbstractValue:
    if default not in function.defaults:
        function.defaults[default] = state.create_unknown()
        with state.run_at_import_time(function.owner.frame if function.owner else function.closure):
            function.defaults[default] = expressions.evaluate_expression(state, default)
    return function.defaults[default]
