"""A save, then a write, then a backward that reaches the saving op."""

from collections.abc import Iterator

from inplace_fix_analysis.checks.registry import register_check
lazy from inplace_fix_analysis.ast_utils import (
    RESHAPING_METHODS,
    expects_inplace_error,
    find_guarding_statements,
)
lazy from inplace_fix_analysis.checks.clone_sites import (
    find_clone_sites,
    is_inplace_result,
    iterate_possible_saves,
)
lazy from inplace_fix_analysis.checks.context import CheckContext
lazy from inplace_fix_analysis.checks.locations import (
    create_finding,
    create_location,
    locate_aliasing,
)
lazy from inplace_fix_analysis.checks.optimizer_steps import OverwrittenSave, StepFactsCollector
lazy from inplace_fix_analysis.checks.path_feasibility import (
    GraphSearch,
    get_inference_caveat,
    get_severity,
)
lazy from inplace_fix_analysis.checks.unchanged_values import are_regions_disjoint, is_restored
lazy from inplace_fix_analysis.checks.unresolved import find_writing_node
lazy from inplace_fix_analysis.domain.events import SaveEvent, WriteEvent
lazy from inplace_fix_analysis.domain.frames import EvaluationSite
lazy from inplace_fix_analysis.domain.path_conditions import CALLER_DEPENDENT, UNCERTAIN
lazy from inplace_fix_analysis.domain.state import InterpreterState
lazy from inplace_fix_analysis.domain.storage import Storage
lazy from inplace_fix_analysis.domain.values import TensorValue
lazy from inplace_fix_analysis.findings import CloneSite, CopyKind, Finding, RelatedLocation, Role
lazy from inplace_fix_analysis.rules import Rule

RULES = {
    "overwritten-saved-tensor": (
        "this write changes a tensor that backward still needs",
        "An operation saved a tensor for backward, something wrote to that memory, and a backward "
        'then reaches that operation. PyTorch raises "one of the variables needed for gradient '
        'computation has been modified by an inplace operation". Views and detach() share one '
        "version counter, so a write to a different slice counts too.",
    ),
    "step-before-backward": (
        "this update changes parameters that a later backward still needs",
        "Parameters were updated between a forward pass and its backward. Moving the step below "
        "the backward is not enough: that backward then adds its gradients to the step.",
    ),
    "silent-overwrite": (
        "this write changes a tensor that backward still needs, and PyTorch cannot see it",
        "The version check does not cover writes through .data or NumPy, fused optimizers, tensors "
        "kept as ctx attributes, or tensors saved under checkpointing or offloading. Backward "
        "runs without an error and gives wrong gradients.",
    ),
}


@register_check
def check_overwritten_saves(context: CheckContext) -> Iterator[Finding]:
    collector = StepFactsCollector(context.state)
    for overwrite in _find_overwritten_saves(context.state, context.search):
        yield _create_overwrite_finding(context.state, overwrite)
        if facts := collector.collect_facts(overwrite):
            context.step_facts.append(facts)


def _find_overwritten_saves(
    state: InterpreterState, search: GraphSearch
) -> Iterator[OverwrittenSave]:
    confirmed: dict[tuple[object, ...], WriteEvent] = {}
    for write in state.trace.writes:
        if not _may_be_tensor(write.tensor.storage) or write.guard & UNCERTAIN:
            continue
        for save in write.overwritten:
            # Each loop iteration repeats the same save and write, so one confirmation suffices.
            save_sites = save.site, save.tensor.storage.site, save.tensor.view_site
            key = tuple(s and s.node for s in (write.site, write.inplace_literal, *save_sites))
            if confirmed.get(key, write) is not write:
                continue
            if overwrite := _confirm_overwrite(state, search, write, save):
                if not write.tensor.storage.is_parameter and not overwrite.guard & CALLER_DEPENDENT:
                    confirmed[key] = write
                yield overwrite


def _may_be_tensor(storage: Storage) -> bool:
    return storage.is_known_tensor or (storage.is_probable_tensor and not storage.is_numpy)


def _confirm_overwrite(
    state: InterpreterState, search: GraphSearch, write: WriteEvent, save: SaveEvent
) -> OverwrittenSave | None:
    storages = write.tensor.storage, *save.required_tensors
    if not all(map(_may_be_tensor, storages)):
        return None
    caveat = 0 if all(storage.is_known_tensor for storage in storages) else CALLER_DEPENDENT
    if (
        _is_unaffected(write, save)
        or save.guard & UNCERTAIN
        or not search.may_need_grad(save.grad_edges)
    ):
        return None
    is_unchecked = _get_unchecked_reason(write, save) is not None
    if is_unchecked and are_regions_disjoint(write, save):
        return None
    writer = find_writing_node(write)
    if writer and save.node.time >= writer.time:
        return None  # backward runs the nodes in reverse order of their creation
    for backward in state.trace.backwards:
        if backward.time > write.time and (writer is None or writer in backward.reached):
            guard = search.find_backward_path(backward, save.node, write.guard | save.guard)
            if guard is not None:
                guard = search.find_grad_path(save.grad_edges, guard)
            if guard is not None and not (
                is_unchecked and is_restored(write, save, backward, guard)
            ):
                guard |= caveat | get_inference_caveat(state, write)
                return OverwrittenSave(write, save, backward, guard)
    return None


def _is_unaffected(write: WriteEvent, save: SaveEvent) -> bool:
    if write.operation == ".data =":
        # Only the tensor object gets new memory. Its views, which Linear saves, keep the old.
        is_view = bool(save.tensor.base) or save.operation.lower() in ("linear", "this module")
        target = write.tensor.base
        return is_view or target is None or target.autograd is not save.tensor.autograd
    return write.operation in RESHAPING_METHODS and _get_unchecked_reason(write, save) is not None


def _get_unchecked_reason(write: WriteEvent, save: SaveEvent) -> str | None:
    if write.tensor.version_counter is not save.tensor.version_counter or write.tensor.is_array:
        alias_kind = "NumPy" if write.tensor.is_array else ".data"
        return f"a write through {alias_kind} moves no version counter"
    return write.unchecked_reason or save.unchecked_reason


def _create_overwrite_finding(state: InterpreterState, overwrite: OverwrittenSave) -> Finding:
    write, save, backward, guard = overwrite
    # A fix must also protect what unknown code may have saved, or the error may remain.
    saves = [save, *iterate_possible_saves(state, write)]
    clone_sites = [site for event in saves for site in find_clone_sites(state, write, event)]
    rule = Rule.STEP_BEFORE_BACKWARD if write.step else Rule.OVERWRITTEN_SAVED_TENSOR
    message = None
    if reason := _get_unchecked_reason(write, save):
        rule = Rule.SILENT_OVERWRITE
        message = f"{rule.summary}: {reason}"
    related = [_locate_save(save, clone_sites), *locate_aliasing(write.tensor, save.tensor)]
    if backward.site:
        note = "returned here, so a caller may backpropagate it"
        if backward.gradient_event or backward.site.operands:
            note = "needed by this backward"
        if rule is not Rule.SILENT_OVERWRITE and _is_error_expected(backward.site):
            guard, note = guard | CALLER_DEPENDENT, f"{note}, whose error the program expects"
        related.append(create_location(Role.BACKWARD, backward.site, note))
    return create_finding(rule, get_severity(guard), write, related, message, clone_sites)


def _is_error_expected(backward: EvaluationSite) -> bool:
    sites = (site for site in backward.iterate_call_stack() if site.statement)
    guards = (find_guarding_statements(site.frame.module.source.tree, site.span) for site in sites)
    return any(expects_inplace_error(statement) for group in guards for statement in group)


def _locate_save(save: SaveEvent, clone_sites: list[CloneSite]) -> RelatedLocation:
    site, name = save.site, save.operation
    if (
        clone_sites
        and clone_sites[0].span != site.find_project_site().span
        and clone_sites[0].kind is not CopyKind.PARAMETERS
    ):
        return create_location(Role.SAVE, site, f"saved here by {name}", clone_sites[0].span)
    if save.tensor.storage.is_parameter:
        return create_location(Role.SAVE, site, f"{name} saves its parameters here")
    is_output = site is save.tensor.storage.site or is_inplace_result(save)
    if isinstance(site.result, TensorValue) and site.result.storage.site is not site:
        is_output |= site.result.storage is save.tensor.storage  # of a custom Function
    note = f"{name} saves its {'output' if is_output else 'input'} here"
    return create_location(Role.SAVE, site, note)
