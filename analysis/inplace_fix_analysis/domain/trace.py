"""The record of one interpreter pass, which the checks and the driver read."""

import ast
from dataclasses import dataclass, field

from inplace_fix_analysis.domain.events import (
    BackwardEvent,
    BroadcastEvent,
    GradientEvent,
    WriteEvent,
)
from inplace_fix_analysis.domain.frames import EvaluationSite
from inplace_fix_analysis.domain.storage import GradNode, Storage
from inplace_fix_analysis.domain.values import AbstractValue, Instance, SequenceValue, TensorValue
from inplace_fix_analysis.project.entry_points import EntryPoint
from inplace_fix_analysis.source import Span


@dataclass
class Trace:
    # Events, in execution order.
    writes: list[WriteEvent] = field(default_factory=list)
    backwards: list[BackwardEvent] = field(default_factory=list)
    gradient_events: list[GradientEvent] = field(default_factory=list)
    broadcasting_calls: dict[Instance, list[BroadcastEvent]] = field(default_factory=dict)
    # For each gradient that a backward method or a hook receives: its graph node.
    gradient_nodes: dict[Storage, GradNode] = field(default_factory=dict)

    # Each call of `train` or `eval`: its module, whether it selects eval mode, and its time.
    mode_changes: list[tuple[EvaluationSite, Instance, bool, int]] = field(default_factory=list)

    # The writes whose reads through other aliases are tracked, in the order of their bits.
    tracked_writes: list[WriteEvent] = field(default_factory=list)
    reshaping_writes: int = 0  # bit set of the tracked writes that may change a shape
    # For each list that holds the only reference to its tensors: all that it has had.
    owned_items: dict[SequenceValue, list[TensorValue]] = field(default_factory=dict)
    # The augmented assignments whose target was not a tensor, each with that target.
    non_tensor_targets: list[tuple[EvaluationSite, AbstractValue]] = field(default_factory=list)
    # The subscript assignments, each with its container.
    item_stores: list[tuple[EvaluationSite, AbstractValue]] = field(default_factory=list)
    calls: dict[ast.Call, EvaluationSite] = field(default_factory=dict)  # the last site of each
    calling_statements: set[ast.stmt | None] = field(default_factory=set)  # of project functions
    unknown_calls: set[ast.AST] = field(default_factory=set)  # their callee was not interpreted
    # The `True` literals that decide something besides an `inplace` argument.
    tested_literals: list[EvaluationSite] = field(default_factory=list)
    escaped_functions: set[ast.AST] = field(default_factory=set)  # unknown code may call them
    global_blocker: str | None = None  # why no write of this pass can be made out of place
    uses_channels_last: bool = False  # so any tensor may have permuted strides
    needs_whole_backward: bool = False  # `inputs=` would skip a checkpoint or a hook
    # What unmodeled code received, and where. It may read the gradients of any leaf in them.
    exposed_values: list[tuple[AbstractValue, EvaluationSite | None]] = field(default_factory=list)
    reads_unknown_gradient: bool = False  # `.grad` of a value that is not known to be a leaf

    # For each copy that a fix inserted: why it changes the program, or None.
    copy_blockers: dict[Span, str | None] = field(default_factory=dict)
    # The inserted copies whose receiver must still be shown to be a tensor.
    copy_receivers: list[tuple[EvaluationSite, TensorValue]] = field(default_factory=list)
    # The inserted `functional_call`s of unknown values, and whether a step was only inferred.
    unknown_module_copies: set[Span] = field(default_factory=set)
    has_inferred_step: bool = False
    leaf_copies: list[tuple[Span, Storage]] = field(default_factory=list)
    packing_copies: list[tuple[Span, Storage]] = field(default_factory=list)  # of non-dense views
    # The last write that was mirrored to each storage across an inserted copy.
    mirrored_writes: dict[Storage, WriteEvent] = field(default_factory=dict)

    # For each entry point that was executed: whether grad mode was on in one of its calls.
    reached_entries: dict[EntryPoint, bool] = field(default_factory=dict)
    # The classes that were constructed with an option that the entry point's caller can change.
    reconfigurable_entries: set[EntryPoint] = field(default_factory=set)
    truncated_entries: set[EntryPoint] = field(default_factory=set)  # not executed to their end
    # The names of the functions and classes that were inlined, skipped, or called on unknowns.
    inlined_targets: set[str] = field(default_factory=set)
    skipped_names: set[str] = field(default_factory=set)
    unresolved_names: set[str] = field(default_factory=set)
    # The source lines of the skipped calls that the next pass must inline.
    lines_to_inline: set[str] = field(default_factory=set)
    registries: set[AbstractValue] = field(default_factory=set)  # the dicts filled on demand
    has_skipped_constructor: bool = False  # a limit left some of the project's layers unknown
    has_deferred_calls: bool = False
    needs_all_calls: bool = False  # a skipped call could train, or write under a handler
    package_outcomes: int = 0  # the guard bits of the undecided conditions in installed packages

    # For the weight of each unknown layer: the layer's first call.
    unknown_layer_calls: dict[TensorValue, EvaluationSite] = field(default_factory=dict)
    hooked_layers: set[str] = field(default_factory=set)  # unknown layers that have a hook
    has_forward_hook: bool = False
    hooks_unknown_module: bool = False  # only a caller can show which layer it is
    accesses_submodules: bool = False  # code outside a module accesses its layers
    returns_layers: bool = False  # the entry point's result contains modules
