"""Built-in and standard-library functions that create, combine and reduce iterables."""

import ast
from collections.abc import Iterator
from functools import partial
from itertools import chain

from inplace_fix_analysis.domain.escape_analysis import is_consumed_immediately
from inplace_fix_analysis.domain.frames import CallArguments
from inplace_fix_analysis.domain.join import join_values
from inplace_fix_analysis.domain.model_registry import Model, Retention, register_model
from inplace_fix_analysis.domain.path_conditions import UNCERTAIN
from inplace_fix_analysis.domain.reachability import record_read
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import Origin
from inplace_fix_analysis.domain.values import (
    ABSENT,
    NO_VALUE,
    AbstractValue,
    GeneratorValue,
    GuardedUnion,
    Instance,
    MappingValue,
    Scalar,
    SequenceValue,
    SizeValue,
    TensorValue,
    get_constant,
    get_facts,
)
from inplace_fix_analysis.interpreter.calls import call_value
from inplace_fix_analysis.interpreter.iteration import (
    Visit,
    convert_to_sequence,
    has_first_item,
    iterate_items,
    propagate_absence,
    track_lazy_reads,
)
from inplace_fix_analysis.interpreter.optional_layers import contains_layer, separate_layers
from inplace_fix_analysis.interpreter.sequences import extend_sequence, get_sequence_item, set_items
from inplace_fix_analysis.interpreter.value_predicates import is_none, is_setting, may_be_absent
from inplace_fix_analysis.limits import LIMITS
from inplace_fix_analysis.models.pytorch.shapes import get_exact_size


def _get_range_bound(state: InterpreterState, value: AbstractValue, example: int) -> Scalar:
    """Return `value` as a bound of `range`. If it is unknown, later comparisons use `example`."""
    value = next((v for _, v in state.get_options(value) if get_constant(v, 0) is not None), value)
    if isinstance(value, TensorValue):
        record_read(state, value, None)
        facts = get_facts(value)
        facts.loop_bound = facts.loop_bound or Scalar(example, is_counter=True)
        return facts.loop_bound
    if isinstance(value, Scalar) and value.value is NO_VALUE:
        value.value, value.is_counter = example, True
    return value if isinstance(value, Scalar) and isinstance(value.value, int) else Scalar(example)


@register_model("range", "tqdm.trange", retention=Retention.NONE)
def _call_range(state: InterpreterState, call: CallArguments) -> AbstractValue:
    start = _get_range_bound(state, call.args[0], 0) if len(call.args) > 1 else Scalar(0, True)
    step = _get_range_bound(state, call.args[2], 1) if len(call.args) > 2 else Scalar(1, True)
    stride = step.value or 1
    stop_argument = call.get_argument(1 if len(call.args) > 1 else 0)
    stop = _get_range_bound(state, stop_argument, start.value + 2 * stride)
    has_union = any(isinstance(arg, GuardedUnion) for arg in call.args)
    exact = start.exact and stop.exact and step.exact and not has_union
    numbers = range(start.value, stop.value, stride)
    if exact and not numbers[LIMITS.max_unrolled_range :]:
        return state.create_sequence([Scalar(n, True, is_counter=True) for n in numbers], list)
    last = numbers[-1] if numbers[1:] else start.value + stride
    endpoints = [
        Scalar(start.value, start.exact, is_counter=True),
        Scalar(last, is_counter=True, is_last_iteration=stop.is_last_iteration),
    ]
    if state.policy.is_precise and is_setting(stop):  # such as `--depth 0`
        guards = state.conditions.create_guard_pair(no=UNCERTAIN)
        items = [join_values(zip(guards, (item, ABSENT), strict=True)) for item in endpoints]
        return state.create_sequence(items, list, exact=False)
    is_nonempty = exact or (len(call.args) == 1 and _is_checked_positive(state, stop_argument))
    return state.create_sequence(endpoints, list, exact=False).mark_nonempty(is_nonempty)


def _is_checked_positive(state: InterpreterState, value: AbstractValue) -> bool:
    """Whether the current path has passed a test such as `if value < 1: raise`."""
    facts = value.facts if isinstance(value, Scalar | TensorValue) else None
    conditions = facts.conditions if facts else {}
    for key, is_true in (((ast.Lt, 1), False), ((ast.Gt, 0), True)):
        if condition := conditions.get(key):
            guard = condition.yes if is_true else condition.no
            if guard and not guard & ~state.path:
                return True
    return False


@register_model("len", retention=Retention.NONE)
def _call_len(state: InterpreterState, call: CallArguments) -> AbstractValue:
    value = call.get_argument(0)
    content = value.content if isinstance(value, Instance) else value
    if is_none(value):
        state.path |= UNCERTAIN  # `len(None)` raises, so this path is probably infeasible
    if isinstance(content, SizeValue) and content.shape.rank is not None:
        return Scalar(content.shape.rank, True)
    if isinstance(content, TensorValue):
        facts = get_facts(content)
        facts.length = facts.length or Scalar()
        return facts.length
    if not isinstance(content, (SequenceValue, MappingValue)):
        return Scalar()
    items = (
        content.items
        if isinstance(content, SequenceValue)
        else convert_to_sequence(state, content, call.site).items
    )
    if not content.exact and not items:
        return Scalar()
    has_absent = any(option is ABSENT for item in items for _, option in state.get_options(item))
    exact = content.exact and not has_absent
    is_last_iteration = not exact and contains_layer(items[-1])
    return Scalar(len(items), exact, is_counter=True, is_last_iteration=is_last_iteration)


@register_model("zip", retention=Retention.LAZY_ITERATOR)
def _call_zip(state: InterpreterState, call: CallArguments) -> AbstractValue:
    lengths = [len(arg.items) for arg in call.args if isinstance(arg, SequenceValue) and arg.exact]
    with track_lazy_reads(state, call.site.node):
        sources = [
            convert_to_sequence(state, arg, call.site, min(lengths, default=2)) for arg in call.args
        ]
    exact_lengths = [len(source.items) for source in sources if source.exact]
    longest = max((len(source.items) for source in sources), default=0)
    count = min(exact_lengths, default=longest)
    if any(not source.items for source in sources):
        return state.create_sequence([], list, bool(exact_lengths))
    rows = [
        _create_row(state, [s.items[min(i, len(s.items) - 1)] for s in sources])
        for i in range(count)
    ]
    return state.create_sequence(rows, list, len(exact_lengths) == len(sources) and call.exact)


def _create_row(state: InterpreterState, items: list[AbstractValue]) -> AbstractValue:
    """Create a tuple of `items` that is present on the paths where the last item is."""
    row = state.create_sequence(map(state.narrow_union, items))
    return propagate_absence(state, items[-1], row)


def _may_be_layer(item: AbstractValue) -> bool:
    if isinstance(item, TensorValue):
        return item.storage.origin is Origin.STATE
    return contains_layer(item)


@register_model("enumerate", retention=Retention.LAZY_ITERATOR)
def _call_enumerate(state: InterpreterState, call: CallArguments) -> AbstractValue:
    source, start = call.get_argument(0), get_constant(call.get_argument(1, "start"), 0) or 0
    start = start if isinstance(start, int) else 0
    if isinstance(source, GeneratorValue) or (isinstance(source, Instance) and not source.content):

        def run_generator(visit: Visit) -> None:
            def visit_item(item: AbstractValue) -> None:
                visit(state.create_sequence([Scalar(), item]))

            iterate_items(state, source, call.site, visit_item)

        return GeneratorValue(run_generator)
    sequence = convert_to_sequence(state, source, call.site)
    exact = sequence.exact and not any(map(may_be_absent, sequence.items))
    numbers = [
        Scalar(start + n, exact or not n, is_counter=True) for n in range(len(sequence.items))
    ]
    if numbers and not exact and _may_be_layer(sequence.items[-1]):
        numbers[-1].is_last_iteration = True
    rows = [_create_row(state, [n, item]) for n, item in zip(numbers, sequence.items, strict=True)]
    is_nonempty = has_first_item(source) and is_consumed_immediately(state, call.site.node)
    return state.create_sequence(rows, list, sequence.exact).mark_nonempty(is_nonempty)


def _create_collection_model(kind: type, is_reversed: bool = False) -> Model:
    def run_model(state: InterpreterState, call: CallArguments) -> AbstractValue:
        if not call.args:
            return state.create_sequence([], kind)
        if isinstance(call.args[0], SizeValue):
            if kind is tuple:
                return call.args[0]
            return state.create_sequence([Scalar(), Scalar()], kind, exact=False)
        source = convert_to_sequence(state, call.args[0], call.site)
        items = source.items[::-1] if is_reversed else source.items
        return state.create_sequence(items, kind, source.exact, source.ordered)

    return run_model


@register_model("set", "sorted")
def _create_unordered(state: InterpreterState, call: CallArguments) -> AbstractValue:
    source = convert_to_sequence(
        state, call.get_argument(0, default=state.create_sequence([])), call.site
    )
    items = [Scalar() if isinstance(item, Scalar) else item for item in source.items]
    separate_layers(state, items)
    return state.create_sequence(items, list, exact=not items and source.exact, ordered=not items)


@register_model("collections.deque")
def _create_deque(state: InterpreterState, call: CallArguments) -> AbstractValue:
    iterable = call.get_argument(0, "iterable", state.create_sequence([]))
    source = convert_to_sequence(state, iterable, call.site)
    deque = state.create_sequence([], list, source.exact)
    deque.max_length = get_exact_size(call.get_argument(1, "maxlen"))
    extend_sequence(state, deque, list(source.items))
    return deque


@register_model("map", retention=Retention.LAZY_ITERATOR)
def _call_map(state: InterpreterState, call: CallArguments) -> AbstractValue:
    rows = _call_zip(state, call.replace_args(call.args[1:]))
    result = state.create_sequence([], Iterator)
    is_temporary = is_consumed_immediately(state, call.site.node)

    def map_row(row: AbstractValue) -> None:
        arguments = list(row.items) if isinstance(row, SequenceValue) else [row]
        item = call_value(state, call.get_argument(0), CallArguments(call.site, arguments))
        extend_sequence(state, result, [item], is_temporary)

    with track_lazy_reads(state, call.site.node):
        iterate_items(state, rows, call.site, map_row)
    return result


@register_model("filter")
def _call_filter(state: InterpreterState, call: CallArguments) -> AbstractValue:
    source = convert_to_sequence(state, call.get_argument(1), call.site)
    separate_layers(state, source.items)
    return state.create_sequence(source.items, Iterator, exact=False, ordered=False)


def _create_iterator(
    state: InterpreterState, call: CallArguments, is_endless: bool = False
) -> AbstractValue:
    source = call.get_argument(0)
    content = source.content if isinstance(source, Instance) else source
    is_iterator = getattr(content, "kind", None) is Iterator
    if is_iterator or not isinstance(content, (SequenceValue, MappingValue)):
        return source
    sequence = convert_to_sequence(state, source, call.site)
    exact = sequence.exact and not is_endless
    return state.create_sequence(sequence.items, Iterator, exact, sequence.ordered)


@register_model("next")
def _call_next(state: InterpreterState, call: CallArguments) -> AbstractValue:
    iterator = call.get_argument(0)
    is_unstarted = isinstance(iterator, SequenceValue) and not iterator.is_started
    source = convert_to_sequence(state, iterator, call.site, 1)
    source.is_started &= not is_unstarted  # its remaining items are known
    if not source.items:
        return state.create_unknown()
    first = get_sequence_item(state, source, Scalar(0, exact=True))
    if source.ordered and source.kind is Iterator:
        # The items of an inexact sequence represent further ones, so they are rotated.
        head, *rest = source.items
        set_items(state, source, rest if source.exact else [*rest, head])
    return Scalar() if isinstance(first, Scalar) else first


@register_model("itertools.chain")
def _call_chain(state: InterpreterState, call: CallArguments) -> AbstractValue:
    sources = [convert_to_sequence(state, arg, call.site) for arg in call.args]
    items = chain.from_iterable(source.items for source in sources)
    return state.create_sequence(items, Iterator, all(source.exact for source in sources))


@register_model("itertools.chain.from_iterable")
def _call_chain_from_iterable(state: InterpreterState, call: CallArguments) -> AbstractValue:
    iterables = convert_to_sequence(state, call.get_argument(0), call.site).items
    return _call_chain(state, call.replace_args(list(iterables)))


@register_model("itertools.count")
def _call_count(state: InterpreterState, call: CallArguments) -> AbstractValue:
    return _call_range(state, CallArguments(call.site, [Scalar()]))


@register_model("tqdm.tqdm", "tqdm.auto.tqdm")
def _return_iterable(state: InterpreterState, call: CallArguments) -> AbstractValue:
    return call.get_argument(0, "iterable")


register_model("list")(_create_collection_model(list))
register_model("tuple", retention=Retention.NONE)(_create_collection_model(tuple))
register_model("reversed", retention=Retention.LAZY_ITERATOR)(_create_collection_model(list, True))
register_model("iter")(_create_iterator)
register_model("itertools.cycle")(partial(_create_iterator, is_endless=True))
