"""The writes in the layers that a file imports from other packages."""

import ast
import builtins
import os
from collections.abc import Collection, Iterator
from typing import NamedTuple

from inplace_fix_analysis.ast_utils import FunctionNode, get_base_names
from inplace_fix_analysis.limits import LIMITS
from inplace_fix_analysis.project.database import Project, is_modeled_package
from inplace_fix_analysis.project.module import Module
from inplace_fix_analysis.project.write_sites import iterate_write_sites
from inplace_fix_analysis.source import Span

_UNUSED_IN_FORWARD = ("init_", "_init_", "reset_", "load_", "_load_", "fuse", "reparam")


class Definition(NamedTuple):
    module: Module
    node: ast.stmt | None  # None for the module itself


class DependencyUse(NamedTuple):
    """The first reference of a file to a definition whose layers write in place."""

    span: Span
    name: str
    package: str
    locations: list[str]  # `path:line` of each write, relative to the package


def find_dependency_uses(
    project: Project, module: Module, own_packages: Collection[str]
) -> Iterator[DependencyUse]:
    """It follows names, so a layer that a package looks up by a string is not found."""
    resolver, seen = _NameResolver(project), set()
    references = sorted(_iterate_references(module.source.tree), key=lambda n: n.lineno)
    for node in references:
        definition = resolver.resolve_expression(module, node)
        if not definition or not definition.node or definition in seen:
            continue
        seen.add(definition)
        directory = find_package_directory(definition.module.path)
        if directory not in own_packages:
            spans = sorted(resolver.collect_writes(definition, directory))
            if locations := [f"{os.path.relpath(s.path, directory)}:{s.line}" for s in spans]:
                package = os.path.basename(directory)
                yield DependencyUse(
                    Span.from_node(module.path, node), ast.unparse(node), package, locations
                )


def find_package_directory(path: str) -> str:
    """The directory of the outermost package that contains `path`, or else of `path` itself."""
    directory = os.path.dirname(path)
    while os.path.isfile(os.path.join(os.path.dirname(directory), "__init__.py")):
        directory = os.path.dirname(directory)
    return directory


def _iterate_references(root: ast.AST) -> Iterator[ast.Name | ast.Attribute]:
    """The names and dotted names that `root` loads, outside annotations."""
    pending = [root]
    for node in pending:
        base = node
        while isinstance(base, ast.Attribute):
            base = base.value
        if isinstance(base, ast.Name) and isinstance(node, ast.Name | ast.Attribute):
            yield node
        else:
            annotation = getattr(node, "annotation", None) or getattr(node, "returns", None)
            pending += [child for child in ast.iter_child_nodes(node) if child is not annotation]


def _iterate_layer_code(node: ast.stmt) -> Iterator[ast.stmt]:
    """The methods that build or run `node`, if it is a layer class."""
    if isinstance(node, ast.ClassDef):
        methods = [member for member in node.body if isinstance(member, FunctionNode)]
        if "Sequential" in get_base_names(node) or any(m.name == "forward" for m in methods):
            yield from (m for m in methods if not m.name.startswith(_UNUSED_IN_FORWARD))


class _NameResolver:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._writes: dict[Module, list[Span]] = {}

    def collect_writes(self, root: Definition, directory: str) -> set[Span]:
        """The writes of the layer classes that `root` refers to, directly or indirectly."""
        pending = [root]
        spans: set[Span] = set()
        for module, node in pending:
            if node is None or not module.path.startswith(directory) or not module.uses_torch:
                continue
            for method in _iterate_layer_code(node):
                region = Span.from_node(module.path, method)
                spans.update(filter(region.contains, self._list_writes(module)))
            for reference in _iterate_references(node):
                definition = self.resolve_expression(module, reference)
                is_new = definition and definition not in pending
                if definition and is_new and len(pending) < LIMITS.max_dependency_definitions:
                    pending.append(definition)
        return spans

    def _list_writes(self, module: Module) -> list[Span]:
        if module not in self._writes:
            sites = iterate_write_sites(module)
            self._writes[module] = [
                site.span for site in sites if site.may_be_tensor and not site.is_grad_disabled
            ]
        return self._writes[module]

    def resolve_expression(self, module: Module, node: ast.expr) -> Definition | None:
        """For `module.Class.member`, the class."""
        if not isinstance(node, ast.Attribute):
            return self._resolve_name(module, getattr(node, "id", ""), set())
        owner = self.resolve_expression(module, node.value)
        if owner is None or owner.node:
            return owner
        return self._resolve_member(owner.module, node.attr, set())

    def _resolve_member(
        self, module: Module | None, name: str, visited: set[tuple[Module, str]]
    ) -> Definition | None:
        if module is None:
            return None
        if definition := self._resolve_name(module, name, visited):
            return definition
        submodule = self._project.resolve_submodule(module, name)
        return Definition(submodule, None) if submodule else None

    def _resolve_name(
        self, module: Module, name: str, visited: set[tuple[Module, str]]
    ) -> Definition | None:
        if (module, name) in visited:
            return None
        visited.add((module, name))
        for statement, _ in module.bindings.get(name, ())[:1]:
            if not isinstance(statement, ast.Import | ast.ImportFrom):
                return Definition(module, statement)
            alias = next(a for a in statement.names if name == (a.asname or a.name.split(".")[0]))
            if isinstance(statement, ast.ImportFrom):
                source = self._import_module(module, statement.module or "", statement.level)
                return self._resolve_member(source, alias.name, visited)
            source = self._import_module(module, alias.name if alias.asname else name)
            return Definition(source, None) if source else None
        is_searched = module.package_directory and name not in vars(builtins)
        for star in module.bindings.star_imports if is_searched else ():
            source = self._import_module(module, star.module or "", star.level)
            if source and name in (source.public_names or source.bindings):
                return self._resolve_name(source, name, visited)
        return None

    def _import_module(self, importer: Module, dotted_name: str, level: int = 0) -> Module | None:
        module = self._project.resolve_import(importer, dotted_name, level)
        package, *parts = dotted_name.split(".")
        if module or level or importer.is_installed or is_modeled_package(package):
            return module
        module = self._project.installed.find_package(package)
        for part in parts:
            module = module and self._project.resolve_submodule(module, part)
        return module
