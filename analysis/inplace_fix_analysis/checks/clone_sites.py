"""The expressions whose copy protects a saved tensor from a write."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from inplace_fix_analysis.domain.events import SaveEvent, WriteEvent
from inplace_fix_analysis.domain.frames import EvaluationSite
from inplace_fix_analysis.domain.path_conditions import UNCERTAIN
from inplace_fix_analysis.domain.reachability import get_tensors
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.values import (
    AbstractValue,
    MappingValue,
    SequenceValue,
    TensorValue,
)
from inplace_fix_analysis.findings import CloneSite, CopyKind
from inplace_fix_analysis.models.pytorch.module_tree import list_parameters
from inplace_fix_analysis.ops.functions import find_op
from inplace_fix_analysis.scopes import find_consumed_nodes
from inplace_fix_analysis.source import Span


def is_inplace_result(save: SaveEvent) -> bool:
    """Whether an in-place operation saved its own result."""
    return save.tensor.last_write is not None and save.tensor.last_write.site is save.site


def iterate_operands(site: EvaluationSite) -> Iterator[tuple[ast.expr, AbstractValue]]:
    for node, value in site.operands or ():
        if isinstance(node, ast.List | ast.Tuple) and isinstance(value, SequenceValue):
            yield from _pair_elements(node, value)
        elif not isinstance(getattr(node, "ctx", None), ast.Store):
            yield node, value


def find_clone_sites(
    state: InterpreterState, write: WriteEvent, save: SaveEvent
) -> Iterator[CloneSite]:
    """The operands of `save` to copy. Failing those, its result or its module's parameters."""
    save = replace(save, site=save.site.find_project_site())
    site, saved = save.site, save.tensor
    path = site.frame.module.path
    operands = _find_saved_operands(state, save)
    if arguments := list(_find_checkpoint_arguments(state, save)):
        yield from arguments
    elif save.checkpoint:
        if operands and not save.checkpoint.frame.module.is_installed:
            yield CloneSite(
                Span.from_node(path, operands[0][0]), CopyKind.CAPTURED, save.checkpoint.span
            )
    elif operands:
        for node, value in operands:
            # A copy is a plain tuple. Only an op in the table is known to accept that for a list.
            is_copyable = _has_copyable_type(value) or find_op(f"torch.{save.operation}")
            if is_copyable and not isinstance(node, ast.Starred):
                span = Span.from_node(path, _select_branch(node, saved))
                yield CloneSite(span, _classify_copy(value, saved))
    elif saved.storage.is_parameter and saved.storage.site is not site:
        yield CloneSite(_find_module_call(state, write, site).span, CopyKind.PARAMETERS)
    elif isinstance(site.node, ast.Call | ast.BinOp) and site.statement:
        if site.node in find_consumed_nodes(site.statement) or _has_copyable_type(site.result):
            yield CloneSite(site.span, _classify_copy(site.result, saved))


def _find_checkpoint_arguments(state: InterpreterState, save: SaveEvent) -> Iterator[CloneSite]:
    """The arguments, or their items, through which a checkpoint receives the saved tensor."""
    call = save.checkpoint or (save.site if save.operation == "checkpoint" else None)
    if call is None or call.frame.module.is_installed:
        return

    def is_saved(value: AbstractValue) -> bool:
        return any(t.storage is save.tensor.storage for _, t in get_tensors(state, value))

    pending = (call.operands or [])[1:]
    while pending:
        node, value = pending.pop()
        if isinstance(node, ast.Starred):
            continue
        span = Span.from_node(call.frame.module.path, node)
        if elements := _pair_elements(node, value):
            pending += elements
            continue
        for _, option in state.get_options(value):
            if isinstance(option, TensorValue) and is_saved(option):
                yield CloneSite(span)
            elif isinstance(option, SequenceValue) and is_saved(option):
                if option.kind is list or _has_copyable_type(option):
                    yield CloneSite(
                        span, CopyKind.LIST if option.kind is list else CopyKind.TENSORS
                    )
            elif isinstance(option, MappingValue) and option.default_factory is None:
                keys = (key for key, item in option.entries.items() if is_saved(item))
                yield from (
                    CloneSite(span, CopyKind.ITEM, key=k) for k in keys if isinstance(k, str)
                )


def _pair_elements(node: ast.expr, value: AbstractValue) -> list[tuple[ast.expr, AbstractValue]]:
    """The elements of a list, tuple or dict display, with their values. Empty for other syntax."""
    if isinstance(node, ast.List | ast.Tuple) and isinstance(value, SequenceValue):
        if len(node.elts) == len(value.items):
            return list(zip(node.elts, value.items, strict=True))
    if isinstance(node, ast.Dict) and isinstance(value, MappingValue):
        if all(isinstance(key, ast.Constant) for key in node.keys):
            items = (value.entries.get(getattr(key, "value", None)) for key in node.keys)
            return [(each, item) for each, item in zip(node.values, items, strict=True) if item]
    return []


def _find_saved_operands(
    state: InterpreterState, save: SaveEvent
) -> list[tuple[ast.expr, AbstractValue]]:
    """The operands that contain the saved tensor, or else those that share its storage."""
    matches, aliases = [], []
    for node, value in iterate_operands(save.site):
        tensors = [tensor for _, tensor in get_tensors(state, value)]
        if save.tensor in tensors:
            matches.append((node, value))
        elif any(tensor.storage is save.tensor.storage for tensor in tensors):
            aliases.append((node, value))
    return matches if matches or is_inplace_result(save) else aliases


def _has_copyable_type(value: AbstractValue | None) -> bool:
    """Whether the copy has the type of `value`. A list or named tuple becomes a tuple."""
    return not isinstance(value, SequenceValue) or (value.kind is tuple and not value.fields)


def _select_branch(operand: ast.expr, saved: TensorValue) -> ast.expr:
    """In `a if test else b[i]`, only the branch that created the saved view needs a copy."""
    sides = (operand.body, operand.orelse) if isinstance(operand, ast.IfExp) else ()
    view_node = saved.view_site and saved.view_site.node
    return next((side for side in sides if side is view_node), operand)


def _find_module_call(
    state: InterpreterState, write: WriteEvent, save_site: EvaluationSite
) -> EvaluationSite:
    """The outermost module call around `save_site` whose parameters are all being written."""
    written = {w.tensor.storage for w in state.trace.writes if w.site.node is write.site.node}
    written.update(tensor.storage for tensor in (write.step.tensors if write.step else ()))
    outermost = save_site
    for site in save_site.iterate_call_stack():
        if site.module and site.statement and isinstance(site.node, ast.Call):
            if any(t.storage not in written for t in list_parameters(state, site.module)):
                break
            outermost = site
    return outermost.find_project_site()


def _classify_copy(value: AbstractValue | None, saved: TensorValue) -> CopyKind:
    if isinstance(value, SequenceValue):
        return CopyKind.TENSORS
    return CopyKind.ARRAY if saved.created_as_array else CopyKind.TENSOR


def iterate_possible_saves(state: InterpreterState, write: WriteEvent) -> Iterator[SaveEvent]:
    """The calls of unknown code that received the target, and that a later backward reaches."""
    if not write.possibly_overwritten or write.tensor.storage.is_parameter:
        return
    backwards = [backward for backward in state.trace.backwards if backward.time > write.time]
    for save in write.possibly_overwritten:
        if not (save.guard | write.guard) & UNCERTAIN:
            if any(save.node in backward.reached for backward in backwards):
                yield save
