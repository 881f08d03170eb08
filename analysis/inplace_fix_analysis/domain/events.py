"""The events that the interpreter records: saves, writes, backward passes and gradient updates.

A `guard` is the path condition of an event, and a `time` is a value of `InterpreterState.clock`.
"""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING

from inplace_fix_analysis.domain.path_conditions import Guard
from inplace_fix_analysis.domain.policy import PackageCall
from inplace_fix_analysis.write_facts import Promotion, WriteKind

if TYPE_CHECKING:  # a dataclass would resolve a lazy import
    from inplace_fix_analysis.domain.frames import EvaluationSite
    from inplace_fix_analysis.domain.storage import (
        AutogradMeta,
        Edge,
        GradNode,
        Storage,
        ViewRestriction,
    )
    from inplace_fix_analysis.domain.values import AbstractValue, Instance, TensorValue


@dataclass(slots=True, eq=False)
class SaveEvent:
    """The operation at `node` saves `tensor` for backward."""

    node: GradNode
    tensor: TensorValue
    guard: Guard
    site: EvaluationSite
    operation: str
    grad_edges: list[Edge]  # the save happens only if one of these requires grad
    unchecked_reason: str | None = None  # why PyTorch does not check its version
    required_tensors: tuple[Storage, ...] = ()  # unknown values that must be tensors for it
    checkpoint: EvaluationSite | None = None  # the `checkpoint` call that rereads `tensor`


@dataclass(slots=True, eq=False)
class WriteEvent:
    """An in-place write to `tensor`."""

    site: EvaluationSite
    kind: WriteKind
    operation: str
    tensor: TensorValue
    guard: Guard
    time: int
    is_grad_enabled: bool  # grad mode is on
    bit: int = 0  # `1 << index` in `Trace.tracked_writes`; 0 if untracked

    # The operation.
    inplace_literal: EvaluationSite | None = None  # the `True` of an `inplace` argument
    layer: Instance | None = None  # the `inplace=True` layer that writes
    step: GradientEvent | None = None  # the optimizer step that writes
    copy_site: EvaluationSite | None = None  # the inserted copy that this write mirrors
    operands: tuple[TensorValue, ...] = ()
    operand_value: AbstractValue | None = None  # the value that is assigned or applied
    has_full_mask: bool = False  # `x[mask] = number`, where the boolean mask has x's shape
    is_index_put: bool = False  # see `WriteFacts`
    promotion: Promotion = Promotion.NONE

    # The interpreter state at the write.
    grad_guard: Guard | None = None  # under which grad mode is on
    is_autocast: bool = False
    in_inference_mode: bool = False
    is_scripted: bool = False  # under TorchScript
    in_constructor: bool = False  # in a constructor or at import time
    is_past_inlining_limit: bool = False  # the inlining budget was exhausted
    package_calls: frozenset[PackageCall] = frozenset()  # those of the storage
    module_exit_time: int = 0  # likewise
    layer_names: frozenset[str] = frozenset()  # likewise

    # The effect on autograd.
    had_grad_node: bool = False  # the target had a graph node before the write
    is_differentiable: bool = False  # the result has a graph node
    result_edges: tuple[Edge, ...] = ()  # the result requires grad if one of these does
    out_edges: list[Edge] | None = None  # for `out=`: the edges of the operands and the target
    may_resize: bool = False  # `out` is not known to have the shape of the result
    leaf: tuple[EvaluationSite, list[Edge]] | None = None  # where the target became a leaf
    overwritten: list[SaveEvent] = field(default_factory=list)
    possibly_overwritten: tuple[SaveEvent, ...] = ()  # see `Storage.possible_saves`
    unchecked_reason: str | None = None  # why it increments no version counter
    split_output_use: tuple[Guard, GradNode, ViewRestriction] | None = None  # after the write

    # What prevents an out-of-place rewrite.
    reader: EvaluationSite | None = None  # a later read through another alias
    rewrite_blocker: str | None = None  # a reason that lies in the write itself
    escape_reason: str | None = None  # the storage's, at the write; a later escape is harmless
    layout_blocker: str | None = None  # why the dense strides of a new tensor would be observable
    has_handler: bool = False  # the program continues if it raises
    is_error_discarded: bool = False  # and its out-of-place variant may not raise
    is_layout_used: bool = False  # the strides decide whether a later operation copies

    @property
    def may_be_forbidden(self) -> bool:
        """A fast over-approximation of `checks.violations.find_violations`."""
        tensor = self.tensor
        return bool(
            self.leaf
            or self.split_output_use
            or (tensor.restriction and self.is_grad_enabled)
            or self.out_edges
            or (tensor.overlap_guard is not None and self.kind is not WriteKind.INDEX)
            or (tensor.storage.is_inference and not self.in_inference_mode)
        )


@dataclass(slots=True, eq=False)
class BroadcastEvent:
    """A call of a DistributedDataParallel module that has saved buffers."""

    site: EvaluationSite
    guard: Guard
    time: int
    nodes: list[GradNode]  # of its results


class GradientAction(Enum):
    BACKWARD = auto()
    STEP = auto()
    ZERO = auto()
    SETTINGS = auto()  # `param_groups` is accessed, for example to change a learning rate
    USE = auto()  # `.grad` is read


@dataclass(slots=True, eq=False)
class GradientEvent:
    """An action that computes, applies, clears or reads the gradients of `leaves`."""

    action: GradientAction
    site: EvaluationSite
    guard: Guard
    time: int
    leaves: set[AutogradMeta]
    tensors: list[TensorValue] = field(default_factory=list)
    variables: dict[str, AbstractValue] = field(default_factory=dict)  # in scope at `site`
    optimizer: Instance | None = None
    # For a step: the variables whose graphs outlive it, by call and source expression.
    retained_graphs: list[tuple[EvaluationSite, str, AbstractValue]] = field(default_factory=list)
    # For a step: the time of the first backward that follows a read of the updated parameters.
    read_before_time: int | None = None


@dataclass(slots=True, eq=False)
class BackwardEvent:
    """A backward pass from `roots`. One is also assumed for the entry point's return value."""

    site: EvaluationSite | None
    roots: list[Edge]
    guard: Guard
    time: int
    reached: set[GradNode]
    gradient_event: GradientEvent | None = None  # None if the backward pass is only assumed
