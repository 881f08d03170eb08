"""Group a file's edits by the statements that they change."""

import io
import tokenize
from bisect import bisect_right
from collections.abc import Sequence
from itertools import takewhile
from operator import eq
from typing import NamedTuple

from inplace_fix_analysis.source import Source, split_lines
from inplace_fix_codemods.edits import Edit, apply_edits


class StatementEdits(NamedTuple):
    """`edits` lie within `start:end`, which covers whole logical lines and the comments above."""

    start: int
    end: int
    edits: tuple[Edit, ...]

    def apply_to(self, source: Source) -> str:
        """Return the range's text after the edits."""
        start = self.start
        rebased = (e._replace(start=e.start - start, end=e.end - start) for e in self.edits)
        return apply_edits(source.text[start : self.end], rebased)

    def replace_text(self, source: Source, text: str) -> Edit:
        """Return an edit that turns the range into `text`. It omits equal lines at both ends."""
        old, new = split_lines(source.text[self.start : self.end]), split_lines(text)
        prefix_count = _count_common_lines(old, new)
        start = self.start + sum(map(len, old[:prefix_count]))
        old, new = old[prefix_count:], new[prefix_count:]
        suffix_count = _count_common_lines(old[::-1], new[::-1])
        old_text, new_text = ("".join(lines[: len(lines) - suffix_count]) for lines in (old, new))
        for character in "\n\r":  # an edit that includes the line ending also touches the next line
            if old_text.endswith(character) and new_text.endswith(character):
                old_text, new_text = old_text[:-1], new_text[:-1]
        return Edit(source.path, start, start + len(old_text), new_text)


def find_statement_boundaries(source: Source) -> list[int]:
    """Return 0, the offset after each logical line but the last, and the length of the text."""
    tokens = tokenize.generate_tokens(io.StringIO(source.text, newline=None).readline)
    lines = [token.start[0] for token in tokens if token.type == tokenize.NEWLINE]
    return [0, *(source.get_offset(line + 1) for line in lines[:-1]), len(source.text)]


def group_by_statement(boundaries: Sequence[int], edits: Sequence[Edit]) -> list[StatementEdits]:
    """`edits` must be sorted. One that ends at a boundary includes the next statement."""
    groups: list[StatementEdits] = []
    last_index = len(boundaries) - 1
    for edit in edits:
        start = boundaries[bisect_right(boundaries, edit.start, hi=last_index) - 1]
        end = boundaries[bisect_right(boundaries, edit.end, hi=last_index)]
        earlier: tuple[Edit, ...] = ()
        if groups and start < groups[-1].end:
            start, _, earlier = groups.pop()
        groups.append(StatementEdits(start, end, (*earlier, edit)))
    return groups


def _count_common_lines(first: Sequence[str], second: Sequence[str]) -> int:
    return sum(takewhile(bool, map(eq, first, second, strict=False)))
