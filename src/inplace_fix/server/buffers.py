"""The files and notebooks that are open in the editor.

pygls has its own store, but that also breaks lines at form feeds, and ignores the ranges in which
a client always sends the changes of a cell.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, takewhile
from typing import NamedTuple
from urllib.parse import quote

from lsprotocol import types
from pygls.uris import to_fs_path, uri_scheme
from pygls.workspace import PositionCodec

from inplace_fix.api.static_check import open_document
from inplace_fix.workspace.document import Document
from inplace_fix_analysis.source import Source, SourceError, split_lines


class TextItem(NamedTuple):
    """A file or a cell, as the client names it. `version` is None if it is not open."""

    uri: str
    version: int | None
    text: str
    is_python: bool = True


@dataclass
class Buffer:
    """`items` has the text of a file, or else each cell of a notebook."""

    path: str
    items: list[TextItem]
    has_cells: bool = False
    content: str = field(init=False)  # as the file would be stored
    document: Document = field(init=False)

    def __post_init__(self) -> None:
        self.replace_items(self.items)

    def replace_items(self, items: list[TextItem]) -> None:
        self.items = items
        if self.has_cells:
            cells = [
                {"cell_type": "code" if item.is_python else "raw", "source": item.text}
                for item in items
            ]
            self.content = json.dumps({"cells": cells})
        else:
            self.content = items[0].text
        try:
            self.document = open_document(self.path, self.content)
        except SourceError:  # a notebook that is open as invalid JSON; its check reports that
            self.document = Document(Source(self.path, self.content))


class BufferStore:
    def __init__(self, codec: PositionCodec, untitled_directory: str) -> None:
        self.codec = codec
        self.buffers: dict[str, Buffer] = {}  # by path
        self._untitled_directory = untitled_directory
        self._buffers_by_uri: dict[str, Buffer] = {}  # not by the URIs of cells

    def find_buffer(self, uri: str) -> Buffer | None:
        """`uri` names a file, a notebook or a cell."""
        buffers = self.buffers.values()
        return self._buffers_by_uri.get(uri) or next(
            (buffer for buffer in buffers if any(item.uri == uri for item in buffer.items)), None
        )

    def open_file(self, document: types.TextDocumentItem) -> Buffer | None:
        return self._add_buffer(document.uri, [_create_item(document)], has_cells=False)

    def open_notebook(self, params: types.DidOpenNotebookDocumentParams) -> Buffer | None:
        items = {cell.uri: _create_item(cell) for cell in params.cell_text_documents}
        notebook = params.notebook_document
        return self._add_buffer(notebook.uri, _order_cells(notebook.cells, items), has_cells=True)

    def close_buffer(self, uri: str) -> Buffer | None:
        buffer = self._buffers_by_uri.pop(uri, None)
        if buffer:
            del self.buffers[buffer.path]
        return buffer

    def change_file(self, params: types.DidChangeTextDocumentParams) -> Buffer | None:
        if buffer := self._buffers_by_uri.get(params.text_document.uri):
            version, changes = params.text_document.version, params.content_changes
            buffer.replace_items([self._apply_changes(buffer.items[0], version, changes)])
        return buffer

    def change_notebook(self, params: types.DidChangeNotebookDocumentParams) -> Buffer | None:
        """Return None if no cell's text or position changed, as when a cell is run."""
        buffer, cells = self._buffers_by_uri.get(params.notebook_document.uri), params.change.cells
        if not (buffer and cells and (cells.structure or cells.text_content)):
            return None
        ordered = list(buffer.items)
        if cells.structure:
            opened = map(_create_item, cells.structure.did_open or ())
            array, known = cells.structure.array, {item.uri: item for item in (*ordered, *opened)}
            inserted = _order_cells(array.cells or (), known)
            ordered[array.start : array.start + array.delete_count] = inserted
        items = {item.uri: item for item in ordered}
        for change in cells.text_content or ():
            if item := items.get(change.document.uri):
                items[item.uri] = self._apply_changes(item, change.document.version, change.changes)
        buffer.replace_items(list(items.values()))
        return buffer

    def _add_buffer(self, uri: str, items: list[TextItem], has_cells: bool) -> Buffer | None:
        """Return None for another URI of an open file, and for a scheme such as `git`."""
        path = get_real_path(uri)
        if uri_scheme(uri) == "untitled":
            name = quote(uri.partition(":")[2], safe="") + (".ipynb" if has_cells else ".py")
            path = os.path.join(self._untitled_directory, f"untitled-{name}")
        self.close_buffer(uri)
        if path is None or path in self.buffers:
            return None
        self.buffers[path] = self._buffers_by_uri[uri] = Buffer(path, items, has_cells)
        return self.buffers[path]

    def _apply_changes(
        self, item: TextItem, version: int, changes: Sequence[types.TextDocumentContentChangeEvent]
    ) -> TextItem:
        text = item.text
        for change in changes:
            start, end = 0, len(text)
            if isinstance(change, types.TextDocumentContentChangePartial):
                start = self._get_offset(text, change.range.start)
                end = self._get_offset(text, change.range.end)
            text = text[:start] + change.text + text[end:]
        return item._replace(version=version, text=text)

    def _get_offset(self, text: str, position: types.Position) -> int:
        lines = split_lines(text)
        line = "".join(lines[position.line : position.line + 1]).rstrip("\r\n")
        unit_counts = accumulate(map(self.codec.client_num_units, line))
        column = len(list(takewhile(lambda count: count <= position.character, unit_counts)))
        return sum(map(len, lines[: position.line])) + column


def get_real_path(uri: str) -> str | None:
    path = to_fs_path(uri) if uri_scheme(uri) == "file" else None
    return path and os.path.realpath(path)


def _create_item(document: types.TextDocumentItem) -> TextItem:
    return TextItem(document.uri, document.version, document.text, document.language_id == "python")


def _order_cells(cells: Sequence[types.NotebookCell], items: dict[str, TextItem]) -> list[TextItem]:
    return [items.get(cell.document) or TextItem(cell.document, None, "", False) for cell in cells]
