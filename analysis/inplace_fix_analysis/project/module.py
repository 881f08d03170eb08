"""One parsed file of the project, and the names that its statements bind."""

import ast
import re
from collections import defaultdict
from functools import cached_property

from inplace_fix_analysis.ast_utils import FunctionNode, get_base_names, iterate_blocks
from inplace_fix_analysis.project.file_index import (
    CodeFacts,
    get_code_facts,
    get_script_facts,
)
from inplace_fix_analysis.source import Source

REFLECTION_PREFIX = "getattr:"
# Libraries whose arrays are tensors if the user selects the torch backend.
BACKEND_LIBRARIES = ("keras", "autoray", "array_api_compat", "tensorly")
_PRECISION_CHANGE = re.compile(r"autocast|float(16|64)|int(8|16|32)|from_numpy|default_dtype")
_OPTIMIZER_CLASSES = frozenset(
    {"Optimizer", "SGD", "ASGD", "Adam", "AdamW", "Adamax", "NAdam", "RAdam", "SparseAdam"}
    | {"Adadelta", "Adafactor", "Adagrad", "LBFGS", "Muon", "RMSprop", "Rprop"}
)
_CAST_METHODS = frozenset({"half", "double", "byte", "char", "short", "int"})


class Bindings(dict[str, list[tuple[ast.stmt, bool]]]):
    """Maps each name of a module or class body to (binding statement, is unconditional) pairs."""

    def __init__(self, body: list[ast.stmt]) -> None:
        self.star_imports: list[ast.ImportFrom] = []
        self.external_imports: dict[str, str] = {}  # the interpreter's cache of third-party imports
        self._add_block(body, is_unconditional=True)

    def _add_block(self, body: list[ast.stmt], is_unconditional: bool) -> None:
        for statement in body:
            if isinstance(statement, ast.If | ast.Try | ast.With):
                if not is_main_guard(statement):
                    for block in iterate_blocks(statement):
                        self._add_block(block, is_unconditional=False)
                continue
            for name in get_bound_names(statement):
                if name == "*" and isinstance(statement, ast.ImportFrom):
                    self.star_imports.append(statement)
                else:
                    self.setdefault(name, []).append((statement, is_unconditional))


def is_main_guard(statement: ast.stmt) -> bool:
    match statement:
        case ast.If(test=ast.Compare(left=ast.Name(id="__name__"), ops=[ast.Eq()])):
            return True
    return False


def is_import_statement(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Try):
        return all(
            is_import_statement(inner) for block in iterate_blocks(statement) for inner in block
        )
    return isinstance(statement, ast.Import | ast.ImportFrom)


def get_bound_names(node: ast.AST) -> list[str]:
    if isinstance(node, FunctionNode | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name.partition(".")[0] for alias in node.names]
    if isinstance(node, ast.Name):
        return [node.id]
    if isinstance(node, ast.Assign):
        return [name for target in node.targets for name in get_bound_names(target)]
    if isinstance(node, ast.AugAssign | ast.AnnAssign) and node.value:
        return get_bound_names(node.target)
    if isinstance(node, ast.Tuple | ast.List):
        return [name for element in node.elts for name in get_bound_names(element)]
    return []


class Module:
    """A file of the project, or a namespace package (a directory, with an empty source)."""

    def __init__(
        self, source: Source, package_directory: str | None = None, is_installed: bool = False
    ) -> None:
        self.source = source
        self.is_installed = is_installed  # it belongs to a package, not to the project
        self.path = source.path
        self.is_notebook = source.path.lower().endswith(".ipynb")
        self.package_directory = package_directory
        self._class_bindings: dict[ast.ClassDef, Bindings] = {}

    @cached_property
    def facts(self) -> CodeFacts:
        return get_code_facts(self.source.tree)

    @cached_property
    def bindings(self) -> Bindings:
        return Bindings(self.source.tree.body)

    def get_class_bindings(self, node: ast.ClassDef) -> Bindings:
        if node not in self._class_bindings:
            self._class_bindings[node] = Bindings(node.body)
        return self._class_bindings[node]

    @cached_property
    def imports(self) -> Bindings:
        """The top-level imports, which are evaluated lazily even in a script."""
        return Bindings(list(filter(is_import_statement, self.source.tree.body)))

    @cached_property
    def uses_torch(self) -> bool:
        return any("torch" in name for name in self.facts.imported | self.facts.variables)

    @cached_property
    def uses_other_backends(self) -> bool:
        """Whether it computes through a library for which torch is only one of the backends."""
        imported = self.facts.imported
        if self.uses_torch or "tensorflow" in imported or imported.isdisjoint(BACKEND_LIBRARIES):
            return False
        return "keras" not in imported or self.facts.uses("ops")  # which Keras 2 does not have

    @cached_property
    def reads_frames(self) -> bool:
        return "f_locals" in self.source.text and "f_locals" in self.facts.attributes

    @cached_property
    def redefines_code(self) -> bool:
        """Whether importing or running it does. A function counts where it is called."""
        return get_script_facts(self.source.tree).redefines_code

    @cached_property
    def has_indirect_casts(self) -> bool:
        """Whether it both calls functions by computed names and changes precision."""
        facts = self.facts
        return facts.has_dynamic_lookup and bool(
            facts.called & facts.attributes & _CAST_METHODS
            or any(map(_PRECISION_CHANGE.search, facts.loaded_names | facts.strings))
        )

    @cached_property
    def is_optimizer_module(self) -> bool:
        """Whether it defines an optimizer and no `nn.Module`, so that it runs without grad mode."""
        classes = (node for node in self.source.tree.body if isinstance(node, ast.ClassDef))
        bases = {name for node in classes for name in get_base_names(node)}
        has_module = any(name.endswith("Module") for name in bases)
        return not has_module and not bases.isdisjoint(_OPTIMIZER_CLASSES)

    @cached_property
    def import_aliases(self) -> dict[str, set[str]]:
        """Maps `name` to each `alias` of `import name as alias`."""
        aliases = defaultdict(set)
        for name, alias in self.facts.import_aliases:
            aliases[name].add(alias)
        return dict(aliases)

    def get_spellings(self, name: str) -> set[str]:
        return {name, *self.import_aliases.get(name, ())}

    @cached_property
    def reassigned_globals(self) -> frozenset[str]:
        """The globals that a function rebinds, so that their first value is not a constant."""
        return self.facts.declared_globals if "global" in self.source.text else frozenset()

    @cached_property
    def public_names(self) -> frozenset[str] | None:
        """The names in `__all__`, or None without an `__all__`."""
        statements = self.bindings.get("__all__")
        if not statements:
            return None
        nodes = (node for statement, _ in statements for node in ast.walk(statement))
        return frozenset(str(node.value) for node in nodes if isinstance(node, ast.Constant))

    @property
    def referenced_names(self) -> frozenset[str]:
        """The identifiers that may refer to a definition in another file.

        One that is accessed by reflection is also included with `REFLECTION_PREFIX`.
        """
        facts, body = self.facts, self.source.tree.body
        defined = {node.name for node in body if isinstance(node, FunctionNode | ast.ClassDef)}
        unqualified = (facts.variables | facts.strings) - defined
        aliased = (name for name, alias in facts.import_aliases if alias in facts.reflected)
        reflected = (REFLECTION_PREFIX + name for name in facts.reflected.union(aliased))
        return unqualified.union(facts.attributes, facts.self_reads, facts.imported, reflected)
