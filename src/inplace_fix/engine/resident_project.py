"""Keep a project's syntax trees, identifier index and task outcomes from one check to the next."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from inplace_fix.engine.cache import ProjectCache, is_recently_modified, read_signature
from inplace_fix.engine.cache_storage import CacheStorage
from inplace_fix.engine.parallel_executor import ParallelExecutor
from inplace_fix_analysis.driver.project_result import Analysis
from inplace_fix_analysis.project.database import Project
from inplace_fix_analysis.source import Source

_MAX_UNUSED_OUTCOMES = 256  # the check of a clean file must not drop what the next fix needs


class ResidentProject:
    def __init__(self, root: str, outcomes: CacheStorage | None = None) -> None:
        self.root = root
        self.unsaved: Mapping[str, Source] = {}  # replace the files on disk, but are not inputs
        self.signatures: dict[str, tuple[int, ...]] = {}  # of the last project's files on disk
        self.analysis: Analysis | None = None  # of the last check, unless that was cached
        self._project: Project | None = None
        self._reusable_paths: list[str] = []
        self._outcomes = outcomes

    def create_project(
        self,
        overlay: Mapping[str, Source],
        input_paths: Collection[str],
        package_paths: Sequence[str],
    ) -> Project:
        """Return a project that shares the unchanged files with the previous one."""
        project = Project(self.root, {**self.unsaved, **overlay}, input_paths, package_paths)
        signatures = {p: read_signature(p) for p in project.files if p not in project.overlay}
        # A module caches which of its imports are external, and a new file can change that.
        if self._project and self._project.files == project.files:
            unchanged = {p for p in self._reusable_paths if signatures.get(p) == self.signatures[p]}
            project.reuse_files(self._project, unchanged)
        self._project, self.signatures = project, signatures
        self._reusable_paths = [p for p, s in signatures.items() if not is_recently_modified(s)]
        return project

    @contextmanager
    def cache_outcomes(self, executor: ParallelExecutor) -> Iterator[None]:
        """Let `executor` reuse the tasks of earlier checks, including cancelled ones."""
        if self._outcomes is None:
            yield
            return
        executor.cache = cache = ProjectCache(executor.project, self._outcomes)
        cache.load_outcomes()
        try:
            yield
        finally:
            cache.save_outcomes(_MAX_UNUSED_OUTCOMES)
