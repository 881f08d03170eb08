"""Export the base commit's version of a project, and map its paths to the current ones."""

import os
import shlex
import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from inplace_fix.engine.since.renames import (
    MIN_RENAME_SIMILARITY,
    compute_similarity,
    match_renames,
    read_line_set,
)
from inplace_fix.paths import get_relative_path, is_within
from inplace_fix.settings import Settings
from inplace_fix.workspace.discovery import ROOT_MARKERS, FileDiscovery, is_source
from inplace_fix.workspace.git_snapshot import read_blobs, read_snapshot
from inplace_fix_analysis.findings import FileError


class BaseTree:
    """The base commit's version of the project at `root`, exported below `export_directory`.

    An old path is the absolute path that a file would have if the base were checked out at `top`.
    """

    def __init__(self, top: str, commit: str, root: str, temporary_directory: str) -> None:
        self._top, self._root = top, root
        # The name is kept because the top directory can itself be an importable package.
        self._export_top = os.path.normpath(
            os.path.join(temporary_directory, os.path.basename(top))
        )
        self._snapshot = read_snapshot(top, commit)
        self._old_paths = set(self._snapshot.blobs)
        self._exported: set[str] = set()
        self._renames: dict[str, str] = {}

    def substitute_missing_submodules(self) -> list[FileError]:
        """Treat each submodule whose base commit is missing as unchanged, and report it."""
        problems = []
        for old_directory, directory, commit in self._snapshot.missing_submodules:
            if not (is_within(directory, self._root) or is_within(self._root, directory)):
                continue
            sources = _list_sources(directory)
            for path in sources:
                old_path = _rebase_path(path, directory, old_directory)
                self._old_paths.add(old_path)
                with suppress(OSError):  # the analysis reports an unreadable file
                    shutil.copyfile(path, self._prepare_export(old_path))
            if sources:
                is_checkout = os.path.exists(os.path.join(directory, ".git"))
                fetch = (
                    f"git -C {shlex.quote(get_relative_path(directory))} fetch origin"
                    if is_checkout
                    else "git fetch SUBMODULE_URL"
                )
                cause = "not compared: the submodule's commit at the base is not in this clone"
                problems.append(FileError(directory, f"{cause}; run `{fetch} {commit}`"))
        return problems

    def export_projects(self, files: Sequence[str]) -> list[tuple[str, list[str]]]:
        """Export the old versions of `files`, and return them grouped by their project roots."""
        removed = {path for path in self._old_paths if not _is_in_work_tree(path)}
        self._detect_renames(removed, files)
        old_root = self._infer_old_root()
        if old_root != self._root:
            self._match_by_relative_path(old_root)

        requested = set(files)
        projects: dict[str, list[str]] = {old_root: [], self._root: []}
        for path in sorted(filter(is_source, self._old_paths)):
            roots = [root for root in {old_root, self._root} if is_within(path, root)]
            # The code of a deleted file may have moved into any of `files`.
            is_deleted = path in removed and path not in self._renames
            if self._renames.get(path, path) in requested or (is_deleted and roots):
                for root in roots or [self._find_marked_root(path)]:
                    projects.setdefault(root, []).append(path)
        projects = {root: paths for root, paths in projects.items() if paths}
        self._export_files(
            path for path in self._old_paths if any(is_within(path, root) for root in projects)
        )
        return [
            (self._get_export_path(root), [self._get_export_path(path) for path in paths])
            for root, paths in projects.items()
        ]

    def get_current_path(self, export_path: str) -> str:
        old_path = _rebase_path(export_path, self._export_top, self._top)
        return self._renames.get(old_path, old_path)

    def find_exported_version(self, path: str) -> str | None:
        """The inverse of `get_current_path`; None if no old version of `path` was exported."""
        old_path = next((old for old, new in self._renames.items() if new == path), None)
        if old_path is None and path not in self._renames:
            old_path = path
        return self._get_export_path(old_path) if old_path in self._exported else None

    def _detect_renames(self, removed: set[str], files: Sequence[str]) -> None:
        if not removed:
            return
        markers = filter(os.path.isfile, (os.path.join(self._root, name) for name in ROOT_MARKERS))
        if added := {*files, *_list_sources(self._root), *markers} - self._old_paths:
            # A file that moved to another project must not be matched with a copy in this one.
            if self._root != self._top:
                added |= set(_list_sources(self._top)) - self._old_paths
            self._export_files(removed)
            self._renames = match_renames(
                {path: read_line_set(self._get_export_path(path)) for path in removed},
                {path: read_line_set(path) for path in added},
            )

    def _infer_old_root(self) -> str:
        """The directory from which most of the project's files kept their relative paths."""
        votes = Counter({self._root: 0})
        for old_path in sorted(self._old_paths):
            path = self._renames.get(old_path, old_path)
            if is_within(path, self._root) and os.path.exists(path):
                suffix = os.sep + os.path.relpath(path, self._root)
                directory = old_path.removesuffix(suffix)
                if directory != old_path and is_within(directory, self._top):
                    votes[directory] += 1
        return votes.most_common(1)[0][0]

    def _match_by_relative_path(self, old_root: str) -> None:
        """In a moved project, an equal path below the root takes precedence over similarity."""
        old_paths = [path for path in self._old_paths if is_within(path, old_root)]
        self._export_files(old_paths)
        for old_path in old_paths:
            path = _rebase_path(old_path, old_root, self._root)
            if path not in self._old_paths and os.path.isfile(path):
                old_lines = read_line_set(self._get_export_path(old_path))
                # If the old path still has this content, `path` is a copy, and its faults are new.
                if compute_similarity(old_lines, read_line_set(old_path)) < MIN_RENAME_SIMILARITY:
                    self._renames[old_path] = path

    def _find_marked_root(self, old_path: str) -> str:
        for directory in map(str, Path(old_path).parents):
            markers = (os.path.join(directory, name) for name in ROOT_MARKERS)
            if (
                not self._old_paths.isdisjoint(markers)
                or directory in self._snapshot.submodule_directories
            ):
                return directory
        return self._top

    def _export_files(self, old_paths: Iterable[str]) -> None:
        blobs = {path: self._snapshot.blobs[path] for path in set(old_paths) - self._exported}
        for old_path, content in read_blobs(blobs):
            Path(self._prepare_export(old_path)).write_bytes(content)

    def _prepare_export(self, old_path: str) -> str:
        self._exported.add(old_path)
        export_path = self._get_export_path(old_path)
        os.makedirs(os.path.dirname(export_path), exist_ok=True)
        return export_path

    def _get_export_path(self, old_path: str) -> str:
        return _rebase_path(old_path, self._top, self._export_top)


def _list_sources(directory: str) -> list[str]:
    return FileDiscovery(directory, Settings()).find_files([directory])


def _is_in_work_tree(path: str) -> bool:
    """A symlink left at the old path of a moved file or directory does not count."""
    return os.path.isfile(path) and os.path.realpath(path) == path


def _rebase_path(path: str, source_directory: str, target_directory: str) -> str:
    return os.path.normpath(os.path.join(target_directory, os.path.relpath(path, source_directory)))
