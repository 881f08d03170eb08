"""The layers that a list of unknown length may lack.

A loop of unknown length adds two iterations' layers. With fewer, a layer that writes in place
receives an earlier layer's output or the list's input, which may have other readers.
"""

from collections.abc import Iterable, Iterator

from inplace_fix_analysis.domain.join import join_values
from inplace_fix_analysis.domain.path_conditions import UNCERTAIN
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.values import (
    ABSENT,
    AbstractValue,
    GuardedUnion,
    Instance,
    MappingValue,
    SequenceValue,
)


def iterate_layers(item: AbstractValue) -> Iterator[Instance]:
    """The modules that `item` may be, or has as a row such as `(name, layer)`."""
    if isinstance(item, GuardedUnion):
        for _, option in item.options:
            yield from iterate_layers(option)
    elif isinstance(item, SequenceValue):
        for column in item.items[-2:]:
            yield from iterate_layers(column)
    elif isinstance(item, Instance) and item.is_module:
        yield item


def contains_layer(item: AbstractValue) -> bool:
    return any(iterate_layers(item))


def group_layers(items: Iterable[AbstractValue], group: object = None, epoch: int = 0) -> None:
    """Let the layers of `items` be absent together, or each on its own if `group` is None.

    An inner loop's group stays. A layer from before `epoch` may also occur outside the group.
    """
    for item in items:
        for layer in iterate_layers(item):
            is_shared = layer.attributes.epoch < epoch
            layer.optional_group = layer.optional_group or (not is_shared and group) or layer


def group_added_layers(
    state: InterpreterState, items: Iterable[AbstractValue], container_epoch: int
) -> None:
    if state.policy.is_precise and container_epoch < state.optional_loop_epoch:
        group_layers(items, state.optional_loop_epoch, state.optional_loop_epoch)


def separate_layers(state: InterpreterState, items: Iterable[AbstractValue]) -> bool:
    """Let each layer of `items` be absent on its own. Return whether there is one."""
    layers = [layer for item in items if state.policy.is_precise for layer in iterate_layers(item)]
    for layer in layers:
        layer.optional_group = layer
    return bool(layers)


def forget_layer_positions(state: InterpreterState, container: AbstractValue) -> None:
    """After an edit at an unknown position, any layer of `container` may be the first."""
    if isinstance(container, SequenceValue) and container.kind is not tuple:
        container.exact &= not separate_layers(state, container.items)
    elif isinstance(container, MappingValue):
        container.exact &= not separate_layers(state, container.entries.values())


def get_conditional_items(
    state: InterpreterState, sequence: SequenceValue
) -> tuple[AbstractValue, ...]:
    """The items of `sequence`, where each group of layers is absent on an uncertain path."""
    items = sequence.items
    if sequence.exact or not state.policy.is_precise:
        return items
    groups = [
        next(filter(None, (layer.optional_group for layer in iterate_layers(item))), None)
        for item in items
    ]
    if len(set(groups)) < 2:  # the caller accounts for an empty sequence
        return items
    guards = {
        group: state.conditions.create_guard_pair(no=UNCERTAIN)
        for group in dict.fromkeys(filter(None, groups))
    }
    return tuple(
        join_values(zip(guards[group], (item, ABSENT), strict=True)) if group else item
        for item, group in zip(items, groups, strict=True)
    )
