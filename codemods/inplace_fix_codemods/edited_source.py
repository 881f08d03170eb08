"""A file with edits applied, and the mapping between its old and new positions."""

import ast
import warnings
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, chain

from inplace_fix_analysis.ast_utils import FunctionNode, get_called_name
from inplace_fix_analysis.source import Source, SourceError, Span, get_first_line
from inplace_fix_codemods.edits import Edit, apply_edits
from inplace_fix_codemods.fixes import Fix, group_edits_by_path
from inplace_fix_codemods.registry import Insertions

_COPY_FUNCTIONS = (
    "clone",
    "copy",
    "functional_call",
    "new_zeros",
    "new_ones",
    "new_empty",
    "new_full",
)


class EditedSource:
    """The methods that take `edits` expect a subset of those passed to the constructor."""

    def __init__(self, original: Source, edits: list[Edit]) -> None:
        self.original, self._edits = original, edits
        self.source = Source(original.path, apply_edits(original.text, edits), original.encoding)
        shifts = accumulate((len(edit.text) - (edit.end - edit.start) for edit in edits), initial=0)
        self._new_starts = [edit.start + shift for edit, shift in zip(edits, shifts, strict=False)]

    def encode_text(self) -> bytes:
        return self.source.text.encode(self.source.encoding)

    def get_new_start(self, edit: Edit) -> int:
        return self._new_starts[self._edits.index(edit)]

    def get_original_line(self, line: int) -> int:
        text = self.source.lines[line - 1]
        offset = self.source.get_offset(line) + len(text) - len(text.lstrip())
        if preceding := self._find_preceding_edit(offset):
            edit, distance = preceding
            is_inside = distance < len(edit.text)
            offset = edit.start if is_inside else edit.end + distance - len(edit.text)
        return self.original.get_line_at(offset)

    def get_new_lines(self, edits: Iterable[Edit]) -> list[int]:
        selected, pairs = set(edits), zip(self._edits, self._new_starts, strict=True)
        return [self.source.get_line_at(start) for edit, start in pairs if edit in selected]

    def find_insertions(self, edits: list[Edit]) -> Iterator[tuple[Edit, Insertions, Span]]:
        """The `inputs=` arguments, or the calls of `clone` and the like, that `edits` inserted."""
        source, selected = self.source, set(edits)
        for node in chain.from_iterable(map(ast.walk, self._get_affected_statements(edits))):
            match node:
                case ast.Call() if get_called_name(node) in _COPY_FUNCTIONS:
                    _, name_end = source.get_range(Span.from_node(source.path, node.func))
                    kind, name_start = Insertions.COPIES, name_end - len(get_called_name(node))
                case ast.keyword("inputs"):
                    kind = Insertions.BACKWARD_INPUTS
                    name_start, _ = source.get_range(Span.from_node(source.path, node))
                case _:
                    continue
            edit, distance = self._find_preceding_edit(name_start + 1) or (None, 0)
            if edit and edit in selected and distance < len(edit.text):
                yield edit, kind, Span.from_node(source.path, node)

    def is_compilable(self, edits: list[Edit]) -> bool:
        try:
            self.encode_text()
            lines = map(self.original.get_line_at, (self._edits[0].start, self._edits[-1].end))
            self.source.parse_as_edit_of(self.original, *lines)
            # Only the compiler rejects a repeated keyword. A notebook may never compile.
            affected = self._get_affected_statements(edits)
            return _can_compile(affected) or not _can_compile(self.original.tree.body)
        except SourceError, UnicodeError:
            return False

    def _find_preceding_edit(self, offset: int) -> tuple[Edit, int] | None:
        """The last edit that starts at or before `offset` of the new text, and the distance."""
        index = bisect_right(self._new_starts, offset) - 1
        return (self._edits[index], offset - self._new_starts[index]) if index >= 0 else None

    def _get_affected_statements(self, edits: list[Edit]) -> list[ast.stmt]:
        """The top-level statements, except the definitions that `edits` do not change."""
        lines = self.get_new_lines(edits)

        def is_affected(statement: ast.stmt) -> bool:
            if not isinstance(statement, FunctionNode | ast.ClassDef):
                return True
            count = bisect_right(lines, statement.end_lineno or 0)
            return count > 0 and lines[count - 1] >= get_first_line(statement)

        return list(filter(is_affected, self.source.tree.body))


def apply_fixes(
    fixes: Iterable[Fix], get_source: Callable[[str], Source]
) -> dict[str, EditedSource]:
    """The files that `fixes` change, by path. Raises `ValueError` if two edits overlap."""
    grouped = group_edits_by_path(fixes)
    return {path: EditedSource(get_source(path), edits) for path, edits in grouped.items()}


def _can_compile(body: list[ast.stmt]) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(ast.Module(body, []), "<edited>", "exec", dont_inherit=True)
    except SyntaxError, RecursionError:
        return False
    return True
