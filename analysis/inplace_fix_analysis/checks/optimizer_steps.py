"""Facts for fixing a parameter update between a forward pass and its backward."""

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from inplace_fix_analysis.checks.backward_inputs import (
    OwnInputsFinder,
    find_inputs_for_later_step,
    iterate_variables,
)
from inplace_fix_analysis.checks.gradient_uses import (
    GradientUses,
    collect_leaves,
    find_gradient_uses,
)
from inplace_fix_analysis.checks.update_order import find_update_move
from inplace_fix_analysis.domain.events import (
    BackwardEvent,
    GradientAction,
    GradientEvent,
    SaveEvent,
    WriteEvent,
)
from inplace_fix_analysis.domain.path_conditions import Guard
from inplace_fix_analysis.domain.reachability import get_reachable_tensors, get_tensors
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import GradNode, Origin, Storage
from inplace_fix_analysis.domain.values import NONE, AbstractValue, Partial, Scalar, SequenceValue
from inplace_fix_analysis.source import Span
from inplace_fix_analysis.write_facts import LoopCarriedTensor, StepFacts


class OverwrittenSave(NamedTuple):
    """Under `guard`, `write` changes the tensor of `save` before `backward` uses it."""

    write: WriteEvent
    save: SaveEvent
    backward: BackwardEvent
    guard: Guard


class _GraphPartition(NamedTuple):
    """The graph of a backward, divided at an update."""

    input_nodes: set[GradNode]  # what the part after the update reads
    old_nodes: set[GradNode]  # the operations before the update
    old_inputs: set[GradNode]  # the operations before the update among `input_nodes`


class StepFactsCollector:
    """A step overwrites hundreds of saves, so what they have in common is computed once."""

    def __init__(self, state: InterpreterState) -> None:
        self._state = state
        self._own_inputs = OwnInputsFinder(state)
        self._shared: dict[object, tuple[StepFacts, _GraphPartition]] = {}
        self._find_uses = cache(partial(_find_all_gradient_uses, state))
        self._list_owners = cache(_list_owners)

    def collect_facts(self, overwrite: OverwrittenSave) -> StepFacts | None:
        write, save, backward, _ = overwrite
        step, event = write.step, backward.gradient_event
        if not (step or write.tensor.storage.is_trained) or not backward.site or not event:
            return None
        is_stale = any(
            _repeats_backward(other, backward, save.node) for other in self._state.trace.backwards
        ) and not (step and self._trains_other_parameters(overwrite, event))
        key = step or write, write.site, backward, is_stale
        if key not in self._shared:
            partition = _partition_graph(backward, write.time)
            facts = StepFacts(write.site.span, backward.site.span, is_stale=is_stale)
            self._shared[key] = (
                _add_graph_facts(self._state, facts, step, event, partition),
                partition,
            )
        facts, partition = self._shared[key]
        own_inputs = self._own_inputs.find_expression(save, event) if step else None
        return replace(
            facts,
            own_inputs=((backward.site.span, own_inputs),),
            has_fresh_graph=write.tensor.autograd.node in partition.input_nodes,
            parameter_owners=tuple(self._list_owners(event).get(write.tensor.storage, ())),
            reentrant_checkpoints=tuple(dict.fromkeys(_find_reentrant_checkpoints(overwrite))),
        )

    def _trains_other_parameters(self, overwrite: OverwrittenSave, event: GradientEvent) -> bool:
        """Whether the backward trains only parameters that no step has updated since the save."""
        uses = self._find_uses(overwrite.backward, event)
        return bool(uses.steps) and all(
            uses.used.isdisjoint(other.leaves)
            for other in self._state.trace.gradient_events
            if other.action is GradientAction.STEP
            and overwrite.save.node.time < other.time < event.time
        )


def _find_all_gradient_uses(
    state: InterpreterState, backward: BackwardEvent, event: GradientEvent
) -> GradientUses:
    return find_gradient_uses(state, event, collect_leaves(backward.roots))


def _list_owners(backward: GradientEvent) -> dict[Storage, list[str]]:
    """For each storage, the expressions that contain it at `backward`."""
    owners: dict[Storage, list[str]] = {}
    for name, value in iterate_variables(backward.variables):
        for storage in {tensor.storage for _, tensor in get_reachable_tensors(value, modules=True)}:
            owners.setdefault(storage, []).append(name)
    return owners


def _partition_graph(backward: BackwardEvent, time: int) -> _GraphPartition:
    new_nodes = (node for node in backward.reached if node.time > time)
    input_nodes = {parent for node in new_nodes for _, parent in node.edges}
    input_nodes.update(node for _, node in backward.roots)
    old_nodes = {node for node in backward.reached if node.time < time and node.edges}
    old_inputs = {node for node in input_nodes if node.time < time and node.edges}
    return _GraphPartition(input_nodes, old_nodes, old_inputs)


def _add_graph_facts(
    state: InterpreterState,
    facts: StepFacts,
    step: GradientEvent | None,
    backward: GradientEvent,
    partition: _GraphPartition,
) -> StepFacts:
    """Add the facts that depend on neither the parameter nor its save."""
    _, old_nodes, old_inputs = partition
    carried = tuple(
        LoopCarriedTensor(name, _format_detached(name, value), call.span)
        for call, name, value in (step.retained_graphs if step else ())
        if call.statement and not call.frame.module.is_installed
        if _contains_node(state, value, old_inputs)
    )
    variables = backward.variables.items()
    movable = None if facts.is_stale else step
    return replace(
        facts,
        inputs=find_inputs_for_later_step(state, movable, backward) if movable else None,
        update_move=find_update_move(state, movable, backward) if movable else None,
        loop_carried=carried,
        stale_names=tuple(name for name, v in variables if _contains_node(state, v, old_nodes)),
        buffer_writes=tuple(dict.fromkeys(_find_buffer_writes(state, old_nodes))),
    )


def _format_detached(code: str, value: AbstractValue) -> str:
    if not isinstance(value, SequenceValue):
        return f"{code}.detach()"
    item = value.items[0] if value.items else NONE
    name = "part" if isinstance(item, SequenceValue) else "t"
    items = f"{_format_detached(name, item)} for {name} in {code}"
    return f"[{items}]" if value.kind is list else f"tuple({items})"


def _find_buffer_writes(state: InterpreterState, old_nodes: set[GradNode]) -> Iterator[Span]:
    """The writes through which a buffer carries some of `old_nodes` across the step."""
    old_edges = {tuple(node.edges) for node in old_nodes}
    for write in state.trace.writes:
        storage = write.tensor.storage
        if storage.origin is Origin.STATE and not storage.is_parameter and write.operands:
            if write.is_differentiable and write.result_edges in old_edges:
                yield write.site.find_project_site().span


def _find_reentrant_checkpoints(overwrite: OverwrittenSave) -> Iterator[Span]:
    """If a hook of the backward updates the parameter: what makes its checkpoints reentrant.

    That is the value of `use_reentrant`, or the `checkpoint` call if it uses the default.
    """
    write, _, backward, _ = overwrite
    if not any(site is backward.site for site in write.site.iterate_call_stack()):
        return
    for save in (*write.overwritten, *(write.tensor.storage.saves or ())):
        site = save.checkpoint
        if site is None or site.frame.module.is_installed or not isinstance(site.node, ast.Call):
            continue
        callee = site.operands[0][1] if site.operands else None
        bound = (callee.kwargs or {}).get("use_reentrant") if isinstance(callee, Partial) else None
        yield bound.literal.span if isinstance(bound, Scalar) and bound.literal else site.span


def _contains_node(state: InterpreterState, value: AbstractValue, nodes: set[GradNode]) -> bool:
    return any(tensor.autograd.node in nodes for _, tensor in get_tensors(state, value))


def _repeats_backward(earlier: BackwardEvent, later: BackwardEvent, save_node: GradNode) -> bool:
    """Whether `later` repeats the line or the loss of `earlier` on the graph of `save_node`."""
    if not save_node.time < earlier.time < later.time or not earlier.site or not later.site:
        return False
    earlier_stack = [site.node for site in earlier.site.iterate_call_stack()]
    same_line = earlier_stack == [site.node for site in later.site.iterate_call_stack()]
    # One line may also iterate over several losses that were all computed beforehand.
    new_loss = any(node.time > earlier.time for _, node in later.roots)
    same_loss = {node for _, node in earlier.roots} == {node for _, node in later.roots}
    return same_loss or (same_line and (new_loss or save_node in earlier.reached))
