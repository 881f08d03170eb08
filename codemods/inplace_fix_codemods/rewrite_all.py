"""`--all`: make every write in differentiable code out of place, where that is provably safe."""

import ast

from inplace_fix_analysis.project.database import Project
from inplace_fix_analysis.project.dependency_writes import find_dependency_uses
from inplace_fix_analysis.source import SourceError
from inplace_fix_analysis.write_facts import Blocker, WriteKind
from inplace_fix_codemods.candidates import find_out_of_place_fix
from inplace_fix_codemods.edited_source import EditedSource
from inplace_fix_codemods.fixes import Fix, Rewrite, group_edits_by_path
from inplace_fix_codemods.node_context import WriteContext
from inplace_fix_codemods.plan import DependencyTask, Goal, RewriteTask, SkippedWrite
from inplace_fix_codemods.request import FixRequest
from inplace_fix_codemods.rewrites.batched_allocation import allocate_on_same_device
from inplace_fix_codemods.rewrites.clone_before_write import find_write_target, insert_clone

_MAX_LISTED_LOCATIONS = 3


def rewrite_file(project: Project, task: RewriteTask) -> tuple[list[Fix], list[SkippedWrite]]:
    request = FixRequest(project, can_rebind=True, all_writes=task.writes)
    goal = task.scope.goal
    fixes: list[Fix] = []
    skipped: list[SkippedWrite] = []
    replacements = {e for fix in task.finding_fixes for e in fix.edits if e.start < e.end}
    for facts in (task.writes[span] for span in task.spans):
        if goal and not goal.conflicts_with(facts):
            continue
        write = WriteContext(project, facts.span, facts, True, task.scope.allows_promotion)
        outcome = _find_safe_fix(request, write, goal)
        if isinstance(outcome, str):
            skipped.append(SkippedWrite(facts.span, outcome))
        elif outcome in fixes or not replacements.isdisjoint(outcome.edits):
            continue  # as for the writes to one allocation
        elif rejection := task.scope.get_rejection(outcome):
            skipped.append(SkippedWrite(facts.span, rejection))
        elif outcome.collides_with(*task.finding_fixes, *fixes):
            skipped.append(SkippedWrite(facts.span, "another rewrite changes the same code"))
        else:
            fixes.append(outcome)
    for path, edits in group_edits_by_path(fixes + task.finding_fixes).items() if fixes else ():
        if not EditedSource(project.get_source(path), edits).is_compilable(edits):
            raise ValueError(f"the rewrites of {path} would not compile")
    return fixes, skipped


def list_dependency_writes(project: Project, task: DependencyTask) -> list[SkippedWrite]:
    """One item for each definition of another package whose layers write in place."""
    try:
        module = project.get_module(task.path)
        uses = list(find_dependency_uses(project, module, task.own_packages))
    except SourceError:  # the analysis has reported it
        return []
    skipped = []
    for span, name, package, locations in uses:
        listed = ", ".join(locations[:_MAX_LISTED_LOCATIONS])
        if (rest := len(locations) - _MAX_LISTED_LOCATIONS) > 0:
            listed += f" and {rest} more"
        reason = f"`{name}` writes in place in the package {package}, at {listed}"
        skipped.append(SkippedWrite(span, reason))
    return skipped


def _find_safe_fix(request: FixRequest, write: WriteContext, goal: Goal | None) -> Fix | str:
    """The fix for `write`, or the reason why it is skipped."""
    facts = write.facts
    if not facts.is_tensor or not facts.is_certain:
        return Blocker.NOT_A_TENSOR
    if facts.is_discrete and goal is not Goal.VMAP:
        return Blocker.DISCRETE
    blocker = write.rewrite_blocker
    if not blocker and (fix := find_out_of_place_fix(request, write)):
        return fix.changes or fix
    is_for_vmap = facts.breaks_vmap and goal is not Goal.HOOKS
    # Every alias refers to the new allocation, so no alias blocks it.
    if is_for_vmap and (allocation := allocate_on_same_device(write)):
        return Fix(Rewrite.BATCHED_ALLOCATION, *allocation)
    if blocker:
        return blocker
    if facts.breaks_hooks and goal is not Goal.VMAP and (outcome := _clone_target(write)):
        return outcome
    if facts.kind is WriteKind.INDEX and is_for_vmap:
        return "vmap may reject it, and the shape of the assigned value is not known"
    if facts.kind is WriteKind.INDEX:
        return "it fills a tensor that the function created, which no hook protects"
    if facts.may_be_number:
        return "it starts as a number, so its dtype cannot be kept"
    return "it has no out-of-place form that keeps its dtype and strides"


def _clone_target(write: WriteContext) -> Fix | str | None:
    """For a write to a module's input or output that has no out-of-place form."""
    facts = write.facts
    target = find_write_target(write.node, facts.is_function)
    if facts.kind is WriteKind.INDEX:
        target = getattr(target, "value", None)
    elif facts.kind is not WriteKind.METHOD:
        return None
    if not isinstance(target, ast.Name):
        return None
    if write.find_invariant_loop(target):
        return "it is in a loop, where each iteration would copy the whole tensor"
    clones = (clone for clone in insert_clone(write) if clone.changes is None)
    return next((Fix(Rewrite.CLONE_BEFORE_WRITE, *clone) for clone in clones), None)
