"""The input of a check."""

from dataclasses import dataclass, field

from inplace_fix_analysis.checks.path_feasibility import GraphSearch
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.project.entry_points import EntryPoint
from inplace_fix_analysis.write_facts import StepFacts


@dataclass(frozen=True)
class CheckContext:
    state: InterpreterState
    entry: EntryPoint
    search: GraphSearch
    step_facts: list[StepFacts] = field(default_factory=list)  # a check may add to these
