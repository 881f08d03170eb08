"""What one interpreter pass inlines and tracks."""

from dataclasses import dataclass
from typing import NamedTuple

from inplace_fix_analysis.project.entry_points import EntryPoint
from inplace_fix_analysis.source import Span


class PackageCall(NamedTuple):
    name: str  # qualified, of a class or function of an installed package
    line: str  # the source text of the call; empty for a base class


@dataclass(frozen=True, slots=True)
class AnalysisPolicy:
    # Also explore the uncertain paths, on which only the safety of a rewrite depends.
    is_precise: bool = True
    # Also derive the facts about hooks and `vmap`, which only `--all` reads.
    is_for_all_writes: bool = False
    # Intraprocedural pre-pass: no constructor runs and no call is inlined.
    is_prepass: bool = False
    # A pre-pass ends at its first write to a tensor in a graph, because a full pass then follows.
    stops_at_write: bool = True
    # The source lines whose calls are inlined. None inlines every call.
    inlined_lines: frozenset[str] | None = None
    # The callees that this pass was scheduled for, which are always inlined.
    target_names: frozenset[str] = frozenset()
    # The functions that are known to reach a training loop.
    training_entries: frozenset[EntryPoint] = frozenset()
    # Skip side-effect-free functions until a write depends on them.
    defers_calls: bool = False
    # Stop at a backward or a call of `training_entries`, because a pass that inlines all follows.
    stops_at_backward: bool = False
    # The calls into installed packages that are inlined.
    package_calls: frozenset[PackageCall] = frozenset()
    # The copies that the fix under validation inserted.
    inserted_copies: frozenset[Span] = frozenset()
    # The names of the layers that the project hooks on unknown models. A copy may hide a write.
    hooked_layers: frozenset[str] = frozenset()
