"""Convert the spans and edits of an analyzed text to the client's positions in the current one."""

import json
from collections.abc import Iterable, Iterator

from lsprotocol import types
from pygls.uris import from_fs_path

from inplace_fix.server.buffers import BufferStore, TextItem
from inplace_fix.server.line_map import LineMap
from inplace_fix.workspace.document import Document, get_line_and_column
from inplace_fix.workspace.file_diff import FileDiff
from inplace_fix.workspace.files import Workspace
from inplace_fix_analysis.source import Source, Span


class Locator:
    """Valid until the next change to a buffer."""

    def __init__(self, store: BufferStore) -> None:
        self._store = store
        self._line_maps: dict[Document, LineMap] = {}

    def get_line_map(self, analyzed: Document) -> LineMap:
        if analyzed not in self._line_maps:
            buffer = self._store.buffers.get(analyzed.source.path)
            current = buffer.document if buffer else analyzed
            self._line_maps[analyzed] = LineMap(analyzed.source, current.source)
        return self._line_maps[analyzed]

    def list_items(self, path: str) -> list[TextItem]:
        buffer = self._store.buffers.get(path)
        return buffer.items if buffer else [TextItem(from_fs_path(path) or path, None, "")]

    def locate_span(self, workspace: Workspace, span: Span) -> types.Location | None:
        """Return None if `span` is in a notebook that no longer has any code."""
        document, buffer = workspace.get_document(span.path), self._store.buffers.get(span.path)
        start, end = self.get_line_map(document).map_range(span)
        document = buffer.document if buffer else document
        is_notebook = document.stored is not document.source
        if is_notebook and not document.source.text:
            return None
        if buffer and buffer.has_cells:
            return self._locate_in_cell(document, buffer.items, start, end)
        if is_notebook:  # it is closed, or open as JSON
            line = document.source.get_line_at(start)
            start, end = document.get_stored_range(Span(span.path, line, 0, line, 0))
        uri = self.list_items(span.path)[0].uri
        return types.Location(uri, self._create_range(document.stored, start, end))

    def convert_diffs(
        self, diffs: Iterable[FileDiff]
    ) -> Iterator[tuple[TextItem, list[types.TextEdit]]]:
        """`diffs` must be those of the current text."""
        for diff in diffs:
            buffer, items = self._store.buffers.get(diff.path), self.list_items(diff.path)
            if not (buffer and buffer.has_cells):
                yield items[0], [self._create_edit(diff.source, *e[1:4]) for e in diff.edits]
                continue
            for item, cell in zip(items, json.loads(diff.new_text)["cells"], strict=True):
                old, new = Source(diff.path, item.text), Source(diff.path, cell["source"])
                edits = [
                    self._create_edit(
                        old,
                        old.get_offset(hunk.old.start),
                        old.get_offset(hunk.old.stop),
                        "".join(new.lines[hunk.new.start - 1 : hunk.new.stop - 1]),
                    )
                    for hunk in LineMap(old, new).hunks
                ]
                if edits:
                    yield item, edits

    def _locate_in_cell(
        self, notebook: Document, cells: list[TextItem], start: int, end: int
    ) -> types.Location:
        location = notebook.locate_range(start, end)
        cell = cells[(location.cell or 1) - 1]
        lines = cell.text.split("\n")

        def create_position(line: int, offset: int) -> types.Position:
            # Prompts and common indentation were stripped, so count from the end of the line.
            index = min(line, len(lines)) - 1
            remaining = max(notebook.displayed.text.find("\n", offset) - offset, 0)
            prefix = lines[index][: max(len(lines[index]) - remaining, 0)]
            return types.Position(index, self._store.codec.client_num_units(prefix))

        first, last = create_position(location.line, start), create_position(location.end_line, end)
        return types.Location(cell.uri, types.Range(first, max(first, last)))

    def _create_edit(self, source: Source, start: int, end: int, text: str) -> types.TextEdit:
        return types.TextEdit(self._create_range(source, start, end), text)

    def _create_range(self, source: Source, start: int, end: int) -> types.Range:
        def create_position(offset: int) -> types.Position:
            line, column = get_line_and_column(source, offset)
            prefix = source.text[offset - column + 1 : offset]
            return types.Position(line - 1, self._store.codec.client_num_units(prefix))

        return types.Range(create_position(start), create_position(end))
