"""The disposable cache of results, and which changes to a project invalidate them."""

import os
import sys
import time
import zlib
from collections.abc import Callable, Collection
from importlib import import_module
from pathlib import Path
from typing import Any, get_type_hints

from msgspec import Struct
from msgspec.msgpack import Decoder

from inplace_fix.engine.cache_storage import CacheStorage
from inplace_fix.engine.serialization import compute_cache_key, decode_value, encode_value
from inplace_fix.paths import PACKAGE_NAMES
from inplace_fix_analysis.driver.executor import Task
from inplace_fix_analysis.file_tree import walk_files
from inplace_fix_analysis.project.database import Project

_COARSEST_MTIME_RESOLUTION_NS = 2_000_000_000

_outcome_decoders: dict[type[Task], Decoder[Any]] = {}


class _CacheEntry(Struct, array_like=True):
    value: bytes
    dependencies: list[str] = []  # the paths read and the names looked up to compute `value`


class _CacheFile(Struct):
    environment_key: str
    signatures: dict[str, tuple[int, ...]]
    checksums: dict[str, int]
    # Of the other paths that were looked up, such as installed modules and configuration files.
    external_signatures: dict[str, tuple[int, ...]]
    entries: dict[str, _CacheEntry]
    paths_by_identifier: dict[str, list[str]]


class ProjectCache:
    """Two files: the last complete result, and each task's outcome with its dependencies."""

    def __init__(self, project: Project, storage: CacheStorage) -> None:
        self._storage = storage
        self._identifiers = project.identifiers
        self._signatures = {path: read_signature(path) for path in project.files}
        for path, source in project.overlay.items():
            self._signatures[path] = (0, zlib.crc32(source.text.encode(errors="replace")))
        self._external_signatures: dict[str, tuple[int, ...]] = {}
        self._start_time_ns = time.time_ns()
        package_paths = project.installed.search_paths
        self._environment_key = compute_cache_key(
            [sys.version, _read_tool_signatures(), project.symlink_targets, package_paths]
        )
        self._checksums = {
            path: _read_checksum(path)
            for path, signature in self._signatures.items()
            if is_recently_modified(signature)
        }
        self._has_untracked_dependency = False
        self._old_entries: dict[str, _CacheEntry] = {}
        self._new_entries: dict[str, _CacheEntry] = {}
        self._stale_dependencies: set[str] = set()

    def load_result[T](self, key: object, result_type: type[T]) -> T | None:
        """Return the result that was saved under `key`, if no file has changed since."""
        cached, changed_paths = self._read_file("result")
        entry = cached.entries.get(compute_cache_key(key)) if cached else None
        if not cached or entry is None or changed_paths or _find_changed_external_paths(cached):
            return None
        return decode_value(entry.value, Decoder(result_type))

    def load_outcomes(self) -> None:
        """Read the file of task outcomes. Call this before `get_outcome`."""
        cached, changed_paths = self._read_file("tasks")
        if cached:
            self._old_entries, self._external_signatures = (
                cached.entries,
                cached.external_signatures,
            )
            changed_external_paths = _find_changed_external_paths(cached)
            for path in changed_external_paths:
                del self._external_signatures[path]
            self._identifiers.restore_paths(cached.paths_by_identifier, changed_paths)
            added_or_removed = cached.signatures.keys() ^ self._signatures.keys()
            self._stale_dependencies = changed_paths.union(
                changed_external_paths,
                map(os.path.basename, added_or_removed),
                *(self._find_added_words(cached, path) for path in changed_paths),
            )

    def get_outcome[T: Task, R](self, function: Callable[[Project, T], R], task: T) -> R | None:
        """Return the cached outcome of `task`, decoded by the return annotation of `function`."""
        if type(task) not in _outcome_decoders:
            _outcome_decoders[type(task)] = Decoder(get_type_hints(function)["return"])
        key = compute_cache_key(task) if self._old_entries else ""
        entry = self._old_entries.get(key)
        if entry is None or not self._is_valid(entry):
            return None
        self._new_entries[key] = entry
        return decode_value(entry.value, _outcome_decoders[type(task)])

    def add_outcome(self, task: Task, outcome: object, dependencies: list[str]) -> None:
        external = [p for p in dependencies if p not in self._signatures and os.path.isabs(p)]
        signatures = self._external_signatures
        signatures |= {path: read_signature(path) for path in external if path not in signatures}
        # The task has read these files before their signatures were.
        if any(is_recently_modified(signatures[path], self._start_time_ns) for path in external):
            self._has_untracked_dependency = True
        elif value := encode_value(outcome):
            self._new_entries[compute_cache_key(task)] = _CacheEntry(value, dependencies)

    def save_outcomes(self, max_unused_count: int = 0) -> None:
        """Save the outcomes that this run used, and the most recent others that are still valid."""
        unused = [
            (key, entry)
            for key, entry in (self._old_entries.items() if max_unused_count else ())
            if key not in self._new_entries and self._is_valid(entry)
        ]
        entries = self._new_entries | dict(unused[:max_unused_count])
        self._write_file("tasks", entries, self._identifiers.paths_by_word)

    def save_result(self, key: object, result: object | None) -> None:
        """Save `result` under `key`. None removes the previous result."""
        value = None if result is None or self._has_untracked_dependency else encode_value(result)
        self._write_file(
            "result", {compute_cache_key(key): _CacheEntry(value)} if value else {}, {}
        )

    def _find_added_words(self, cached: _CacheFile, path: str) -> list[str]:
        """Return the words of `path`, except those whose search is known to have found it."""
        words = self._identifiers.get_words(path)
        return [word for word in words if path not in cached.paths_by_identifier.get(word, ())]

    def _is_valid(self, entry: _CacheEntry) -> bool:
        return self._stale_dependencies.isdisjoint(entry.dependencies)

    def _read_file(self, name: str) -> tuple[_CacheFile | None, set[str]]:
        """Return the file's content, if it is valid, and the paths changed since it was written."""
        data = self._storage.read_data(name)
        cached = decode_value(data, Decoder(_CacheFile)) if data else None
        if cached is None or cached.environment_key != self._environment_key:
            return None, set()
        old, new = cached.signatures, self._signatures
        if not _has_same_packages(old, new):
            return None, set()
        changed_paths = {path for path in {*old, *new} if old.get(path) != new.get(path)}
        changed_paths.update(p for p, crc in cached.checksums.items() if crc != _read_checksum(p))
        return cached, changed_paths

    def _write_file(
        self, name: str, entries: dict[str, _CacheEntry], paths_by_identifier: dict[str, list[str]]
    ) -> None:
        header = self._environment_key, self._signatures, self._checksums, self._external_signatures
        if data := encode_value(_CacheFile(*header, entries, paths_by_identifier)):
            self._storage.write_data(name, data)


def read_signature(path: str) -> tuple[int, ...]:
    try:
        status = os.stat(path)
    except OSError, ValueError:  # a path from the program's text may contain a null byte
        return ()
    # An inode number has up to 128 bits on Windows.
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino % 2**64


def is_recently_modified(signature: tuple[int, ...], time_ns: int | None = None) -> bool:
    """If so, the file can change after `time_ns`, or now, without getting a new signature."""
    return signature[:1] > ((time_ns or time.time_ns()) - _COARSEST_MTIME_RESOLUTION_NS,)


def _find_changed_external_paths(cached: _CacheFile) -> set[str]:
    signatures = cached.external_signatures
    return {path for path in signatures if read_signature(path) != signatures[path]}


def _read_checksum(path: str) -> int:
    try:
        return zlib.crc32(Path(path).read_bytes())
    except OSError:
        return 0


def _read_tool_signatures() -> list[tuple[int, ...]]:
    """Return the signatures of this tool's own files: a change to any invalidates the cache."""
    return sorted(
        read_signature(path)
        for package in map(import_module, PACKAGE_NAMES)
        for path in walk_files(package.__path__[0], lambda entry: entry.name == "__pycache__")
    )


def _has_same_packages(old_paths: Collection[str], new_paths: Collection[str]) -> bool:
    """Import resolution depends on which directories exist, and which have an `__init__.py`."""
    added_or_removed = set(old_paths).symmetric_difference(new_paths)
    if any(os.path.basename(path) == "__init__.py" for path in added_or_removed):
        return False
    return not added_or_removed or (
        set(map(os.path.dirname, old_paths)) == set(map(os.path.dirname, new_paths))
    )
