"""Interprets one entry point, and runs the checks on its trace."""

from dataclasses import replace

from inplace_fix_analysis.checks.buffer_broadcasts import (
    BROADCAST_REASON,
    find_overwriting_broadcasts,
)
from inplace_fix_analysis.checks.collect_facts import collect_copy_facts, collect_write_facts
from inplace_fix_analysis.checks.context import CheckContext
from inplace_fix_analysis.checks.locations import get_write_key
from inplace_fix_analysis.checks.path_feasibility import GraphSearch
from inplace_fix_analysis.checks.registry import CHECKS
from inplace_fix_analysis.checks.write_evidence import collect_write_evidence
from inplace_fix_analysis.domain.events import WriteEvent
from inplace_fix_analysis.domain.policy import AnalysisPolicy
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import Origin
from inplace_fix_analysis.driver.caller_dependence import compute_caller_dependence
from inplace_fix_analysis.driver.entry_setup import create_state, execute_entry_point, may_override
from inplace_fix_analysis.driver.package_passes import (
    Pass,
    drop_package_events,
    refine_with_packages,
)
from inplace_fix_analysis.driver.task_types import (
    AnalysisTask,
    CallerDependence,
    EntryResult,
    add_facts,
)
from inplace_fix_analysis.driver.undecided_callees import (
    find_executed_writes,
    find_undecided_callees,
)
from inplace_fix_analysis.findings import Severity, merge_findings
from inplace_fix_analysis.interpreter.deferred_calls import may_hide_fault
from inplace_fix_analysis.interpreter.deferred_modules import find_lines_to_inline
from inplace_fix_analysis.interpreter.functions import REDEFINES_CODE
from inplace_fix_analysis.limits import LIMITS
from inplace_fix_analysis.project.database import Project
from inplace_fix_analysis.project.entry_points import EntryCode, EntryPoint
from inplace_fix_analysis.project.naming_heuristics import is_test_path
from inplace_fix_analysis.write_facts import ANY_LAYER, WriteKind

_ALL_FUNCTIONS = "*"  # among the inlined lines, it disables the deferral of function calls


def analyze_entry(project: Project, code: EntryCode, task: AnalysisTask) -> EntryResult:
    entry = code.entry
    policy = AnalysisPolicy(
        task.is_precise,
        task.everything,
        target_names=task.target_names,
        training_entries=task.training_entries,
        inserted_copies=task.inserted_copies,
        hooked_layers=task.hooked_layers,
    )
    if entry.name and (result := _run_prepass(project, code, task, policy)):
        return result
    last_pass = _run_to_fixpoint(project, code, task, policy)
    task = task._replace(inlined_lines=last_pass.state.policy.inlined_lines or task.inlined_lines)
    last_pass = refine_with_packages(
        last_pass,
        entry,
        lambda calls: _run_to_fixpoint(project, code, task, replace(policy, package_calls=calls)),
    )
    policy = replace(policy, package_calls=last_pass.state.policy.package_calls)
    result = _run_checks(last_pass, entry)
    reaches_hooks = task.is_precise and (
        task.reaches_hooks or last_pass.state.trace.has_forward_hook
    )
    is_confirmable = reaches_hooks or (task.is_precise and result.has_error)
    if is_confirmable and (full_pass := _inline_skipped_calls(last_pass, entry, policy)):
        last_pass = full_pass
        result = replace(
            _run_checks(full_pass, entry),
            inlined_lines=result.inlined_lines,
            inlined_targets=result.inlined_targets,
        )
    result.reaches_hooks = reaches_hooks
    if not last_pass.state.trace.has_forward_hook:  # as in a callback of an unknown model's `apply`
        result.hooks_unknown_module = code.facts.observes_layers
    if entry.name:
        is_private = entry.is_method and entry.last_name.startswith("_")
        result.is_exported = not is_private and project.is_exported(
            project.get_module(entry.path), entry.top_name
        )
        result.may_override = entry.is_method and may_override(last_pass.state, entry)
        has_write = result.writes or result.imprecise_writes or code.facts.has_inplace_argument
        result.is_extensible = bool(result.inlined_targets or (code.is_class and has_write))
        result.caller_dependence = compute_caller_dependence(last_pass.state, result, code, task)
    if code.has_no_grad_name and not last_pass.state.trace.returns_layers:
        _lower_severity(result, last_pass.state)
    return result


def _run_prepass(
    project: Project, code: EntryCode, task: AnalysisTask, policy: AnalysisPolicy
) -> EntryResult | None:
    """The result, if an intraprocedural pass shows that no other pass is needed."""
    is_optional = code.only_calls_layers and not task.is_precise
    is_required = (
        code.needs_constructor
        or task.is_directed
        or code.facts.has_training_call
        or (task.is_precise and code.facts.discards_errors)
    )
    if is_required and not is_optional:
        return None
    policy = replace(policy, inlined_lines=frozenset(), is_prepass=True)
    state, is_complete = _run_pass(project, code.entry, policy)
    if not is_complete:
        return None
    if is_optional:
        has_gradients = any(backward.roots for backward in state.trace.backwards)
        return None if has_gradients else EntryResult(code.entry, is_postponed=True)
    writes = (w for w in state.trace.writes if w.is_grad_enabled or not code.has_no_grad_name)
    # A module's arguments are tensors or hold them, whatever the pre-pass could tell.
    includes_arguments = task.is_precise or code.is_class
    if any(_may_write_to_tensor(write, includes_arguments) for write in writes):
        return None
    evidence = collect_write_evidence(state, code.entry)
    return EntryResult(code.entry, is_prepass_only=True, write_evidence=evidence)


def _may_write_to_tensor(write: WriteEvent, includes_arguments: bool) -> bool:
    storage = write.tensor.storage
    return not write.tensor.created_as_array and bool(
        write.had_grad_node
        or write.is_differentiable
        or storage.is_known_tensor
        or write.kind is WriteKind.INDEX
        or (includes_arguments and storage.origin is Origin.ARGUMENT)
    )


def _run_to_fixpoint(
    project: Project, code: EntryCode, task: AnalysisTask, policy: AnalysisPolicy
) -> Pass:
    """Each pass also inlines the calls that a written tensor went through in the previous one."""
    entry = code.entry
    is_test_code = bool(entry.name) and is_test_path(entry.path, project.root)
    facts = code.facts if entry.name else project.get_module(entry.path).facts
    # A training loop can reach any write of any layer, so it inlines every call.
    inlines_all = (facts.has_training_call or entry in task.training_entries) and not is_test_code
    lines = None if inlines_all else task.inlined_lines
    may_defer = not (task.is_precise and (task.reaches_hooks or code.facts.accesses_submodules))
    for remaining in reversed(range(LIMITS.max_passes)):
        pass_policy = replace(
            policy,
            inlined_lines=lines,
            defers_calls=may_defer
            and lines is not None
            and _ALL_FUNCTIONS not in lines
            and remaining > 1,
            stops_at_backward=lines is not None and not is_test_code and remaining > 0,
        )
        state, is_complete = last_pass = _run_pass(project, entry, pass_policy)
        if pass_policy.stops_at_backward and (
            _has_training_loop(state) or state.trace.needs_all_calls
        ):
            lines = None
            continue
        if lines is None or not is_complete:
            break
        needed = find_lines_to_inline(state) | (
            {_ALL_FUNCTIONS} if may_hide_fault(state) else set()
        )
        if needed <= lines:
            break
        lines |= needed
    else:
        state.trace.truncated_entries.add(entry)
    return last_pass


def _inline_skipped_calls(
    last_pass: Pass, entry: EntryPoint, policy: AnalysisPolicy
) -> Pass | None:
    """A pass that skips nothing, if that is cheap.

    A skipped call may detach its result, and a skipped layer may be hooked.
    """
    state = last_pass.state
    if not state.trace.skipped_names or state.budget.cost >= LIMITS.max_confirmable_cost:
        return None
    full_pass = _run_pass(state.project, entry, policy, LIMITS.max_confirmation_cost)
    is_within_budget = full_pass.state.budget.cost < LIMITS.max_confirmation_cost
    return full_pass if full_pass.is_complete and is_within_budget else None


def _run_pass(
    project: Project, entry: EntryPoint, policy: AnalysisPolicy, max_inlining_cost: int = 0
) -> Pass:
    state = create_state(project, entry, policy)
    if max_inlining_cost:
        state.budget.limit_inlining(max_inlining_cost)
    is_complete = execute_entry_point(state, entry)
    drop_package_events(state)
    return Pass(state, is_complete)


def _has_training_loop(state: InterpreterState) -> bool:
    return any(backward.gradient_event for backward in state.trace.backwards)


def _run_checks(last_pass: Pass, entry: EntryPoint) -> EntryResult:
    state, trace = last_pass.state, last_pass.state.trace
    if state.policy.is_precise and any(module.redefines_code for module in state.globals):
        trace.global_blocker = REDEFINES_CODE
    context = CheckContext(state, entry, GraphSearch(state.conditions))
    findings = merge_findings(finding for check in CHECKS for finding in check(context))
    result = EntryResult(entry, findings=findings)
    result.is_complete = last_pass.is_complete and not context.search.is_exhausted
    # A caller that executed only a part of a function does not decide its findings.
    result.reached = {
        callee: is_recording
        for callee, is_recording in trace.reached_entries.items()
        if not (is_recording and callee in trace.truncated_entries)
    }
    result.undecided_callees = find_undecided_callees(state, context.search)
    result.executed_writes = find_executed_writes(state)
    result.no_grad_graph_writes = {get_write_key(w) for w in trace.writes if _would_lose_graph(w)}
    result.is_truncated = entry in trace.truncated_entries
    result.unresolved_names = trace.unresolved_names
    # The callers of a function may show which layer it hooks.
    result.hooked_layers = trace.hooked_layers - {ANY_LAYER} if entry.name else trace.hooked_layers
    result.hooks_unknown_module = trace.hooks_unknown_module
    result.cost, result.inlined_targets = state.budget.cost, trace.inlined_targets
    if state.policy.inlined_lines is not None:  # otherwise no other pass could inline more
        # A limit skipped any of the `target_names`, and would do so again.
        result.skipped_names = trace.skipped_names - state.policy.target_names
        result.inlined_lines = state.policy.inlined_lines
    result.accesses_submodules, result.has_training_loop = (
        trace.accesses_submodules,
        _has_training_loop(state),
    )
    result.returns_layers = trace.returns_layers
    result.has_gradients = any(backward.roots for backward in trace.backwards)
    for step in context.step_facts:
        add_facts(result.steps, {step.step: step})
    for span, facts, local_blocker, is_imprecise, reason in collect_write_facts(
        state, result.is_complete
    ):
        if reason:
            result.unresolved.setdefault(span, reason)
        add_facts(result.imprecise_writes if is_imprecise else result.writes, {span: facts})
        if local_blocker:
            result.local_blockers.setdefault(span, local_blocker)
    result.write_evidence = collect_write_evidence(state, entry)
    result.unresolved |= dict.fromkeys(find_overwriting_broadcasts(state), BROADCAST_REASON)
    for span, local_blocker, blocker in collect_copy_facts(state):
        result.copy_blockers[span] = result.copy_blockers.get(span) or blocker
        if local_blocker:
            result.local_blockers.setdefault(span, local_blocker)
    return result


def _would_lose_graph(write: WriteEvent) -> bool:
    """Whether a copy of the target, or of the `x` of `x.data[i] = v`, has no graph."""
    if write.is_grad_enabled or write.had_grad_node:
        return not write.is_grad_enabled
    tensor = write.tensor
    while tensor.base and tensor.view_site and tensor.view_site.statement is write.site.statement:
        tensor = tensor.base
    node = tensor.autograd.node
    return write.kind is WriteKind.INDEX and node is not None and node.time < write.time


def _lower_severity(result: EntryResult, state: InterpreterState) -> None:
    """For a function named like `generate`: only a caller or a backward can show an error."""
    if result.has_training_loop:
        return
    if result.has_error:
        result.caller_dependence = max(result.caller_dependence, CallerDependence.DIRECT)
    elif result.caller_dependence < CallerDependence.ARGUMENT or not any(
        write.is_grad_enabled for write in state.trace.writes
    ):
        result.caller_dependence = CallerDependence.NONE
    result.has_no_grad_name, result.is_extensible = True, False
    result.findings = [replace(finding, severity=Severity.WARNING) for finding in result.findings]
    result.writes = {
        span: replace(facts, is_intentional=True) for span, facts in result.writes.items()
    }
