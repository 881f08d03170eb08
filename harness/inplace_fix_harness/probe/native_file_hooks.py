"""Redirect the path arguments of library functions that open files in native code."""

import os
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from .overlay_filesystem import OverlayFilesystem
from .patching import Function, ImportHooks, Patches
from .protocol import EventSink, Note

# Module, attribute, and the index and keyword of the path argument.
_NATIVE_WRITERS = (
    ("torch", "serialization._open_zipfile_writer_file.__init__", 1, "name"),
    ("torch", "_C.ScriptModule.save", 1, "filename"),
    ("torch", "_C.ScriptFunction.save", 1, "filename"),
    ("safetensors", "serialize_file", 1, "filename"),
    ("cv2", "imwrite", 0, "filename"),
)
_NATIVE_DATABASES = (
    ("sqlite3.dbapi2", "connect", 0, "database"),
    ("_gdbm", "open", 0, "filename"),
    ("_dbm", "open", 0, "filename"),
)
_DATABASE_SUFFIXES = ("-wal", "-shm", "-journal", ".db", ".dir", ".pag")
_NATIVE_READERS = (
    ("torch", "load", 0, "f"),
    ("safetensors", "safe_open", 0, "filename"),
    ("pyarrow", "memory_map", 0, "path"),
    ("tokenizers", "Tokenizer.from_file", 0, "path"),
    ("subprocess", "Popen.__init__", 10, "cwd"),
    ("cv2", "imread", 0, "filename"),
)


def install_native_file_hooks(
    patches: Patches, imports: ImportHooks, overlay: OverlayFilesystem, emit: EventSink
) -> None:
    def redirect_function(
        resolve: Callable[[str], str], attribute: str, index: int, keyword: str, module: ModuleType
    ) -> None:
        def redirect_path(path: Any) -> Any:
            if not isinstance(path, str | os.PathLike) or path in ("", ":memory:"):
                return path
            return resolve(os.fsdecode(path))

        def call_redirected(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            if index < len(args):
                args = (*args[:index], redirect_path(args[index]), *args[index + 1 :])
            elif keyword in kwargs:
                kwargs[keyword] = redirect_path(kwargs[keyword])
            return original(*args, **kwargs)

        *parents, name = attribute.split(".")
        owner: object = module
        for parent in parents:
            owner = getattr(owner, parent, None)
        if hasattr(owner, name):
            patches.wrap_function(owner, name, call_redirected)
        else:
            emit(Note(f"{module.__name__}.{attribute} could not be redirected"))

    for table, resolve in (
        (_NATIVE_WRITERS, partial(overlay.prepare_write, keep_content=False)),
        (_NATIVE_DATABASES, partial(_resolve_database, overlay)),
        (_NATIVE_READERS, lambda path: overlay.resolve_path(path).actual_path),
    ):
        for module, attribute, index, keyword in table:
            action = partial(redirect_function, resolve, attribute, index, keyword)
            imports.call_after_import(module, action)


def _resolve_database(overlay: OverlayFilesystem, name: str) -> str:
    """`name` is a path or an SQLite URI. The database's auxiliary files are copied with it."""
    if not name.startswith("file:"):
        for path in filter(os.path.isfile, (name + suffix for suffix in _DATABASE_SUFFIXES)):
            overlay.prepare_write(path)
        return overlay.prepare_write(name)
    from urllib.parse import quote, unquote, urlsplit  # slow to import at every start

    uri = urlsplit(name)
    if uri.path in ("", ":memory:") or "mode=memory" in uri.query:
        return name
    path = unquote(uri.path)
    if "mode=ro" in uri.query or "immutable=1" in uri.query:
        return f"file:{quote(overlay.resolve_path(path).actual_path)}?{uri.query}"
    return f"file:{quote(_resolve_database(overlay, path))}?{uri.query}"
