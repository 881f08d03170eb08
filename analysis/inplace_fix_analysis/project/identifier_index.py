"""Which files refer to an identifier. A text search narrows down the files that are parsed."""

import re
import sys
from collections.abc import Collection, Iterable, Mapping

from inplace_fix_analysis.project.file_index import HOOK_NAME_PREFIXES
from inplace_fix_analysis.project.module import Module
from inplace_fix_analysis.source import Source, SourceError

# The word of a file that replaces another object's `forward`, or computes a hook method's name.
INDIRECT_HOOK = "<hook>"

_FORWARD_ASSIGNMENT = re.compile(rb"\.forward(?<!\bself\.forward)\s*=(?!=)")
_HOOK_NAME_PREFIXES = frozenset(prefix.encode() for prefix in HOOK_NAME_PREFIXES)
_SEPARATORS = bytes(c if chr(c).isalnum() or c == ord("_") or c > 127 else 32 for c in range(256))


class IdentifierIndex:
    def __init__(self, overlay: Mapping[str, Source]) -> None:
        self._overlay = overlay
        self._words_by_path: dict[str, frozenset[str]] = {}
        self._references_by_path: dict[str, frozenset[str]] = {}
        self.paths_by_word: dict[str, list[str]] = {}  # the files whose text contains each word

    def restore_paths(self, users: Mapping[str, list[str]], changed: Collection[str]) -> None:
        """Restores cached `users`, which are valid for all files but the `changed` ones."""
        for word, paths in users.items():
            unchanged = [path for path in paths if path not in changed]
            self.paths_by_word[word] = unchanged + self.filter_by_word(changed, word)

    def reuse_files(self, previous: IdentifierIndex, changed: Collection[str]) -> None:
        """Takes over what `previous` has read of all files but the `changed` ones."""
        self._words_by_path |= previous._words_by_path
        self._references_by_path |= previous._references_by_path
        for path in changed:
            self._words_by_path.pop(path, None)
            self._references_by_path.pop(path, None)
        self.restore_paths(previous.paths_by_word, changed)

    def filter_by_word(self, paths: Iterable[str], word: str) -> list[str]:
        cached = self._words_by_path
        return [path for path in paths if word in (cached.get(path) or self.get_words(path))]

    def get_words(self, path: str) -> frozenset[str]:
        """The words of a file, including those in comments and strings."""
        if path not in self._words_by_path:
            data = self.read_bytes(path)
            words = set(data.translate(_SEPARATORS).split())
            replaces_forward = b"forward" in words and _FORWARD_ASSIGNMENT.search(data)
            if replaces_forward or not _HOOK_NAME_PREFIXES.isdisjoint(words):
                words.add(INDIRECT_HOOK.encode())
            self._words_by_path[path] = _split_words(b" ".join(words).decode(errors="replace"))
        return self._words_by_path[path]

    def set_references(self, path: str, names: str) -> None:
        """Records the space-separated `Module.referenced_names` that a worker has computed."""
        self._references_by_path[path] = _split_words(names)

    def has_reference(self, path: str, name: str) -> bool:
        """For a file that cannot be parsed, whether its text contains `name`."""
        if path not in self._references_by_path:
            names = self._parse_references(path)
            self._references_by_path[path] = self.get_words(path) if names is None else names
        return name in self._references_by_path[path]

    def _parse_references(self, path: str) -> frozenset[str] | None:
        if path not in self._overlay and not path.endswith(".py"):
            return None
        try:
            return Module(self._overlay.get(path) or Source.read(path)).referenced_names
        except SourceError:
            return None

    def read_bytes(self, path: str) -> bytes:
        """For a text search, which must not keep each file in memory. Empty if unreadable."""
        if path in self._overlay:
            return self._overlay[path].text.encode(errors="replace")
        try:
            with open(path, "rb") as file:
                return file.read()
        except OSError:
            return b""


def _split_words(text: str) -> frozenset[str]:
    return frozenset(map(sys.intern, text.split()))  # files share most of their words
