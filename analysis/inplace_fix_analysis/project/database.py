"""The files under one root directory, and the resolution of imports among them."""

import ast
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from inplace_fix_analysis.file_tree import walk_files
from inplace_fix_analysis.project.identifier_index import IdentifierIndex
from inplace_fix_analysis.project.installed_packages import InstalledPackages
from inplace_fix_analysis.project.module import Module
from inplace_fix_analysis.source import Source, SourceError

# The interpreter has models of these, so a copy of their source in the project is not read.
_MODELED_LIBRARIES = frozenset({"torch", "numpy", "einops", "tqdm"})
_EXCLUDED_DIRECTORIES = frozenset({"node_modules", "site-packages", "__pycache__", "build"})


def is_modeled_package(name: str) -> bool:
    return name in _MODELED_LIBRARIES or name in sys.stdlib_module_names


class Project:
    """Reads each file once. The sources in `overlay` replace or add to the files on disk.

    `package_paths` are the directories of installed packages.
    """

    def __init__(
        self,
        root: str,
        overlay: Mapping[str, Source] | None = None,
        input_paths: Collection[str] = (),
        package_paths: Sequence[str] = (),
    ) -> None:
        self.root = root
        self.overlay = dict(overlay or {})
        self.symlink_targets: dict[
            str, str
        ] = {}  # the targets of directory symlinks; `files` fills it
        self.dependencies: set[str] = set()  # the paths and names read since it was last cleared
        self.identifiers = IdentifierIndex(self.overlay)
        self.installed = InstalledPackages(package_paths, self.dependencies)
        self._input_paths = input_paths
        self._sources: dict[str, Source] = dict(self.overlay)
        self._source_characters = 0
        self._modules: dict[str, Module] = {}
        self._modules_by_stem: dict[str, Module | None] = {}
        self._recently_imported: set[str] = set()
        self._search_paths: dict[str, list[str]] = {}
        self._parent: Project | None = None
        self._edited_paths: frozenset[str] = frozenset()

    def __reduce__(self) -> tuple[object, ...]:
        """Syntax trees are not pickled: parsing them again is faster."""
        return Project, (self.root, self.overlay, self._input_paths, self.installed.search_paths)

    def apply_overlay(self, sources: Mapping[str, Source]) -> Project:
        """A project with `sources` replaced, which shares the other files' syntax trees."""
        project = Project(self.root, {**self.overlay, **sources})
        project._parent, project._edited_paths = self, frozenset(sources)
        project.dependencies, project.installed = self.dependencies, self.installed
        return project

    def reuse_files(self, previous: Project, unchanged: Collection[str]) -> None:
        """Takes over the parsed and indexed `unchanged` files of a project with equal `files`."""
        for path, source in previous._sources.items():
            if path in unchanged:
                self._sources[path] = source
                self._source_characters += len(source.text)
        self._modules |= {path: m for path, m in previous._modules.items() if path in unchanged}
        self.identifiers.reuse_files(previous.identifiers, set(self.files).difference(unchanged))

    @property
    def original(self) -> Project:
        """The project without any edits."""
        return self._parent.original if self._parent else self

    @cached_property
    def files(self) -> list[str]:
        """The input paths, the overlay, and the Python files and notebooks under `root`."""
        if self._parent:
            return self._parent.files
        on_disk = self._iterate_source_files(self.root, self.symlink_targets)
        return sorted({*self.overlay, *self._input_paths, *on_disk})

    def _iterate_source_files(self, top: str, links: dict[str, str]) -> Iterator[str]:
        """Skips hidden directories and environments, and records directory symlinks in `links`."""

        def is_excluded(entry: os.DirEntry[str]) -> bool:
            if not (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()):
                return not entry.name.endswith((".py", ".ipynb"))
            if entry.name.startswith(".") or (
                entry.name in _EXCLUDED_DIRECTORIES and not self._is_package(entry.path)
            ):
                return True
            if entry.is_symlink():
                links[entry.path] = os.path.realpath(entry)
            return entry.is_symlink() or os.path.isfile(os.path.join(entry, "pyvenv.cfg"))

        return walk_files(top, is_excluded)

    def get_source(self, path: str) -> Source:
        self.dependencies.add(path)
        if self._parent and path not in self._edited_paths:
            return self._parent.get_source(path)
        if path not in self._sources:
            self._sources[path] = Source.read(path)
            self._source_characters += len(self._sources[path].text)
        return self._sources[path]

    def get_text_or_empty(self, path: str) -> str:
        try:
            return self.get_source(path).text
        except SourceError:
            return ""

    def get_module(self, path: str) -> Module:
        self.dependencies.add(path)
        if self._parent and path not in self._edited_paths:
            return self._parent.get_module(path)
        if path not in self._modules:
            directory, name = os.path.split(path)
            package_directory = directory if name == "__init__.py" else None
            self._modules[path] = Module(self.get_source(path), package_directory)
        return self._modules[path]

    def evict_sources(self, max_characters: int) -> None:
        """Above `max_characters` of source, evicts the oldest files not recently imported."""
        if self._source_characters < max_characters:
            return
        for path in list(self._sources):
            is_evictable = path not in self.overlay and path not in self._recently_imported
            if is_evictable and self._source_characters > max_characters // 2:
                self._source_characters -= len(self._sources.pop(path).text)
                self._modules.pop(path, None)
        self._recently_imported.clear()
        self._modules_by_stem = {
            stem: module
            for stem, module in self._modules_by_stem.items()
            if module is None or module.path in self._modules
        }

    def iterate_referring_files(self, *names: str) -> Iterator[str]:
        """The files whose code refers to all of `names`. Lazy, since each may need parsing."""
        project = self.original
        candidates = set.intersection(*map(project.find_files_with_word, names))
        for path in sorted(candidates):
            if all(project.identifiers.has_reference(path, name) for name in names):
                yield path

    def find_files_with_word(self, word: str) -> set[str]:
        paths = self.list_files_with_word(word)
        self.dependencies.update(paths)
        return set(paths)

    def list_files_with_word(self, word: str) -> list[str]:
        """Sorted. The caller must record a dependency on each file that it uses."""
        if word not in self.identifiers.paths_by_word:
            self.identifiers.paths_by_word[word] = self.identifiers.filter_by_word(self.files, word)
        self.dependencies.add(word)
        return sorted(self.identifiers.paths_by_word[word])

    def is_imported(self, path: str) -> bool:
        """Whether another file may import the one at `path`, and so read its globals."""
        directory, name = os.path.split(os.path.splitext(path)[0])
        name = os.path.basename(directory) if name == "__init__" else name
        others = (other for other in self.iterate_referring_files(name) if other != path)
        try:
            return any(name in self.get_module(other).facts.imported for other in others)
        except SourceError:
            return True

    def is_exported(self, module: Module, name: str) -> bool:
        """Whether `__all__` or an enclosing package makes `name` part of the public API."""
        if module.public_names is not None and name in module.public_names:
            return True
        if name.startswith("_"):
            return False
        directory = os.path.dirname(module.path)
        while self._is_package(directory) and (package := self._find_module(directory)):
            imports = [statement for statement, _ in package.bindings.get(name, ())]
            for statement in imports + (
                package.bindings.star_imports if module.public_names is None else []
            ):
                if package is module or (
                    isinstance(statement, ast.ImportFrom)
                    and self.resolve_import(package, statement.module or "", statement.level)
                    is module
                ):
                    return True
            directory = os.path.dirname(directory)
        return False

    def resolve_import(self, importer: Module, dotted_name: str, level: int = 0) -> Module | None:
        """The module that an import in `importer` names, or None if it is not in the project."""
        parts = dotted_name.split(".") if dotted_name else []
        if importer.is_installed:
            return self.installed.resolve_import(importer, parts, level)
        directory = os.path.dirname(importer.path)
        if level:
            for _ in range(level - 1):
                directory = os.path.dirname(directory)
            return self._find_module(os.path.join(directory, *parts))
        if parts[0] in _MODELED_LIBRARIES:
            return None
        is_stdlib = parts[0] in sys.stdlib_module_names
        search_path = self._get_search_path(directory)
        if is_stdlib:
            search_path = [] if self._is_package(directory) else [directory]
        namespace_package = None
        for base in search_path:
            module = self._find_module(os.path.join(base, *parts))
            if module and module is not importer:
                if module.path != module.package_directory:
                    return module
                namespace_package = namespace_package or module
        if is_stdlib:
            return None
        if not namespace_package and "sys" in importer.source.text and importer.facts.uses_sys_path:
            return self._find_unique_module(parts)
        return namespace_package

    def resolve_submodule(self, package: Module, name: str) -> Module | None:
        find_module = self.installed.find_module if package.is_installed else self._find_module
        directory = package.package_directory
        return find_module(os.path.join(directory, name)) if directory else None

    def record_module_lookups(self, module_names: Iterable[str]) -> None:
        """Records that a new file with one of `module_names` could change the result."""
        self.dependencies.update(f"{name}.py" for name in module_names)

    def _get_search_path(self, directory: str) -> list[str]:
        """The import path of a file in `directory`: a script may be run from any ancestor."""
        if directory not in self._search_paths:
            parents = [directory]
            while parents[-1] != os.path.dirname(self.root) and parents[-1].startswith(self.root):
                parents.append(os.path.dirname(parents[-1]))
            parents.sort(key=self._is_package)
            source_roots = [os.path.join(self.root, name) for name in ("src", "lib", "python")]
            self._search_paths[directory] = parents + list(filter(os.path.isdir, source_roots))
        return self._search_paths[directory]

    def _find_unique_module(self, parts: list[str]) -> Module | None:
        """For an importer that extends `sys.path`: the only module with that name, if any."""
        suffix = os.sep + os.path.join(*parts)
        stems = (path.removesuffix(".py").removesuffix(os.sep + "__init__") for path in self.files)
        matches = [stem for stem in stems if stem.endswith(suffix)]
        return self._find_module(matches[0]) if len(matches) == 1 else None

    def _find_module(self, stem: str) -> Module | None:
        """`stem` is the path of a package, or of a file without its `.py`."""
        self.record_module_lookups([os.path.basename(stem)])
        if stem not in self._modules_by_stem:
            self._modules_by_stem[stem] = self._load_module(stem)
        if not _EXCLUDED_DIRECTORIES.isdisjoint(stem.removeprefix(self.root).split(os.sep)):
            self.dependencies.add(stem + ".py")  # `files` would not show that it has been created
        if module := self._modules_by_stem[stem]:
            self._recently_imported.add(module.path)
            if module.path != module.package_directory:
                self.dependencies.add(module.path)
        return module

    def _load_module(self, stem: str) -> Module | None:
        root_prefix = os.path.join(os.path.realpath(self.root), "")
        for path in (os.path.join(stem, "__init__.py"), stem + ".py"):
            if self._is_file(path) and os.path.realpath(path).startswith(root_prefix):
                try:
                    module = self.get_module(path)
                    module.source.tree  # noqa: B018
                except SourceError:  # reported only if the file is among the input paths
                    return Module(Source(path, ""))
                return module
        if os.path.isdir(stem) and os.path.join(os.path.realpath(stem), "").startswith(root_prefix):
            # A directory of logs or weights does not shadow a library of the same name.
            if any(path.endswith(".py") for path in self._iterate_source_files(stem, links={})):
                return Module(Source(stem, ""), stem)
        return None

    def _is_file(self, path: str) -> bool:
        return path in self._sources or os.path.isfile(path)

    def _is_package(self, directory: str) -> bool:
        return self._is_file(os.path.join(directory, "__init__.py"))
