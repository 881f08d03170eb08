"""Why a write that has no finding cannot be called harmless."""

import ast
import os

from inplace_fix_analysis.ast_utils import get_called_name, is_in_place_name
from inplace_fix_analysis.checks.clone_sites import iterate_possible_saves
from inplace_fix_analysis.domain.events import SaveEvent, WriteEvent
from inplace_fix_analysis.domain.frames import EvaluationSite
from inplace_fix_analysis.domain.path_conditions import UNCERTAIN
from inplace_fix_analysis.domain.reachability import get_tensors
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import UNKNOWN_CALL_ORIGINS, GradNode, Origin
from inplace_fix_analysis.domain.tensor_evidence import may_hide_gradient
from inplace_fix_analysis.domain.values import TensorValue

_VIEW_OR_COPY = ("reshape", "reshape_as", "flatten", "ravel", "rearrange", "contiguous")
_UNSEEN_CALLER = "its target is an argument, which a caller outside the project may have saved"
_UNSEEN_ASSIGNMENT = "its target was set by code that was not analyzed, which may have saved it"


def find_unresolved_reason(state: InterpreterState, write: WriteEvent) -> str | None:
    """None if the producer of the target, and all that used it before `write`, are modeled."""
    storage = write.tensor.storage
    is_tensor = storage.is_known_tensor or (
        write.had_grad_node and write.site.frame.module.uses_torch
    )
    if not is_tensor or write.guard & UNCERTAIN or write.tensor.created_as_array:
        return None
    if reason := _find_possible_save(state, write):
        return reason
    if not write.is_grad_enabled or write.tensor.version_counter is not None:
        return None
    if write.leaf:
        return "its target is a leaf, so the write needs a caller that turns grad mode off"
    if (
        storage.is_opaque
        and storage.origin in (Origin.STATE, Origin.OPTION)
        and not storage.skipped_calls
    ):
        return _UNSEEN_ASSIGNMENT
    if not write.is_differentiable:
        return None
    if storage.site and _may_alias_protected_tensor(state, write, storage.site):
        return f"{_describe_call(storage.site)} may return a view, as when an axis has size 1"
    if storage.origin in UNKNOWN_CALL_ORIGINS and storage.site and not storage.skipped_calls:
        return f"{_describe_call(storage.site)} was not analyzed, and may have saved its result"
    if storage.origin is Origin.ARGUMENT and not is_in_place_name(write.site.frame.name):
        return _UNSEEN_CALLER
    return None


def _may_alias_protected_tensor(
    state: InterpreterState, write: WriteEvent, site: EvaluationSite
) -> bool:
    """Whether `site` made the target as a likely copy of a tensor that must not be written."""
    if not isinstance(site.node, ast.Call) or get_called_name(site.node) not in _VIEW_OR_COPY:
        return False
    sources = [t for _, value in site.operands or () for _, t in get_tensors(state, value)]
    saves = {save.node for source in sources for save in source.storage.saves or ()}
    later = (backward for backward in state.trace.backwards if backward.time > write.time)
    return any(source.restriction for source in sources) or any(
        node.time < write.time for backward in later for node in saves & backward.reached
    )


def find_missing_evidence(state: InterpreterState, write: WriteEvent, is_method: bool) -> str:
    """As `find_unresolved_reason`, but also if the type or the graph of the target is unknown.

    With `is_method`, the pass has not executed the other methods of the entry point's object.
    """
    tensor = write.tensor
    if tensor.is_array or write.guard & UNCERTAIN or write.operation == ".data =":
        return ""
    if reason := find_unresolved_reason(state, write) or _find_possible_save(state, write):
        return reason
    if (node := find_writing_node(write)) and any(s.node is node for s in write.overwritten):
        return "its target is a saved tensor, which a second backward would read again"
    if not write.is_grad_enabled or tensor.version_counter is not None:
        return ""
    storage = tensor.storage
    is_state = storage.origin is Origin.STATE and not storage.is_opaque and not write.in_constructor
    if is_method and is_state:
        return "its target outlives the call, so another method may have saved it"
    if storage.may_be_view and storage.source and storage.source.saves:
        return "its target is a view of a saved tensor if its index is an integer"
    return find_unknown_target_reason(state, tensor, write.site, write.had_grad_node)


def find_unknown_target_reason(
    state: InterpreterState, target: TensorValue, site: EvaluationSite, is_in_graph: bool = False
) -> str:
    """Why code that the pass did not see may have saved `target`, which `site` writes to."""
    storage = target.storage
    if target.is_array or (target.facts and target.facts.loop_bound):
        return ""
    if storage.origin is Origin.ARGUMENT:
        return "" if is_in_place_name(site.frame.name) else _UNSEEN_CALLER
    if storage.origin in UNKNOWN_CALL_ORIGINS and storage.site:
        return f"{_describe_call(storage.site)} was not analyzed, and may have saved its result"
    if storage.is_opaque and storage.origin not in (Origin.FRESH, Origin.GRADIENT):
        return _UNSEEN_ASSIGNMENT
    if is_in_graph:
        return ""
    # Without a graph node, the pass records no saves.
    may_be_saved = storage.may_be_saved if storage.is_opaque else may_hide_gradient(state, target)
    return "its target comes from values that may require grad" if may_be_saved else ""


def _find_possible_save(state: InterpreterState, write: WriteEvent) -> str | None:
    for save in iterate_possible_saves(state, write):
        return f"{_describe_call(save.site)} was not analyzed, and may have saved its target"
    for save in write.overwritten:
        if _is_undecided(state, write, save):
            return f"{save.operation} at {format_location(save.site)} may have saved its target"
    return None


def find_writing_node(write: WriteEvent) -> GradNode | None:
    """The node of the custom Function whose `backward` method performs `write`."""
    for site in write.site.iterate_call_stack():
        for context in (site.frame.arguments or [])[:1]:
            if isinstance(context, TensorValue) and context.facts:
                if context.facts.function_context and context.facts.function_context.node:
                    return context.facts.function_context.node
    return None


def _is_undecided(state: InterpreterState, write: WriteEvent, save: SaveEvent) -> bool:
    """Whether only the types of unknown values keep `save` from being a fault."""
    storages = write.tensor.storage, *save.required_tensors
    return (
        not all(storage.is_known_tensor for storage in storages)
        and not save.guard & UNCERTAIN
        and any(b.time > write.time and save.node in b.reached for b in state.trace.backwards)
    )


def format_location(site: EvaluationSite) -> str:
    return f"{os.path.basename(site.span.path)}:{site.span.line}"


def _describe_call(site: EvaluationSite) -> str:
    name = get_called_name(site.node) if isinstance(site.node, ast.Call) else ""
    return f"{f'`{name}`' if name else 'the code'} at {format_location(site)}"
