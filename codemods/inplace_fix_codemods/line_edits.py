"""Insert and indent whole lines, with the indentation and line endings of their neighbors."""

import ast
import re

from inplace_fix_analysis.source import Source, Span
from inplace_fix_codemods.edits import Edit, InsertionOrder, create_insertion

_LINE_ENDING = re.compile(r"(\r\n|\r|\n)$")
_CELL_OR_STRING_END = re.compile(r"# %%|\"\"\"|'''")


def get_indentation(source: Source, statement: ast.stmt) -> str:
    line = source.lines[statement.lineno - 1]
    return line[: len(line) - len(line.lstrip(" \t\f"))].rpartition("\f")[2]


def get_line_ending(source: Source, line: int) -> str:
    """The ending of `line`, or of the previous line if the file ends without one."""
    matches = map(_LINE_ENDING.search, reversed(source.lines[max(line - 2, 0) : line]))
    return next((match[1] for match in matches if match), "\n")


def get_line_range(source: Source, statement: ast.stmt) -> tuple[int, int]:
    """The start and end offsets of the whole lines that `statement` occupies."""
    last = statement.end_lineno or statement.lineno
    end = source.get_offset(last) + len(source.lines[last - 1])
    return source.get_offset(statement.lineno), end


def occupies_whole_lines(source: Source, statement: ast.stmt) -> bool:
    """Whether `statement` shares its lines with nothing but a comment."""
    _, end = source.get_range(Span.from_node(source.path, statement))
    rest = source.text[end : get_line_range(source, statement)[1]].strip()
    return _starts_line(source, statement) and (not rest or rest.startswith("#"))


def insert_before(
    source: Source, statement: ast.stmt, code: str, rank: int = InsertionOrder.BEFORE_STATEMENT
) -> Edit:
    """`code` must be one simple statement, unless `statement` starts its line."""
    line = statement.lineno
    if _starts_line(source, statement):
        text = get_indentation(source, statement) + code + get_line_ending(source, line)
        return create_insertion(source.path, source.get_offset(line), text, rank)
    offset = source.get_offset(line, statement.col_offset)
    return create_insertion(source.path, offset, f"{code}; ", rank)


def insert_after(source: Source, statement: ast.stmt, code: str) -> Edit:
    """`statement` must have its own lines."""
    last, (_, offset) = statement.end_lineno or statement.lineno, get_line_range(source, statement)
    ending, code = get_line_ending(source, last), get_indentation(source, statement) + code
    text = code + ending if _LINE_ENDING.search(source.lines[last - 1]) else ending + code
    return create_insertion(source.path, offset, text, InsertionOrder.AFTER_PREVIOUS_STATEMENT)


def move_above(source: Source, first: ast.stmt, last: ast.stmt, destination: ast.stmt) -> Edit:
    """Move the lines of `first` to `last`, with the comment above them.

    The edit includes the lines that they cross, so it collides with any other edit of those.
    """
    start, middle = (
        source.get_offset(_find_comment_start(source, s)) for s in (destination, first)
    )
    _, end = get_line_range(source, last)
    crossed, moved = source.text[start:middle], source.text[middle:end]
    crossed_code, moved_code = crossed.rstrip(), moved.rstrip()
    separator, ending = crossed[len(crossed_code) :], moved[len(moved_code) :]
    return Edit(source.path, start, end, moved_code + separator + crossed_code + ending)


def _find_comment_start(source: Source, statement: ast.stmt) -> int:
    """The first line of the comment directly above `statement`, or else its own line."""
    line, prefix = statement.lineno, get_indentation(source, statement) + "# "
    while line > 1 and (text := source.lines[line - 2]).startswith(prefix):
        if _CELL_OR_STRING_END.search(text):
            break
        line -= 1
    return line


def wrap_in_block(source: Source, statements: list[ast.stmt], header: str) -> list[Edit]:
    """Indent consecutive `statements` under `header`. Empty if that could change a string."""
    first, last = statements[0], statements[-1]
    if not (occupies_whole_lines(source, first) and occupies_whole_lines(source, last)):
        return []
    nodes = (node for statement in statements for node in ast.walk(statement))
    literals = (n for n in nodes if isinstance(n, ast.Constant | ast.JoinedStr | ast.TemplateStr))
    texts = (source.get_segment(Span.from_node(source.path, node)) for node in literals)
    if any(re.search(r"\"\"\"|'''|\\\s*[\r\n]", text) for text in texts):
        return []
    edits = [insert_before(source, first, header, InsertionOrder.BLOCK_HEADER)]
    unit, margin = _detect_indentation_unit(source), get_indentation(source, first)
    for line in range(first.lineno, (last.end_lineno or last.lineno) + 1):
        if (text := source.lines[line - 1]).strip():
            offset = source.get_offset(line) + (len(margin) if text.startswith(margin) else 0)
            edits.append(create_insertion(source.path, offset, unit, InsertionOrder.INDENTATION))
    return edits


def _starts_line(source: Source, statement: ast.stmt) -> bool:
    line = statement.lineno
    prefix = source.text[source.get_offset(line) : source.get_offset(line, statement.col_offset)]
    is_continuation = line > 1 and source.lines[line - 2].rstrip().endswith("\\")
    return not prefix.strip() and not is_continuation


def _detect_indentation_unit(source: Source) -> str:
    nested = (inner for node in source.tree.body for inner in getattr(node, "body", ())[:1])
    return next(filter(None, (get_indentation(source, inner) for inner in nested)), "    ")
