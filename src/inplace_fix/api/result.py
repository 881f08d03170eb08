"""The result that the Python API returns."""

import os
from dataclasses import replace
from typing import Self

from inplace_fix.paths import get_relative_path, is_within
from inplace_fix.results.result_data import ResultData
lazy from inplace_fix.reports import Format, render_result
lazy from inplace_fix.results.atomic_write import write_diffs


class Result(ResultData):
    """Findings and their fixes, with methods to report, diff and write them."""

    @property
    def patch_directory(self) -> str:
        """The working directory, unless a fixed file is outside it: git rejects `..` in a patch."""
        working_directory = os.path.realpath(os.curdir)
        paths = (edit.path for fix in self.fixes for edit in fix.edits)
        is_inside = all(is_within(path, working_directory) for path in paths)
        return working_directory if is_inside else self.workspace.root

    def diff(self) -> bytes:
        """Return a patch of `fixes`, for `git apply` in `patch_directory`."""
        directory, diffs = self.patch_directory, self.workspace.compute_diffs(self.fixes)
        return b"".join(d.format_patch(get_relative_path(d.path, directory)) for d in diffs)

    def write(self) -> Self:
        """Apply `fixes`, and return a new result with `written` and `problems` updated."""
        diffs = self.workspace.compute_diffs(self.fixes, self.comments)
        problems = write_diffs(self.workspace, diffs, self.fixes)
        failed_paths = {problem.path for problem in problems}
        written = frozenset(fix for fix in self.fixes if fix.edits[0].path not in failed_paths)
        return replace(self, written=written, problems=(*self.problems, *problems))

    def report(self, format: str = "text") -> str:
        """Return the report in `format`, which is a value of `--format`."""
        return render_result(self, Format(format))
