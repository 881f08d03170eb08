"""Notebooks that are open as cells, or are only on disk."""

import json

import pytest
from lsprotocol import types

from ..samples import write_file
from .editor import get_uri

pytestmark = pytest.mark.asyncio

CELLS = {
    "cell:setup": "%matplotlib inline\nimport torch\nw = torch.ones(3, requires_grad=True)",
    "cell:text": "y += 1 is *not* code",
    "cell:save": "y = torch.sigmoid(w)",
    "cell:write": "  name = '😀'; y += 1\n  y.sum().backward()",
}


def create_cell(uri):
    is_text = uri == "cell:text"
    return types.NotebookCell(
        types.NotebookCellKind.Markup if is_text else types.NotebookCellKind.Code, uri
    )


def open_notebook(editor):
    notebook = types.NotebookDocument(
        get_uri("a.ipynb"), "jupyter-notebook", 1, list(map(create_cell, CELLS))
    )
    items = [
        editor.create_item(uri, text, "markdown" if uri == "cell:text" else "python")
        for uri, text in CELLS.items()
    ]
    editor.client.notebook_document_did_open(types.DidOpenNotebookDocumentParams(notebook, items))


async def change_cells(editor, **changes):
    identifier = types.VersionedNotebookDocumentIdentifier(2, get_uri("a.ipynb"))
    event = types.NotebookDocumentChangeEvent(cells=types.NotebookDocumentCellChanges(**changes))
    params = types.DidChangeNotebookDocumentParams(identifier, event)
    editor.client.notebook_document_did_change(params)
    await editor.wait_until_idle()


async def test_cells_get_diagnostics_fixes_and_hovers(start_editor):
    editor = await start_editor()
    open_notebook(editor)
    await editor.wait_until_idle()
    assert editor.list_flagged_code("cell:write") == ["y += 1"]
    [diagnostic] = editor.get_diagnostics("cell:write")
    locations = [related.location for related in diagnostic.related_information]
    assert ("cell:save", "torch.sigmoid(w)") in [
        (location.uri, editor.read_range(location.uri, location.range)) for location in locations
    ]
    assert "a.ipynb:cell 3:1" in await editor.request_hover("cell:write", "y += 1")
    fix, ignore = await editor.request_actions("cell:write", "y += 1", "quickfix")
    for action, code in ((fix, "y = y + 1"), (ignore, "y += 1  # inplace-fix: ignore[")):
        changed = await editor.apply_action(action)
        assert changed.keys() == {"cell:write"}
        assert changed["cell:write"].startswith(f"  name = '😀'; {code}")
        assert changed["cell:write"].endswith("\n  y.sum().backward()")


async def test_ranged_edits_and_moved_cells_are_followed(start_editor):
    editor = await start_editor()
    open_notebook(editor)
    start = editor.find_position("cell:write", "+= 1")
    text_range = types.Range(start, types.Position(start.line, start.character + 1))
    identifier = editor.record_change("cell:write", CELLS["cell:write"].replace("+=", "*="))
    change = types.TextDocumentContentChangePartial(text_range, "*")
    content = types.NotebookDocumentCellContentChanges(identifier, [change])
    await change_cells(editor, text_content=[content])
    assert editor.list_flagged_code("cell:write") == ["y *= 1"]

    def replace_cells(index, delete_count, uris, opened=()):
        array = types.NotebookCellArrayChange(index, delete_count, list(map(create_cell, uris)))
        structure = types.NotebookDocumentCellChangeStructure(array, list(opened))
        return change_cells(editor, structure=structure)

    await replace_cells(3, 0, ["cell:copy"], [editor.create_item("cell:copy", "y = y.clone()")])
    assert editor.get_diagnostics("cell:write") == []
    await replace_cells(3, 2, ["cell:write", "cell:copy"])
    assert editor.list_flagged_code("cell:write") == ["y *= 1"]
    await replace_cells(0, 5, [])
    assert editor.get_diagnostics("cell:write") == []


async def test_closed_notebook_is_located_in_its_json(start_editor):
    sources = [text.splitlines(keepends=True) for uri, text in CELLS.items() if uri != "cell:text"]
    cells = [{"cell_type": "code", "source": source} for source in sources]
    write_file("a.ipynb", json.dumps({"cells": cells}, indent=1))
    editor = await start_editor()
    await editor.wait_until_idle()
    [code] = editor.list_flagged_code("a.ipynb")
    assert json.loads(code) == "  name = '😀'; y += 1\n"

    open_notebook(editor)
    await editor.wait_until_idle()
    assert editor.get_diagnostics("a.ipynb") == []
    assert editor.list_flagged_code("cell:write") == ["y += 1"]
