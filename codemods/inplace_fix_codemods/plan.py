"""The plan (the fixes for each finding, and the rewrites of `--all`), and its tasks."""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from inplace_fix_analysis.driver.project_result import Analysis
from inplace_fix_analysis.findings import Finding
from inplace_fix_analysis.source import Span
from inplace_fix_analysis.write_facts import WriteFacts
from inplace_fix_codemods.fixes import Fix, Rewrite


@dataclass(frozen=True)
class Proposal:
    """A finding with its fixes, best first. Findings that one fix removes share an equal `Fix`.

    The first safe fixes of all proposals do not collide with each other.
    """

    finding: Finding
    fixes: tuple[Fix, ...] = ()
    why_no_safe_fix: str | None = None
    is_off_goal: bool = False  # `--for` names a transform that its writes do not break

    @property
    def safe_fix(self) -> Fix | None:
        return next((fix for fix in self.fixes if fix.safe), None)


@dataclass(frozen=True)
class SkippedWrite:
    """A write that `--all` does not rewrite, or that the analysis could not decide."""

    span: Span
    reason: str


@dataclass(frozen=True)
class Plan:
    proposals: tuple[Proposal, ...] = ()
    rewrites: tuple[Fix, ...] = ()  # for `--all`; they collide with no first safe fix of an error
    skipped_writes: tuple[SkippedWrite, ...] = ()


class Goal(Enum):
    """`--for`: the transform whose conflicts `--all` removes."""

    HOOKS = "hooks"
    VMAP = "vmap"

    def conflicts_with(self, facts: WriteFacts) -> bool:
        return facts.breaks_hooks if self is Goal.HOOKS else facts.breaks_vmap


class FixScope(NamedTuple):
    """The rewrites that the user selected, and the files that they may change."""

    rewrites: frozenset[Rewrite]
    paths: frozenset[str]
    allows_promotion: bool = False
    goal: Goal | None = None

    def restrict_to(self, paths: set[str]) -> FixScope:
        return self._replace(paths=self.paths & paths)

    def get_rejection(self, fix: Fix) -> str | None:
        """The reason why `fix` is out of scope, if it is."""
        if fix.rewrite not in self.rewrites:
            return f"the rewrite {fix.rewrite.value} is not selected"
        is_outside = any(edit.path not in self.paths for edit in fix.edits)
        return "its fix is in a file that was not given" if is_outside else None


class FixTask(NamedTuple):
    path: str
    findings: list[Finding]
    analysis: Analysis  # restricted to the files that `findings` involve
    scope: FixScope


class DependencyTask(NamedTuple):
    """The search for the writes that one file imports."""

    path: str
    own_packages: frozenset[str]  # the top-level directories of the files that were given


class RewriteTask(NamedTuple):
    """`--all` on one file."""

    path: str
    spans: list[Span]  # of the writes to rewrite
    writes: dict[Span, WriteFacts]  # all writes of the file
    finding_fixes: list[Fix]  # these take precedence
    scope: FixScope
