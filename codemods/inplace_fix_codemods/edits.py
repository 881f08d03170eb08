"""Text edits, and the candidate changes that group them."""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple


class InsertionOrder(IntEnum):
    """`Edit.rank` of an insertion, which orders it among others at the same offset.

    Ranks between ASSIGNMENT_TARGET and TRAILING are for edits within an expression.
    """

    IMPORT = -(10**10)
    AFTER_PREVIOUS_STATEMENT = -2 * 10**9
    LOOP_VARIABLE = -(10**9) - 1
    BEFORE_STATEMENT = -(10**9)
    BLOCK_HEADER = -(10**9) + 1
    INDENTATION = -(10**9) + 2
    ASSIGNMENT_TARGET = -(10**8)
    TRAILING = 10**6


class Edit(NamedTuple):
    """Replace `Source.text[start:end]` of the unedited file. `start == end` inserts."""

    path: str
    start: int
    end: int
    text: str
    rank: int = 0  # orders insertions at one offset: outer openers first, inner closers first

    def collides_with(self, other: Edit) -> bool:
        """Whether the ranges overlap. Equal edits do not: two fixes may add the same import."""
        if self.path != other.path or self[:4] == other[:4]:
            return False
        return self.start < other.end and other.start < self.end


class Candidate(NamedTuple):
    """The edits that a rewrite proposes. `changes` is set if they may change the behavior."""

    description: str
    edits: tuple[Edit, ...]
    changes: str | None = None


def create_insertion(path: str, offset: int, text: str, rank: int = 0) -> Edit:
    return Edit(path, offset, offset, text, int(rank))


def merge_candidates(candidates: list[Candidate]) -> Candidate:
    """One candidate with all their edits, which is unsafe if any of `candidates` is."""
    return Candidate(
        "; ".join(dict.fromkeys(candidate.description for candidate in candidates)),
        tuple(dict.fromkeys(edit for candidate in candidates for edit in candidate.edits)),
        next((candidate.changes for candidate in candidates if candidate.changes), None),
    )


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    """`edits` must be sorted by offset. Raises `ValueError` if two of them overlap."""
    parts, offset = [], 0
    for edit in edits:
        if edit.start < offset:
            raise ValueError(f"overlapping edits in {edit.path}")
        parts += [text[offset : edit.start], edit.text]
        offset = edit.end
    return "".join([*parts, text[offset:]])
