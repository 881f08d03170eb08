"""Find the backward calls that a run did not execute."""

import ast
from collections.abc import Collection, Iterator

from inplace_fix_analysis.ast_utils import get_called_name
from inplace_fix_analysis.project.database import Project
from inplace_fix_analysis.project.naming_heuristics import is_test_path
from inplace_fix_analysis.source import SourceError, Span
from inplace_fix_harness.diagnosis.source_locations import is_project_file
from inplace_fix_harness.probe.protocol import BackwardCall

_BACKWARD_METHODS = ("backward", "manual_backward")


def find_unexecuted_backwards(
    project: Project, executed: Collection[BackwardCall]
) -> Iterator[Span]:
    """A call in a test file is reported only if the run executed a backward in that file."""
    lines = {call[:2] for backward in executed for call in backward.calls}
    visited = {path for path, _ in lines}
    for path in project.files:
        if not path.endswith(".py") or not is_project_file(project, path):
            continue
        if path not in visited and is_test_path(path, project.root):
            continue
        try:
            source = project.get_source(path)
            nodes = list(ast.walk(source.tree)) if "backward(" in source.text else []
        except SourceError:
            continue
        calls = (node for node in nodes if isinstance(node, ast.Call))
        backwards = (call for call in calls if get_called_name(call) in _BACKWARD_METHODS)
        for span in sorted(Span.from_node(path, call) for call in backwards):
            if all((path, line) not in lines for line in range(span.line, span.end_line + 1)):
                yield span
