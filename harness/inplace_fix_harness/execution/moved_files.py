"""Restore the files that a run moved from a persistent directory into its temporary overlay."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

MOVED_SUFFIX = ".moved"

type _Signature = tuple[int, int]  # size and mtime, which `mv` keeps across file systems


@contextmanager
def restore_moved_files(directories: Sequence[Path], run_directory: Path) -> Iterator[None]:
    """On exit, copy back each file that left `directories` and is now in `run_directory`.

    If the run reused its path, as when it rotates checkpoints, the copy gets `MOVED_SUFFIX`.
    """
    original = _read_signatures(directories)
    try:
        yield
    finally:
        current = _read_signatures(directories)
        missing = [path for path in original if current.get(path) != original[path]]
        stored: dict[_Signature | str, list[Path]] = {}
        for path, signature in _read_signatures([run_directory] if missing else []).items():
            for key in (signature, path.name):
                stored.setdefault(key, []).append(path)
        for path in missing:
            # A file that was changed after the move is recognized by its name.
            same_name = stored.get(path.name) if path not in current else None
            if copies := stored.get(original[path], same_name):
                # Files from one archive can share a signature.
                copy = max(copies, key=lambda copy: _count_common_suffix(copy, path))
                with suppress(OSError):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    while os.path.lexists(path):
                        path = path.with_name(path.name + MOVED_SUFFIX)
                    shutil.copy2(copy, path, follow_symlinks=False)


def _count_common_suffix(first: Path, second: Path) -> int:
    pairs = zip(reversed(first.parts), reversed(second.parts), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _read_signatures(directories: Iterable[Path]) -> dict[Path, _Signature]:
    signatures = {}
    for directory in directories:
        for parent, _, names in directory.walk():
            for name in names:
                with suppress(OSError):
                    status = (parent / name).lstat()
                    if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                        signatures[parent / name] = status.st_size, status.st_mtime_ns
    return signatures
