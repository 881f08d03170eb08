"""Which of the gradients that a backward pass accumulates are used before they are zeroed."""

import ast
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from inplace_fix_analysis.checks.unmodeled_uses import find_observed_leaves
from inplace_fix_analysis.domain.events import GradientAction, GradientEvent
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import AutogradMeta, Edge, GradNode
from inplace_fix_analysis.source import Span

_DROPS_GRADIENT = "a gradient that is used later would no longer include this loss"
_MAY_SKIP_CODE = "`inputs=` may skip a hook, a custom backward or an unknown optimizer's parameters"
_MAY_BE_READ = "a callback or unmodeled code may read a gradient that no longer includes this loss"
_MAY_DROP_GRADIENT = "a caller may use a gradient that would no longer include this loss"


class GradientUses(NamedTuple):
    steps: list[GradientEvent]  # the steps that apply some of the gradients, in order
    read: set[AutogradMeta]  # the leaves whose gradient is read before any step
    used: set[AutogradMeta]  # the leaves whose gradient is read or applied
    pending: set[AutogradMeta]  # the leaves whose gradient is neither applied nor zeroed


def find_gradient_uses(
    state: InterpreterState, backward: GradientEvent, leaves: Iterable[AutogradMeta]
) -> GradientUses:
    """Follow the gradients that `backward` adds to `leaves` through the later events."""
    events = state.trace.gradient_events
    index = events.index(backward)
    steps, read, used, pending = uses = GradientUses([], set(), set(), set(leaves))
    # Assume a training loop: the first event follows the last.
    for event in events[index + 1 :] + events[:index]:
        affected = pending & event.leaves
        if event.action is GradientAction.ZERO and _always_runs(event, backward):
            pending -= affected
        elif event.action is GradientAction.STEP and affected:
            used |= affected
            if event.optimizer:
                steps.append(event)
                pending -= affected
        elif event.action is GradientAction.USE:
            read |= affected
            used |= affected
    return uses


def _always_runs(zero_grad: GradientEvent, backward: GradientEvent) -> bool:
    """Whether `zero_grad` is on every path to `backward`, or is nested no deeper than it."""
    if not zero_grad.guard & ~backward.guard:
        return True
    first, second = zero_grad.site.statement, backward.site.statement
    same_function = zero_grad.site.frame.function is backward.site.frame.function
    return bool(same_function and first and second and first.col_offset <= second.col_offset)


def iterate_ancestors(edges: Iterable[Edge]) -> Iterator[GradNode]:
    """The nodes that `edges` lead to on any path, nearest first, even if their graph was freed."""
    visited: set[GradNode] = set()
    pending = list(edges)
    for _, node in pending:
        if node not in visited:
            visited.add(node)
            yield node
            pending += node.edges


def collect_leaves(edges: Iterable[Edge]) -> set[AutogradMeta]:
    return {node.leaf for node in iterate_ancestors(edges) if node.leaf}


def check_inserted_inputs(state: InterpreterState) -> Iterator[tuple[Span, str | None, str | None]]:
    """Yield an inserted `inputs=`, its blocker for known callers, and its blocker for any."""
    for backward in state.trace.backwards if state.policy.inserted_copies else ():
        event = backward.gradient_event
        if event is None or not isinstance(call := event.site.node, ast.Call):
            continue
        spans = (Span.from_node(event.site.span.path, keyword) for keyword in call.keywords)
        for span in state.policy.inserted_copies.intersection(spans):
            omitted = collect_leaves(backward.roots) - event.leaves
            uses = find_gradient_uses(state, event, omitted)
            has_arguments = any(n.assumed_argument for n in iterate_ancestors(backward.roots))
            is_script = all(site.statement is not None for site in event.site.iterate_call_stack())
            is_unknown = not is_script and (uses.pending or has_arguments or not event.leaves)
            if state.trace.needs_whole_backward:
                yield span, None, _MAY_SKIP_CODE
            elif uses.used:
                yield span, _DROPS_GRADIENT, _DROPS_GRADIENT
            elif not omitted.isdisjoint(find_observed_leaves(state)):
                yield span, _MAY_BE_READ, _MAY_BE_READ
            else:
                yield span, None, _MAY_DROP_GRADIENT if is_unknown else None
