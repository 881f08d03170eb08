"""Replace files atomically. The files of one fix are replaced together or not at all."""

import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from inplace_fix.paths import get_relative_path
from inplace_fix.signals import block_signals
from inplace_fix.workspace.file_diff import FileDiff
from inplace_fix.workspace.files import Workspace
from inplace_fix_analysis.findings import FileError
from inplace_fix_codemods.fixes import Fix


class _WriteError(Exception):
    def __init__(self, path: str, cause: str) -> None:
        self.path = path
        self.cause = cause


def write_diffs(
    workspace: Workspace, diffs: Sequence[FileDiff], fixes: Sequence[Fix]
) -> list[FileError]:
    """Return an error for each unwritten file. `fixes` determine which files form a group."""
    problems = []
    for group in _group_by_fixes(diffs, fixes):
        try:
            _replace_files(workspace, group)
        except _WriteError as failure:
            group_cause = f"its fixes also edit {get_relative_path(failure.path)}"
            for diff in group:
                cause = failure.cause if diff.path == failure.path else group_cause
                problems.append(FileError(diff.path, f"not written: {cause}"))
    return problems


def _group_by_fixes(diffs: Sequence[FileDiff], fixes: Sequence[Fix]) -> list[list[FileDiff]]:
    group_by_path = {diff.path: frozenset([diff.path]) for diff in diffs}
    for fix in fixes:
        paths = frozenset[str]().union(*(group_by_path[edit.path] for edit in fix.edits))
        group_by_path.update(dict.fromkeys(paths, paths))
    groups: dict[frozenset[str], list[FileDiff]] = {}
    for diff in diffs:
        groups.setdefault(group_by_path[diff.path], []).append(diff)
    return list(groups.values())


def _replace_files(workspace: Workspace, diffs: Sequence[FileDiff]) -> None:
    """Every step that can fail for lack of space or permission precedes the first rename."""
    with ExitStack() as stack:
        staged_paths, backup_paths = {}, {}
        for diff in diffs:  # in the order of their paths, so two runs cannot deadlock
            with _convert_errors(diff.path):
                _lock_file(diff.path, stack)
                staged_paths[diff.path] = _stage_file(diff.path, diff.new_bytes, stack)
                if diff is not diffs[-1]:
                    backup_paths[diff.path] = _stage_file(diff.path, diff.old_bytes, stack)
        for diff in diffs:
            with _convert_errors(diff.path):
                _require_unchanged(workspace, diff)
        with block_signals(), ExitStack() as undo:
            for path, staged in staged_paths.items():
                with _convert_errors(path):
                    os.replace(staged, os.path.realpath(path))
                if path in backup_paths:
                    undo.callback(os.replace, backup_paths[path], os.path.realpath(path))
            undo.pop_all()


@contextmanager
def _convert_errors(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _WriteError(path, error.strerror or str(error)) from None
    except UnicodeError as error:
        raise _WriteError(path, f"its encoding cannot represent the fix: {error}") from None


def _lock_file(path: str, stack: ExitStack) -> None:
    # A rename ignores the file's permissions, and os.access is always true for root.
    if not os.stat(path).st_mode & 0o222 or not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, "it is read-only")
    if sys.platform != "win32":
        import fcntl

        descriptor = os.open(path, os.O_RDWR)
        stack.callback(os.close, descriptor)
        with suppress(OSError):  # cluster file systems are often mounted without locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)


def _stage_file(path: str, data: bytes, stack: ExitStack) -> str:
    """Write `data` to a temporary file next to `path`, with the same mode, owner and xattrs."""
    directory = os.path.dirname(os.path.realpath(path))
    descriptor, staged = tempfile.mkstemp(prefix=".inplace-fix-", suffix=".tmp", dir=directory)
    stack.callback(_remove_if_exists, staged)
    with open(descriptor, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(descriptor)
    status = os.stat(path)
    if sys.platform != "win32":
        with suppress(PermissionError):  # only root can change the owner
            os.chown(staged, -1, status.st_gid)
            os.chown(staged, status.st_uid, -1)
    shutil.copystat(path, staged)
    os.utime(staged)
    return staged


def _remove_if_exists(staged: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(staged)


def _require_unchanged(workspace: Workspace, diff: FileDiff) -> None:
    with open(diff.path, "rb") as file:
        data = file.read()
    source = diff.source
    if workspace.was_modified(diff.path) or data.decode(source.encoding, "replace") != source.text:
        raise _WriteError(diff.path, "it changed after it was read; run again")
    if data != diff.old_bytes:
        raise _WriteError(diff.path, f"it does not round-trip through {source.encoding}")
