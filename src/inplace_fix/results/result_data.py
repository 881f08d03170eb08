"""The findings and fixes of a static check or a watched run, as the reports read them."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from inplace_fix.workspace.files import Workspace
from inplace_fix_analysis.findings import FileError, Finding, Severity
from inplace_fix_codemods.edits import Edit
from inplace_fix_codemods.fixes import Fix
from inplace_fix_codemods.plan import Plan, Proposal, SkippedWrite

if TYPE_CHECKING:  # a dataclass would resolve a lazy import
    from inplace_fix_harness.verification.verdict import Verdict


@dataclass(frozen=True)
class ResultData:
    workspace: Workspace
    plan: Plan
    fixes: tuple[Fix, ...] = ()  # the chosen fixes, which `diff` shows and `write` applies
    comments: tuple[Edit, ...] = ()  # ignore comments added by `--review`
    written: frozenset[Fix] = frozenset()
    withheld: tuple[tuple[Fix, str], ...] = ()  # fixes that a run did not confirm, with reasons
    verdict: Verdict | None = None
    problems: tuple[FileError, ...] = ()
    # These two counts are named after their keys in the JSON report.
    files: int = 0
    harmless: int = 0  # writes in differentiable code that break no rule
    unresolved_writes: tuple[SkippedWrite, ...] = ()  # or entry points that a limit cut short
    scope: str | None = None  # replaces "in 12 files" in the summary
    notes: tuple[str, ...] = ()  # additional summary lines
    base_commit: str | None = None  # `--since` omits the findings of this commit
    fails_on_pending: bool = False  # `--check`
    lists_rewrites: bool = True  # False if a patch shows them, so that the text report need not

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(proposal.finding for proposal in self.plan.proposals)

    @property
    def unresolved(self) -> int:
        return len(self.unresolved_writes)

    @property
    def rewrites(self) -> list[Fix]:
        """The chosen fixes that belong to no finding, which `--all` adds."""
        proposed = {fix for proposal in self.plan.proposals for fix in proposal.fixes}
        return [fix for fix in self.plan.rewrites if self.is_chosen(fix) and fix not in proposed]

    @property
    def pending_rewrites(self) -> list[Fix]:
        return [fix for fix in self.rewrites if fix not in self.written]

    @property
    def exit_code(self) -> int:
        """2 if a file was not processed or a run was inconclusive, else 1 if an error remains.

        With `fails_on_pending`, a chosen fix that is not written counts as an error.
        """
        if self.problems:
            return 2
        if self.fails_on_pending and not self.written.issuperset(self.fixes):
            return 1
        exit_code = int(not all(map(self.is_fixed, self.get_proposals(Severity.ERROR))))
        if self.verdict and self.withheld and not self.fixes:
            return max(exit_code, self.verdict.outcome.exit_code)
        return exit_code

    def get_proposals(self, severity: Severity) -> list[Proposal]:
        return [p for p in self.plan.proposals if p.finding.severity is severity]

    def get_chosen_fix(self, proposal: Proposal) -> Fix | None:
        return next(filter(self.is_chosen, proposal.fixes), None)

    def get_best_fix(self, proposal: Proposal) -> Fix | None:
        """Return the fix to display, even if it is not chosen."""
        first_fix = next(iter(proposal.fixes), None)
        return self.get_chosen_fix(proposal) or proposal.safe_fix or first_fix

    def is_chosen(self, fix: Fix) -> bool:
        return fix in self._chosen_fixes

    def is_fixed(self, proposal: Proposal) -> bool:
        return not self.written.isdisjoint(proposal.fixes)

    @cached_property
    def _chosen_fixes(self) -> frozenset[Fix]:
        return frozenset(self.fixes)
