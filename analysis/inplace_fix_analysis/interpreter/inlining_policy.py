"""Which calls are inlined, and at what cost. The budget goes to code that operates on tensors."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile

from inplace_fix_analysis.domain.frames import CallArguments
from inplace_fix_analysis.domain.reachability import get_reachable_tensors, get_tensors
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.tensor_evidence import is_tensor_operand
from inplace_fix_analysis.domain.values import Function
from inplace_fix_analysis.interpreter import decorators, deferred_modules
from inplace_fix_analysis.interpreter.optional_layers import contains_layer
from inplace_fix_analysis.interpreter.value_predicates import is_module_instance
from inplace_fix_analysis.limits import LIMITS
from inplace_fix_analysis.project.file_index import get_code_facts
from inplace_fix_analysis.project.naming_heuristics import (
    is_no_grad_name,
    is_utility_class_name,
    is_utility_name,
)


def should_skip_call(state: InterpreterState, function: Function, call: CallArguments) -> bool:
    """Whether to treat `call` as a call of unknown code."""
    if is_past_limit(state) or (state.policy.is_prepass and not function.closure.function):
        return call.site.statement is not None
    return _exceeds_recursion_limit(state, function, call)


def is_past_limit(state: InterpreterState) -> bool:
    return (
        state.frame.depth >= LIMITS.max_call_depth or state.budget.cost > state.budget.inline_until
    )


def has_tensors(state: InterpreterState, call: CallArguments) -> bool:
    return any(
        is_tensor_operand(state, t) for v in call.get_values() for _, t in get_tensors(state, v)
    )


def _exceeds_recursion_limit(
    state: InterpreterState, function: Function, call: CallArguments
) -> bool:
    frames = [site.frame for site in call.site.iterate_call_stack()]
    active = [frame for frame in frames if frame.function and frame.function.node is function.node]
    if not active:
        return False
    if decorators.INLINED_WRAPPER in function.decorators:  # one wrapper around several functions
        depth = sum(frame.function is function for frame in active)
    elif (
        state.policy.is_precise and not function.owner and is_module_instance(call.get_argument(0))
    ):
        # It traverses a model, so it may hook or replace a layer at any depth.
        is_repeated = any((f.arguments or [])[:1] == call.args[:1] for f in active)
        return is_repeated or len(active) >= LIMITS.max_recursion_depth
    else:  # nested modules of one class run the same method, each on its own receiver
        depth = sum(not function.owner or (f.arguments or [])[:1] == call.args[:1] for f in active)
    # A registry constructs a model, whose constructor then calls the registry for its layers.
    inner_frames = takewhile(lambda frame: frame is not active[0], frames)
    is_nested = function.owner or any(frame.name == "__init__" for frame in inner_frames)
    tensors = (t for value in call.get_values() for _, t in get_reachable_tensors(value))
    may_recurse = is_nested or any(is_tensor_operand(state, tensor) for tensor in tensors)
    max_depth = LIMITS.max_recursion_depth_per_receiver if may_recurse else 1
    return len(active) >= LIMITS.max_recursion_depth or depth >= max_depth


@contextmanager
def limit_call_budget(
    state: InterpreterState, function: Function, name: str, call: CallArguments
) -> Iterator[None]:
    budget = state.budget
    outer_limits = budget.inline_until, budget.abandon_at
    max_cost = LIMITS.max_inlining_cost
    is_utility = is_utility_name(name) and _is_peripheral_call(function, call)
    if is_utility or function.closure.module is not state.frame.module:
        max_cost = _get_max_call_cost(state, function, call, is_utility)
        budget.inline_until = min(budget.inline_until, budget.cost + max_cost)
    if not max_cost and (is_utility or _is_utility_method(function, name)):
        budget.abandon_at = budget.cost + LIMITS.max_utility_call_cost
    elif name != "__init__" and call.site.statement:
        budget.abandon_at = max(budget.inline_until, budget.cost) + LIMITS.max_call_overrun
    try:
        yield
    finally:
        budget.inline_until, budget.abandon_at = outer_limits


def _is_peripheral_call(function: Function, call: CallArguments) -> bool:
    """Whether `function` has no write of its own, and cannot return a model to `call`."""
    is_stored = not isinstance(call.site.statement, (ast.Expr, ast.If, ast.While, ast.Assert))
    if is_stored and function.closure.module.uses_torch:
        return False
    return not get_code_facts(function.node).may_cause_fault


def _get_max_call_cost(
    state: InterpreterState, function: Function, call: CallArguments, is_utility: bool
) -> int:
    """For a utility call or a call into another file."""
    name, policy = getattr(function.node, "name", ""), state.policy
    if function.closure.module.is_installed:
        is_setup = isinstance(call.site.statement, ast.Expr) and not function.owner
        return 0 if is_setup and not has_tensors(state, call) else LIMITS.max_package_call_cost
    if (
        name in policy.target_names
        or has_tensors(state, call)
        or (policy.is_precise and deferred_modules.passes_inplace_argument(call))
    ):
        return LIMITS.max_inlining_cost
    if policy.inlined_lines is None or not call.site.statement:  # it may build or train the model
        return LIMITS.max_utility_call_cost if is_utility else LIMITS.max_inlining_cost
    has_no_effect = isinstance(call.site.statement, ast.Expr) and name != "__init__"
    if has_no_effect and policy.is_precise and state.constructor_depth:
        # In `layers.append(create_layer())`, the result is used.
        has_no_effect = getattr(call.site.statement, "value", None) is call.site.node
    arguments = call.get_values()[1:] if function.owner else call.get_values()
    if has_no_effect and any(map(contains_layer, arguments)):
        has_no_effect = is_no_grad_name(name)  # otherwise it may hook, freeze or replace a layer
    if has_no_effect or is_utility or _is_utility_method(function, name):
        return 0
    return LIMITS.max_factory_call_cost


def _is_utility_method(function: Function, name: str) -> bool:
    owner = function.owner
    return owner is not None and name != "__init__" and is_utility_class_name(owner.node.name)
