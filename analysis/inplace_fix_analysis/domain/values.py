"""The abstract values that an expression can evaluate to. They are compared by identity."""

import ast
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from inplace_fix_analysis.domain.path_conditions import BranchCondition, Guard

if TYPE_CHECKING:  # a dataclass would resolve a lazy import
    from inplace_fix_analysis.domain.events import WriteEvent
    from inplace_fix_analysis.domain.frames import CallArguments, EvaluationSite, Frame
    from inplace_fix_analysis.domain.storage import (
        AbstractDType,
        AbstractShape,
        AutogradMeta,
        GradNode,
        Storage,
        ViewRestriction,
    )
    from inplace_fix_analysis.intervals import Interval
    from inplace_fix_analysis.ops import LayerSpec
    from inplace_fix_analysis.ops.distributions import Distribution
    from inplace_fix_analysis.project.module import Module

NO_VALUE: Any = object()


class AbstractValue:
    __slots__ = ()

    def __repr__(self) -> str:
        """A value may be the key of a dict, and its fields reach the whole state of the pass."""
        return f"<{type(self).__name__}>"


ABSENT = AbstractValue()  # the content of a slot on the paths where it does not exist


@dataclass(slots=True, eq=False)
class LearnedFacts:
    """What the pass has learned or assumed about one value. Monotone: nothing is retracted."""

    # Memoized, so that a repeated test has the same outcome: by predicate key, and by constant.
    conditions: dict[Hashable, BranchCondition] = field(default_factory=dict)
    equality_conditions: dict[Hashable, BranchCondition] = field(default_factory=dict)
    derived_values: dict[Hashable, AbstractValue] = field(default_factory=dict)  # memoized by key
    is_truth_tested: bool = False  # a condition used it, which does not make it a bool
    loop_bound: Scalar | None = None  # its value as an argument of `range`, so it is a number
    length: Scalar | None = None  # the result of `len`
    may_be_layer: bool = False  # an unmodeled package constructed it, or it is a module attribute
    weight: TensorValue | None = None  # a placeholder for all parameters of an unknown module
    inplace_argument: AbstractValue | None = None  # of the unknown call that returned the value
    layer_options: dict[str, object] | None = None  # the constructor arguments of a torch layer
    is_setting: bool = False  # from the command line or a configuration file
    is_wrapped: bool = False  # by DataParallel or similar, so `.module` is the value itself
    broadcasts_buffers: bool = False  # it is wrapped by DistributedDataParallel, which does so
    is_compiled: bool = False  # by `torch.compile`
    is_number: bool = False  # the result of `item`, so it equals 0 if it is false
    reentrant_time: int = 0  # of the last reentrant checkpoint that captured the tensor
    # The writes to the tensor that a `torch.func` transform rejects: its call, and the reason.
    rejected_writes: dict[WriteEvent, tuple[EvaluationSite, str]] = field(default_factory=dict)
    batched_storages: set[Storage] | None = None  # by every `vmap` that rejects one of those
    function_context: FunctionContext | None = None
    distribution: DistributionCall | None = None


@dataclass
class FunctionContext:
    """The values that the `forward` of a custom Function stored on its `ctx`."""

    saved: list[AbstractValue] = field(default_factory=list)
    attributes: list[AbstractValue] = field(default_factory=list)
    save_count: int = 0  # the number of calls of `save_for_backward`
    node: GradNode | None = None  # set on the `ctx` that `backward` receives


class DistributionCall(NamedTuple):
    kind: Distribution
    site: EvaluationSite
    arguments: dict[str, AbstractValue]


class SlotTable(dict[Hashable, AbstractValue]):
    """Variables, attributes or items. Change them through `InterpreterState.store` only."""

    __slots__ = ("epoch",)

    def __init__(self, epoch: int) -> None:
        self.epoch = epoch  # the `UndoLog.epoch` at creation; 0 at import time


@dataclass(slots=True, eq=False, repr=False)
class Scalar(AbstractValue):
    """Neither a tensor nor a container. Unless `exact`, `value` is an example or `NO_VALUE`."""

    value: Any = NO_VALUE
    exact: bool = False
    is_counter: bool = False  # derived from a loop counter or a length
    condition: BranchCondition | None = None  # its truth value
    # The location of a literal `True`, which a fix edits if it reaches an `inplace` argument.
    literal: EvaluationSite | None = None
    facts: LearnedFacts | None = None
    # The counter of the last iteration over a sequence that has more items than are modeled.
    is_last_iteration: bool = False
    is_size: bool = False  # of an axis, or an option whose default is a positive integer
    operation: tuple[type, Scalar, Scalar] | None = None  # the operator and operands that gave it


NONE = Scalar(None, exact=True)
TRUE = Scalar(True, exact=True)
FALSE = Scalar(False, exact=True)


class Selection(NamedTuple):
    """The elements that basic indexing selects."""

    source: Hashable  # the indexed tensor; only selections with an equal one are comparable
    intervals: tuple[Interval, ...]


@dataclass(slots=True, eq=False, repr=False)
class TensorValue(AbstractValue):
    """A tensor or NumPy array if `storage.is_known_tensor`, else an unknown that may be one."""

    storage: Storage
    autograd: AutogradMeta
    dtype: AbstractDType
    shape: AbstractShape
    created_as_array: bool = False  # see `is_array`
    base: TensorValue | None = None  # the tensor that this one is a view of
    view_site: EvaluationSite | None = None  # where that view was created
    version_counter: object = None  # set if it has a separate counter, as `.data` does
    visible_writes: int = 0  # bit set of the writes that it would reflect even if out of place
    last_write: WriteEvent | None = None
    restriction: ViewRestriction | None = None
    split_output: tuple[EvaluationSite, int] | None = None  # the split, and the output's index
    is_noncontiguous: bool = False  # known not to be contiguous
    is_permuted: bool = False  # its axes were reordered
    is_unpermuted: bool = False  # known not to be permuted, for any caller
    overlap_guard: Guard | None = None  # under which its elements share memory, as after `expand`
    selections: tuple[Selection, ...] = ()  # it lies within each of these
    attributes: SlotTable | None = None  # Python attributes that the program set on it
    facts: LearnedFacts | None = None

    @property
    def is_array(self) -> bool:
        """Whether it was created as a NumPy array, or a later use showed it to be one."""
        return self.created_as_array or (self.storage.is_numpy and self.version_counter is None)

    @property
    def is_detached(self) -> bool:
        """Whether it is a view that does not share the autograd state of its root."""
        root = self
        while root.base:
            root = root.base
        return self.autograd is not root.autograd

    @property
    def may_be_noncontiguous(self) -> bool:
        """`is_noncontiguous` is only set where that is known, but any view may have gaps."""
        return self.is_noncontiguous or self.base is not None or self.overlap_guard is not None

    def apply_write(self, write: WriteEvent, shape: AbstractShape | None = None) -> TensorValue:
        """The value that the target variable of `write` has after the statement."""
        result = self.create_view(None, shape)
        result.visible_writes, result.last_write = self.visible_writes | write.bit, write
        return result

    def create_view(
        self, site: EvaluationSite | None, shape: AbstractShape | None = None
    ) -> TensorValue:
        """A view created at `site`. If `site` is None, another value for the same tensor."""
        return TensorValue(
            self.storage,
            self.autograd,
            self.dtype,
            shape or self.shape,
            self.created_as_array,
            self if site else self.base,
            site or self.view_site,
            self.version_counter,
            self.visible_writes,
            self.last_write,
            self.restriction,
            self.split_output,
            self.is_noncontiguous,
            self.is_permuted,
            self.is_unpermuted,
            self.overlap_guard,
            self.selections,
        )


@dataclass(slots=True, eq=False, repr=False)
class SizeValue(AbstractValue):
    shape: AbstractShape


@dataclass(slots=True, eq=False, repr=False)
class DTypeValue(AbstractValue):
    """The value of `tensor.dtype`."""

    dtype: AbstractDType


@dataclass(slots=True, eq=False, repr=False)
class SliceValue(AbstractValue):
    bounds: tuple[AbstractValue, AbstractValue, AbstractValue]


@dataclass(slots=True, eq=False, repr=False)
class SequenceItems(AbstractValue):
    """An immutable snapshot of the items of a `SequenceValue`."""

    values: tuple[AbstractValue, ...]
    is_nonempty: bool = False  # known even if the sequence is not `exact`


@dataclass(slots=True, eq=False, repr=False)
class SequenceValue(AbstractValue):
    """A list, tuple or set. Unless `exact`, `items` represent an unknown number of items."""

    kind: type
    slots: SlotTable  # slot 0 is the `SequenceItems`
    exact: bool = True
    fields: tuple[str, ...] = ()  # of a named tuple
    rest: AbstractValue | None = None  # the unknown value that further items come from
    ordered: bool = True  # the index of each item is known
    max_length: int | None = None  # a deque's `maxlen`
    is_started: bool = False  # an iterator that has been iterated, and may be exhausted

    @property
    def items(self) -> tuple[AbstractValue, ...]:
        content = self.slots[0]
        return content.values if isinstance(content, SequenceItems) else ()

    @property
    def is_nonempty(self) -> bool:
        """Whether it has an item on every path. An iterator may have been exhausted."""
        if self.kind not in (list, tuple) or self.max_length is not None:
            return False
        if getattr(self.slots[0], "is_nonempty", False):
            return True
        return self.exact and any(
            type(v) is not GuardedUnion and v is not ABSENT for v in self.items
        )

    def mark_nonempty(self, is_nonempty: bool) -> SequenceValue:
        """For a sequence whose items have just been stored, so that no other path shares them."""
        if isinstance(content := self.slots[0], SequenceItems):
            content.is_nonempty = is_nonempty
        return self


@dataclass(slots=True, eq=False, repr=False)
class MappingValue(AbstractValue):
    """A dict. A key of `entries` is a constant, or else the `AbstractValue` itself."""

    entries: SlotTable
    exact: bool = True
    default_factory: AbstractValue | None = None  # a defaultdict's factory
    defining_frame: Frame | None = None  # set for a global that decorators may fill
    ordered: bool = True


@dataclass(slots=True, eq=False, repr=False)
class GeneratorValue(AbstractValue):
    """A generator. `run` executes it, and calls its callback at each `yield`."""

    run: Callable[[Callable[[AbstractValue], None]], None]
    is_started: bool = False


@dataclass(slots=True, eq=False, repr=False)
class ContextManagerValue(AbstractValue):
    """A context manager. `run` calls the body with the value for the `as` target."""

    run: Callable[[Callable[[AbstractValue], None]], None]


@dataclass(slots=True, eq=False, repr=False)
class External(AbstractValue):
    """An object imported from outside the project, identified by its qualified name."""

    name: str


@dataclass(slots=True, eq=False, repr=False)
class ModuleValue(AbstractValue):
    module: Module


@dataclass(slots=True, eq=False, repr=False)
class Function(AbstractValue):
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    closure: Frame
    owner: Class | None = None
    defaults: dict[ast.expr, AbstractValue] = field(default_factory=dict)
    decorators: frozenset[str] = frozenset()  # the unqualified names of the relevant ones
    contexts: tuple[ContextManagerValue, ...] = ()  # decorators such as `torch.no_grad()`
    wrapper: AbstractValue | None = None  # the result of a decorator defined in the project
    statement: ast.stmt | None = None  # that contains it, if it is a lambda in a function


@dataclass(slots=True, eq=False, repr=False)
class Partial(AbstractValue):
    """A bound method, or `functools.partial`."""

    function: AbstractValue
    args: tuple[AbstractValue, ...]
    kwargs: dict[str, AbstractValue] | None = None


@dataclass(slots=True, eq=False, repr=False)
class Method(AbstractValue):
    """A modeled method that was looked up but not yet called."""

    receiver: AbstractValue
    name: str


@dataclass(slots=True, eq=False, repr=False)
class Class(AbstractValue):
    node: ast.ClassDef
    frame: Frame  # of its body
    ancestors: list[Class] = field(default_factory=list)  # the MRO, starting with this class
    external_bases: list[str] = field(default_factory=list)  # bases from outside the project
    is_wrapped: bool = False  # an unmodeled decorator or metaclass may wrap its methods


@dataclass(slots=True, eq=False, repr=False)
class Instance(AbstractValue):
    """An instance of a project class, a modeled class, or a subclass of a modeled class."""

    cls: Class | None
    external_bases: list[str]
    attributes: SlotTable
    construction_site: EvaluationSite | None
    is_module: bool = False
    layer: LayerSpec | None = None
    content: SequenceValue | MappingValue | None = None  # of a Sequential, ModuleDict or dict
    facts: LearnedFacts | None = None
    is_skipped: bool = False  # calls to it are not inlined
    deferred_constructor: tuple[CallArguments, Guard] | None = None  # not executed yet
    optional_group: object = None  # shared by the layers that a list has or lacks together


@dataclass(slots=True, eq=False, repr=False)
class Super(AbstractValue):
    """The result of `super()`."""

    current_class: Class  # the lookup continues after this class in the MRO
    receiver: AbstractValue


@dataclass(slots=True, eq=False, repr=False)
class GuardedUnion(AbstractValue):
    """One of several values, depending on the path taken. Never nested."""

    options: tuple[tuple[Guard, AbstractValue], ...]
    # The last result of `InterpreterState.get_options`, and the path that it is for.
    live_options: tuple[tuple[Guard, AbstractValue], ...] = ()
    live_path: Guard | None = None


def get_constant(value: AbstractValue | None, default: Any = None) -> Any:
    """The Python value of a scalar, which may be only an example. Otherwise `default`."""
    return value.value if isinstance(value, Scalar) and value.value is not NO_VALUE else default


def get_facts(value: Scalar | TensorValue | Instance) -> LearnedFacts:
    if value.facts is None:
        value.facts = LearnedFacts()
    return value.facts


def get_derived_value(
    value: Scalar | TensorValue | Instance, key: Hashable, create: Callable[[], AbstractValue]
) -> AbstractValue:
    """The result of `create`, which is the same object each time for one `value` and `key`."""
    derived_values = get_facts(value).derived_values
    if key not in derived_values:
        derived_values[key] = create()
    return derived_values[key]
