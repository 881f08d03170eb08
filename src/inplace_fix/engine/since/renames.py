"""Detect renamed files by the similarity of their lines."""

import os
from collections import defaultdict
from collections.abc import Mapping
from itertools import takewhile

MIN_RENAME_SIMILARITY = 0.5  # git's default
MAX_FILES_PER_LINE = 100  # a more frequent line, such as an import, selects no rename candidates

type LineSet = frozenset[bytes]


def read_line_set(path: str) -> LineSet:
    """The distinct non-blank lines of a file, stripped; empty if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return frozenset(filter(None, map(bytes.strip, file)))
    except OSError:
        return frozenset()


def compute_similarity(first: LineSet, second: LineSet) -> float:
    return len(first & second) / max(len(first), len(second), 1)


def match_renames(removed: Mapping[str, LineSet], added: Mapping[str, LineSet]) -> dict[str, str]:
    """Map paths in `removed` to similar files in `added`, one to one.

    Git's rename detection ignores untracked files and the contents of submodules.
    """
    paths_by_content: defaultdict[LineSet, list[str]] = defaultdict(list)
    paths_by_line: defaultdict[bytes, list[str]] = defaultdict(list)
    for old_path, lines in removed.items():
        if lines:
            paths_by_content[lines].append(old_path)
        for line in lines:
            paths_by_line[line].append(old_path)
    ranked_pairs = []
    for new_path, lines in added.items():
        candidates = set(paths_by_content.get(lines, ()))
        for line in lines:
            if len(paths := paths_by_line.get(line, [])) <= MAX_FILES_PER_LINE:
                candidates.update(paths)
        for old_path in candidates:
            similarity = compute_similarity(removed[old_path], lines)
            if similarity >= MIN_RENAME_SIMILARITY:
                rank = (similarity == 1, _count_common_suffix(old_path, new_path), similarity)
                ranked_pairs.append((rank, old_path, new_path))
    renames: dict[str, str] = {}
    unmatched = set(added)
    for _, old_path, new_path in sorted(ranked_pairs, reverse=True):
        if old_path not in renames and new_path in unmatched:
            renames[old_path] = new_path
            unmatched.remove(new_path)
    return renames


def _count_common_suffix(first: str, second: str) -> int:
    """The number of trailing path components that are equal."""
    pairs = zip(reversed(first.split(os.sep)), reversed(second.split(os.sep)), strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
