"""The facts that rewrites need about each write, merged over all its paths and callers."""

from dataclasses import dataclass, replace
from enum import Enum, IntEnum, StrEnum, auto
from typing import NamedTuple

from inplace_fix_analysis.source import Span


class Blocker(StrEnum):
    """The rewrite blockers that code tests for. All others are only displayed, so are strings."""

    NOT_A_TENSOR = "it is not known to be a tensor"
    DISCRETE = "it is a mask or an integer tensor, which has no gradient"
    NOT_ANALYZED = "not every path to it was analyzed"


ANY_LAYER = "*"  # among the names of hooked layers
INPUT_SUFFIX = ":input"  # after the name of a layer that receives a tensor, rather than returns it
_KIND_VARIES = "it does different things for different callers"


class WriteKind(Enum):
    OPERATOR = auto()  # x += y
    METHOD = auto()  # x.add_(y), torch.relu_(x)
    INPLACE_ARGUMENT = auto()  # inplace=True
    INDEX = auto()  # x[i] = v, x[i] += v
    OUT = auto()  # out=x
    OTHER = auto()  # an optimizer step, load_state_dict, x.data = y ...


class Promotion(IntEnum):
    """Whether the out-of-place variant can have a different dtype from the target."""

    NONE = 0
    POSSIBLE = 1  # only if a caller mixes precisions
    REACHED = 2  # a cast or autocast in the project reaches the operands
    CONVERTED = 3  # it is not a promotion: `eq` gives bool where `eq_` keeps the dtype


class OperandKind(Enum):
    """The kind of value that is applied to the target: the `a` of `x[k] = x[k] * a`."""

    NUMBER = auto()
    ZERO_DIM = auto()
    OTHER = auto()


class UnbatchedAllocation(NamedTuple):
    """The call that allocates a tensor into which `vmap` cannot write."""

    span: Span
    batched_tensor: str  # an expression that is batched at that call


@dataclass(frozen=True)
class WriteFacts:
    """`span` is the write's key: its own span, or that of the `True` of an `inplace` argument."""

    kind: WriteKind
    operation: str
    span: Span
    statement: Span
    rewrite_blocker: str | None = None  # why an out-of-place variant would change the program
    alias_blocker: str | None = None  # why even a write to a copy would change the program

    # The target.
    is_tensor: bool = True  # it is a tensor on every certain path
    is_certain: bool = True  # it is a tensor on some certain path
    is_array: bool = False  # it is a NumPy array
    may_be_number: bool = False  # as in `total += loss`, where `total` starts as 0
    is_view: bool = False  # it is a view that the same statement creates
    is_state: bool = False  # it is a parameter, a buffer, a global or a trained leaf
    has_grad_node: bool = False  # it is in the autograd graph before the write
    is_layer_output: bool = False  # it may be a module's output, which a hook protects
    is_discrete: bool = False  # it is a mask or an integer tensor
    view_base: Span | None = None  # it is a view that an earlier statement took of this leaf
    unbatched_allocation: UnbatchedAllocation | None = None
    # For `--all`: the allocation, with each variable that is batched whenever an operand is.
    batched_allocations: tuple[UnbatchedAllocation, ...] = ()
    is_created_by_layer: bool = False  # a module's call allocated its target
    layer_names: frozenset[str] = frozenset()  # of the modules that received or returned it

    buffer: tuple[int, int, str] | None = None  # equal for one function's writes to one storage

    # The target's dtype and layout.
    is_floating: bool = False
    may_be_cast: bool = False  # a cast or mixed precision may affect its dtype
    is_expanded: bool = False
    is_permuted: bool = False
    is_unpermuted: bool = False  # known not to be permuted, for any caller
    sizes: tuple[int | None, ...] | None = None  # None if its rank is unknown
    last_size: int | None = None  # of its last axis

    # The operation.
    is_differentiable: bool = False
    breaks_hooks: bool = False  # it would raise if the modules had backward hooks
    breaks_vmap: bool = False  # it would raise under some `vmap` of its function
    is_intentional: bool = False  # it updates state, or grad mode is off
    is_first_write: bool = True  # no earlier write used the same variable
    updates_leaf: bool = False  # it initializes a leaf, or updates one after a backward
    is_graphless_view: bool = False  # a view without a graph, of memory with other writes
    runs_functions: bool = False  # its statement calls one, perhaps as a property or an operator
    loses_gradient: bool = False  # under `no_grad`, the written value would not be trained
    is_function: bool = False  # `torch.relu_(x)` rather than `x.relu_()`
    operand: OperandKind = OperandKind.OTHER
    promotion: Promotion = Promotion.NONE
    has_full_mask: bool = False  # `x[mask] = number`, where the boolean mask has x's shape
    is_index_put: bool = False  # `x[index] = tensor`, with arguments that `index_put` accepts
    is_rejection_caught: bool = False  # PyTorch rejects it, and a handler continues
    is_recomputed: bool = False  # a checkpoint looks the target up again during backward
    is_in_checkpoint: bool = False  # and repeats the write then
    graph_operands: tuple[Span, ...] = ()  # the arguments that attach a graph to a buffer
    is_scripted: bool = False  # under TorchScript
    is_autocast: bool = False  # autocast is on, and does not apply to a call with `out=`
    may_resize: bool = False  # `out` is not known to have the shape of the result

    def merge_facts(self, other: WriteFacts) -> WriteFacts:
        """The facts that are safe to assume for both `self` and `other`."""
        if self == other:
            return self
        sizes = None
        if self.sizes and other.sizes and len(self.sizes) == len(other.sizes):
            size_pairs = zip(self.sizes, other.sizes, strict=True)
            sizes = tuple(first if first == second else None for first, second in size_pairs)
        same_kind = self.kind is other.kind and self.is_array == other.is_array
        blockers = self.rewrite_blocker, other.rewrite_blocker, None if same_kind else _KIND_VARIES
        allocations = self.unbatched_allocation, other.unbatched_allocation
        return replace(
            self,
            # A specific reason takes precedence over NOT_ANALYZED.
            rewrite_blocker=min(
                filter(None, blockers), key=Blocker.NOT_ANALYZED.__eq__, default=None
            ),
            is_tensor=self.is_tensor and other.is_tensor,
            may_be_number=self.may_be_number or other.may_be_number,
            is_differentiable=self.is_differentiable or other.is_differentiable,
            is_intentional=self.is_intentional and other.is_intentional,
            promotion=max(self.promotion, other.promotion),
            has_full_mask=self.has_full_mask and other.has_full_mask,
            operand=self.operand if self.operand is other.operand else OperandKind.OTHER,
            is_state=self.is_state or other.is_state,
            is_view=self.is_view and other.is_view,
            is_first_write=self.is_first_write or other.is_first_write,
            may_be_cast=self.may_be_cast or other.may_be_cast,
            has_grad_node=self.has_grad_node or other.has_grad_node,
            is_layer_output=self.is_layer_output or other.is_layer_output,
            is_discrete=self.is_discrete and other.is_discrete,
            breaks_hooks=self.breaks_hooks or other.breaks_hooks,
            breaks_vmap=self.breaks_vmap or other.breaks_vmap,
            is_created_by_layer=self.is_created_by_layer or other.is_created_by_layer,
            layer_names=self.layer_names | other.layer_names,
            is_expanded=self.is_expanded or other.is_expanded,
            is_unpermuted=self.is_unpermuted and other.is_unpermuted,
            is_permuted=self.is_permuted or other.is_permuted,
            is_floating=self.is_floating and other.is_floating,
            sizes=sizes,
            last_size=self.last_size if self.last_size == other.last_size else None,
            is_rejection_caught=self.is_rejection_caught or other.is_rejection_caught,
            is_recomputed=self.is_recomputed or other.is_recomputed,
            is_in_checkpoint=self.is_in_checkpoint or other.is_in_checkpoint,
            graph_operands=_concatenate_unique(self.graph_operands, other.graph_operands),
            is_scripted=self.is_scripted or other.is_scripted,
            is_autocast=self.is_autocast or other.is_autocast,
            may_resize=self.may_resize or other.may_resize,
            alias_blocker=self.alias_blocker or other.alias_blocker,
            is_certain=self.is_certain or other.is_certain,
            updates_leaf=self.updates_leaf and other.updates_leaf,
            is_graphless_view=self.is_graphless_view or other.is_graphless_view,
            runs_functions=self.runs_functions or other.runs_functions,
            loses_gradient=self.loses_gradient or other.loses_gradient,
            batched_allocations=tuple(
                a for a in self.batched_allocations if a in other.batched_allocations
            ),
            is_index_put=self.is_index_put and other.is_index_put,
            view_base=self.view_base or other.view_base,
            unbatched_allocation=min(filter(None, allocations), default=None),
        )


class LoopCarriedTensor(NamedTuple):
    """A variable or attribute that keeps a graph alive across an optimizer step."""

    expression: str
    detached: str  # an expression for its value without the graph
    call: Span  # the step, or the call that leads to it from the scope of `expression`


class UpdateMove(NamedTuple):
    """The statements `first` to `last` of a block can move above its statement `destination`."""

    first: Span
    last: Span
    destination: Span
    is_proven: bool  # the parameters of each optimizer are known


@dataclass(frozen=True)
class StepFacts:
    """An update of parameters between a forward pass and its backward."""

    step: Span
    backward: Span
    inputs: str | None = None  # `inputs=`, with which the step can move below the backward
    # For each backward that the step breaks: the `inputs=` with which it would not, or None.
    own_inputs: tuple[tuple[Span, str | None], ...] = ()
    update_move: UpdateMove | None = None  # it makes the backward precede the step
    is_stale: bool = False  # an old graph is backpropagated again, which cannot be intended
    has_fresh_graph: bool = False  # a forward pass after the step also reaches the parameters
    loop_carried: tuple[LoopCarriedTensor, ...] = ()
    stale_names: tuple[str, ...] = ()  # variables at the backward that predate the step
    parameter_owners: tuple[str, ...] = ()  # expressions that contain the updated parameters
    buffer_writes: tuple[Span, ...] = ()  # these keep the old graph in a buffer
    # If a gradient hook makes the update: each `checkpoint` call that recomputes from the
    # parameters, or the `True` that a `partial` passes to it as `use_reentrant`.
    reentrant_checkpoints: tuple[Span, ...] = ()

    @property
    def spans(self) -> tuple[Span, ...]:
        """The locations that a fix may edit."""
        backwards = (span for span, _ in self.own_inputs)
        return (
            self.step,
            self.backward,
            *backwards,
            *([self.update_move.first] if self.update_move else ()),
            *self.buffer_writes,
            *self.reentrant_checkpoints,
            *(carried.call for carried in self.loop_carried),
        )

    def merge_facts(self, other: StepFacts) -> StepFacts:
        is_same_backward = (self.inputs, self.backward) == (other.inputs, other.backward)
        chosen = other if other.is_stale and not self.is_stale else self
        return replace(
            chosen,
            inputs=self.inputs if is_same_backward else None,
            update_move=self.update_move if self.update_move == other.update_move else None,
            own_inputs=_concatenate_unique(self.own_inputs, other.own_inputs),
            parameter_owners=_concatenate_unique(self.parameter_owners, other.parameter_owners),
            buffer_writes=_concatenate_unique(self.buffer_writes, other.buffer_writes),
            reentrant_checkpoints=_concatenate_unique(
                self.reentrant_checkpoints, other.reentrant_checkpoints
            ),
        )


def find_hook_blocker(layer_names: frozenset[str], hooked_layers: frozenset[str]) -> str | None:
    """`hooked_layers` are the names of the layers that the project hooks on unknown models."""
    if name := min(layer_names & hooked_layers, default=None):
        return f"a hook on a layer named {name.removesuffix(INPUT_SUFFIX)} may keep the tensor"
    if layer_names and ANY_LAYER in hooked_layers:
        return "a hook on a layer that could not be identified may keep the tensor"
    return None


def _concatenate_unique[Item](
    first: tuple[Item, ...], second: tuple[Item, ...]
) -> tuple[Item, ...]:
    return tuple(dict.fromkeys(first + second))
