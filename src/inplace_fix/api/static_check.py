"""Check files by static analysis. The command line is a thin layer over `check`."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from inplace_fix.api.result import Result
from inplace_fix.engine.parallel_executor import ParallelExecutor, ProgressCallback
from inplace_fix.errors import InplaceFixError, format_unknown_name
from inplace_fix.results.fix_set import choose_fixes, drop_partial_fixes
from inplace_fix.results.suppression import SuppressionFilter
from inplace_fix.settings import Settings, load_settings
from inplace_fix.text_formatting import format_count
from inplace_fix.workspace.discovery import FileDiscovery, find_root, is_notebook
from inplace_fix.workspace.document import Document
from inplace_fix.workspace.files import Workspace, get_main_edit
from inplace_fix.workspace.python_environment import find_search_paths
from inplace_fix_analysis.findings import FileError
from inplace_fix_analysis.source import Source, SourceError
from inplace_fix_analysis.write_facts import WriteFacts
from inplace_fix_codemods.plan import Goal, Plan
lazy from inplace_fix.engine.pipeline import StaticCheckPipeline
lazy from inplace_fix.engine.resident_project import ResidentProject
lazy from inplace_fix.engine.since.new_findings import keep_new_findings
lazy from inplace_fix.engine.skip_reasons import log_unapplied_fixes
lazy from inplace_fix.workspace.notebook import Notebook
lazy from inplace_fix_analysis.project.database import Project

logger = logging.getLogger(__name__)


def check(
    *paths: str | os.PathLike[str],
    contents: Mapping[str, str | bytes] | None = None,
    everything: bool = False,
    goal: str | None = None,
    unsafe_fixes: bool = False,
    select: Iterable[str] = (),
    ignore: Iterable[str] = (),
    since: str | None = None,
    force_exclude: bool = False,
    python: str | os.PathLike[str] | None = None,
    use_cache: bool = True,
    progress: ProgressCallback | None = None,
    processes: int = 1,
    refine_facts: Callable[[WriteFacts], WriteFacts] | None = None,
    resident: ResidentProject | None = None,
) -> Result:
    """Analyze `paths` (by default the working directory) without running or changing them.

    `contents` maps additional paths to their unsaved text. `everything` is `--all`, and
    `goal`, which is "hooks" or "vmap", is `--for`.
    `python` is the interpreter or environment directory whose installed packages are read.
    `progress` is called with the number of completed tasks and the total.
    `processes` above 1 allows that many `multiprocessing` workers; the calling script then needs
    an `if __name__ == "__main__"` guard. `refine_facts` is internal: through it, `--verify` adds
    what a run showed about a write. So is `resident`, the language server's state between checks.
    The other parameters match the command-line options.

    An unreadable file is listed in the result's `problems`. Invalid settings, an unknown name in
    `select`, `ignore` or `goal`, an unknown revision in `since` and a `python` that is not an
    environment raise `InplaceFixError`.
    """
    if "" in paths:  # an unset shell variable must not select the whole working directory
        raise InplaceFixError("one of the paths is empty")
    goals = {member.value: member for member in Goal}
    if goal is not None and goal not in goals:
        raise InplaceFixError(format_unknown_name("goal", goal, goals))
    if goal and not everything:
        raise InplaceFixError("--for goes with --all")
    unsaved = {os.path.realpath(path): text for path, text in (contents or {}).items()}
    real_paths = [os.path.realpath(path) for path in paths or ([] if unsaved else [os.curdir])]
    existing_paths = [*filter(os.path.exists, real_paths), *unsaved]
    root = resident.root if resident else find_root(existing_paths or [os.path.realpath(os.curdir)])
    settings = load_settings(root).apply_overrides(select, ignore)
    discovery = FileDiscovery(root, settings, force_exclude=force_exclude)
    unsaved_files = (path for path in unsaved if not discovery.is_force_excluded(path))
    files = sorted({*discovery.find_files(real_paths), *unsaved_files})

    log_reasons = logger.isEnabledFor(logging.INFO)
    package_paths = find_search_paths(root, settings.python if python is None else python)
    analyze = partial(
        _analyze_files,
        everything=everything,
        goal=goals.get(goal or ""),
        process_count=processes,
        package_paths=package_paths,
    )
    result = analyze(
        root,
        files,
        settings,
        unsaved,
        use_cache=use_cache,
        progress=progress,
        log_reasons=log_reasons,
        refine_facts=refine_facts,
        resident=resident,
    )
    if since is not None:
        result = keep_new_findings(
            result, since, files, partial(analyze, settings=Settings(), unsaved={})
        )
    candidates = choose_fixes(result.plan, everything=everything, unsafe_fixes=unsafe_fixes)
    fixes = drop_partial_fixes(result.workspace, result.plan, candidates)
    notes = list(result.notes)
    if partial_fixes := set(candidates).difference(fixes):
        notes.append(
            f"{format_count(len(partial_fixes), 'fix')} held back in functions that another error "
            "would still break (--review applies fixes one by one)"
        )
    problems = sorted((*discovery.problems, *result.problems), key=lambda problem: problem.path)
    result = replace(result, fixes=fixes, notes=tuple(notes), problems=tuple(problems))
    if log_reasons:
        log_unapplied_fixes(result, partial_fixes, fixes_warnings=everything or unsafe_fixes)
    return result


def _analyze_files(
    root: str,
    files: Sequence[str],
    settings: Settings,
    unsaved: Mapping[str, str | bytes],
    *,
    everything: bool,
    goal: Goal | None,
    process_count: int,
    package_paths: Sequence[str],
    use_cache: bool = False,
    progress: ProgressCallback | None = None,
    log_reasons: bool = False,
    refine_facts: Callable[[WriteFacts], WriteFacts] | None = None,
    resident: ResidentProject | None = None,
) -> Result:
    documents, problems, readable_files = [], [], []
    for path in files:
        try:
            if path in unsaved or is_notebook(path):
                document = open_document(path, unsaved.get(path))
                documents.append(document)
                problems += document.problems
            readable_files.append(path)
        except SourceError as error:
            problems.append(FileError(error.path, error.cause))

    create_project = resident.create_project if resident else partial(Project, root)
    overlay = {document.source.path: document.source for document in documents}
    project = create_project(overlay, readable_files, package_paths)
    workspace = Workspace(root, project.get_source, documents)
    workspace.record_signatures(readable_files)
    suppression = SuppressionFilter(workspace, settings)
    with ParallelExecutor(project, process_count, progress) as executor:
        pipeline = StaticCheckPipeline(
            executor,
            readable_files,
            suppression,
            everything=everything,
            goal=goal,
            log_reasons=log_reasons,
            refine_facts=refine_facts,
        )
        with resident.cache_outcomes(executor) if resident and not use_cache else nullcontext():
            check_result = pipeline.check_files(use_cache)
    if resident:
        resident.analysis = pipeline.analysis
    return Result(
        workspace,
        _sort_plan(suppression.filter_plan(check_result.plan)),
        problems=(*problems, *check_result.problems),
        files=check_result.file_count,
        harmless=check_result.harmless_count,
        unresolved_writes=check_result.unresolved,
        notes=tuple(suppression.describe_unknown_names()),
    )


def open_document(path: str, content: str | bytes | None) -> Document:
    if content is None:
        source = Source.read(path)
    else:
        source = Source(path, content) if isinstance(content, str) else Source.decode(path, content)
    return Notebook(source) if is_notebook(path) else Document(source)


def _sort_plan(plan: Plan) -> Plan:
    return Plan(
        tuple(sorted(plan.proposals, key=lambda p: (p.finding.span, p.finding.rule.value))),
        tuple(sorted(plan.rewrites, key=get_main_edit)),
        tuple(sorted(plan.skipped_writes, key=lambda skipped_write: skipped_write.span)),
    )
