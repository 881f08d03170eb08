"""Add the facts that a run observed to static analysis, and generate candidate fixes from both.

A run covers one path, so a fix that rebinds a variable must still pass static validation.
"""

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from inplace_fix_analysis.ast_utils import get_called_name
from inplace_fix_analysis.driver.analyze_project import analyze_project
from inplace_fix_analysis.driver.executor import SerialExecutor
from inplace_fix_analysis.findings import Finding, RelatedLocation, Role, Severity
from inplace_fix_analysis.project.database import Project
from inplace_fix_analysis.rules import Rule
from inplace_fix_analysis.source import Span
from inplace_fix_analysis.write_facts import WriteFacts, WriteKind
from inplace_fix_codemods.candidates import (
    STALE_GRAPH,
    find_step_facts,
    generate_fixes,
    locate_related,
)
from inplace_fix_codemods.edits import Edit
from inplace_fix_codemods.fixes import Fix, Rewrite
from inplace_fix_codemods.node_context import NodeLocation, WriteContext
from inplace_fix_codemods.plan import Proposal
from inplace_fix_codemods.request import FixRequest
from inplace_fix_codemods.rewrites.slice_views import SPLIT_FUNCTIONS
from inplace_fix_codemods.selection import FixSelector
from inplace_fix_harness.diagnosis.clone_sites import find_clone_sites, find_source_operands
from inplace_fix_harness.diagnosis.config_flags import ConfigFlag, find_config_flag
from inplace_fix_harness.diagnosis.leaf_hooks import propose_cloning_hook
from inplace_fix_harness.diagnosis.runtime_findings import (
    RuntimeFinding,
    WriteKey,
    group_faults_by_write,
    move_to_constructor,
)
from inplace_fix_harness.diagnosis.source_locations import (
    filter_project_calls,
    is_project_file,
    locate_call,
    locate_package_call,
)
from inplace_fix_harness.probe.protocol import FaultDetails
from inplace_fix_harness.probe.torch_errors import TorchErrorKind

_UNANALYZED_FLAG = (
    "analysis cannot follow this flag; set inplace=False, then check that with `verify`"
)
_OVERWRITE_RULES = (
    Rule.OVERWRITTEN_SAVED_TENSOR,
    Rule.STEP_BEFORE_BACKWARD,
    Rule.SILENT_OVERWRITE,
    Rule.OVERWRITTEN_GRADIENT,
)
_MAX_STATIC_SELECTIONS = 2

# Returns the faults of a finding, with the names that refer to each saved tensor.
type SaveTracer = Callable[[RuntimeFinding], Sequence[FaultDetails]]


class RuntimeCandidates:
    """Analyzes the project files on the call stacks of `faults`.

    `can_confirm` says that the caller runs each fix before it accepts it.
    """

    def __init__(
        self,
        project: Project,
        faults: Sequence[FaultDetails],
        loaded_files: Sequence[str] = (),
        *,
        can_confirm: bool = False,
    ) -> None:
        self._project, self._loaded_files, self._can_confirm = project, loaded_files, can_confirm
        self._result_clones: set[tuple[Edit, ...]] = set()
        stacks = [fault.executed_calls for fault in faults]
        stacks += [write.construction_calls for fault in faults for write in fault.writes]
        paths = {call.path for stack in stacks for call in filter_project_calls(project, stack)}
        self._analysis = analyze_project(SerialExecutor(project), sorted(paths), is_precise=True)
        self.findings = group_faults_by_write(project, faults)
        all_findings = group_faults_by_write(project, faults, include_later_writes=True)
        for key, observed in all_findings.items():
            if any(static.severity is Severity.ERROR for static in self._match_findings(observed)):
                self.findings.setdefault(key, observed)
        proposals = self._select_fixes(self._match_all_writes(self.findings.values()))
        self._proposals = {proposal.finding: proposal for proposal in proposals}

    def get_argument_warnings(self, keys: Iterable[WriteKey]) -> list[Proposal]:
        """The warnings that these writes also change a caller's tensor, even after their fix."""
        matched = self._match_all_writes(self.findings[key] for key in keys if key in self.findings)
        return [self._proposals[each] for each in matched if each.rule is Rule.OVERWRITTEN_ARGUMENT]

    def create_finding(self, observed: RuntimeFinding) -> Finding:
        """Add the locations that only static analysis has: aliases, or a layer's constructor."""
        finding, static = observed.finding, self._match_findings(observed)
        if flag := self._find_config_flag(observed):
            location = RelatedLocation(Role.FLAG, flag.span, "configured here to work in place")
            return move_to_constructor(replace(finding, message=finding.rule.summary), location)
        if len(static) != 1:
            return finding
        roles = {location.role for location in finding.related}
        added = [location for location in static[0].related if location.role not in roles]
        finding = replace(finding, related=(*finding.related, *added))
        flags = [location for location in static[0].related if location.role is Role.FLAG]
        return move_to_constructor(finding, flags[0]) if flags else finding

    def has_static_fix(self, observed: RuntimeFinding) -> bool:
        return any(proposal.safe_fix for proposal in self._get_static_proposals(observed))

    def get_static_fixes(self, observed: RuntimeFinding) -> list[Fix]:
        return [fix for proposal in self._get_static_proposals(observed) for fix in proposal.fixes]

    def propose_unconfirmed_fixes(self, rerun_hint: str) -> Iterator[Proposal]:
        """No run can test these, so a save is cloned only if the saved tensor is known."""
        for observed in self.findings.values():
            write, faults = observed.write, observed.faults
            knows_saved_tensors = all(fault.frame_references for fault in faults)
            is_same_call = write.construction_calls and write.calls == faults[0].save_calls
            can_clone = knows_saved_tensors and not is_same_call
            fixes = []
            for fix in self.iter_fixes(observed, (lambda f: f.faults) if can_clone else None):
                # The run does not show which layer of a container received the caller's argument.
                is_guess = is_same_call and fix.rewrite is Rewrite.CLONE_BEFORE_WRITE
                if is_guess and fix not in self.get_static_fixes(observed):
                    continue
                fixes.append(fix)
                if fix.safe:
                    break
            hint = None if knows_saved_tensors or observed.key.is_forbidden else rerun_hint
            reason = self.explain_missing_fix(observed) or hint
            safe_first = sorted(fixes, key=lambda fix: not fix.safe)
            yield Proposal(self.create_finding(observed), tuple(safe_first), reason)
        yield from self.get_argument_warnings(self.findings)

    def explain_missing_fix(self, observed: RuntimeFinding) -> str | None:
        if self._has_stale_graph(observed):
            return STALE_GRAPH
        is_flag = observed.write.construction_calls and "Embed" not in observed.write.operation
        reasons = (proposal.why_no_safe_fix for proposal in self._get_static_proposals(observed))
        return next(reasons, _UNANALYZED_FLAG if is_flag else None)

    def iter_fixes(self, observed: RuntimeFinding, trace_saves: SaveTracer | None) -> Iterator[Fix]:
        """Lazy, since `trace_saves` may cost a run. Without it, no saved tensor is cloned."""
        previous: list[Fix] = []
        for fix in self._generate_fixes(observed, trace_saves, previous):
            equal = [other for other in previous if other.edits == fix.edits]
            # An op's own result has no alias, which static analysis may have been unable to show.
            is_proved = fix.safe and fix.edits in self._result_clones
            if not equal or (is_proved and not any(other.safe for other in equal)):
                previous.append(fix)
                yield fix

    def _generate_fixes(
        self, observed: RuntimeFinding, trace_saves: SaveTracer | None, previous: list[Fix]
    ) -> Iterator[Fix]:
        if flag := self._find_config_flag(observed):
            yield flag.fix
        if self._can_confirm:
            # A warning's fix allows for any caller, as with a cast. The run has shown the real one.
            static = self._match_findings(observed)
            warnings = (each for each in static if each.severity is Severity.WARNING)
            if not any(each.severity is Severity.ERROR for each in static):
                errors = [replace(each, severity=Severity.ERROR) for each in warnings]
                yield from filter(None, (each.safe_fix for each in self._select_fixes(errors)))
        yield from self.get_static_fixes(observed)
        is_stale = self._has_stale_graph(observed)
        if is_stale and previous:
            return
        is_in_package = not is_project_file(self._project, observed.write_location.span.path)
        if is_in_package:
            yield from propose_cloning_hook(self._project, observed)
        yield from generate_fixes(self._create_call_request(observed))
        finding = self._add_runtime_facts(observed)
        for _ in range(_MAX_STATIC_SELECTIONS if finding.writes else 0):
            (proposal,) = self._select_fixes([finding], excluded=previous)
            yield from proposal.fixes
            if not proposal.safe_fix:
                break
        for request in self._create_fallback_requests(observed, trace_saves, is_stale):
            yield from generate_fixes(request)
        yield from propose_cloning_hook(self._project, observed)

    def _find_config_flag(self, observed: RuntimeFinding) -> ConfigFlag | None:
        constructor = next(iter(self._locate_constructors(observed)), None)
        if constructor is None or "True" in constructor.source.get_segment(constructor.span):
            return None
        return find_config_flag(self._project, observed.write, self._loaded_files)

    def _create_call_request(self, observed: RuntimeFinding) -> FixRequest:
        """For a write inside an installed package, or one whose source overlaps its destination."""
        project, write = self._project, observed.write
        constructor, callee = locate_package_call(project, write.construction_calls or write.calls)
        call = locate_package_call(project, write.calls)[0] if observed.key.is_forbidden else None
        overlaps = any(TorchErrorKind.SOURCE_OVERLAP.matches(f.detail) for f in observed.faults)
        sources = find_source_operands(project, observed.write_location.span) if overlaps else ()
        return FixRequest(
            project,
            clone_sites=sources,
            package_constructor=constructor,
            package_function=callee,
            package_call=call,
        )

    def _create_fallback_requests(
        self, observed: RuntimeFinding, trace_saves: SaveTracer | None, is_stale: bool
    ) -> Iterator[FixRequest]:
        """These have no alias information, so their safe fixes leave every alias intact."""
        project, rule, span = self._project, observed.finding.rule, observed.write_location.span
        if rule is Rule.WRITE_TO_SPLIT_VIEW:
            for origin in self._find_split_origins(observed):
                yield FixRequest(project, rule, origins=[origin])
        if rule is Rule.OUT_WITH_GRAD and is_project_file(project, span.path):
            facts = WriteFacts(WriteKind.OUT, "", span, span, sizes=observed.faults[0].shape)
            yield FixRequest(project, rule, writes=[WriteContext(project, span, facts)])
        if trace_saves and not observed.key.is_forbidden and observed.faults[0].save_calls:
            faults = trace_saves(observed)
            for index, sites in enumerate(find_clone_sites(project, faults)):
                request = FixRequest(project, clone_sites=sites, has_stale_graph=is_stale)
                if index == 0 and all(fault.is_result for fault in faults):
                    self._result_clones.update(fix.edits for fix in generate_fixes(request))
                yield request
        yield FixRequest(project, layer_constructors=self._locate_constructors(observed))

    def _select_fixes(
        self, findings: list[Finding], excluded: Iterable[Fix] = ()
    ) -> list[Proposal]:
        excluded_edits = {fix.edits for fix in excluded}

        def get_rejection(fix: Fix) -> str | None:
            is_editable = all(is_project_file(self._project, edit.path) for edit in fix.edits)
            is_eligible = is_editable and fix.edits not in excluded_edits
            return None if is_eligible else "its fix is in a file outside the project"

        selector = FixSelector(SerialExecutor(self._project), self._analysis, get_rejection)
        return selector.propose_fixes(findings)

    def _is_same_write(self, finding: Finding, key: WriteKey) -> bool:
        flags = locate_related(self._project, finding, Role.FLAG)
        if key.constructor and flags and isinstance(flags[0].node, ast.Call):
            return flags[0].span[:2] == key.constructor[:2]
        writes = locate_related(self._project, finding, Role.WRITE)
        return any((write.span.path, write.statement.lineno) == key[:2] for write in writes)

    def _match_all_writes(self, observed: Iterable[RuntimeFinding]) -> list[Finding]:
        """The static findings, of any rule, on the writes of `observed`."""
        keys, findings = [each.key for each in observed], self._analysis.findings
        return [each for each in findings if any(self._is_same_write(each, key) for key in keys)]

    def _match_findings(self, observed: RuntimeFinding) -> list[Finding]:
        """The static findings on the same write. Those for the same kind of fault are preferred."""
        findings = self._match_all_writes([observed])
        findings = [each for each in findings if each.rule is not Rule.OVERWRITTEN_ARGUMENT]
        is_overwrite = not observed.key.is_forbidden
        return [f for f in findings if (f.rule in _OVERWRITE_RULES) is is_overwrite] or findings

    def _get_static_proposals(self, observed: RuntimeFinding) -> list[Proposal]:
        proposals = filter(None, map(self._proposals.get, self._match_findings(observed)))
        return sorted(proposals, key=lambda each: each.finding.severity is Severity.WARNING)

    def _has_stale_graph(self, observed: RuntimeFinding) -> bool:
        findings = self._match_findings(observed)
        if steps := [step for each in findings if (step := find_step_facts(each, self._analysis))]:
            return any(step.is_stale for step in steps)
        return any(fault.is_stale and fault.is_parameter for fault in observed.faults)

    def _add_runtime_facts(self, observed: RuntimeFinding) -> Finding:
        """Record in the analysis what kind of tensor was written, and link the finding to that."""
        writes, write_span = self._analysis.writes, observed.write_location.span
        flags = [span for span, facts in writes.items() if facts.kind is WriteKind.INPLACE_ARGUMENT]
        regions = self._find_flag_regions(observed)
        flags_by_region = ([span for span in flags if region.contains(span)] for region in regions)
        spans = next(filter(None, flags_by_region), []) or [
            span
            for span, facts in writes.items()
            if span == write_span
            or (facts.kind is WriteKind.INDEX and facts.statement == write_span)
        ]
        is_in_forward = any(call.function == "forward" for call in observed.write.calls)
        is_parameter = observed.key.is_forbidden and all(f.is_parameter for f in observed.faults)
        for span in spans if observed.write.operation else ():
            facts = writes[span]
            writes[span] = replace(
                facts,
                is_tensor=True,
                is_floating=facts.is_floating or "float" in observed.faults[0].dtype,
                is_state=facts.is_state or is_parameter,
                updates_leaf=facts.updates_leaf or (is_parameter and not is_in_forward),
            )
        return replace(observed.finding, writes=tuple(spans))

    def _locate_constructors(self, observed: RuntimeFinding) -> list[NodeLocation]:
        calls = filter_project_calls(self._project, observed.write.construction_calls)
        return [location for call in calls if (location := locate_call(self._project, call))]

    def _find_flag_regions(self, observed: RuntimeFinding) -> list[Span]:
        """Where the `True` of `inplace=` may be: in a constructor call, or else in a default."""
        calls = self._locate_constructors(observed)
        defaults = [
            call.get_span(default)
            for call in calls
            if call.function
            for default in (*call.function.args.defaults, *call.function.args.kw_defaults)
            if default
        ]
        return [*(call.span for call in calls), *defaults] or [observed.write_location.span]

    def _find_split_origins(self, observed: RuntimeFinding) -> Iterator[NodeLocation]:
        """The probe hooks `x.chunk()` but not `torch.chunk(x)`, so also search above the write."""
        spans = [each.span for each in observed.finding.related if each.role is Role.ORIGIN]
        if not spans:
            write = NodeLocation(self._project, observed.write_location.span)
            splits = (
                write.get_span(node)
                for node in ast.walk(write.function or write.source.tree)
                if isinstance(node, ast.Call) and get_called_name(node) in SPLIT_FUNCTIONS
            )
            spans = sorted((span for span in splits if span < write.span), reverse=True)
        for span in spans:
            origin = NodeLocation(self._project, span)
            if isinstance(origin.node, ast.For):
                origin = NodeLocation(self._project, origin.get_span(origin.node.iter))
            if is_project_file(self._project, span.path):
                yield origin
