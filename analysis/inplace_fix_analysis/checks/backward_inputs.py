"""The source text of an `inputs=` argument that limits a backward pass to some parameters."""

import ast
from collections.abc import Iterator
from functools import cache, partial

from inplace_fix_analysis.ast_utils import is_side_effect_free
from inplace_fix_analysis.checks.gradient_uses import find_gradient_uses, iterate_ancestors
from inplace_fix_analysis.checks.unmodeled_uses import find_observed_leaves
from inplace_fix_analysis.domain.conditions import evaluate_truth
from inplace_fix_analysis.domain.events import GradientAction, GradientEvent, SaveEvent
from inplace_fix_analysis.domain.reachability import get_tensors
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import AutogradMeta
from inplace_fix_analysis.domain.values import AbstractValue, Instance, SequenceValue, TensorValue
from inplace_fix_analysis.models.pytorch.module_tree import list_parameters
from inplace_fix_analysis.models.pytorch.optimizers import list_optimized_parameters


def find_inputs_for_later_step(
    state: InterpreterState, step: GradientEvent, backward: GradientEvent
) -> str | None:
    """The `inputs=` expression for `backward` if `step` can move below it, else None."""
    events = state.trace.gradient_events
    start, end = events.index(step), events.index(backward)
    if step.optimizer is None or step.site.frame is not backward.site.frame:
        return None
    is_read_in_between = step.read_before_time and step.read_before_time <= backward.time
    if is_read_in_between or state.trace.needs_whole_backward:
        return None
    if any(not event.leaves.isdisjoint(step.leaves) for event in events[start + 1 : end]):
        return None
    uses = find_gradient_uses(state, backward, backward.leaves)
    leaves = _collect_optimized_leaves(state, uses.steps)
    reads = (event for event in events if event.action is GradientAction.USE)
    read_leaves = {leaf for event in reads for leaf in event.leaves}
    omitted_leaves = backward.leaves - leaves - step.leaves
    if (leaves | uses.read) & step.leaves or omitted_leaves & uses.pending & read_leaves:
        return None
    if not find_observed_leaves(state).isdisjoint(omitted_leaves | step.leaves):
        return None
    return next(_format_parameters(state, backward, uses.steps), None)


class OwnInputsFinder:
    """Finds the `inputs=` for the parameters that a backward trains, if they avoid a save."""

    def __init__(self, state: InterpreterState) -> None:
        self._state = state
        self._collect_trained_leaves = cache(partial(_collect_trained_leaves, state))
        self._format_common_inputs = cache(partial(_format_common_inputs, state))

    def find_expression(self, save: SaveEvent, backward: GradientEvent) -> str | None:
        if self._state.trace.needs_whole_backward:
            return None
        # If other steps apply gradients of this loss too, only an unsafe fix can omit them.
        for step_count in (None, 1):
            leaves = self._collect_trained_leaves(backward, step_count)
            if not any(node.leaf in leaves for node in iterate_ancestors(save.node.edges)):
                return self._format_common_inputs(backward, step_count)
        return None


def _collect_trained_leaves(
    state: InterpreterState, backward: GradientEvent, step_count: int | None
) -> set[AutogradMeta]:
    steps = find_gradient_uses(state, backward, backward.leaves).steps
    return _collect_optimized_leaves(state, steps[:step_count])


def _format_common_inputs(
    state: InterpreterState, backward: GradientEvent, step_count: int | None
) -> str | None:
    """The expression must hold for every execution of that call, as in a loop over agents."""

    def list_expressions(event: GradientEvent) -> list[str]:
        steps = find_gradient_uses(state, event, event.leaves).steps
        return list(_format_parameters(state, event, steps[:step_count]))

    expressions = list_expressions(backward)
    for event in state.trace.gradient_events:
        if event.action is GradientAction.BACKWARD and event.site.node is backward.site.node:
            valid = list_expressions(event)
            expressions = [expression for expression in expressions if expression in valid]
    return next(iter(expressions), None)


def iterate_variables(variables: dict[str, AbstractValue]) -> Iterator[tuple[str, AbstractValue]]:
    """Each of `variables`, then the attributes of those that are instances."""
    yield from variables.items()
    for name, value in variables.items():
        if isinstance(value, Instance):
            for key, attribute in value.attributes.items():
                if isinstance(key, str) and key.isidentifier():
                    yield f"{name}.{key}", attribute


def _collect_optimized_leaves(
    state: InterpreterState, steps: list[GradientEvent]
) -> set[AutogradMeta]:
    optimizers = {step.optimizer for step in steps if step.optimizer}
    return {t.autograd for each in optimizers for t in list_optimized_parameters(state, each)}


def _format_parameters(
    state: InterpreterState, backward: GradientEvent, steps: list[GradientEvent]
) -> Iterator[str]:
    """The expressions that evaluate at `backward` to the parameters of `steps`, best first."""
    leaves = _collect_optimized_leaves(state, steps)
    if not leaves:
        return
    # `inputs=` raises on a frozen parameter.
    has_frozen = any(
        h.requires_grad is not None and evaluate_truth(state, h.requires_grad[0]).no is not None
        for h in leaves
    )
    for name, value in iterate_variables(backward.variables):
        if isinstance(value, SequenceValue) and value.kind is list:
            is_flat = all(isinstance(item, TensorValue) for item in value.items)
            if is_flat and {tensor.autograd for _, tensor in get_tensors(state, value)} == leaves:
                yield f"[p for p in {name} if p.requires_grad]" if has_frozen else name
        elif isinstance(value, Instance) and value.is_module:
            if {tensor.autograd for tensor in list_parameters(state, value)} == leaves:
                call = f"{name}.parameters()"
                yield f"[p for p in {call} if p.requires_grad]" if has_frozen else f"list({call})"
    names = [_format_optimizer(backward, step) for step in steps]
    if all(names):
        groups = " + ".join(f"{name}.param_groups" for name in dict.fromkeys(names))
        yield f'[p for group in {groups} for p in group["params"] if p.requires_grad]'


def _format_optimizer(backward: GradientEvent, step: GradientEvent) -> str | None:
    """An expression that evaluates at `backward` to the optimizer of `step`."""
    for node, value in step.site.operands or () if step.site.frame is backward.site.frame else ():
        names = [child.id for child in ast.walk(node) if isinstance(child, ast.Name)]
        is_unchanged = all(backward.variables.get(n) is step.variables.get(n) for n in names)
        if value is step.optimizer and is_unchanged and is_side_effect_free(node):
            return ast.unparse(node)
    variables = iterate_variables(backward.variables)
    return next((name for name, value in variables if value is step.optimizer), None)
