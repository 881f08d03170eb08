"""Whether the result of an entry point could be different for its callers in the project."""

from inplace_fix_analysis.domain.events import WriteEvent
from inplace_fix_analysis.domain.path_conditions import UNCERTAIN
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import Origin, Storage
from inplace_fix_analysis.domain.values import TensorValue
from inplace_fix_analysis.driver.task_types import AnalysisTask, CallerDependence, EntryResult
from inplace_fix_analysis.project.entry_points import EntryCode
from inplace_fix_analysis.project.naming_heuristics import NON_SAVING_LAYER, is_test_path
from inplace_fix_analysis.rules import Rule
from inplace_fix_analysis.write_facts import WriteKind


def compute_caller_dependence(
    state: InterpreterState, result: EntryResult, code: EntryCode, task: AnalysisTask
) -> CallerDependence:
    trace, facts, rewrite_all = state.trace, code.facts, task.everything
    if task.is_validation:
        blocked = {span for span, blocker in result.copy_blockers.items() if blocker}
        is_unproven = bool(blocked - result.local_blockers.keys())
        return (
            CallerDependence.ALL
            if is_unproven and not result.is_exported
            else CallerDependence.NONE
        )
    if result.has_error:  # even if it is exported, a caller may catch the error of the write
        return CallerDependence.ALL
    if is_test_path(code.entry.path, state.project.root):
        return CallerDependence.NONE
    if result.has_training_loop:
        return CallerDependence.TRAINING
    if task.is_precise and not code.is_class and facts.accesses_submodules:
        return CallerDependence.ARGUMENT  # the caller passes the model
    dependences = [_compute_write_dependence(write, rewrite_all) for write in trace.writes]
    if (
        facts.has_training_call
        or (code.entry.is_operator and trace.writes)
        or any(finding.rule is Rule.WRITE_TO_LEAF for finding in result.findings)
        or (rewrite_all and facts.has_inplace_argument)
        or (
            trace.returns_layers
            and (code.needs_constructor or facts.has_inplace_argument or task.is_directed)
        )
    ):
        dependences.append(CallerDependence.DIRECT)
    return max(dependences, default=CallerDependence.NONE)


def _compute_write_dependence(write: WriteEvent, rewrite_all: bool) -> CallerDependence:
    storage, is_uncertain = write.tensor.storage, write.guard & UNCERTAIN
    if write.kind is WriteKind.OTHER or write.in_constructor:
        return CallerDependence.NONE
    if storage.origin is Origin.ARGUMENT:
        if is_uncertain:
            return (
                CallerDependence.DIRECT
                if rewrite_all and write.is_differentiable
                else CallerDependence.NONE
            )
        is_tensor = storage.is_known_tensor or storage.feeds_tensor or write.had_grad_node
        return CallerDependence.ARGUMENT if is_tensor else CallerDependence.DIRECT
    if storage.origin in (Origin.SUPPLIED_OUTPUT, Origin.LAYER_OUTPUT):
        is_replaceable = is_uncertain or storage.origin is Origin.SUPPLIED_OUTPUT
        is_replaceable = is_replaceable or _is_result_of_argument(storage)
        may_save_output = storage.name and not NON_SAVING_LAYER.search(storage.name)
        return (
            CallerDependence.DIRECT if is_replaceable and may_save_output else CallerDependence.NONE
        )
    if storage.origin is Origin.FOREIGN and not is_uncertain and _comes_from_argument(write):
        return CallerDependence.DIRECT
    is_buffer = (
        storage.origin is Origin.STATE and storage.is_known_tensor and not storage.is_parameter
    )
    # As in `Boxes(tensor).scale(2)`, where the caller's tensor went through the constructor.
    is_wrapped = storage.origin is Origin.OPTION and (
        storage.is_known_tensor or write.kind is not WriteKind.OPERATOR
    )
    if (is_buffer or is_wrapped) and not is_uncertain:
        return CallerDependence.DIRECT
    # The rewrite of an indexed write depends on the rank, which a caller may determine.
    needs_rank = rewrite_all and write.kind is WriteKind.INDEX and write.is_differentiable
    return (
        CallerDependence.DIRECT
        if needs_rank and write.tensor.shape.rank is None
        else CallerDependence.NONE
    )


def _is_result_of_argument(storage: Storage) -> bool:
    """Whether it comes from calling a parameter, as in a decorator or a higher-order function."""
    site = storage.site
    callee = getattr(getattr(site and site.node, "func", None), "id", None)
    frame = site.frame if site and callee else None
    while frame and frame.function:
        if any(parameter.arg == callee for parameter in frame.function.node.args.args):
            return True
        frame = frame.parent
    return False


def _comes_from_argument(write: WriteEvent) -> bool:
    """Whether the target is a value of `**kwargs`, or a tensor from an argument's method."""
    storage = write.tensor.storage
    if storage.site is None:
        return bool(storage.name)
    if not (storage.is_known_tensor or write.had_grad_node or write.is_differentiable):
        return False
    receivers = (value for _, value in (storage.site.operands or [])[:1])
    return any(type(v) is TensorValue and v.storage.origin is Origin.ARGUMENT for v in receivers)
