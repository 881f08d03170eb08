"""Replacements for the results of `os.scandir`, whose own would bypass the overlay."""

import os
import stat
from collections.abc import Iterator
from typing import Any, Self


class OverlayDirEntry:
    def __init__(self, directory: Any, name: Any) -> None:
        self.name = name
        self.path = name if isinstance(directory, int) else os.path.join(directory, name)
        self._dir_fd = directory if isinstance(directory, int) else None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`os.DirEntry` cannot be subclassed, but `isinstance` accepts this."""
        return os.DirEntry

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path, dir_fd=self._dir_fd, follow_symlinks=follow_symlinks)

    def _has_type(self, file_type: int, follow_symlinks: bool) -> bool:
        try:
            return stat.S_IFMT(self.stat(follow_symlinks=follow_symlinks).st_mode) == file_type
        except FileNotFoundError:
            return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._has_type(stat.S_IFDIR, follow_symlinks)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._has_type(stat.S_IFREG, follow_symlinks)

    def is_symlink(self) -> bool:
        return self._has_type(stat.S_IFLNK, False)

    def is_junction(self) -> bool:
        return False

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino


class ScandirIterator:
    def __init__(self, entries: Iterator[OverlayDirEntry]) -> None:
        self._entries = entries

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> OverlayDirEntry:
        return next(self._entries)

    def __enter__(self) -> Self:
        return self

    def close(self, *exception: object) -> None:
        self._entries = iter(())

    __exit__ = close
