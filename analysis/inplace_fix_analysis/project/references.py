"""Which files may call an entry point, from the identifiers that they refer to."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from inplace_fix_analysis.limits import LIMITS
from inplace_fix_analysis.project.database import Project
from inplace_fix_analysis.project.entry_points import EntryPoint
from inplace_fix_analysis.project.file_index import HOOK_METHODS
from inplace_fix_analysis.project.identifier_index import INDIRECT_HOOK
from inplace_fix_analysis.project.module import BACKEND_LIBRARIES, REFLECTION_PREFIX, Module
from inplace_fix_analysis.project.naming_heuristics import is_test_path
from inplace_fix_analysis.source import SourceError


class CallerFiles(NamedTuple):
    paths: list[str]  # to analyze; always includes the entry point's own file
    is_complete: bool  # no other file, not even a test, refers to the name
    is_truncated: bool  # more than `max_caller_files` do, so all were left out


def find_caller_files(project: Project, entry: EntryPoint) -> CallerFiles:
    def iterate_files(*names: str) -> Iterator[str]:
        return (path for path in project.iterate_referring_files(*names) if path != entry.path)

    names = [entry.caller_name]
    sample = list(islice(iterate_files(*names), LIMITS.max_files_by_method_name + 1))
    if entry.is_method and len(sample) > LIMITS.max_files_by_method_name:
        names.append(entry.top_name)
    analyzable = _filter_analyzable(project, iterate_files(*names))
    paths = set(islice(analyzable, LIMITS.max_caller_files + 1))
    if len(paths) > LIMITS.max_caller_files:
        return CallerFiles([entry.path], is_complete=False, is_truncated=True)
    is_complete = not entry.is_operator and paths.issuperset(iterate_files(entry.last_name))
    return CallerFiles(sorted({*paths, entry.path}), is_complete, is_truncated=False)


def uses_tensor_library(project: Project) -> bool:
    """Whether a file refers to torch, or to a library that may run on it."""
    return any(any(project.iterate_referring_files(name)) for name in ("torch", *BACKEND_LIBRARIES))


def uses_graph_quantization(project: Project) -> bool:
    """Whether a file quantizes a traced graph, by matching sequences of ops in it."""
    names = ("prepare_fx", "prepare_qat_fx", "prepare_pt2e", "prepare_qat_pt2e")
    return any(any(project.iterate_referring_files(name)) for name in names)


def iterate_importing_modules(project: Project, package: str) -> Iterator[Module]:
    for path in _filter_analyzable(project, project.iterate_referring_files(package)):
        with suppress(SourceError):
            if package in project.get_module(path).facts.imported:
                yield project.get_module(path)


def find_hooking_files(project: Project) -> list[str]:
    """The files that may access the layers of any model without referring to its class."""
    paths = {path for name in HOOK_METHODS for path in project.iterate_referring_files(name)}
    paths.update(project.find_files_with_word(INDIRECT_HOOK))
    return sorted(_filter_analyzable(project, paths))


def is_accessed_by_reflection(project: Project, path: str) -> bool:
    """Whether a file looks up names in the module at `path`, as `getattr(ops, name)` does."""
    name = os.path.splitext(os.path.basename(path))[0]
    project = project.original
    # Skips the parsing of files with only `from name import ...` or `name.member`.
    # A leading `\b` would disable the fast search for a literal prefix.
    use_as_value = re.compile(re.escape(os.fsencode(name)) + rb"(?!\w|\s+import\b|\.[a-zA-Z])")
    return any(
        use_as_value.search(project.identifiers.read_bytes(user))
        and project.identifiers.has_reference(user, REFLECTION_PREFIX + name)
        for user in _filter_analyzable(project, sorted(project.find_files_with_word(name)))
    )


def _filter_analyzable(project: Project, paths: Iterable[str]) -> Iterator[str]:
    """Tests do not count as callers, and a notebook is analyzed only if it is in the overlay."""
    for path in paths:
        if (path.endswith(".py") or path in project.overlay) and not is_test_path(
            path, project.root
        ):
            yield path
