"""Map the lines of an analyzed text to those of a later version."""

from bisect import bisect_right
from difflib import SequenceMatcher
from itertools import takewhile
from operator import eq
from typing import NamedTuple

from inplace_fix_analysis.source import Source, Span


class Hunk(NamedTuple):
    """The 1-based lines `old` became `new`. Either range may be empty."""

    old: range
    new: range


class LineMap:
    def __init__(self, old: Source, new: Source) -> None:
        self._old, self._new = old, new
        self.hunks = [] if old.text == new.text else _compute_hunks(old.lines, new.lines)

    def is_unchanged(self, line: int) -> bool:
        return not any(line in hunk.old for hunk in self.hunks)

    def map_line(self, line: int) -> int:
        """A changed or deleted line maps to the nearest line that exists."""
        if index := bisect_right(self.hunks, line, key=lambda hunk: hunk.old.start):
            old, new = self.hunks[index - 1]
            if line in old:
                line = new.start + min(line - old.start, max(len(new) - 1, 0))
            else:
                line += new.stop - old.stop
        return max(1, min(line, len(self._new.lines)))

    def map_range(self, span: Span) -> tuple[int, int]:
        """Return offsets in the new text. An end on a changed line moves to the end of its code."""
        if not self.hunks:
            return self._old.get_range(span)
        if not self._new.lines:
            return 0, 0
        start = self._map_position(span.line, span.column, is_end=False)
        return start, max(start, self._map_position(span.end_line, span.end_column, is_end=True))

    def _map_position(self, line: int, column: int, is_end: bool) -> int:
        new_line = self.map_line(line)
        text = self._new.lines[new_line - 1]
        if self._old.lines[line - 1 : line] == [text]:
            index = len(text.encode(errors="replace")[:column].decode(errors="ignore"))
        else:
            code = text.rstrip()
            index = len(code) if is_end else len(code) - len(code.lstrip())
        return self._new.get_offset(new_line) + index


def _compute_hunks(old: list[str], new: list[str]) -> list[Hunk]:
    """`SequenceMatcher` is slow, so it gets only the lines between the equal head and tail."""
    head = sum(takewhile(bool, map(eq, old, new, strict=False)))
    tail = sum(takewhile(bool, map(eq, old[head:][::-1], new[head:][::-1], strict=False)))
    matcher = SequenceMatcher(None, old[head : len(old) - tail], new[head : len(new) - tail])
    first = head + 1
    return [
        Hunk(range(first + old_start, first + old_end), range(first + start, first + end))
        for tag, old_start, old_end, start, end in matcher.get_opcodes()
        if tag != "equal"
    ]
