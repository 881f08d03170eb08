"""Iteration over abstract values, and unpacking."""

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import zip_longest

from inplace_fix_analysis.domain import model_hooks
from inplace_fix_analysis.domain.autograd_modes import RecordedReads
from inplace_fix_analysis.domain.escape_analysis import NOT_MODELED, escape_value, mark_escaped
from inplace_fix_analysis.domain.frames import CallArguments, EvaluationSite
from inplace_fix_analysis.domain.join import TOO_MANY_PATHS, join_values
from inplace_fix_analysis.domain.path_conditions import UNCERTAIN
from inplace_fix_analysis.domain.state import InterpreterState, PathTerminated
from inplace_fix_analysis.domain.values import (
    ABSENT,
    AbstractValue,
    GeneratorValue,
    GuardedUnion,
    Instance,
    MappingValue,
    Scalar,
    SequenceValue,
    SizeValue,
    TensorValue,
)
from inplace_fix_analysis.interpreter import calls, classes, unknown_values
from inplace_fix_analysis.interpreter.item_selection import select_any_item
from inplace_fix_analysis.interpreter.optional_layers import (
    contains_layer,
    get_conditional_items,
    group_added_layers,
    separate_layers,
)
from inplace_fix_analysis.interpreter.value_predicates import (
    is_none,
    is_proven_tensor,
    may_be_absent,
)
from inplace_fix_analysis.limits import LIMITS

Visit = Callable[[AbstractValue], None]

READ_LATER = "a lazy iterator may read it later"


@contextmanager
def approximate_loop(state: InterpreterState, is_nonempty: bool = False) -> Iterator[None]:
    """Treat the iterations in the block as any number: counters and collections become inexact."""
    outer_epochs = state.approximated_loop_epoch, state.optional_loop_epoch
    state.approximated_loop_epoch = state.undo_log.start_epoch()
    if not is_nonempty:
        state.optional_loop_epoch = state.approximated_loop_epoch
    try:
        yield
    finally:
        state.approximated_loop_epoch, state.optional_loop_epoch = outer_epochs


def iterate_items(
    state: InterpreterState, source: AbstractValue, site: EvaluationSite, visit: Visit
) -> bool:
    """Call `visit` on each item of `source`. Return whether those were exactly its items."""
    source = _resolve_iterable(state, source, site)
    if isinstance(source, GeneratorValue):
        is_resumed = _start_iterator(state, source)
        with approximate_loop(state) if is_resumed else nullcontext():
            source.run(visit)
        return not is_resumed
    sequence = convert_to_sequence(state, source, site, count=2)
    items, exact = get_conditional_items(state, sequence), sequence.exact
    limit = max(2, min(LIMITS.max_loop_items, LIMITS.max_total_iterations // state.iteration_count))
    if state.iteration_count >= LIMITS.max_nested_iterations:
        limit = 1
    # Omitting layers would connect two layers that are not adjacent.
    if len(items) > limit and not contains_layer(items[1]):
        mark_escaped(state, items[limit - 1 : -1], NOT_MODELED)
        items, exact = (*items[: limit - 1], items[-1]), False
    outer_count = state.iteration_count
    state.iteration_count *= min(len(items), LIMITS.max_loop_weight) or 1
    try:
        if exact:
            _visit_all(state, items, visit)
        else:
            with approximate_loop(state, sequence.is_nonempty):
                _visit_all(state, items, visit)
    finally:
        state.iteration_count = outer_count
    return exact


def _start_iterator(state: InterpreterState, iterator: SequenceValue | GeneratorValue) -> bool:
    """Return whether an earlier iteration may have taken some of its items, or all."""
    was_started, iterator.is_started = iterator.is_started, state.policy.is_precise
    return was_started


def _create_remainder(state: InterpreterState, items: SequenceValue) -> SequenceValue:
    separate_layers(state, items.items)
    return state.create_sequence(items.items, list, exact=False, ordered=False)


def has_first_item(value: AbstractValue) -> bool:
    """Whether a loop over `value` provably runs."""
    content = value.content if isinstance(value, Instance) and not value.cls else value
    return isinstance(content, SequenceValue) and content.is_nonempty


def _visit_all(state: InterpreterState, items: tuple[AbstractValue, ...], visit: Visit) -> None:
    for item in items:
        state.abandon_call_if_exhausted()
        visit_if_present(state, item, visit)


def visit_if_present(state: InterpreterState, item: AbstractValue, visit: Visit) -> None:
    if not may_be_absent(item):
        if item is not ABSENT:
            visit(item)
        return
    options = state.get_options(item)
    condition = state.conditions.combine_cases(
        [guard for guard, option in options if option is not ABSENT],
        [guard for guard, option in options if option is ABSENT],
    )
    state.fork_branches(
        [(condition.yes, lambda: visit(state.narrow_union(item))), (condition.no, lambda: None)]
    )


def _resolve_iterable(
    state: InterpreterState, source: AbstractValue, site: EvaluationSite
) -> AbstractValue:
    if isinstance(source, Instance):
        if method := classes.find_method(state, source, "__iter__"):
            source = calls.call_value(state, method, CallArguments(site, []))
    if isinstance(source, Instance):
        next_method = classes.find_method(state, source, "__next__")
        getitem_method = (
            None if source.content else classes.find_method(state, source, "__getitem__")
        )
        if method := next_method or getitem_method:
            arguments: list[AbstractValue] = [] if next_method else [Scalar()]
            return create_repeating_generator(
                state, lambda: calls.call_value(state, method, CallArguments(site, arguments))
            )
        return source.content or source
    return source


def create_repeating_generator(
    state: InterpreterState, create_item: Callable[[], AbstractValue]
) -> GeneratorValue:
    def run_generator(visit: Visit) -> None:
        with approximate_loop(state):
            for _ in range(2):
                visit(create_item())

    return GeneratorValue(run_generator)


def convert_to_sequence(
    state: InterpreterState, source: AbstractValue, site: EvaluationSite, count: int = 2
) -> SequenceValue:
    """Return the items of `source` as a sequence, with `count` items if its length is unknown."""
    source = _resolve_iterable(state, source, site)
    if isinstance(source, SequenceValue):
        if source.kind is Iterator and _start_iterator(state, source):
            return _create_remainder(state, source)
        if source.rest is None or len(source.items) >= count:
            return source
        rest = convert_to_sequence(state, source.rest, site, count - len(source.items))
        return state.create_sequence([*source.items, *rest.items], list, exact=False)
    if isinstance(source, GuardedUnion):
        return _join_sequences(state, source, site, count)
    if isinstance(source, MappingValue):
        return list_entries(state, source, lambda key, _: key)
    if isinstance(source, SizeValue):
        sizes = source.shape.sizes if source.shape.rank is not None else (None,) * count
        items = [
            Scalar(size, True) if isinstance(size, int) else Scalar(is_size=True) for size in sizes
        ]
        return state.create_sequence(items, tuple, source.shape.rank is not None)
    if isinstance(source, GeneratorValue):
        collected = _collect_items(state, source)
        return _create_remainder(state, collected) if _start_iterator(state, source) else collected
    if isinstance(source, TensorValue) and source.storage.is_known_tensor:
        rows = [model_hooks.get_tensor_row(state, site, number, source) for number in range(count)]
        return state.create_sequence(rows, tuple, exact=False)
    if isinstance(source, TensorValue):
        parts = [unknown_values.get_unknown_part(state, source, site, None) for _ in range(count)]
        return state.create_sequence(parts, list, exact=False)
    if isinstance(source, Scalar) and isinstance(source.value, str):
        if 0 < len(source.value) <= LIMITS.max_membership_items:  # such as a layer order, "NDA"
            characters = [Scalar(character, source.exact) for character in source.value]
            return state.create_sequence(characters, list, source.exact)
    create_item = Scalar if isinstance(source, Scalar) else state.create_unknown
    return state.create_sequence([create_item() for _ in range(count)], list, exact=False)


def list_entries(
    state: InterpreterState,
    mapping: MappingValue,
    create_item: Callable[[AbstractValue, AbstractValue], AbstractValue],
) -> SequenceValue:
    items = []
    for key, entry in list(mapping.entries.items()):
        if entry is ABSENT:
            continue
        key_value = key if isinstance(key, AbstractValue) else Scalar(key, True)
        item = create_item(key_value, state.narrow_union(entry))
        items.append(propagate_absence(state, entry, item))
    if not mapping.exact and not items:
        items.append(create_item(Scalar(), state.create_unknown()))
    return state.create_sequence(items, list, mapping.exact, mapping.ordered)


def propagate_absence(
    state: InterpreterState, item: AbstractValue, result: AbstractValue
) -> AbstractValue:
    """Return `result` on the paths where `item` is present, and ABSENT on the others."""
    options = list(state.get_options(item))
    if all(option is not ABSENT for _, option in options):
        return result
    return join_values((guard, ABSENT if option is ABSENT else result) for guard, option in options)


def _join_sequences(
    state: InterpreterState, source: GuardedUnion, site: EvaluationSite, count: int
) -> SequenceValue:
    options = [
        (guard, convert_to_sequence(state, option, site, count))
        for guard, option in state.get_options(source)
        if not is_none(option)
    ]
    if not options:
        return convert_to_sequence(state, state.create_unknown(), site, count)
    columns = zip_longest(*(sequence.items for _, sequence in options), fillvalue=ABSENT)
    guards = [guard for guard, _ in options]
    items = [join_values(zip(guards, column, strict=True)) for column in columns]
    return state.create_sequence(items, list, all(sequence.exact for _, sequence in options))


def _collect_items(state: InterpreterState, generator: GeneratorValue) -> SequenceValue:
    items: list[AbstractValue] = []
    base_path, loop_epoch, exact = state.path, state.approximated_loop_epoch, True
    start_epoch = state.optional_loop_epoch

    def collect_item(item: AbstractValue) -> None:
        nonlocal exact
        is_unconditional = state.approximated_loop_epoch == loop_epoch and state.path == base_path
        exact = exact and is_unconditional
        group_added_layers(state, [item], start_epoch)
        items.append(item)

    try:
        generator.run(collect_item)
    except PathTerminated:
        state.path = base_path
    return state.create_sequence(items, list, exact)


@contextmanager
def track_lazy_reads(state: InterpreterState, node: ast.AST) -> Iterator[None]:
    """Mark the tensors that the lazy iterator `node` reads as escaped, if it outlives `node`.

    The pass consumes every iterator immediately, even if the program does so later.
    """
    statement, outer_reads = state.frame.statement, state.modes.recorded_reads
    is_retained = node is getattr(statement, "iter", None) or (
        node is getattr(statement, "value", None)
        and not isinstance(getattr(statement, "targets", [None])[0], (ast.Tuple, ast.List))
    )
    reads: RecordedReads = []
    started_at = state.advance_clock()
    state.modes.recorded_reads = reads if is_retained and outer_reads is None else outer_reads
    try:
        yield
    finally:
        state.modes.recorded_reads = outer_reads
    for tensor, _, _ in reads:
        if tensor.storage.created_at < started_at:
            escape_value(state, tensor, READ_LATER)


def unpack_items(
    state: InterpreterState,
    source: AbstractValue,
    site: EvaluationSite,
    count: int,
    star_index: int | None,
) -> list[AbstractValue]:
    """Return one value for each of `count` targets. The one at `star_index` is starred."""
    if isinstance(source, GuardedUnion):
        # If some options are sequences, the tensor options are unlikely to reach the unpacking.
        options = state.get_options(source)
        has_sequence = any(isinstance(option, SequenceValue) for _, option in options)
        rows = []
        for guard, option in options:
            if _can_unpack(option, count, star_index):
                caveat = UNCERTAIN if has_sequence and is_proven_tensor(option) else 0
                rows.append((guard | caveat, unpack_items(state, option, site, count, star_index)))
        if rows:
            return [join_values((guard, row[i]) for guard, row in rows) for i in range(count)]
        source = state.create_unknown()
    if isinstance(source, TensorValue) and not source.storage.is_known_tensor:
        return [unknown_values.get_unknown_part(state, source, site, i) for i in range(count)]
    sequence = convert_to_sequence(state, source, site, count)
    items = [state.narrow_union(item) for item in sequence.items if item is not ABSENT]
    is_exact = sequence.exact and not any(map(may_be_absent, sequence.items))
    if not is_exact and not _are_distinct_split_outputs(items):
        mark_escaped(state, items, TOO_MANY_PATHS)  # a target may get another item, or a repeat
    if not sequence.ordered:
        items = [select_any_item(state, items) for _ in items]
    while len(items) < count - (star_index is not None):
        items.append(_create_extra_item(state, items))
    if star_index is None:
        return items[:count]
    end = len(items) - (count - star_index - 1)
    starred = state.create_sequence(items[star_index:end], list, sequence.exact)
    return [*items[:star_index], starred, *items[end:]]


def _are_distinct_split_outputs(items: list[AbstractValue]) -> bool:
    outputs = [getattr(item, "split_output", None) for item in items]
    return all(outputs) and len(set(outputs)) == len(outputs)


def _can_unpack(option: AbstractValue, count: int, star_index: int | None) -> bool:
    if isinstance(option, SequenceValue) and option.exact and star_index is None:
        return len(option.items) >= count
    return not is_none(option)


def _create_extra_item(state: InterpreterState, items: list[AbstractValue]) -> AbstractValue:
    """Create an item like the last of `items`, for a sequence that is longer than its model."""
    if not items:
        return state.create_unknown()
    last = items[-1]
    if isinstance(last, TensorValue) and last.view_site:
        item = last.create_view(None)
        item.split_output = last.split_output and (last.split_output[0], len(items))
        return item
    if isinstance(last, TensorValue):
        item = state.create_unknown(node=last.autograd.node)
        item.storage.is_known_tensor = last.storage.is_known_tensor
        return item
    return last
