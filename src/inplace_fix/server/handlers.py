"""The handlers of LSP messages, and the entry point."""

import os
import sys
import uuid
from contextlib import suppress

from lsprotocol import types
from pygls.exceptions import JsonRpcContentModified

from inplace_fix.server.buffers import BufferStore, get_real_path
from inplace_fix.server.code_actions import (
    FIX_ALL,
    QUICK_FIX,
    REWRITE,
    ActionFinder,
    PlannedAction,
    compute_edit,
)
from inplace_fix.server.hover import create_hover
from inplace_fix.server.language_server import InplaceFixServer
from inplace_fix.server.locations import Locator
from inplace_fix.workspace.discovery import EXCLUDED_DIRECTORIES

WAIT_UNTIL_IDLE = "inplace-fix/waitUntilIdle"
_HOVER_TIMEOUT_SECONDS = 2.0
_MAX_PLANNED_ACTIONS = 1000
_WATCHED_PATTERNS = ("**/*.py", "**/*.ipynb", "**/pyproject.toml", "**/.gitignore")

server = InplaceFixServer()
# `BufferStore` replaces these handlers, which keep pygls's own copy of each document.
for _method in list(server.protocol.fm.builtin_features):
    if _method.startswith(("textDocument/", "notebookDocument/")):
        del server.protocol.fm.builtin_features[_method]


def serve_stdio() -> None:
    """Return when the client exits or closes standard input."""
    # Workers and formatters inherit descriptors 0 and 1, and must not touch the protocol.
    requests, responses = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as empty_input:
        os.dup2(empty_input.fileno(), 0)
    os.dup2(sys.stderr.fileno(), 1)
    # Otherwise a worker would import a `random.py` or `signal.py` of the project.
    os.environ["PYTHONSAFEPATH"] = "1"
    try:
        server.start_io(requests, responses)
    finally:
        for worker in server.workers:
            worker.stop_process()


def _list_directories() -> list[str]:
    uris = [folder.uri for folder in server.workspace.folders.values()]
    return [path for uri in uris if (path := get_real_path(uri)) and os.path.isdir(path)]


@server.feature(types.INITIALIZE)
def initialize_store(params: types.InitializeParams) -> None:
    if (root_uri := server.workspace.root_uri) and not params.workspace_folders:
        server.workspace.add_folder(types.WorkspaceFolder(root_uri, ""))
    untitled_directory = next(iter(_list_directories()), os.path.realpath(os.curdir))
    server.store = BufferStore(server.workspace.position_codec, untitled_directory)


@server.feature(types.INITIALIZED)
def start_sessions(params: types.InitializedParams) -> None:
    server.set_directories(_list_directories())
    if server.get_client_capability("workspace.did_change_watched_files.dynamic_registration"):
        watchers = [types.FileSystemWatcher(pattern) for pattern in _WATCHED_PATTERNS]
        options = types.DidChangeWatchedFilesRegistrationOptions(watchers)
        registration = types.Registration(
            "files", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options
        )
        server.client_register_capability(types.RegistrationParams([registration]))


@server.feature(types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS)
def update_sessions(params: types.DidChangeWorkspaceFoldersParams) -> None:
    server.set_directories(_list_directories())


@server.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
def handle_disk_changes(params: types.DidChangeWatchedFilesParams) -> None:
    for session in server.sessions:
        paths = filter(None, (get_real_path(change.uri) for change in params.changes))
        # The settings may be above the root.
        relevant = (
            path
            for path in paths
            if path not in server.store.buffers
            and EXCLUDED_DIRECTORIES.isdisjoint(path.removeprefix(session.root).split(os.sep))
        )
        if any(relevant):
            session.handle_external_change()


@server.feature(types.SHUTDOWN)
def stop_analysis(params: None) -> None:
    server.stop_analysis()


@server.feature(WAIT_UNTIL_IDLE)
async def wait_until_idle(*params: object) -> None:
    for session in list(server.sessions):
        await session.wait_until_idle()


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
def open_file(params: types.DidOpenTextDocumentParams) -> None:
    server.handle_open(server.store.open_file(params.text_document))


@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
def change_file(params: types.DidChangeTextDocumentParams) -> None:
    server.handle_change(server.store.change_file(params))


@server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def close_file(params: types.DidCloseTextDocumentParams) -> None:
    server.handle_close(server.store.close_buffer(params.text_document.uri))


@server.feature(types.NOTEBOOK_DOCUMENT_DID_OPEN)
def open_notebook(params: types.DidOpenNotebookDocumentParams) -> None:
    server.handle_open(server.store.open_notebook(params))


@server.feature(types.NOTEBOOK_DOCUMENT_DID_CHANGE)
def change_notebook(params: types.DidChangeNotebookDocumentParams) -> None:
    server.handle_change(server.store.change_notebook(params))


@server.feature(types.NOTEBOOK_DOCUMENT_DID_CLOSE)
def close_notebook(params: types.DidCloseNotebookDocumentParams) -> None:
    server.handle_close(server.store.close_buffer(params.notebook_document.uri))


@server.feature(types.TEXT_DOCUMENT_HOVER)
async def explain_write(params: types.HoverParams) -> types.Hover | None:
    if not (found := server.find_document(params.text_document.uri)):
        return None
    session, buffer = found
    items = buffer.items
    check = await session.wait_for_file_check(buffer.path, timeout=_HOVER_TIMEOUT_SECONDS)
    if buffer.items is not items:  # the position refers to an older text
        return None
    formats = server.get_client_capability("text_document.hover.content_format") or ()
    use_markdown = types.MarkupKind.Markdown in formats
    return create_hover(Locator(server.store), session, buffer.path, check, params, use_markdown)


@server.feature(
    types.TEXT_DOCUMENT_CODE_ACTION,
    types.CodeActionOptions([QUICK_FIX, FIX_ALL, REWRITE], resolve_provider=True),
)
async def list_actions(params: types.CodeActionParams) -> list[types.CodeAction]:
    if not (found := server.find_document(params.text_document.uri)):
        return []
    plans = await ActionFinder(server.store, *found, params).find_actions()
    properties = server.get_client_capability(
        "text_document.code_action.resolve_support.properties"
    )
    if "edit" not in (properties or ()):
        with suppress(JsonRpcContentModified):
            return [await _add_edit(planned) for planned in plans]
        return []
    if len(server.planned_actions) > _MAX_PLANNED_ACTIONS:
        server.planned_actions.clear()
    for planned in plans:
        planned.action.data = key = str(uuid.uuid4())
        server.planned_actions[key] = planned
    return [planned.action for planned in plans]


@server.feature(types.CODE_ACTION_RESOLVE)
async def resolve_action(action: types.CodeAction) -> types.CodeAction:
    if action.data is None:  # its edit is inline
        return action
    if not (planned := server.planned_actions.get(str(action.data))):
        raise JsonRpcContentModified("the code has changed since this action was offered")
    return await _add_edit(planned)


async def _add_edit(planned: PlannedAction) -> types.CodeAction:
    # Resource operations imply `documentChanges`, and Neovim declares only those.
    use_versions = any(
        server.get_client_capability(f"workspace.workspace_edit.{name}")
        for name in ("document_changes", "resource_operations")
    )
    planned.action.edit = await compute_edit(server.store, planned, use_versions)
    return planned.action
