"""Fixes as suggestions: whole lines that a reviewer replaces with one click."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from inplace_fix.workspace.files import Workspace
from inplace_fix_codemods.fixes import Fix

_LONE_CR = re.compile(r"\r(?!\n)")


@dataclass(frozen=True)
class Suggestion:
    """`text` replaces the 1-based `lines`, and contains every edit of `fixes`."""

    path: str
    lines: range
    text: str
    fixes: tuple[Fix, ...]


def build_suggestions(
    workspace: Workspace,
    fixes: Sequence[Fix],
    is_allowed: Callable[[Suggestion], bool] = lambda _: True,
) -> list[Suggestion]:
    """Suggestions must be independent of each other, so fixes that share a line are merged."""
    singles = (_build_suggestion(workspace, (fix,)) for fix in fixes)
    allowed = [single for single in singles if single and is_allowed(single)]
    order = {fix: index for index, fix in enumerate(fixes)}
    suggestions: list[Suggestion] = []
    for single in sorted(allowed, key=lambda each: (each.path, each.lines[0])):
        merged: Suggestion | None = single
        # Formatting may extend a merged suggestion to the lines of an earlier one.
        while merged and suggestions and _is_overlapping(suggestions[-1], merged):
            members = sorted((*suggestions.pop().fixes, *merged.fixes), key=order.__getitem__)
            merged = _build_suggestion(workspace, tuple(members))
        suggestions += [merged] if merged else []
    return list(filter(is_allowed, suggestions))


def _is_overlapping(earlier: Suggestion, later: Suggestion) -> bool:
    return earlier.path == later.path and later.lines[0] <= earlier.lines[-1]


def _build_suggestion(workspace: Workspace, fixes: tuple[Fix, ...]) -> Suggestion | None:
    diff, *other_files = workspace.compute_diffs(fixes)
    if other_files or not diff.replacements:
        return None
    first, last = diff.replacements[0], diff.replacements[-1]
    start, end = first.start, last.end
    # A suggestion must replace a line, so an insertion includes the line that follows it.
    if last.start == last.end and end < len(diff.old_lines):
        end += 1
    start = min(start, end - 1)
    text = "".join(diff.get_new_lines(start, end))
    encoding = diff.source.encoding
    # A host replaces UTF-8 lines that end in LF, and would drop a BOM with the first.
    is_lossless = encoding == "utf-8" or (start > 0 if encoding == "utf-8-sig" else text.isascii())
    if not is_lossless or _LONE_CR.search(diff.source.text):
        return None
    return Suggestion(diff.path, range(start + 1, end + 1), text, fixes)
