"""Match paths against `.gitignore` files, as git does."""

import os
from contextlib import suppress

from inplace_fix.paths import contains_any, iterate_ancestors
from inplace_fix.settings import PathPatterns


class GitignoreMatcher:
    """Matches paths below `top`, with the ignore files of the repository above it."""

    def __init__(self, top: str) -> None:
        # For each directory, the patterns that apply to its entries, nearest first.
        self._patterns = {top: [*_read_ignore_file(top), *_read_inherited_patterns(top)]}

    def is_ignored(self, path: str, is_directory: bool) -> bool:
        return _match_patterns(path, is_directory, self._get_patterns(os.path.dirname(path)))

    def _get_patterns(self, directory: str) -> list[PathPatterns]:
        if directory not in self._patterns:
            inherited = self._get_patterns(os.path.dirname(directory))
            self._patterns[directory] = [*_read_ignore_file(directory), *inherited]
        return self._patterns[directory]


def _match_patterns(path: str, is_directory: bool, pattern_files: list[PathPatterns]) -> bool:
    """The nearest file with a pattern that matches `path` decides."""
    matches = (patterns.match_path(path, is_directory) for patterns in pattern_files)
    return next((match for match in matches if match is not None), False)


def _read_inherited_patterns(top: str) -> list[PathPatterns]:
    ancestors = list(iterate_ancestors(top))
    if not contains_any(ancestors[-1], ".git"):
        return []
    pattern_files = _read_ignore_file(ancestors[-1], os.path.join(".git", "info", "exclude"))
    for parent, child in zip(ancestors[:0:-1], ancestors[-2::-1], strict=True):
        pattern_files = [*_read_ignore_file(parent), *pattern_files]
        if _match_patterns(child, True, pattern_files):
            return []  # the user named an ignored directory, so its contents are checked
    return pattern_files


def _read_ignore_file(directory: str, name: str = ".gitignore") -> list[PathPatterns]:
    path = os.path.join(directory, name)
    if not os.path.isfile(path) or os.path.islink(path):
        return []
    lines: list[str] = []
    with suppress(OSError), open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        lines = [line for line in file.read().split("\n") if line and not line.startswith("#")]
    try:
        return [PathPatterns(directory, lines)] if lines else []
    except ValueError:
        return [PathPatterns(directory, filter(_is_valid_pattern, lines))]


def _is_valid_pattern(line: str) -> bool:
    """git skips the lines that pathspec rejects, such as the Windows path `data\\`."""
    try:
        PathPatterns("", [line])
    except ValueError:
        return False
    return True
