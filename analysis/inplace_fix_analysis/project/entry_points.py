"""Divides a file into entry points, and selects those that may write or train."""

import ast
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from inplace_fix_analysis.ast_utils import FunctionNode, get_base_names, is_in_place_name
from inplace_fix_analysis.project.file_index import (
    WRITING_SPECIAL_METHODS,
    CodeFacts,
    get_code_facts,
    merge_facts,
)
from inplace_fix_analysis.project.module import Module
from inplace_fix_analysis.project.naming_heuristics import (
    is_array_code,
    is_no_grad_name,
    is_utility_class_name,
)
from inplace_fix_analysis.project.write_sites import is_triton_kernel
from inplace_fix_analysis.source import Span, get_first_line

_INSTANCE_CALL_METHODS = ("__init__", "__post_init__", "forward", "__call__")
_SUBMODULE_ITERATORS = frozenset({"children", "named_children", "modules", "named_modules"})


class EntryPoint(NamedTuple):
    """`name` is "f", "Class.method", "Class" for a call of an instance, or "" for the script."""

    path: str
    name: str

    @property
    def top_name(self) -> str:
        return self.name.partition(".")[0]

    @property
    def last_name(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def is_method(self) -> bool:
        return "." in self.name

    @property
    def is_operator(self) -> bool:
        return self.is_method and self.last_name in WRITING_SPECIAL_METHODS

    @property
    def caller_name(self) -> str:
        """The identifier that its callers use. Those of `__iadd__` name only the class."""
        return self.top_name if self.is_operator else self.last_name


@dataclass(frozen=True)
class EntryCode:
    """The code of one entry point. A class has its bases, its constructor and its `forward`."""

    entry: EntryPoint
    nodes: Sequence[ast.stmt | ast.expr]
    facts: CodeFacts
    owner: ast.ClassDef | None = None  # the class itself, or that of the method
    needs_constructor: bool = False  # it creates in-place layers, or writes to attributes
    only_calls_layers: bool = False  # a method selected only for the layers that it calls

    @property
    def is_class(self) -> bool:
        return self.owner is not None and not self.entry.is_method

    @property
    def span(self) -> Span | None:
        node = self.owner if self.is_class else next(iter(self.nodes), None)
        return Span.from_node(self.entry.path, node) if node else None

    @property
    def has_no_grad_name(self) -> bool:
        """Whether its name suggests that it is not backpropagated, and its code agrees."""
        entry = self.entry
        if self.is_class or self.facts.has_training_call:
            return False
        return is_no_grad_name(entry.last_name) or (
            entry.is_method and is_utility_class_name(entry.top_name)
        )


_code_by_module: WeakKeyDictionary[Module, list[EntryCode]] = WeakKeyDictionary()


def get_entry_code(module: Module) -> list[EntryCode]:
    if module not in _code_by_module:
        _code_by_module[module] = [
            EntryCode(EntryPoint(module.path, name), nodes, merge_facts(nodes), owner)
            for name, nodes, owner in _partition_module(module)
        ]
    return _code_by_module[module]


def create_inherited_code(cls: EntryCode, method_name: str) -> EntryCode:
    """The entry point that calls a base class's method on an instance of `cls`."""
    entry = EntryPoint(cls.entry.path, f"{cls.entry.name}.{method_name}")
    return replace(cls, entry=entry, needs_constructor=True)


def select_by_name(module: Module, names: Collection[str]) -> list[EntryCode]:
    """`names` may include inherited methods."""
    code_by_name = {code.entry.name: code for code in get_entry_code(module)}
    selected = [code for code in get_entry_code(module) if code.entry.name in names]
    for name in sorted(set(names) - code_by_name.keys()):
        class_name, _, method_name = name.partition(".")
        if (cls := code_by_name.get(class_name)) and cls.is_class:
            selected.append(create_inherited_code(cls, method_name))
    return selected


def _partition_module(
    module: Module,
) -> Iterator[tuple[str, Sequence[ast.stmt | ast.expr], ast.ClassDef | None]]:
    definitions: set[ast.stmt] = set()
    for name, bindings in module.bindings.items():
        node = bindings[-1][0] if bindings[-1][1] else bindings[0][0]
        if isinstance(node, FunctionNode):
            definitions.add(node)
            yield name, [node], None
        elif isinstance(node, ast.ClassDef):
            definitions.add(node)
            methods = [
                member
                for member in (() if _is_autograd_function(node) else node.body)
                if isinstance(member, FunctionNode) and member.name not in _INSTANCE_CALL_METHODS
            ]
            yield name, [*node.bases, *(s for s in node.body if s not in methods)], node
            yield from ((f"{name}.{method.name}", [method], node) for method in methods)
    body = module.source.tree.body
    yield "", [s for s in body if s not in definitions and not _is_declaration(s)], None


def _is_autograd_function(node: ast.ClassDef) -> bool:
    """A base such as `LossFunction` counts only if the class has a `backward`."""
    bases = get_base_names(node)
    has_backward = any(getattr(member, "name", "") == "backward" for member in node.body)
    return "Function" in bases or (has_backward and any(b.endswith("Function") for b in bases))


def _is_declaration(statement: ast.stmt) -> bool:
    match statement:
        case ast.If() | ast.Try():
            return all(map(_is_declaration, statement.body + statement.orelse))
        case ast.Assign([ast.Name("__all__")]) | ast.Expr(ast.Constant()):
            return True
    return isinstance(statement, ast.Import | ast.ImportFrom | ast.ClassDef | ast.FunctionDef)


def select_writing_code(module: Module, include_handlers: bool) -> list[EntryCode]:
    """The entry points that may write, create an in-place layer or train.

    With `include_handlers`, also those that could catch the error of a write.
    """
    in_place_globals = _find_in_place_globals(module)

    def creates_in_place_layer(code: EntryCode) -> bool:
        # A constructor may leave that to other methods.
        facts = get_code_facts(code.owner) if code.owner and code.is_class else code.facts
        return facts.has_inplace_argument or not in_place_globals.isdisjoint(facts.variables)

    selected = select_with_layer_callers(
        get_entry_code(module),
        lambda code: (
            code.facts.may_cause_fault
            or creates_in_place_layer(code)
            or (include_handlers and code.facts.discards_errors)
        ),
        creates_in_place_layer,
    )
    return [
        replace(
            code,
            needs_constructor=(code.is_class and _may_write_to_state(code.facts))
            or code.only_calls_layers
            or creates_in_place_layer(code),
        )
        for code in selected
        if not any(map(is_triton_kernel, code.nodes[:1]))
    ]


def _may_write_to_state(facts: CodeFacts) -> bool:
    uses_parameters = not facts.attributes.isdisjoint(("weight", "bias"))
    return facts.has_write_to_self or (facts.has_write and uses_parameters)


def _find_in_place_globals(module: Module) -> set[str]:
    """Globals such as `ACTIVATIONS = {"relu": nn.ReLU(inplace=True)}`, and imports of `relu_`."""
    names = {alias for name, alias in module.facts.import_aliases if is_in_place_name(name)}
    names.update(name for name in module.facts.imported if name.endswith("elu_"))
    for name, ((statement, _), *_) in module.bindings.items():
        is_assignment = isinstance(statement, ast.Assign | ast.AnnAssign)
        if is_assignment and get_code_facts(statement).has_inplace_argument:
            names.add(name)
    return names


def select_with_layer_callers(
    candidates: list[EntryCode],
    is_selected: Callable[[EntryCode], bool],
    creates_layers: Callable[[EntryCode], bool],
) -> list[EntryCode]:
    """The code that `is_selected`, and the methods that use what such a constructor assigns."""
    selected: list[EntryCode] = []
    layers_by_class: dict[str, frozenset[str]] = {}
    for code in candidates:
        layers = layers_by_class.get(code.entry.top_name)
        if is_selected(code):
            selected.append(code)
            if code.is_class and creates_layers(code):
                layers_by_class[code.entry.name] = code.facts.self_assignments
        elif layers is not None and _may_use_layers(code.facts, layers):
            selected.append(replace(code, only_calls_layers=True))
    return selected


def _may_use_layers(facts: CodeFacts, layers: frozenset[str]) -> bool:
    return facts.passes_self or not facts.self_reads.isdisjoint(layers | _SUBMODULE_ITERATORS)


def may_have_gradients(module: Module, code: EntryCode, root: str) -> bool:
    """If not, `code` is analyzed only where a caller inlines it."""
    if code.facts.has_training_call:
        return True
    if module.is_optimizer_module or not (code.entry.name or module.uses_torch):
        return False
    return not is_array_code(module, root) or _defines_layers(module)


def _defines_layers(module: Module) -> bool:
    """Also if their base class is in another file."""
    if any(map(module.facts.uses, ("Module", "Parameter", "register_buffer"))):
        return True
    bodies = (code.owner.body for code in get_entry_code(module) if code.owner and code.is_class)
    return module.uses_torch and any(getattr(m, "name", "") == "forward" for b in bodies for m in b)


def find_entries_at_lines(module: Module, lines: list[int]) -> list[EntryPoint]:
    """The entry points whose code contains any of `lines`."""
    selected = set(lines)
    return [
        code.entry
        for code in get_entry_code(module)
        if not all(
            selected.isdisjoint(range(get_first_line(n), (n.end_lineno or 0) + 1))
            for n in code.nodes
        )
    ]
