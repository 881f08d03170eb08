"""A minimal editor on top of the pytest-lsp client."""

import asyncio
from pathlib import Path

from lsprotocol import types
from pygls.uris import to_fs_path

from inplace_fix.server.handlers import WAIT_UNTIL_IDLE
from inplace_fix_analysis.source import split_lines

TIMEOUT_SECONDS = 120
_CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2)}


def get_uri(name):
    return name if ":" in name else Path(name).absolute().as_uri()


class Editor:
    """Its methods take a file's relative path, or a URI."""

    def __init__(self, client):
        self.client = client
        self.texts, self.versions = {}, {}
        self.publications = []
        self.encoding = "utf-16"

    def open_file(self, name, text=None):
        text = Path(name).read_bytes().decode() if text is None else text
        item = self.create_item(name, text)
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))

    def create_item(self, name, text, language="python"):
        self.texts[get_uri(name)], self.versions[get_uri(name)] = text, 1
        return types.TextDocumentItem(get_uri(name), language, 1, text)

    def change_file(self, name, text):
        change = types.TextDocumentContentChangeWholeDocument(text)
        params = types.DidChangeTextDocumentParams(self.record_change(name, text), [change])
        self.client.text_document_did_change(params)

    def record_change(self, name, text):
        uri = get_uri(name)
        self.texts[uri] = text
        self.versions[uri] += 1
        return types.VersionedTextDocumentIdentifier(self.versions[uri], uri)

    def close_file(self, name):
        del self.texts[get_uri(name)]
        identifier = types.TextDocumentIdentifier(get_uri(name))
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(identifier))

    def notify_disk_change(self, name):
        event = types.FileEvent(get_uri(name), types.FileChangeType.Changed)
        self.client.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams([event]))

    async def wait_until_idle(self):
        request = self.client.protocol.send_request_async(WAIT_UNTIL_IDLE, {})
        await asyncio.wait_for(request, TIMEOUT_SECONDS)

    def list_publications(self, name):
        """Return those for the current version of an open document."""
        uri = get_uri(name)
        return [p for p in self.publications if (p.uri, p.version) == (uri, self.versions[uri])]

    async def wait_for_first_diagnostics(self, name):
        async with asyncio.timeout(TIMEOUT_SECONDS):
            while not self.list_publications(name):
                await asyncio.sleep(0.01)
        return list(self.list_publications(name)[0].diagnostics)

    def get_diagnostics(self, name):
        matching = [p for p in self.publications if p.uri == get_uri(name)]
        return list(matching[-1].diagnostics) if matching else []

    def list_flagged_code(self, name):
        """Return the code under each diagnostic that is a finding."""
        return [self.read_range(name, d.range) for d in self.get_diagnostics(name) if d.code]

    def read_text(self, name):
        uri = get_uri(name)
        return self.texts[uri] if uri in self.texts else Path(to_fs_path(uri)).read_text()

    def read_range(self, name, text_range):
        text = self.read_text(name)
        return text[self.get_offset(text, text_range.start) : self.get_offset(text, text_range.end)]

    def get_offset(self, text, position):
        codec, unit_size = _CODECS[self.encoding]
        lines = [*split_lines(text), ""]
        prefix = lines[position.line].encode(codec)[: position.character * unit_size].decode(codec)
        return sum(map(len, lines[: position.line])) + len(prefix)

    def find_position(self, name, code):
        codec, unit_size = _CODECS[self.encoding]
        *lines, prefix = self.read_text(name).partition(code)[0].split("\n")
        return types.Position(len(lines), len(prefix.encode(codec)) // unit_size)

    async def request_hover(self, name, code):
        identifier = types.TextDocumentIdentifier(get_uri(name))
        params = types.HoverParams(identifier, self.find_position(name, code))
        hover = await self.client.text_document_hover_async(params)
        return hover and hover.contents.value

    async def request_actions(self, name, code, only=None, trigger_kind=None):
        position = self.find_position(name, code)
        params = types.CodeActionParams(
            types.TextDocumentIdentifier(get_uri(name)),
            types.Range(position, position),
            types.CodeActionContext([], only and [only], trigger_kind),
        )
        return list(await self.client.text_document_code_action_async(params))

    async def apply_action(self, action):
        """Return the new text of each document that `action` changes, by URI."""
        edit = action.edit or (await self.client.code_action_resolve_async(action)).edit
        changes = dict(edit.changes or {})
        for change in edit.document_changes or ():
            assert change.text_document.version == self.versions.get(change.text_document.uri)
            changes[change.text_document.uri] = change.edits
        return {uri: self.apply_edits(self.read_text(uri), edits) for uri, edits in changes.items()}

    def apply_edits(self, text, edits):
        result = text
        for edit in reversed(edits):
            start, end = (self.get_offset(text, p) for p in (edit.range.start, edit.range.end))
            result = result[:start] + edit.new_text + result[end:]
        return result
