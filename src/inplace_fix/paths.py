"""Operations on absolute paths, and the names of this tool's packages."""

import os
from collections.abc import Iterator

PACKAGE_NAMES = (
    "inplace_fix",
    "inplace_fix_analysis",
    "inplace_fix_codemods",
    "inplace_fix_harness",
)


def is_within(path: str, directory: str) -> bool:
    return path == directory or path.startswith(os.path.join(directory, ""))


def get_relative_path(path: str, directory: str = os.curdir) -> str:
    """Return `path` relative to `directory`, with forward slashes."""
    try:
        return os.path.relpath(path, directory).replace(os.sep, "/")
    except ValueError:  # another Windows drive
        return path


def contains_any(directory: str, *names: str) -> bool:
    return any(os.path.exists(os.path.join(directory, name)) for name in names)


def iterate_ancestors(directory: str) -> Iterator[str]:
    """Yield `directory` and its parents, up to the root of its git checkout or file system."""
    yield directory
    parent = os.path.dirname(directory)
    if parent != directory and not contains_any(directory, ".git"):
        yield from iterate_ancestors(parent)


def find_enclosing_checkout(directory: str) -> str | None:
    *_, top = iterate_ancestors(directory)
    return top if contains_any(top, ".git") else None
