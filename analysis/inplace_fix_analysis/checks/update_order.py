"""Whether the update that contains a backward can run before the updates that break it.

An update is a run of statements that only call `zero_grad`, `backward`, gradient clipping and
`step`, directly or through a helper function.
"""

import ast
from collections.abc import Iterator
from itertools import takewhile

from inplace_fix_analysis.ast_utils import (
    FunctionNode,
    find_enclosing_statements,
    get_called_name,
    is_metadata_access,
    is_side_effect_free,
)
from inplace_fix_analysis.checks.gradient_uses import find_gradient_uses
from inplace_fix_analysis.checks.unmodeled_uses import find_observed_leaves
from inplace_fix_analysis.domain.events import GradientAction, GradientEvent
from inplace_fix_analysis.domain.frames import Frame
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import AutogradMeta, GradNode
from inplace_fix_analysis.domain.values import TensorValue
from inplace_fix_analysis.source import Span
from inplace_fix_analysis.write_facts import UpdateMove

_REFERENCE_NODES = (ast.Name, ast.Attribute, ast.Subscript, ast.Constant, ast.expr_context)

type _Events = list[GradientEvent]


def find_update_move(
    state: InterpreterState, step: GradientEvent, backward: GradientEvent
) -> UpdateMove | None:
    """The move that puts `backward` before `step`, if it suits every execution of that code."""
    step_sites = {site.frame: site for site in step.site.iterate_call_stack()}
    call = next((s for s in backward.site.iterate_call_stack() if s.frame in step_sites), None)
    if call is None or call.statement is None or call.frame.module.is_installed:
        return None
    tree = call.frame.module.source.tree
    enclosing = (find_enclosing_statements(tree, s.span) for s in (step_sites[call.frame], call))
    pairs = zip(*enclosing, strict=False)
    block = next((one for (one, i), (other, j) in pairs if one is other and i < j), None)
    if block is None:
        return None
    moves = {
        _find_move(state, event, site.frame, block)
        for event in state.trace.gradient_events
        if event.site.node is backward.site.node
        for site in event.site.iterate_call_stack()
        if site.node is call.node
    }
    return moves.pop() if len(moves) == 1 else None


def _find_move(
    state: InterpreterState, backward: GradientEvent, frame: Frame, block: list[ast.stmt]
) -> UpdateMove | None:
    indexes = _index_events(state, backward, frame, block)
    if backward not in indexes:
        return None
    steps = [event for event in indexes if event.action is GradientAction.STEP]
    first = indexes[backward]
    last = next((indexes[step] for step in steps if step.time > backward.time), -1)
    while first and _is_zero_grad(block[first - 1]):
        first -= 1
    is_proven = all(step.optimizer and not step.optimizer.cls for step in steps)
    unknown_weights = {weight.autograd for weight in state.trace.unknown_layer_calls}
    is_proven &= all(step.leaves.isdisjoint(unknown_weights) for step in steps)
    checker = _UpdateChecker(list(indexes), is_proven)
    # The `if` of a delayed update moves with it.
    moved = block[first : last + 1]
    match moved:
        case [ast.If(test, body, [])] if is_side_effect_free(test):
            moved = body
    start = first - len(list(takewhile(checker.is_update, reversed(block[:first]))))
    for step in (step for step in steps if start <= indexes[step] < first):
        if not step.leaves.isdisjoint(backward.leaves):
            break
        start = indexes[step] + 1
    if start == first or not moved or not all(map(checker.is_update, moved)):
        return None
    crossed = [event for event, index in indexes.items() if start <= index < first]
    own = [event for event, index in indexes.items() if first <= index <= last]
    if not _are_independent(state, crossed, own, backward):
        return None
    if is_proven and not _preserves_gradients(state, crossed, own, backward):
        return None
    spans = [Span.from_node(frame.module.path, statement) for statement in block]
    return UpdateMove(spans[first], spans[last], spans[start], is_proven)


def _index_events(
    state: InterpreterState, backward: GradientEvent, frame: Frame, block: list[ast.stmt]
) -> dict[GradientEvent, int]:
    """The events of the execution of `block` that runs `backward`, with their statement's index."""
    spans = [Span.from_node(frame.module.path, statement) for statement in block]
    indexes: dict[GradientEvent, int] = {}
    for event in state.trace.gradient_events:
        calls = (site.span for site in event.site.iterate_call_stack() if site.frame is frame)
        matches = (i for call in calls for i, span in enumerate(spans) if span.contains(call))
        index = next(matches, -1)
        if index < next(reversed(indexes.values()), 0):
            if backward in indexes:
                break
            indexes.clear()
        if index >= 0:
            indexes[event] = index
    return indexes


def _is_zero_grad(statement: ast.stmt) -> bool:
    call = statement.value if isinstance(statement, ast.Expr) else None
    return isinstance(call, ast.Call) and get_called_name(call) == "zero_grad"


class _UpdateChecker:
    """Recognizes the statements whose only effects are among `events`."""

    def __init__(self, events: _Events, requires_events: bool) -> None:
        self._requires_events = requires_events  # an unknown optimizer's `zero_grad` has none
        self._event_calls = {event.site.node for event in events}
        self._helpers: dict[ast.AST, set[ast.AST]] = {}
        for site in (site for event in events for site in event.site.iterate_call_stack()):
            if call := site.frame.call:
                self._helpers.setdefault(call.node, set()).add(site.frame.scope_node)

    def is_update(self, statement: ast.stmt, callers: tuple[ast.AST, ...] = ()) -> bool:
        match statement:
            case ast.If(test, body, []) if isinstance(test, ast.Name) or is_metadata_access(test):
                return all(self.is_update(inner, callers) for inner in body)
            case ast.Expr(ast.Constant()):
                return bool(callers)  # a docstring
            case ast.Expr(ast.Call() as call) if all(map(_is_reference, _iterate_operands(call))):
                if helpers := self._helpers.get(call):
                    return all(self._is_update_helper(helper, callers) for helper in helpers)
                if get_called_name(call) == "step" and (call.args or call.keywords):
                    return False  # it has a closure, or belongs to a gradient scaler
                is_assumed = not self._requires_events and _is_zero_grad(statement)
                return is_assumed or call in self._event_calls
        return False

    def _is_update_helper(self, function: ast.AST, callers: tuple[ast.AST, ...]) -> bool:
        if not isinstance(function, FunctionNode) or function.decorator_list or function in callers:
            return False
        return all(self.is_update(statement, (*callers, function)) for statement in function.body)


def _iterate_operands(call: ast.Call) -> Iterator[ast.expr]:
    for operand in (call.func, *call.args, *(keyword.value for keyword in call.keywords)):
        match operand:
            case ast.Call(ast.Attribute(module, "parameters"), [], []):
                yield module
            case _:
                yield operand


def _is_reference(node: ast.expr) -> bool:
    return all(isinstance(part, _REFERENCE_NODES) for part in ast.walk(node))


def _collect_leaves(events: _Events) -> set[AutogradMeta]:
    """The leaves that `events` affect, and those that their calls receive."""
    sites = (site for event in events for site in event.site.iterate_call_stack())
    operands = (value for site in sites for _, value in site.operands or ())
    received = {v.autograd for v in operands if isinstance(v, TensorValue) and v.storage.is_trained}
    return received.union(*(event.leaves for event in events))


def _collect_operations(state: InterpreterState, events: _Events) -> set[GradNode]:
    backwards = (each for each in state.trace.backwards if each.gradient_event in events)
    return {node for backward in backwards for node in backward.reached if node.edges}


def _are_independent(
    state: InterpreterState, crossed: _Events, own: _Events, backward: GradientEvent
) -> bool:
    """Whether `crossed` and `own` share no graph, and no leaf except through `backward`."""
    own_leaves = _collect_leaves([event for event in own if event is not backward])
    if not own_leaves.isdisjoint(_collect_leaves(crossed)):
        return False
    return _collect_operations(state, crossed).isdisjoint(_collect_operations(state, own))


def _preserves_gradients(
    state: InterpreterState, crossed: _Events, own: _Events, backward: GradientEvent
) -> bool:
    """Whether, in either order, what `backward` adds to the leaves of `crossed` is never used."""
    if state.trace.needs_whole_backward:
        return False
    if not find_observed_leaves(state).isdisjoint(_collect_leaves(crossed + own)):
        return False
    if any(0 < (step.read_before_time or 0) <= backward.time for step in crossed):
        return False
    shared = backward.leaves & _collect_leaves(crossed)
    pending = set(shared)
    for event in crossed:
        if event.action is GradientAction.ZERO and not event.guard & ~backward.guard:
            pending -= event.leaves
        elif not pending.isdisjoint(event.leaves):
            return False
    return not pending and not find_gradient_uses(state, backward, shared).used
