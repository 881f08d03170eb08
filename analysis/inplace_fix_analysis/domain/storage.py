"""The abstract model of tensor memory, dtypes, shapes and the autograd graph."""

from dataclasses import dataclass
from enum import Enum, auto
from types import EllipsisType
from typing import TYPE_CHECKING, NamedTuple

from inplace_fix_analysis.domain.path_conditions import Guard
from inplace_fix_analysis.domain.policy import PackageCall

if TYPE_CHECKING:  # a dataclass would resolve a lazy import
    from inplace_fix_analysis.domain.events import SaveEvent, WriteEvent
    from inplace_fix_analysis.domain.frames import EvaluationSite
    from inplace_fix_analysis.domain.values import SlotTable, TensorValue

Edge = tuple[Guard, "GradNode"]  # the guard under which the edge exists, and its target


class Origin(Enum):
    """Where a storage comes from, which decides what other code may have an alias."""

    FRESH = auto()  # allocated by an interpreted operation
    STATE = auto()  # a parameter, buffer, attribute or global that outlives the call
    ARGUMENT = auto()  # an argument of the entry point
    OPTION = auto()  # an argument of the entry point's constructor
    FOREIGN = auto()  # returned by unknown code, which may keep a reference
    LAYER_OUTPUT = auto()  # returned by an unknown layer
    SUPPLIED_OUTPUT = auto()  # returned by a layer that the entry point's caller supplies
    GRADIENT = auto()  # an argument of a backward method or a gradient hook


UNKNOWN_CALL_ORIGINS = (Origin.FOREIGN, Origin.LAYER_OUTPUT, Origin.SUPPLIED_OUTPUT)


@dataclass(slots=True, eq=False)
class AbstractDType:
    """Two tensors that share an instance provably have the same dtype."""

    name: str | None = None  # "float" is the model's floating-point dtype, of any precision
    is_cast: bool = False  # it depends on a cast or on autocast
    depends_on_autocast: bool = False  # `name` holds only if no caller enables autocast
    base: AbstractDType | None = None  # without autocast it is this one; None for itself
    # Its bounds in the order of type promotion.
    covered: tuple[AbstractDType, ...] = ()  # it is at least as wide as each of these
    parts: tuple[AbstractDType, ...] = ()  # if any, it is at most as wide as their promotion
    # The result dtype of each kind of op that autocast affects, in each `autocast_scope`.
    results: dict[tuple[str, object], AbstractDType] | None = None


BOOL = AbstractDType("bool")
LONG = AbstractDType("int64")


@dataclass(slots=True, eq=False)
class AbstractShape:
    """Two tensors that share an instance provably have the same shape."""

    sizes: tuple[int | EllipsisType | None, ...] = (...,)  # only the first can be `...`
    # If its rank is unknown: another shape, and how many more axes than that one it has.
    relative_rank: tuple[AbstractShape, int] | None = None

    @property
    def rank(self) -> int | None:
        return None if self.sizes and self.sizes[0] is ... else len(self.sizes)

    @property
    def has_axes(self) -> bool:
        """Whether the rank is known to be above 0."""
        return bool(self.sizes) and self.sizes[-1] is not ...

    def get_symbolic_rank(self) -> tuple[AbstractShape | None, int]:
        """A shape of unknown rank, if any, and the number to add to that rank."""
        return self.relative_rank or (self, 0) if self.rank is None else (None, self.rank)

    def get_size(self, axis: int) -> int | None:
        if (axis >= 0 and self.rank is None) or not -len(self.sizes) <= axis < len(self.sizes):
            return None
        size = self.sizes[axis]
        return size if isinstance(size, int) else None


@dataclass(slots=True, eq=False)
class Storage:
    """The memory that a tensor shares with its aliases. Bit sets consist of `WriteEvent.bit`s."""

    origin: Origin
    is_known_tensor: bool  # known to belong to a tensor or an array
    created_at: int  # a value of `InterpreterState.clock`
    site: EvaluationSite | None = None  # where it was allocated
    name: str = ""  # of the parameter or attribute that an unknown value came from
    is_parameter: bool = False  # of an `nn.Parameter`
    is_trained: bool = False  # its `.grad` is read, or it is optimized
    trained_writes: int = 0  # bit set of the writes whose target variable is then used for that
    is_inference: bool = False  # allocated in inference mode

    is_opaque: bool = False  # the code that produced it was not interpreted
    is_layer_weight: bool = False  # the `weight` or `bias` attribute of an unknown object
    has_tensor_fields: bool = False  # an annotated argument, whose attributes may require grad
    # Accesses.
    saves: list[SaveEvent] | None = None
    possible_saves: tuple[SaveEvent, ...] = ()  # calls of unknown code that received it
    writes: list[WriteEvent] | None = None
    last_read: int = 0  # a value of `InterpreterState.clock`
    module_exit_time: int = 0  # likewise, when a module last returned it
    layer_names: frozenset[str] = frozenset()  # of the modules that received or returned it
    is_copy_of_expanded: bool = False  # a fix inserted the copy
    is_layout_read: bool = False  # the program reads its strides or its address
    writes_before_reshape: int | None = None  # `len(writes)` at the first stride-dependent copy
    skipped_calls: tuple[tuple[str, int], ...] = ()  # source line and time of each that used it
    package_calls: frozenset[PackageCall] = frozenset()  # the unread ones that it went through

    # Aliasing.
    unobserved_writes: int = 0  # bit set of the writes that no other alias has read yet
    untracked_writes: int = 0  # bit set of the writes that an untracked alias may read
    escape_reason: str | None = None  # why code that is not interpreted may read it later
    is_list_item: bool = False  # it counts as escaped, except for a write through its list
    # For each copy of or to it that a fix inserted: the other storage, and the copy's site.
    inserted_copies: list[tuple[Storage, EvaluationSite]] | None = None

    # Evidence for the type of an unknown value.
    source: Storage | None = None  # the unknown value that this one was computed from
    may_be_view: bool = False  # of `source`, which was indexed with a value of unknown type
    feeds_tensor: bool = False  # a value computed from it is known to be a tensor
    is_probable_tensor: bool = False  # a function that uses torch treats it as a tensor or array
    may_be_saved: bool = False  # by arithmetic on unknown values, if those are tensors
    is_numpy: bool = False  # it was used as a NumPy array
    is_integral: bool = False  # it was used as an index, mask or label
    is_type_tested: bool = False  # by `isinstance` or similar
    tensor_guard: Guard | None = None  # under which that test shows it to be a tensor


@dataclass(slots=True, eq=False)
class GradNode:
    """A node of the autograd graph: an operation, or a leaf if it has no `edges`."""

    edges: list[Edge]  # to the nodes of its inputs
    time: int = 0
    has_saves: bool = False  # it saves a tensor
    freed_guard: Guard | None = None  # under which a backward released its saves
    freed_at: int = 0
    shares_gradient: bool = False  # passes one gradient tensor to all of its inputs
    is_gradient: bool = False  # of the result of a backward with `create_graph`
    leaf: AutogradMeta | None = None
    assumed_argument: tuple[Guard, Storage] | None = None  # an argument that may require grad


@dataclass(slots=True, eq=False)
class AutogradMeta:
    """The autograd state that a tensor shares with its views."""

    node: GradNode | None = None
    requires_grad: SlotTable | None = None  # slot 0 is a leaf's setting, if the program set it
    leaf_site: EvaluationSite | None = None  # where it became a leaf
    grad: TensorValue | None = None
    has_grad: bool = False  # a backward has reached it
    grad_cleared_guard: Guard | None = None  # the guard of the last `zero_grad` since then

    def has_grad_on(self, path: Guard) -> bool:
        is_cleared = self.grad_cleared_guard is not None and not self.grad_cleared_guard & ~path
        return self.has_grad and not is_cleared


class ViewRestriction(NamedTuple):
    """Why PyTorch forbids writes to a view."""

    site: EvaluationSite
    note: str
    time: int
    base_edges: tuple[Edge, ...] = ()  # of a base that the view itself is detached from
    is_split_output: bool = False
