"""Start `inplace-fix server` in the test's project, as an editor does."""

import sys

import pytest_asyncio
import pytest_lsp
from lsprotocol import types
from pytest_lsp.client import DEFAULT_CLIENT_FEATURES, register_lsp_features

from .editor import Editor


@pytest_asyncio.fixture
async def start_editor(project):
    """Return a function that starts a session. `profile` names a client of pytest-lsp."""
    clients = []

    async def start_session(profile="visual-studio-code", directories=(project,)):
        client = pytest_lsp.LanguageClient()
        editor = Editor(client)
        features = {
            types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS: lambda p: editor.publications.append(p),
            types.CLIENT_REGISTER_CAPABILITY: lambda params: None,
        }
        register_lsp_features(client, DEFAULT_CLIENT_FEATURES | features)
        await client.start_io(sys.executable, "-P", "-m", "inplace_fix", "server")
        clients.append(client)
        capabilities = types.ClientCapabilities()
        if profile:
            capabilities = pytest_lsp.client_capabilities(profile)
        folders = [types.WorkspaceFolder(each.as_uri(), each.name) for each in directories]
        params = types.InitializeParams(capabilities, workspace_folders=folders)
        editor.encoding = (await client.initialize_session(params)).capabilities.position_encoding
        return editor

    yield start_session
    for client in clients:
        await client.shutdown_session()
        await client.stop()
        assert not [m for m in client.messages if "internal error" in m.message]
        assert not [m for m in client.messages if "Error in server" in m.message]
