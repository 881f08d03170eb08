"""A file in three forms: as analyzed, as displayed and as stored on disk."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from inplace_fix.paths import get_relative_path
from inplace_fix_analysis.findings import FileError
from inplace_fix_analysis.source import Source, Span
from inplace_fix_codemods.edits import Edit, apply_edits


@dataclass(frozen=True)
class Location:
    """A displayed range: 1-based, in characters, end-exclusive, and relative to `cell` if set."""

    path: str
    line: int
    column: int
    end_line: int
    end_column: int
    cell: int | None = None

    @property
    def file_and_line(self) -> str:
        cell = f":cell {self.cell}" if self.cell else ""
        return f"{self.path}{cell}:{self.line}"

    def __str__(self) -> str:
        return f"{self.file_and_line}:{self.column}"


class Document:
    """A Python file, for which the three forms are equal. `Notebook` overrides them."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.displayed = source  # has the same offsets as `source`
        self.stored = source
        self.problems: list[FileError] = []

    def get_cell_and_line(self, line: int) -> tuple[int | None, int]:
        """Return the displayed cell number and line number of a line of `source`."""
        return None, line

    def get_stored_range(self, span: Span) -> tuple[int, int]:
        return self.source.get_range(span)

    def translate_edits(self, edits: Sequence[Edit]) -> Sequence[Edit]:
        """Convert `edits` of `source`, which must be sorted by offset, to edits of `stored`."""
        return edits

    def apply_edits(self, edits: Sequence[Edit]) -> Self:
        """Return a new document. `edits` are sorted edits of `source`."""
        text = apply_edits(self.stored.text, self.translate_edits(edits))
        return type(self)(replace(self.stored, text=text))

    def accepts_edit(self, edit: Edit) -> bool:
        return True

    def locate_span(self, span: Span) -> Location:
        return self.locate_range(*self.source.get_range(span))

    def locate_range(self, start: int, end: int) -> Location:
        line, column = get_line_and_column(self.source, start)
        end_line, end_column = get_line_and_column(self.source, end)
        cell, first = self.get_cell_and_line(line)
        last = first + end_line - line
        return Location(get_relative_path(self.source.path), first, column, last, end_column, cell)


def get_line_and_column(source: Source, offset: int) -> tuple[int, int]:
    """Both are 1-based, and the column counts characters."""
    line = source.get_line_at(offset)
    if offset == len(source.text) and source.text.endswith(("\n", "\r")):
        return line + 1, 1
    return line, offset - source.get_offset(line) + 1
