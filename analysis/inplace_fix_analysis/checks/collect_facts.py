"""Derives the facts that the codemods need about each write and each inserted copy."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from inplace_fix_analysis.ast_utils import (
    get_called_name,
    is_in_place_name,
)
from inplace_fix_analysis.checks.alias_syntax import find_root_name
from inplace_fix_analysis.checks.batched_allocations import find_batched_allocations
from inplace_fix_analysis.checks.gradient_uses import check_inserted_inputs
from inplace_fix_analysis.checks.leaf_writes import (
    find_view_base,
    is_in_loop,
    is_leaf_update,
    is_trained_leaf,
    loses_gradient,
    may_be_optimized,
)
from inplace_fix_analysis.checks.locations import get_write_key
from inplace_fix_analysis.checks.rebinding import find_rebinding_blocker
from inplace_fix_analysis.checks.transform_conflicts import breaks_hooks, breaks_vmap
from inplace_fix_analysis.checks.transform_writes import (
    find_unbatched_allocation,
)
from inplace_fix_analysis.checks.unresolved import find_unresolved_reason, format_location
from inplace_fix_analysis.checks.violations import find_violations
from inplace_fix_analysis.domain.events import WriteEvent
from inplace_fix_analysis.domain.frames import EvaluationSite
from inplace_fix_analysis.domain.inserted_copies import POSSIBLE_WRITE
from inplace_fix_analysis.domain.join import TOO_MANY_PATHS
from inplace_fix_analysis.domain.path_conditions import UNCERTAIN
from inplace_fix_analysis.domain.reachability import get_tensors
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import Origin, Storage
from inplace_fix_analysis.domain.tensor_evidence import is_known_tensor
from inplace_fix_analysis.domain.values import Scalar, TensorValue
from inplace_fix_analysis.interpreter.unknown_values import UNKNOWN_LAYER
from inplace_fix_analysis.models.pytorch.dtypes import is_floating, is_integral
from inplace_fix_analysis.rules import Rule
from inplace_fix_analysis.source import Span
from inplace_fix_analysis.write_facts import (
    Blocker,
    OperandKind,
    WriteFacts,
    WriteKind,
    find_hook_blocker,
)

_BUDGET_EXCEEDED = "the code around it is too large to analyze"
_ESCAPE_REASONS = {
    Origin.ARGUMENT: "the caller can see the write",
    Origin.STATE: "the tensor outlives the call, as a parameter, buffer or global",
    Origin.OPTION: "the tensor is an argument of the constructor",
    Origin.FOREIGN: "the tensor comes from unknown code, which may keep a reference",
}


class AnalyzedWrite(NamedTuple):
    key: Span
    facts: WriteFacts  # its blocker also accounts for unknown callers
    local_blocker: str | None  # the blocker that applies even if all callers are known
    is_imprecise: bool  # the facts from the write's own entry point take precedence
    unresolved_reason: str | None


def _get_local_blocker(write: WriteEvent) -> str | None:
    """Why `write` must stay in place, regardless of unknown callers."""
    if write.reader:
        return f"{format_location(write.reader)} reads the result through another name"
    if write.is_error_discarded:
        return "a handler catches its errors, and the out-of-place form may not raise them"
    return write.rewrite_blocker


def _get_escape_reason(write: WriteEvent) -> str | None:
    storage = write.tensor.storage
    if storage.is_type_tested:
        return "the code tests its type, so it need not be a tensor"
    if storage.untracked_writes & write.bit:
        return TOO_MANY_PATHS
    return write.escape_reason or _ESCAPE_REASONS.get(storage.origin)


def _find_alias_blocker(state: InterpreterState, write: WriteEvent) -> str | None:
    """Why no fix may redirect `write` to other memory, not even to a copy."""
    for site in write.site.iterate_call_stack():
        function = site.frame.function
        if function and function.node in state.trace.escaped_functions:
            if write.tensor.storage.created_at < site.frame.started_at:
                return "unknown code may call this function with another tensor"
    blocker = state.trace.global_blocker or write.layout_blocker
    site, module = write.site, write.site.frame.module
    operands = (t for _, value in site.operands or () for _, t in get_tensors(state, value))
    if blocker or not any(tensor.storage is write.tensor.storage for tensor in operands):
        return blocker  # a write between two layers of a Sequential involves no variable
    if write.layer and isinstance(getattr(site.node, "func", None), ast.Name) and is_in_loop(site):
        return None  # syntax cannot tell which iteration calls this layer
    scope = site.frame.scope_node
    is_module_level = isinstance(scope, ast.Module)
    return find_rebinding_blocker(
        scope,
        site.node,
        is_notebook=module.is_notebook,
        is_imported=is_module_level and state.project.is_imported(module.path),
    )


def _is_always_rejected(write: WriteEvent) -> bool:
    """Whether PyTorch rejects `write` by two rules, so that no caller can depend on it."""
    if write.tensor.overlap_guard is None:
        return False
    rules = {v.rule for v in find_violations(write) if not v.guard & UNCERTAIN}
    return rules >= {Rule.OVERLAPPING_WRITE, Rule.WRITE_TO_LEAF}


def _classify_operand(write: WriteEvent) -> OperandKind:
    site = write.site
    if isinstance(write.operand_value, TensorValue) and not isinstance(site.node, ast.AugAssign):
        site = write.operand_value.storage.site or site
    values = [value for _, value in site.operands or ()]
    if isinstance(site.node, ast.BinOp) and isinstance(site.node.right, ast.Subscript):
        # In `a * x[k]`, move the target first.
        target = write.tensor.storage
        values.sort(key=lambda v: not (isinstance(v, TensorValue) and v.storage is target))
    last = values[-1] if values else None
    if isinstance(last, Scalar):
        return OperandKind.NUMBER
    is_zero_dim = isinstance(last, TensorValue) and last.shape.rank == 0
    return OperandKind.ZERO_DIM if is_zero_dim else OperandKind.OTHER


def _get_creating_layer(storage: Storage) -> frozenset[str]:
    """The name by which the module that allocated `storage` was called, if one did."""
    site = storage.site
    if site and site.module and isinstance(site.node, ast.Call):
        return frozenset(filter(None, [get_called_name(site.node)]))
    return frozenset()


def _find_graph_operands(write: WriteEvent) -> Iterator[Span]:
    if write.kind is WriteKind.METHOD and write.tensor.storage.origin is Origin.STATE:
        for node, value in (write.site.operands or [])[1:] if write.is_differentiable else ():
            if isinstance(value, TensorValue) and value.autograd.node:
                yield Span.from_node(write.site.frame.module.path, node)


def _is_imprecise(write: WriteEvent) -> bool:
    """Whether a call that was not inlined may have added false aliases of the target."""
    if write.kind is WriteKind.INPLACE_ARGUMENT or write.site.frame.depth <= 1:
        return False
    function = write.site.frame.function
    # A local definition has no entry point whose facts could replace those of a caller.
    if write.has_handler or (function and function.closure.is_local):
        return False
    skipped_calls = write.tensor.storage.skipped_calls
    if write.is_past_inlining_limit or any(time < write.time for _, time in skipped_calls):
        return True
    in_submodule = any(site.module for site in write.site.iterate_call_stack() if site.statement)
    return in_submodule and bool(write.guard & UNCERTAIN)


def _is_intentional(write: WriteEvent) -> bool:
    tensor, frame = write.tensor, write.site.frame
    return (
        not write.is_grad_enabled
        or tensor.storage.origin is Origin.STATE
        or tensor.version_counter is not None
        or tensor.is_array
        or is_in_place_name(frame.name)
        or frame.module.is_optimizer_module
    )


def _is_discrete(write: WriteEvent) -> bool:
    """Whether the target has an integer dtype, or no gradient and the use or name of a mask."""
    tensor, operands = write.tensor, write.site.operands
    if is_integral(tensor.dtype):
        return True
    name = find_root_name(operands[0][0]) if operands else None
    return not write.result_edges and (tensor.storage.is_integral or "mask" in (name or ""))


def collect_write_facts(state: InterpreterState, is_complete: bool) -> list[AnalyzedWrite]:
    """The facts of each feasible write. Unless the pass is complete, all of them are blocked."""
    collector = _WriteFactCollector(state, is_complete)
    analyzed = (
        collector.observe_write(write)
        for write in state.trace.writes
        if write.kind is not WriteKind.OTHER and state.conditions.is_feasible(write.guard)
    )
    return list(dict.fromkeys(analyzed))  # most executions of a write have equal facts


class _WriteFactCollector:
    def __init__(self, state: InterpreterState, is_complete: bool) -> None:
        trace = state.trace
        self._state = state
        self._budget_blocker = None if is_complete else _BUDGET_EXCEEDED
        self._tested_literals = {site.span for site in trace.tested_literals}
        targets = trace.non_tensor_targets
        self._non_tensor_nodes = {site.node for site, _ in targets}
        self._container_nodes = {site.node for site, v in targets if not isinstance(v, Scalar)}

    def observe_write(self, write: WriteEvent) -> AnalyzedWrite:
        state, storage, key = self._state, write.tensor.storage, get_write_key(write)
        if _is_always_rejected(write):
            local_blocker = write.rewrite_blocker
            alias_blocker, escape_reason, is_state = None, None, False
        else:
            is_trained = is_trained_leaf(state, write)
            is_state = is_trained or storage.origin is Origin.STATE
            alias_blocker = _find_alias_blocker(state, write) if state.policy.is_precise else None
            leaf_blocker = "the tensor is a leaf whose gradient is used" if is_trained else None
            local_blocker = _get_local_blocker(write) or leaf_blocker or alias_blocker
            escape_reason = _get_escape_reason(write)
        if key in self._tested_literals:
            local_blocker = local_blocker or "its `True` also controls other behavior"
        blocker = self._budget_blocker or local_blocker or escape_reason
        if not state.policy.is_precise:
            blocker = blocker or Blocker.NOT_ANALYZED
        facts = self._create_facts(write, key, blocker, alias_blocker, is_state)
        is_imprecise = not state.trace.accesses_submodules and _is_imprecise(write)
        reason = None if is_imprecise else find_unresolved_reason(state, write)
        return AnalyzedWrite(key, facts, local_blocker, is_imprecise, reason)

    def _create_facts(
        self,
        write: WriteEvent,
        key: Span,
        blocker: str | None,
        alias_blocker: str | None,
        is_state: bool,
    ) -> WriteFacts:
        state, site, tensor = self._state, write.site, write.tensor
        storage, shape = tensor.storage, tensor.shape
        # A layer that is constructed with `inplace=True` writes, whichever class the caller picks.
        is_unknown_layer = write.operation == UNKNOWN_LAYER
        is_uncertain = bool(write.guard & UNCERTAIN) and not is_unknown_layer
        is_inplace_argument = write.kind is WriteKind.INPLACE_ARGUMENT
        is_tensor = storage.is_known_tensor or is_uncertain or is_inplace_argument
        is_likely_tensor = storage.is_known_tensor or (
            write.had_grad_node and site.frame.module.uses_torch
        )
        has_tensor_receiver = site.operands and get_tensors(state, site.operands[0][1])
        is_module_output = bool(storage.site and storage.site.module)
        is_permuted = tensor.is_permuted or state.trace.uses_channels_last
        checkpoints = {save.checkpoint for save in write.overwritten if save.checkpoint}
        is_for_all_writes = state.policy.is_for_all_writes
        creating_layer = _get_creating_layer(storage)
        return WriteFacts(
            write.kind,
            write.operation,
            key,
            Span.from_node(key.path, (write.inplace_literal or site).statement or site.node),
            blocker,
            alias_blocker,
            is_tensor=is_tensor and site.node not in self._container_nodes,
            is_certain=(storage.is_known_tensor or is_unknown_layer) and not is_uncertain,
            is_array=tensor.is_array,
            may_be_number=site.node in self._non_tensor_nodes,
            is_view=tensor.view_site is not None and tensor.view_site.statement is site.statement,
            is_state=is_state,
            has_grad_node=write.had_grad_node,
            is_layer_output=storage.origin is not Origin.FRESH or is_module_output,
            is_discrete=_is_discrete(write),
            buffer=(
                getattr(site.frame.scope_node, "lineno", 0),
                storage.site.node.lineno if storage.site else 0,
                storage.name,
            ),
            is_created_by_layer=bool(creating_layer),
            layer_names=write.layer_names | creating_layer,
            is_floating=is_floating(tensor),
            may_be_cast=tensor.dtype.is_cast or state.modes.mixed_precision,
            is_expanded=tensor.overlap_guard is not None,
            is_permuted=is_permuted,
            is_unpermuted=tensor.is_unpermuted and not is_permuted,
            sizes=None if shape.rank is None else tuple(map(shape.get_size, range(shape.rank))),
            last_size=shape.get_size(-1),
            is_differentiable=(write.is_differentiable or is_unknown_layer) and is_likely_tensor,
            breaks_hooks=is_for_all_writes and breaks_hooks(write),
            breaks_vmap=is_for_all_writes and breaks_vmap(write),
            is_intentional=_is_intentional(write),
            is_first_write=not tensor.visible_writes,
            updates_leaf=is_leaf_update(state, write),
            is_graphless_view=bool(
                tensor.view_site and not write.had_grad_node and (storage.writes or [])[1:]
            ),
            runs_functions=site.statement in state.trace.calling_statements,
            loses_gradient=loses_gradient(state, write),
            view_base=find_view_base(write),
            unbatched_allocation=find_unbatched_allocation(state, write),
            batched_allocations=find_batched_allocations(write) if is_for_all_writes else (),
            is_index_put=write.is_index_put,
            is_function=is_inplace_argument or not has_tensor_receiver,
            operand=_classify_operand(write),
            promotion=write.promotion,
            has_full_mask=write.has_full_mask,
            is_rejection_caught=write.has_handler and bool(find_violations(write)),
            is_recomputed=bool(checkpoints),
            is_in_checkpoint=not checkpoints.isdisjoint(site.iterate_call_stack()),
            graph_operands=tuple(_find_graph_operands(write)),
            is_scripted=write.is_scripted or state.modes.scripted,
            is_autocast=write.is_autocast,
            may_resize=write.may_resize,
        )


def _is_expanded_temporary(storage: Storage, copy_site: EvaluationSite) -> bool:
    """Whether a constructor allocated `storage` to expand it, which does not make it state."""
    copies = (other for other, site in storage.inserted_copies or () if site is copy_site)
    is_local = storage.site and storage.site.frame is copy_site.frame and not storage.is_parameter
    return bool(is_local) and any(copy.is_copy_of_expanded for copy in copies)


def collect_copy_facts(state: InterpreterState) -> Iterator[tuple[Span, str | None, str | None]]:
    """Yield an inserted copy's span, its blocker for known callers, and its blocker for any."""
    for span, blocker in state.trace.copy_blockers.items():
        yield span, blocker, blocker
    yield from check_inserted_inputs(state)
    for span in state.trace.unknown_module_copies if state.trace.has_inferred_step else ():
        blocker = "it assumes that the callee is an nn.Module, which the optimizer updates"
        yield span, blocker, blocker
    for span, storage in state.trace.leaf_copies:
        if may_be_optimized(storage):
            blocker = "the copy of a leaf is not a leaf, so it would not be trained"
            yield span, blocker, blocker
    for span, storage in state.trace.packing_copies:
        is_written_later = storage.writes_before_reshape not in (None, len(storage.writes or ()))
        if storage.is_layout_read or is_written_later:
            blocker = "the program depends on its strides, which a copy would pack"
            # The callers decide the strides of the operands that an expanded tensor meets.
            yield span, None if storage.is_copy_of_expanded else blocker, blocker
    for site, tensor in state.trace.copy_receivers:
        # Before the fix, the uses of the copy were uses of the original.
        is_result_tensor = site.result and is_known_tensor(state, site.result)
        is_tensor = tensor.storage.is_known_tensor or is_result_tensor
        is_kind_changed = tensor.is_array != tensor.created_as_array
        if not is_tensor or tensor.storage.is_type_tested or is_kind_changed:
            yield site.span, None, Blocker.NOT_A_TENSOR
        elif isinstance(site.node, ast.Call) and get_called_name(site.node).startswith("new_"):
            yield site.span, None, None  # it copies no elements
    mirrored = [(w.copy_site, w) for w in state.trace.tracked_writes if w.copy_site]
    # Only the callers show whether the code that they supply writes to a copy or returns it.
    passed_copies = {site.node for site, write in mirrored if write.operation == POSSIBLE_WRITE}
    for site, write in mirrored:
        storage = write.tensor.storage
        blocker = _get_local_blocker(write) or state.trace.global_blocker
        local_blocker = state.trace.global_blocker if site.node in passed_copies else blocker
        layer_names = storage.layer_names | _get_creating_layer(storage)
        if hook_blocker := find_hook_blocker(layer_names, state.policy.hooked_layers):
            local_blocker = blocker = hook_blocker
        is_local = storage.site is site or _is_expanded_temporary(storage, site)
        escape_reason = write.escape_reason if is_local else _get_escape_reason(write)
        yield site.span, local_blocker, blocker or escape_reason
