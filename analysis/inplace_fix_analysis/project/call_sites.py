"""The entry points of one file that may call a function, subclass a class or access its layers."""

import ast
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

from inplace_fix_analysis.ast_utils import FunctionNode, get_base_names
from inplace_fix_analysis.project.entry_points import (
    EntryCode,
    EntryPoint,
    create_inherited_code,
    get_entry_code,
    select_with_layer_callers,
)
from inplace_fix_analysis.project.module import Module, is_main_guard

_CONFIGURABLE_LIBRARIES = frozenset({"torch", "logging", "warnings", "os", "sys"})


def select_callers(
    module: Module, callees: Collection[EntryPoint]
) -> Iterator[tuple[EntryCode, EntryPoint]]:
    """Pairs of a caller and its callee. Only definitions that use its name are examined."""
    names = {name for callee in callees for name in module.get_spellings(callee.caller_name)}
    code_by_definition: dict[str, list[EntryCode]] = defaultdict(list)
    definitions_by_name: dict[str, set[str]] = defaultdict(set)
    for code in get_entry_code(module):
        facts, definition = code.facts, code.entry.top_name
        code_by_definition[definition].append(code)
        for used in (facts.variables, facts.attributes, facts.self_reads, facts.strings):
            for name in names & used:
                definitions_by_name[name].add(definition)
    for callee in sorted(callees):
        spellings = module.get_spellings(callee.caller_name)
        definitions = {callee.top_name}.union(*(definitions_by_name[name] for name in spellings))
        candidates = [code for name in sorted(definitions) for code in code_by_definition[name]]
        may_call = partial(
            _may_call_method if callee.is_method else _may_call_global, module, callee
        )
        for code in select_with_layer_callers(candidates, may_call, lambda _: True):
            yield code, callee


def _may_call_global(module: Module, callee: EntryPoint, code: EntryCode) -> bool:
    facts, name = code.facts, callee.name
    if name in facts.attributes:
        return True
    if "cls" in facts.called and (module.path, code.entry.top_name) == callee:
        return True
    # A registry may construct a class of this file from its name.
    is_registered = module.path == callee.path and bool(code.entry.name)
    if name in facts.strings and (is_registered or _uses_reflection(module)):
        return True
    is_named = not facts.variables.isdisjoint(module.get_spellings(name))
    return (is_named or name in facts.self_reads) and _is_in_scope(module, callee)


def _uses_reflection(module: Module) -> bool:
    facts = module.facts
    return bool(
        facts.has_dynamic_lookup
        or facts.reflected - {"self"}
        or facts.called & {"attrgetter", "methodcaller"}
    )


def _is_in_scope(module: Module, callee: EntryPoint) -> bool:
    """Whether the unqualified name of `callee` may refer to it in `module`."""
    if module.path == callee.path or not module.facts.imported.isdisjoint((callee.name, "*")):
        return True
    bindings = module.bindings.get(callee.name, ())
    return any(not isinstance(statement, FunctionNode | ast.ClassDef) for statement, _ in bindings)


def _may_call_method(module: Module, method: EntryPoint, code: EntryCode) -> bool:
    facts, name, owner = code.facts, method.last_name, code.owner
    if name in facts.attributes or name in facts.strings:
        return True
    if method.is_operator and method.top_name in facts.called:
        return True
    if owner is None:
        return name in facts.self_reads
    is_derived = not {"Module"}.issuperset(get_base_names(owner))
    if (module.path, owner.name) == (method.path, method.top_name):
        inherits_forward = code.is_class and is_derived and not _defines_method(owner, "forward")
        is_looked_up = facts.has_dynamic_lookup and "self" in facts.reflected
        return inherits_forward or is_looked_up or name in facts.self_reads
    return name in facts.self_reads and is_derived and not _defines_method(owner, name)


def _defines_method(node: ast.ClassDef, name: str) -> bool:
    return any(isinstance(member, FunctionNode) and member.name == name for member in node.body)


def select_subclasses(module: Module, base: EntryPoint, is_precise: bool) -> Iterator[EntryCode]:
    """The subclasses that can differ from `base` or, if `is_precise`, all with their methods."""
    for code, owner in _iterate_subclass_code(module, base):
        has_member = not all(isinstance(member, ast.Expr | ast.Pass) for member in owner.body)
        if is_precise or (code.is_class and (has_member or len(owner.bases) > 1)):
            yield replace(code, only_calls_layers=code.entry.is_method)


def select_inherited_methods(module: Module, method: EntryCode) -> Iterator[EntryCode]:
    """`method` on each subclass that inherits it, and defines a method that it calls."""
    name = method.entry.last_name
    for code, owner in _iterate_subclass_code(module, method.entry):
        if code.is_class and not _defines_method(owner, name):
            if any(_defines_method(owner, called) for called in method.facts.self_reads):
                yield create_inherited_code(code, name)


def _iterate_subclass_code(
    module: Module, base: EntryPoint
) -> Iterator[tuple[EntryCode, ast.ClassDef]]:
    spellings = module.get_spellings(base.top_name)
    for code in get_entry_code(module):
        if code.owner and not spellings.isdisjoint(get_base_names(code.owner)):
            yield code, code.owner


def select_submodule_accessors(module: Module) -> list[EntryCode]:
    """The code that hooks, slices or replaces layers, and the classes that it is a method of."""
    entries = [code.entry for code in get_entry_code(module) if code.facts.accesses_submodules]
    names = {name for entry in entries for name in (entry.name, entry.top_name)}
    return [code for code in get_entry_code(module) if code.entry.name in names]


def find_escaping_callees(module: Module, callees: Collection[EntryPoint]) -> list[EntryPoint]:
    """The `callees` that `module` uses as values, so that any code may call them."""
    facts = [code.facts for code in get_entry_code(module)]
    values = set[str]().union(*(each.used_as_values | each.strings for each in facts))
    return [
        callee
        for callee in sorted(callees)
        if callee.last_name in module.import_aliases
        or (module.path == callee.path and module.facts.has_dynamic_lookup)
        or callee.last_name in values
    ]


def only_calls_main(module: Module, code: EntryCode) -> bool:
    """Whether `code` is a script that adds nothing to the analysis of the function it calls."""
    match [] if code.entry.name or code.facts.accesses_submodules else code.nodes:
        case [*setup, ast.If(body=[ast.Expr(ast.Call(ast.Name(name), [], []))]) as guard]:
            is_local = any(isinstance(s, FunctionNode) for s, _ in module.bindings.get(name, ()))
            return is_local and is_main_guard(guard) and all(map(_is_setup_statement, setup))
    return False


def _is_setup_statement(node: ast.AST) -> bool:
    """It assigns a global, which is evaluated where it is used, or configures a library."""
    match node:
        case ast.Assign([ast.Name(), *_]) | ast.AnnAssign(ast.Name()):
            return True
        case ast.Assign([root, *_]) | ast.Expr(root):
            while isinstance(root, ast.Attribute | ast.Subscript | ast.Call):
                root = root.func if isinstance(root, ast.Call) else root.value
            return isinstance(root, ast.Name) and root.id in _CONFIGURABLE_LIBRARIES
    return False
