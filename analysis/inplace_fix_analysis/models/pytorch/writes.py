"""Recording a write: the saves that it overwrites, and what blocks its out-of-place rewrite."""

import ast
from collections.abc import Sequence

from inplace_fix_analysis import ops
from inplace_fix_analysis.ast_utils import RESHAPING_METHODS
from inplace_fix_analysis.domain.autograd_graph import get_grad_edges, get_grad_guard, is_leaf
from inplace_fix_analysis.domain.escape_analysis import track_write
from inplace_fix_analysis.domain.events import WriteEvent
from inplace_fix_analysis.domain.frames import EvaluationSite
from inplace_fix_analysis.domain.inserted_copies import mirror_write
from inplace_fix_analysis.domain.join import join_values
from inplace_fix_analysis.domain.path_conditions import UNCERTAIN, is_contradictory
from inplace_fix_analysis.domain.reachability import get_tensors
from inplace_fix_analysis.domain.state import InterpreterState, PassStopped
from inplace_fix_analysis.domain.storage import AbstractShape, GradNode, Origin
from inplace_fix_analysis.domain.values import AbstractValue, Instance, TensorValue
from inplace_fix_analysis.interpreter.assignment import NOT_A_VARIABLE, assign_target, can_rebind
from inplace_fix_analysis.interpreter.deferred_calls import is_named_as_flag
from inplace_fix_analysis.interpreter.names import load_name
from inplace_fix_analysis.limits import LIMITS
from inplace_fix_analysis.models.pytorch.dtypes import (
    are_equal_dtypes,
    infer_promotion,
    is_floating,
    is_integral,
)
from inplace_fix_analysis.ops.autocast import PROMOTING_OPS
from inplace_fix_analysis.write_facts import Promotion, WriteKind


def record_write(
    state: InterpreterState,
    site: EvaluationSite,
    kind: WriteKind,
    operation: str,
    target: AbstractValue,
    node: GradNode | None = None,
    operands: Sequence[TensorValue] = (),
    literal: EvaluationSite | None = None,
    layer: Instance | None = None,
    variant: ops.OutOfPlaceVariant | None = None,
) -> AbstractValue:
    """Record a write to `target`, and return `target` with the write in `visible_writes`.

    `node` is the graph node of the op, `literal` the site of the `True` that enables `inplace`,
    and `variant` the out-of-place variant of the op.
    """
    results = []
    for guard, tensor in get_tensors(state, target):
        grad_guard = get_grad_guard(state)
        path, time = state.path | guard, state.advance_clock()
        event = WriteEvent(site, kind, operation, tensor, path, time, grad_guard is not None)
        event.layer, event.is_scripted = layer, state.modes.scripted
        consumer = (layer and layer.construction_site) or site
        event.inplace_literal = (
            literal if literal and _is_only_inplace_argument(literal, consumer) else None
        )
        event.is_autocast = bool(state.modes.autocast)
        event.in_constructor = state.constructor_depth > 0
        event.is_past_inlining_limit = state.budget.cost > state.budget.inline_until
        event.had_grad_node = tensor.autograd.node is not None
        event.is_differentiable = node is not None
        event.promotion = _infer_write_promotion(state, tensor, operands, variant)
        for operand in operands if state.policy.is_precise else ():
            if operand.storage.origin is Origin.FOREIGN:  # the rewrite depends on its dtype
                tensor.storage.skipped_calls += operand.storage.skipped_calls[:1]
        blocker = _find_rewrite_blocker(event, operands)
        event.rewrite_blocker = blocker or _find_dtype_blocker(state, event, operands, variant)
        event.has_handler = state.modes.discards_errors
        event.is_error_discarded = event.has_handler and _may_raise(event, operands)
        event.operands, event.grad_guard = tuple(operands), grad_guard
        event.in_inference_mode = state.modes.inference
        if grad_guard is not None:
            edges = get_grad_edges(state, [(0, tensor)])
            event.result_edges = tuple(node.edges if node else edges)
            if edges and is_leaf(tensor.autograd) and tensor.autograd.leaf_site:
                event.leaf = tensor.autograd.leaf_site, edges
        _append_write(state, event)
        if node and not tensor.created_as_array and not is_leaf(tensor.autograd):
            if event.guard:  # the other paths keep the previous node
                previous = [(0, tensor.autograd.node)] if tensor.autograd.node else []
                tensor.autograd.node = GradNode(
                    [(event.guard, node), *previous], state.advance_clock()
                )
            else:
                tensor.autograd.node = node
        result = tensor.apply_write(
            event, AbstractShape() if operation in RESHAPING_METHODS else None
        )
        result.is_permuted |= operation in ("t_", "transpose_")
        results.append((guard, result))
    # A rewrite rebinds the target, whichever option it is, so each option sees all the writes.
    bits = sum(result.last_write.bit for _, result in results if result.last_write)
    for _, result in results:
        result.visible_writes |= bits
    return join_values(results) if results else target


def _is_only_inplace_argument(literal: EvaluationSite, consumer: EvaluationSite) -> bool:
    """Return whether the `True` at `literal` serves only as the `inplace` of `consumer`."""
    call = consumer.node
    return (isinstance(call, ast.Call) and literal.node in call.args) or is_named_as_flag(literal)


def _append_write(state: InterpreterState, event: WriteEvent) -> None:
    storage = event.tensor.storage
    state.budget.consume_step()
    state.trace.writes.append(event)
    if state.policy.is_prepass and event.had_grad_node and not event.tensor.created_as_array:
        if state.policy.stops_at_write:
            raise PassStopped
    event.possibly_overwritten = storage.possible_saves
    event.package_calls, event.module_exit_time = storage.package_calls, storage.module_exit_time
    event.layer_names = storage.layer_names
    storage.writes = storage.writes or []
    for earlier in storage.writes[-LIMITS.max_recent_events :]:
        if earlier.is_layout_used:
            earlier.layout_blocker = "a later reshape or `contiguous` would share memory with it"
    storage.writes.append(event)
    if event.kind is not WriteKind.OTHER:
        track_write(state, event)
    if storage.saves:
        guard = event.guard
        storage.saves = [
            save
            for save in storage.saves
            if save.node.freed_guard is None or save.node.freed_guard & ~save.guard & ~guard
        ]
        recent = storage.saves[-LIMITS.max_recent_events :]
        event.overwritten = [save for save in recent if not is_contradictory(save.guard | guard)]
    if storage.inserted_copies:
        mirror_write(state, event)


def _infer_write_promotion(
    state: InterpreterState,
    target: TensorValue,
    operands: Sequence[TensorValue],
    variant: ops.OutOfPlaceVariant | None,
) -> Promotion:
    promotion = infer_promotion(state, target, list(operands))
    if variant is None:
        return promotion
    if not variant.keeps_dtype and target.dtype.name != "bool":
        return Promotion.CONVERTED
    op = ops.find_op(variant.name)
    if op and op.widens_integers and not is_floating(target):
        return max(
            promotion, Promotion.REACHED if is_integral(target.dtype) else Promotion.POSSIBLE
        )
    if variant.lowered_by_autocast and variant.name.rpartition(".")[2] not in PROMOTING_OPS:
        return max(promotion, Promotion.REACHED if state.modes.autocast else Promotion.POSSIBLE)
    return promotion if variant.promotes else Promotion.NONE


def _find_rewrite_blocker(event: WriteEvent, operands: Sequence[TensorValue]) -> str | None:
    tensor = event.tensor
    has_graph = event.had_grad_node or (tensor.restriction and tensor.restriction.base_edges)
    if has_graph and not event.is_grad_enabled:
        return "gradient recording is off here, so a new tensor would lose its graph"
    if tensor.overlap_guard is not None and not tensor.overlap_guard & UNCERTAIN:
        return None if event.kind is not WriteKind.INDEX else "the tensor is expanded"
    if event.kind is not WriteKind.INDEX and any(
        other.storage is tensor.storage and other.base is not tensor.base for other in operands
    ):
        return "its operand shares memory with the target"
    return None


def _may_raise(event: WriteEvent, operands: Sequence[TensorValue]) -> bool:
    """Whether `event` may fail on a shape or dtype that its out-of-place variant accepts."""
    target = event.tensor
    if event.kind in (WriteKind.INDEX, WriteKind.INPLACE_ARGUMENT):
        return False
    may_broadcast = any(t.shape is not target.shape and t.shape.rank != 0 for t in operands)
    return may_broadcast or not (event.had_grad_node or is_floating(target))


def _find_dtype_blocker(
    state: InterpreterState,
    event: WriteEvent,
    operands: Sequence[TensorValue],
    variant: ops.OutOfPlaceVariant | None,
) -> str | None:
    is_boolean = event.kind is WriteKind.OUT and all(is_integral(o.dtype) for o in operands)
    if event.had_grad_node and (is_boolean or (variant and not variant.keeps_dtype)):
        return "the operation has no gradient, so a new tensor would leave the graph"
    if event.kind is WriteKind.OUT and state.modes.autocast:
        return "autocast skips a call with out=, but would change the precision of one without"
    # An array cannot be combined with a tensor that requires grad, and has no tensor method.
    is_cast = event.promotion >= Promotion.REACHED and not event.had_grad_node
    may_be_array = any(
        o.is_array or (is_cast and not (o.storage.is_known_tensor or o.view_site)) for o in operands
    )
    if event.kind is WriteKind.OPERATOR and may_be_array and not event.tensor.is_array:
        return "with a NumPy operand the operator already makes a new tensor, of another dtype"
    return None


def record_layout_use(tensor: TensorValue, is_direct: bool) -> None:
    """Record that the strides of `tensor` are read (`is_direct`) or decide whether an op copies.

    The out-of-place variant of a write to a view returns a tensor with different strides.
    """
    storage = tensor.storage
    storage.is_layout_read |= is_direct
    if storage.writes_before_reshape is None:
        storage.writes_before_reshape = len(storage.writes or ())
    for write in storage.writes or ():
        is_view = tensor.base is not None or write.tensor.base is not None
        if is_view or storage.origin is not Origin.FRESH:
            write.is_layout_used |= write.tensor.may_be_noncontiguous
            if is_direct:
                write.layout_blocker = "the program reads its strides or its address"


def record_out_write(
    state: InterpreterState,
    site: EvaluationSite,
    operation: str,
    target: AbstractValue,
    result: AbstractValue,
) -> AbstractValue:
    """Record the write of `f(..., out=target)`, where `result` is the value of `f(...)`."""
    computed, write_count = get_tensors(state, result), len(state.trace.writes)
    edges = get_grad_edges(state, computed)
    is_differentiable = not all(is_integral(tensor.dtype) for _, tensor in computed)
    if get_grad_guard(state) is not None and is_differentiable:
        edges += get_grad_edges(state, get_tensors(state, target))
    operands = [tensor for _, tensor in computed]
    written = record_write(state, site, WriteKind.OUT, operation, target, None, operands)
    keywords = site.node.keywords if isinstance(site.node, ast.Call) else []
    for event in state.trace.writes[write_count:]:
        if any(
            _may_be_integral(t) and not are_equal_dtypes(t.dtype, event.tensor.dtype)
            for _, t in computed
        ):
            event.promotion = Promotion.CONVERTED
        event.out_edges = edges
        event.may_resize = not all(
            _is_same_shape(tensor.shape, event.tensor.shape) for tensor in operands
        )
        if state.trace.uses_channels_last or any(t.is_permuted for t in (event.tensor, *operands)):
            event.rewrite_blocker = "the result would not have the strides of `out`"
        for keyword in keywords:
            if keyword.arg == "out":
                rebind_target(state, keyword.value, event.tensor, event)
    return written


def _is_same_shape(first: AbstractShape, second: AbstractShape) -> bool:
    is_known = all(isinstance(size, int) for size in first.sizes)
    return first is second or (is_known and first.sizes == second.sizes)


def _may_be_integral(tensor: TensorValue) -> bool:
    return not is_floating(tensor) and tensor.autograd.node is None


def rebind_target(
    state: InterpreterState, target: ast.expr, tensor: TensorValue, event: WriteEvent
) -> None:
    """Bind the variable `target` to `tensor` after `event`, as an out-of-place rewrite would."""
    if not can_rebind(target, state):
        event.rewrite_blocker = event.rewrite_blocker or NOT_A_VARIABLE
        return
    result = tensor.apply_write(event)
    writes = tensor.storage.writes or ()
    result.visible_writes |= sum(write.bit for write in writes if write.site is event.site)
    current = state.get_options(load_name(state, target.id))
    options = [(guard, result if value is tensor else value) for guard, value in current]
    assign_target(state, target, join_values(options or [(0, result)]))
