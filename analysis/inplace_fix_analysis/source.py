"""A Python file as text and syntax tree, and positions in it."""

import ast
import io
import tokenize
import warnings
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from inplace_fix_analysis.limits import LIMITS


class Span(NamedTuple):
    """A range in a file. As in `ast`, lines start at 1 and columns are UTF-8 bytes from 0."""

    path: str
    line: int
    column: int
    end_line: int
    end_column: int

    @classmethod
    def from_node(cls, path: str, node: ast.expr | ast.stmt | ast.keyword) -> Span:
        return cls(
            path, node.lineno, node.col_offset, node.end_lineno or 0, node.end_col_offset or 0
        )

    def contains(self, other: Span) -> bool:
        return self.path == other.path and self[1:3] <= other[1:3] and other[3:] <= self[3:]


class SourceError(Exception):
    """A file that cannot be analyzed. `cause` is the message for the user."""

    def __init__(self, path: str, cause: str) -> None:
        super().__init__(path, cause)
        self.path = path
        self.cause = cause


def get_first_line(statement: ast.stmt | ast.expr) -> int:
    """The line of the first decorator of `statement`, or else its own."""
    decorators = getattr(statement, "decorator_list", None)
    return decorators[0].lineno if decorators else statement.lineno


def split_lines(text: str) -> list[str]:
    """The lines of `text` as Python numbers them, each with its ending."""
    # Not `str.splitlines`: Python's parser does not break lines at form feeds or U+2028.
    return io.StringIO(text, newline="").readlines()


@dataclass(frozen=True)
class Source:
    """`text` keeps its line endings, so `text.encode(encoding)` gives the file's bytes back."""

    path: str
    text: str
    encoding: str = "utf-8"

    def __reduce__(self) -> tuple[object, ...]:
        """The syntax tree is not pickled: parsing it again is faster."""
        return Source, (self.path, self.text, self.encoding)

    @classmethod
    def decode(cls, path: str, data: bytes) -> Source:
        try:
            encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
            return cls(path, data.decode(encoding), encoding)
        except (SyntaxError, UnicodeError, LookupError) as error:
            raise SourceError(path, f"cannot be decoded: {error}") from None

    @classmethod
    def read(cls, path: str) -> Source:
        limit = LIMITS.max_source_bytes  # not for notebooks, which are mostly outputs
        try:
            with open(path, "rb") as file:
                data = file.read(limit + 1 if path.endswith(".py") else -1)
        except OSError as error:
            raise SourceError(path, error.strerror or str(error)) from None
        if len(data) > limit and path.endswith(".py"):
            raise SourceError(path, f"larger than the limit of {limit >> 20} MiB")
        return cls.decode(path, data)

    @cached_property
    def tree(self) -> ast.Module:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # such as invalid escapes in the user's code
                return ast.parse(self.text)
        except SyntaxError as error:
            location = f" at line {error.lineno}" if error.lineno else ""
            cause = f"syntax error{location}: {error.msg}"
            raise SourceError(self.path, cause) from None
        except ValueError as error:
            raise SourceError(self.path, f"syntax error: {error}") from None
        except RecursionError, MemoryError:
            raise SourceError(self.path, "nested too deeply for Python's parser") from None

    @property
    def is_parsed(self) -> bool:
        return "tree" in self.__dict__

    def parse_as_edit_of(self, old: Source, first: int, last: int) -> None:
        """Reuses the tree of `old`, in which only lines `first` to `last` have changed."""
        body = old.tree.body
        starts = [(get_first_line(s), n) for n, s in enumerate(body) if s.col_offset == 0]
        start, head = max((s for s in starts if s[0] < first), default=(1, 0))
        unmoved = (s for s in starts if s[0] > last and len(self.lines) == len(old.lines))
        end, tail = next(unmoved, (len(self.lines) + 1, len(body)))
        middle = Source(self.path, "\n" * (start - 1) + "".join(self.lines[start - 1 : end - 1]))
        self.__dict__["tree"] = ast.Module(body[:head] + middle.tree.body + body[tail:], [])

    @cached_property
    def lines(self) -> list[str]:
        return split_lines(self.text)

    @cached_property
    def _line_starts(self) -> list[int]:
        return list(accumulate(map(len, self.lines), initial=0))

    def get_offset(self, line: int, column: int = 0) -> int:
        """The index in `text` of an `ast` position."""
        before = self.lines[line - 1].encode()[:column].decode() if column else ""
        return self._line_starts[line - 1] + len(before)

    def get_line_at(self, offset: int) -> int:
        return min(bisect_right(self._line_starts, offset), max(len(self.lines), 1))

    def get_range(self, span: Span) -> tuple[int, int]:
        return self.get_offset(span.line, span.column), self.get_offset(
            span.end_line, span.end_column
        )

    def get_node_lines(self, node: ast.stmt | ast.expr) -> str:
        """The whole lines that `node` spans."""
        return "".join(self.lines[node.lineno - 1 : node.end_lineno])

    def get_segment(self, span: Span) -> str:
        start, end = self.get_range(span)
        return self.text[start:end]
