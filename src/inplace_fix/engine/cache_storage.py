"""Where a cache keeps its bytes. Any failure to read them is a cache miss."""

import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Protocol

CACHE_DIRECTORY = ".inplace_fix_cache"


class CacheStorage(Protocol):
    def read_data(self, name: str) -> bytes | None: ...
    def write_data(self, name: str, data: bytes) -> None: ...


class MemoryStorage:
    def __init__(self) -> None:
        self._data_by_name: dict[str, bytes] = {}

    def read_data(self, name: str) -> bytes | None:
        return self._data_by_name.get(name)

    def write_data(self, name: str, data: bytes) -> None:
        self._data_by_name[name] = data


class DirectoryStorage:
    """Files in `.inplace_fix_cache/`, each with a checksum on its first line."""

    def __init__(self, root: str) -> None:
        self._directory = Path(root, CACHE_DIRECTORY)

    def read_data(self, name: str) -> bytes | None:
        with suppress(OSError, ValueError):
            checksum, _, data = (self._directory / f"{name}.msgpack").read_bytes().partition(b"\n")
            if int(checksum) == zlib.crc32(data):
                return data
        return None

    def write_data(self, name: str, data: bytes) -> None:
        if os.path.islink(self._directory):
            return
        temporary_path = self._directory / f"{name}.{os.getpid()}.tmp"
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError), open(self._directory / ".gitignore", "x") as file:
                file.write("*\n")
            with open(temporary_path, "xb") as output:
                output.write(b"%d\n%s" % (zlib.crc32(data), data))
            temporary_path.replace(self._directory / f"{name}.msgpack")
        except OSError:
            with suppress(OSError):
                temporary_path.unlink()
