"""`run`: watch a command, and turn its faults and their confirmed fixes into a result."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from inplace_fix.api import run_notes
from inplace_fix.api.result import Result
from inplace_fix.api.static_check import check, open_document
from inplace_fix.errors import InplaceFixError
from inplace_fix.paths import get_relative_path
from inplace_fix.results.fix_set import choose_fixes, drop_partial_fixes
from inplace_fix.results.suppression import SuppressionFilter
from inplace_fix.settings import Settings
from inplace_fix.workspace.files import Workspace
from inplace_fix_analysis.findings import FileError, Finding, Severity
from inplace_fix_analysis.project.database import Project
from inplace_fix_analysis.rules import Rule
from inplace_fix_analysis.source import SourceError
from inplace_fix_codemods.fixes import Fix
from inplace_fix_codemods.plan import Plan, Proposal
from inplace_fix_harness.diagnosis import static_errors
from inplace_fix_harness.diagnosis.fix_runner import FixRunner, WatchedCommand
from inplace_fix_harness.diagnosis.fix_search import RuntimeFixSearch
from inplace_fix_harness.diagnosis.runtime_candidates import RuntimeCandidates
from inplace_fix_harness.diagnosis.runtime_findings import SILENT_FAULT_KINDS, group_faults_by_write
from inplace_fix_harness.diagnosis.source_locations import is_project_file
from inplace_fix_harness.diagnosis.third_party_fixes import ThirdPartyFixer
from inplace_fix_harness.execution.command_result import CommandResult
from inplace_fix_harness.execution.launch import EchoStreams
from inplace_fix_harness.execution.notebooks import find_notebook_paths
from inplace_fix_harness.execution.options import HarnessOptions
from inplace_fix_harness.probe.protocol import CompilationRequested, FaultDetails

_UNCONFIRMED_NOTE = "these fixes have not been run"
_ONCE_HINT = "the saved tensor is identified at its second fault; watch more steps"


class CommandWatcher:
    """Its methods return a result without writing any fix. They raise `HarnessError`."""

    def __init__(
        self,
        command: Sequence[str],
        root: str,
        settings: Settings,
        options: HarnessOptions,
        echo: EchoStreams | None = None,
        process_count: int = 1,
    ) -> None:
        self._process_count = process_count  # for static analysis
        try:
            notebooks = [open_document(path, None) for path in find_notebook_paths(command)]
        except SourceError as error:
            raise InplaceFixError(f"{error.path}: {error.cause}") from None
        self._notebook_paths = [notebook.source.path for notebook in notebooks]
        self._project = project = Project(root, {n.source.path: n.source for n in notebooks})
        self._workspace = Workspace(root, project.get_source, notebooks)
        self._workspace.record_signatures([*project.files, *self._notebook_paths])
        self._static_problems: Sequence[FileError] = ()
        self._cause_warnings: list[Proposal] = []  # reported with the error that they explain
        self._suppression = SuppressionFilter(self._workspace, settings)
        self._watched = WatchedCommand(command, project, options, self._encode_fixes, echo)

    def watch_once(self, *, unsafe_fixes: bool = False) -> Result:
        """One launch, in the mode that the program chooses. No fix is run."""
        runner = FixRunner(self._watched, allow_compilation=True)
        run, faults = runner.first_run, runner.get_faults()
        candidates = RuntimeCandidates(self._project, faults, run.loaded_files)
        proposals = list(candidates.propose_unconfirmed_fixes(_ONCE_HINT))
        unobserved, notes = self._select_unobserved(self._find_static_errors(run), faults, run)
        result = self._create_result(run, faults, [*proposals, *unobserved], notes)
        return _add_unconfirmed_fixes(result, unsafe_fixes)

    def watch_and_fix(self, *, unsafe_fixes: bool = False) -> Result:
        runner = FixRunner(self._watched)
        runner.continue_past_rejection()
        run = runner.longest_run
        errors = self._find_static_errors(run)
        # A compiled graph may save a tensor that its eager code does not.
        is_compiled = bool(run.get_events(CompilationRequested))
        watch_compiled = partial(FixRunner, self._watched, allow_compilation=True)
        if is_compiled and not run.failed and not runner.get_faults():
            runner = watch_compiled(previous=runner)
            return self._search_fixes(runner, errors, unsafe_fixes)
        eager = self._search_fixes(runner, errors, unsafe_fixes)
        is_fixed = all(map(eager.get_chosen_fix, eager.get_proposals(Severity.ERROR)))
        if not is_compiled or eager.problems or not is_fixed:
            return eager
        runner = watch_compiled(base_fixes=eager.fixes, previous=runner)
        compiled = self._search_fixes(runner, [], unsafe_fixes)
        return replace(
            compiled,
            plan=Plan(tuple(dict.fromkeys((*eager.plan.proposals, *compiled.plan.proposals)))),
            fixes=(*eager.fixes, *compiled.fixes),
            verdict=compiled.verdict or eager.verdict,
            scope=eager.scope,
            notes=tuple(dict.fromkeys((*eager.notes, *compiled.notes))),
        )

    def _encode_fixes(self, fixes: Sequence[Fix]) -> dict[str, bytes]:
        """The harness maps lines through the fixes' own edits. Formatting keeps the syntax tree."""
        diffs = self._workspace.compute_diffs(fixes, use_formatter=False)
        return {diff.path: diff.new_bytes for diff in diffs}

    def _find_static_errors(self, run: CommandResult) -> list[Proposal]:
        """Those in the files that the command loaded, and in the code that these call."""
        loaded = set(self._project.files).intersection(run.loaded_files)
        paths = [
            p for p in sorted({*loaded, *self._notebook_paths}) if is_project_file(self._project, p)
        ]
        if not paths:
            return []
        result = check(*paths, force_exclude=True, use_cache=False, processes=self._process_count)
        self._static_problems, errors = result.problems, result.get_proposals(Severity.ERROR)
        proposals = result.plan.proposals
        self._cause_warnings = [
            p for p in proposals if p.finding.rule is Rule.TRAINING_IN_EVAL_MODE
        ]
        return list(self._suppression.filter_plan(Plan(tuple(errors))).proposals)

    def _select_unobserved(
        self, errors: Iterable[Proposal], faults: Sequence[FaultDetails], run: CommandResult
    ) -> tuple[list[Proposal], list[str]]:
        """The static errors that the run neither located nor refuted, and notes on all of them."""
        unobserved, notes = [], []
        for proposal in errors:
            finding = proposal.finding
            if static_errors.is_same_write(finding, faults):
                continue
            if any(static_errors.is_same_save(finding, fault) for fault in faults):
                unobserved.append(proposal)
            elif not faults and static_errors.is_refuted(finding, run):
                location = self._workspace.format_line(finding.span)
                notes.append(f"static analysis reports {location}, which had no fault in this run")
            else:
                unobserved.append(proposal)
                if not run.has_inplace_error:
                    notes.append(run_notes.describe_static_error(self._workspace, finding, run))
        return unobserved, notes

    def _create_result(
        self,
        run: CommandResult,
        faults: list[FaultDetails],
        proposals: Sequence[Proposal],
        notes: Iterable[str],
    ) -> Result:
        project, watched = self._project, self._watched
        findings = [proposal.finding for proposal in proposals]
        causes = (
            p for p in self._cause_warnings if static_errors.refers_to_write(p.finding, findings)
        )
        ordered = sorted((*proposals, *causes), key=lambda proposal: proposal.finding.span)
        plan = self._suppression.filter_plan(Plan(tuple(ordered)))
        limits = run_notes.describe_coverage_limits(project, self._workspace, run)
        skipped = (
            f"not analyzed: {get_relative_path(p.path)}: {p.cause}" for p in self._static_problems
        )
        return Result(
            self._workspace,
            plan,
            problems=tuple(run_notes.find_run_errors(watched.command, project, run, faults)),
            scope=run_notes.describe_scope(run, suggest_more_steps=not faults),
            notes=(*limits, *skipped, *notes, *self._suppression.describe_unknown_names()),
        )

    def _locate_faults(
        self, runner: FixRunner, errors: Sequence[Finding]
    ) -> tuple[list[FaultDetails], list[FaultDetails]]:
        """The faults, and the silent ones that change no value. `errors` can each save a run."""
        faults = runner.get_faults()
        unlocated = (fault for fault in faults if not fault.writes)
        if not all(
            any(static_errors.is_same_save(e, fault) for e in errors) for fault in unlocated
        ):
            faults = runner.trace_saves((), faults)
        silent = [fault for fault in faults if fault.kind in SILENT_FAULT_KINDS]
        if any(static_errors.confirms_silent_fault(errors, fault) for fault in silent):
            runner.confirm_silent_faults()
        elif silent and not runner.silent_faults_change_values():
            return [fault for fault in faults if fault not in silent], silent
        return faults, []

    def _search_fixes(
        self, runner: FixRunner, errors: list[Proposal], unsafe_fixes: bool
    ) -> Result:
        run, findings = runner.longest_run, [proposal.finding for proposal in errors]
        faults, harmless = self._locate_faults(runner, findings)
        errors = [p for p in errors if not static_errors.is_same_write(p.finding, harmless)]
        unobserved, notes = self._select_unobserved(errors, faults, run)
        for each in group_faults_by_write(self._project, harmless).values():
            location = self._workspace.format_line(each.write_location.span)
            notes.append(
                f"{location} overwrites a tensor that backward uses, but that changed no number"
            )
        can_test = any(static_errors.can_test_fix(p.finding, run) for p in unobserved)
        if not faults and not can_test:
            result = self._create_result(run, faults, unobserved, notes)
            return _add_unconfirmed_fixes(result, unsafe_fixes)
        located = [
            fault
            for fault in faults
            if fault.writes or not any(static_errors.is_same_save(e, fault) for e in findings)
        ]
        search = RuntimeFixSearch(self._project, runner, located, unobserved, self._is_fix_allowed)
        proposals = [*(target.proposal for target in search.targets), *search.argument_warnings]
        notes += self._describe_package_faults(runner, search)
        result = self._create_result(run, faults, proposals, notes)
        result = replace(result, fixes=tuple(search.accepted), verdict=search.verdict)
        if run.has_inplace_error and unobserved and not run.uninstrumented_reason:
            result = replace(result, problems=())  # a static error explains the crash
        if unsafe_fixes:
            result = _add_unsafe_fixes(result, runner)
        result = _withhold_partial_fixes(result)
        verdict_notes = [f"note: {note}" for note in result.verdict.notes] if result.verdict else []
        return replace(result, notes=tuple(n for n in result.notes if n not in verdict_notes))

    def _is_fix_allowed(self, finding: Finding, fix: Fix) -> bool:
        filtered = self._suppression.filter_plan(Plan((Proposal(finding, (fix,)),)))
        return any(proposal.fixes for proposal in filtered.proposals)

    def _describe_package_faults(self, runner: FixRunner, search: RuntimeFixSearch) -> list[str]:
        notes: list[str] = []
        for target in search.targets:
            observed, is_fixed = target.observed, bool(target.proposal.safe_fix)
            if observed is None or not self._suppression.is_finding_enabled(target.finding):
                continue
            is_rejected = observed.key.is_forbidden
            path = observed.key.path if is_rejected else target.finding.path
            if not is_project_file(self._project, path) and (is_rejected or not is_fixed):
                fixer = ThirdPartyFixer(self._project, runner, observed, search.accepted)
                notes += run_notes.describe_third_party_fixes(
                    self._workspace, fixer, is_fixed=is_fixed
                )
        return notes


def _withhold_partial_fixes(result: Result) -> Result:
    """The runs masked the remaining faults, so they say nothing about a function that has one."""
    fixes = drop_partial_fixes(result.workspace, result.plan, result.fixes)
    reason = "another error would still break this function (--review applies fixes one by one)"
    withheld = tuple((fix, reason) for fix in result.fixes if fix not in fixes)
    verdict = result.verdict if fixes or not withheld else None
    return replace(result, fixes=fixes, withheld=result.withheld + withheld, verdict=verdict)


def _add_unconfirmed_fixes(result: Result, unsafe_fixes: bool) -> Result:
    candidates = choose_fixes(result.plan, unsafe_fixes=unsafe_fixes)
    fixes = drop_partial_fixes(result.workspace, result.plan, candidates)
    return replace(result, fixes=fixes, notes=result.notes + (_UNCONFIRMED_NOTE,) * bool(fixes))


def _add_unsafe_fixes(result: Result, runner: FixRunner) -> Result:
    """Unsafe fixes may change results, but the command must still run with all of them."""
    chosen_fixes = choose_fixes(result.plan, unsafe_fixes=True)
    unsafe_fixes = [fix for fix in chosen_fixes if fix not in result.fixes]
    if not unsafe_fixes:
        return result
    is_complete = all(proposal.fixes for proposal in result.get_proposals(Severity.ERROR))
    attempt = runner.run_with_fixes(chosen_fixes, watched=not is_complete)
    if runner.has_new_error(attempt):
        reason = f"rejected: the new version fails: {attempt.run.error}"
        return replace(result, withheld=tuple((fix, reason) for fix in unsafe_fixes))
    return replace(result, fixes=chosen_fixes, verdict=attempt.verdict)
