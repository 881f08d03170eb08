"""Syntactic facts about code, which select what is interpreted.

They come from the syntax tree, so formatting, comments and docstrings have no effect. They
over-approximate: a false positive costs only time.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from inplace_fix_analysis.ast_utils import (
    DICT_MUTATORS,
    ERROR_HANDLER_NAME,
    FunctionNode,
    discards_torch_errors,
    get_called_name,
    get_last_name,
    is_in_place_name,
)

type NodesByType = defaultdict[type, list[Any]]

FORWARD_HOOK_METHODS = ("register_forward_hook", "register_forward_pre_hook")
HOOK_NAME_PREFIXES = ("register_", "register_forward", "register_forward_")  # of a computed name
_COMPUTED_HOOK_NAME = re.compile(f"({'|'.join(HOOK_NAME_PREFIXES)})($|[{{%])")
HOOK_METHODS = (*FORWARD_HOOK_METHODS, "named_children", "children")
_SUBMODULE_ACCESSORS = frozenset(
    {*HOOK_METHODS, "named_modules", "get_submodule", "_modules", "return_nodes", "return_layers"}
    | {"create_feature_extractor", "IntermediateLayerGetter"}
)
_TRAINING_FUNCTIONS = frozenset(
    {"backward", "manual_backward", "grad", "vmap", "vjp", "jvp", "jacrev", "jacfwd"}
    | {"hessian", "jacobian"}
)
_IN_PLACE_OPERATORS = ("iadd", "isub", "imul", "itruediv", "ipow", "iand", "ior", "setitem")
WRITING_SPECIAL_METHODS = frozenset(f"__{name}__" for name in _IN_PLACE_OPERATORS)
_WRITING_FUNCTIONS = WRITING_SPECIAL_METHODS | {"fill", "copyto", *_IN_PLACE_OPERATORS}
# The functions of `torch.nn.init` that are commonly imported by name. They disable grad mode.
_INITIALIZER = re.compile(r"(trunc|xavier|kaiming)_(normal|uniform)_")
_CODE_NAMESPACES = frozenset(
    {
        "globals",
        "__globals__",
        "__defaults__",
        "__kwdefaults__",
        "__code__",
        "__bases__",
        "__class__",
    }
)
_INPLACE_NAME = re.compile("in_?place", re.IGNORECASE)
_FUNCTION_NAMESPACES = frozenset({"torch", "Tensor", "F", "functional", "operator"})
# A positional `True` in a call of one of these is not an `inplace` argument.
_FUNCTIONS_WITHOUT_INPLACE = frozenset(
    {"getattr", "setattr", "get", "pop", "setdefault", "append", "train", "requires_grad_"}
    | {"set_grad_enabled", "mean", "sum", "max", "min", "topk", "tensor", "full", "fill_"}
)
_NON_TENSOR_LITERALS = (ast.JoinedStr, ast.List, ast.ListComp, ast.Tuple)
_SKIPPED_FIELDS = frozenset(
    {"ctx", "op", "ops", "id", "attr", "arg", "annotation", "returns", "type_comment"}
)
_CHILD_FIELDS = {
    node_type: tuple(field for field in node_type._fields if field not in _SKIPPED_FIELDS)
    for node_type in vars(ast).values()
    if isinstance(node_type, type) and issubclass(node_type, ast.AST)
} | {ast.Constant: ()}


class CodeFacts(NamedTuple):
    """The identifiers that a piece of code uses outside annotations, and what it may do."""

    variables: frozenset[str] = frozenset()
    attributes: frozenset[str] = frozenset()  # of objects other than `self`
    self_reads: frozenset[str] = frozenset()
    self_assignments: frozenset[str] = frozenset()
    strings: frozenset[str] = frozenset()  # the literals that are identifiers
    called: frozenset[str] = frozenset()
    used_as_values: frozenset[str] = frozenset()  # not called, or called inside a lambda
    imported: frozenset[str] = frozenset()  # each component of each name, and "*"
    import_aliases: frozenset[tuple[str, str]] = frozenset()  # (name, alias)
    declared_globals: frozenset[str] = frozenset()
    reflected: frozenset[str] = frozenset()  # the `x` of `getattr(x, ...)` or `vars(x)`
    operator_kernels: frozenset[str] = frozenset()  # functions registered as custom operators
    inplace_literals: frozenset[ast.expr] = frozenset()  # the `True` of `inplace=True`
    has_write: bool = False
    has_write_to_self: bool = False
    has_inplace_argument: bool = False
    has_training_call: bool = False
    has_yield: bool = False
    discards_errors: bool = False  # it calls something, and continues after a `RuntimeError`
    redefines_code: bool = False  # it replaces globals, defaults or classes by reflection
    has_dynamic_lookup: bool = False  # of its own module's or class's members, by a computed name
    computes_hook_name: bool = False  # as in `getattr(layer, f"register_{kind}_hook")`
    observes_layers: bool = False  # registers a forward hook, or replaces a `forward`
    accesses_submodules: bool = False  # hooks, iterates, slices or replaces a module's layers
    configures_autograd: bool = False  # creates parameters, or sets hooks or grad mode
    passes_self: bool = False
    uses_sys_path: bool = False

    @property
    def may_cause_fault(self) -> bool:
        return self.has_write or self.has_inplace_argument or self.has_training_call

    @property
    def loaded_names(self) -> frozenset[str]:
        return self.called | self.used_as_values

    def uses(self, identifier: str) -> bool:
        return (
            identifier in self.variables
            or identifier in self.attributes
            or identifier in self.self_reads
            or identifier in self.imported
        )


_NO_FACTS = CodeFacts()
_NO_NAMES: frozenset[object] = frozenset()
_facts_by_node: WeakKeyDictionary[ast.AST, CodeFacts] = WeakKeyDictionary()
_script_facts_by_tree: WeakKeyDictionary[ast.Module, CodeFacts] = WeakKeyDictionary()


def get_code_facts(node: ast.AST) -> CodeFacts:
    """Cached by node, so an edited file reuses the facts of the statements that it shares."""
    facts = _facts_by_node.get(node)
    if facts is None:
        if isinstance(node, ast.Module):
            facts = _combine_facts([*_list_definition_facts(node.body), get_script_facts(node)])
        elif isinstance(node, ast.ClassDef):
            facts = merge_facts([*ast.iter_child_nodes(node)])
        else:
            facts = _compute_facts(group_nodes(node))
        _facts_by_node[node] = facts
    return facts


def get_script_facts(tree: ast.Module) -> CodeFacts:
    """The facts of the top-level statements that are not definitions."""
    if tree not in _script_facts_by_tree:
        _script_facts_by_tree[tree] = merge_facts(exclude_definitions(tree.body))
    return _script_facts_by_tree[tree]


def merge_facts(nodes: Collection[ast.AST]) -> CodeFacts:
    """Only definitions are cached. The other nodes share one scan, which has a fixed cost."""
    parts = _list_definition_facts(nodes)
    if others := exclude_definitions(nodes):
        parts.append(_compute_facts(group_nodes(*others)))
    return _combine_facts(parts)


def exclude_definitions[Node: ast.AST](nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if not isinstance(node, FunctionNode | ast.ClassDef)]


def _list_definition_facts(nodes: Iterable[ast.AST]) -> list[CodeFacts]:
    return [get_code_facts(node) for node in nodes if isinstance(node, FunctionNode | ast.ClassDef)]


def _combine_facts(parts: list[CodeFacts]) -> CodeFacts:
    if len(parts) < 2:
        return parts[0] if parts else _NO_FACTS
    return CodeFacts._make(
        True in values if type(values[0]) is bool else _NO_NAMES.union(*values)
        for values in zip(*parts, strict=True)
    )


def group_nodes(*roots: ast.AST) -> NodesByType:
    """Several times faster than `ast.walk`, which matters since it visits every file."""
    nodes: NodesByType = defaultdict(list)
    pending: list[Any] = [*roots]
    for node in pending:
        node_type = type(node)
        nodes[node_type].append(node)
        for field in _CHILD_FIELDS.get(node_type, ()):
            child = getattr(node, field)
            if type(child) is list:
                pending += child
            elif child is not None:
                pending.append(child)
    return nodes


def _compute_facts(nodes: NodesByType) -> CodeFacts:
    calls, attributes = nodes[ast.Call], nodes[ast.Attribute]
    callees = {call.func for call in calls}
    self_attributes = {node for node in attributes if _is_self(node.value)}
    docstrings = {statement.value for statement in nodes[ast.Expr]}
    strings = frozenset(
        node.value
        for node in nodes[ast.Constant]
        if type(node.value) is str and node.value.isidentifier() and node not in docstrings
    )
    called = frozenset(map(get_last_name, callees))
    used_as_values = frozenset().union(
        [node.id for node in nodes[ast.Name] if node not in callees],
        [node.attr for node in attributes if node not in callees],
        *(_iterate_called_names(function.body) for function in nodes[ast.Lambda]),
    )
    keywords = {keyword.arg for keyword in nodes[ast.keyword] if not is_disabled(keyword.value)}
    identifiers = called.union(used_as_values, strings, filter(None, keywords))
    imports = [alias.name for alias in nodes[ast.alias]]
    imports += [statement.module for statement in nodes[ast.ImportFrom] if statement.module]
    targets = [target for _, target in iterate_writes(nodes)]
    computes_hook_name = "getattr" in called and any(map(_starts_hook_name, nodes[ast.Constant]))
    observes_layers = (
        computes_hook_name
        or not identifiers.isdisjoint(FORWARD_HOOK_METHODS)
        or any(map(_replaces_forward, attributes))
    )
    return CodeFacts(
        variables=frozenset([node.id for node in nodes[ast.Name]]),
        attributes=frozenset([node.attr for node in attributes if node not in self_attributes]),
        self_reads=frozenset([n.attr for n in self_attributes if type(n.ctx) is ast.Load]),
        self_assignments=frozenset([n.attr for n in self_attributes if type(n.ctx) is ast.Store]),
        strings=strings,
        called=called,
        used_as_values=used_as_values,
        imported=frozenset([part for name in imports for part in name.split(".")]),
        import_aliases=frozenset(
            [(a.name.rpartition(".")[2], a.asname) for a in nodes[ast.alias] if a.asname]
        ),
        declared_globals=frozenset([name for node in nodes[ast.Global] for name in node.names]),
        reflected=frozenset(_iterate_reflected_names(nodes)),
        operator_kernels=frozenset(_iterate_operator_kernels(nodes)),
        inplace_literals=frozenset(
            value
            for name, value in _iterate_named_values(nodes)
            if type(value) is ast.Constant and value.value and _INPLACE_NAME.search(name)
        ),
        has_write=bool(targets),
        has_write_to_self=any(map(_is_rooted_at_self, targets)),
        has_inplace_argument="max_norm" in keywords
        or any(name.endswith(("inplace", "in_place")) for name in identifiers)
        or _passes_in_place_behavior(nodes, callees),
        has_training_call=not called.isdisjoint(_TRAINING_FUNCTIONS)
        or ("step" in called and any(map(_is_optimizer_step, calls))),
        has_yield=bool(nodes[ast.Yield] or nodes[ast.YieldFrom]),
        discards_errors=bool(calls) and _discards_errors(nodes, called),
        redefines_code=_redefines_code(nodes),
        has_dynamic_lookup="globals" in called
        or ("getattr" in called and any(map(_gets_computed_member, calls)))
        or _uses_sys_attribute(attributes, "modules"),
        computes_hook_name=computes_hook_name,
        observes_layers=observes_layers,
        accesses_submodules=observes_layers
        or not _SUBMODULE_ACCESSORS.isdisjoint(identifiers - {"children"})
        or any(node.attr == "children" for node in attributes)  # as a name, mostly of other trees
        or any(map(_replaces_submodule, nodes[ast.Assign]))
        or any(map(_is_submodule_slice, [*callees, *(loop.iter for loop in nodes[ast.For])])),
        configures_autograd=any(
            name.endswith(("Parameter", "_grad", "_grad_", "_hook")) for name in identifiers
        ),
        passes_self=any(call.args and _is_self(call.args[0]) for call in calls),
        uses_sys_path=_uses_sys_attribute(attributes, "path"),
    )


def _discards_errors(nodes: NodesByType, called: frozenset[str]) -> bool:
    statements = nodes[ast.Try] + nodes[ast.TryStar] + nodes[ast.With]
    return any(map(discards_torch_errors, statements)) or any(
        map(ERROR_HANDLER_NAME.search, called)
    )


def _redefines_code(nodes: NodesByType) -> bool:
    """`globals().update(...)`, `f.__defaults__ = ...` or `type(name, bases, members)`."""
    changed = [node.value for node in nodes[ast.Subscript] if type(node.ctx) is not ast.Load]
    changed += [node.value for node in nodes[ast.Attribute] if node.attr in DICT_MUTATORS]
    for node in nodes[ast.Assign]:  # `g.__defaults__ = f.__defaults__` only copies a function
        if get_last_name(node.targets[0]) != get_last_name(node.value):
            attributes = (target for target in node.targets if type(target) is ast.Attribute)
            # A named tuple gets its defaults through `__new__`, which is never inlined.
            changed += [target for target in attributes if _get_owner_name(target) != "__new__"]
    names = (get_last_name(n.func if type(n) is ast.Call else n) for n in changed)
    if any(map(_executes_or_patches, nodes[ast.Call])):
        return True
    return not _CODE_NAMESPACES.isdisjoint(names) or any(
        len(call.args) == 3 and get_last_name(call.func) == "type" for call in nodes[ast.Call]
    )


def _executes_or_patches(call: ast.Call) -> bool:
    match call:
        case ast.Call(ast.Name("exec")):
            return True
        case ast.Call(function, [ast.Constant(str()), *_]) if get_last_name(function) == "patch":
            return True
    return _get_owner_name(call.func) == "patch"  # `mock.patch.object`


def _iterate_called_names(node: ast.AST) -> Iterator[str]:
    return map(get_called_name, group_nodes(node)[ast.Call])


def iterate_writes(nodes: NodesByType) -> Iterator[tuple[ast.expr | ast.stmt, ast.expr]]:
    """Each possible write, with an expression that starts with the object written."""
    for node in nodes[ast.AugAssign]:
        if not (_is_string(node.value) or isinstance(node.value, _NON_TENSOR_LITERALS)):
            yield node, node.target
    for node in nodes[ast.Subscript]:
        if type(node.ctx) is ast.Store and not _is_mapping_key(node.slice):
            yield node, node.value
    for node in nodes[ast.Attribute]:
        if node.attr == "data" and type(node.ctx) is ast.Store:
            yield node, node.value
    for call in nodes[ast.Call]:
        if _is_writing_function(call.func):
            yield call, call.func
        for keyword in call.keywords:
            if keyword.arg == "out":
                yield call, keyword.value


def _is_writing_function(function: ast.expr) -> bool:
    name = get_last_name(function)
    if not is_in_place_name(name):
        return name in _WRITING_FUNCTIONS
    is_initializer = _get_owner_name(function) == "init" or _INITIALIZER.fullmatch(name)
    return not is_initializer and name not in ("_", "requires_grad_")


def _passes_in_place_behavior(nodes: NodesByType, callees: set[ast.expr]) -> bool:
    """`nn.ReLU(True)`, or an in-place function such as `torch.relu_` that is used as a value."""
    for call in nodes[ast.Call]:
        match call.args:
            case [*_, ast.Constant(True)] if (
                get_called_name(call) not in _FUNCTIONS_WITHOUT_INPLACE
            ):
                return True
    if any(node.id in _IN_PLACE_OPERATORS and node not in callees for node in nodes[ast.Name]):
        return True
    return any(
        _get_owner_name(node) in _FUNCTION_NAMESPACES and node not in callees
        for node in nodes[ast.Attribute]
        if is_in_place_name(node.attr) or node.attr in _IN_PLACE_OPERATORS
    )


def _iterate_named_values(nodes: NodesByType) -> Iterator[tuple[str, ast.expr | None]]:
    """Keyword arguments, defaults, assignments, dictionary items and `get("name", value)`."""
    yield from ((keyword.arg or "", keyword.value) for keyword in nodes[ast.keyword])
    for signature in nodes[ast.arguments]:
        positional = reversed(signature.posonlyargs + signature.args)
        pairs = [*zip(positional, reversed(signature.defaults), strict=False)]
        pairs += zip(signature.kwonlyargs, signature.kw_defaults, strict=True)
        yield from ((parameter.arg, default) for parameter, default in pairs)
    bindings = [(node.targets[-1], node.value) for node in nodes[ast.Assign]]
    bindings += [(node.target, node.value) for node in nodes[ast.AnnAssign]]
    bindings += [item for d in nodes[ast.Dict] for item in zip(d.keys, d.values, strict=True)]
    bindings += [tuple(call.args[-2:]) for call in nodes[ast.Call] if len(call.args) > 1]
    for key, value in bindings:
        if type(value) is ast.Constant:
            key = key.slice if type(key) is ast.Subscript else key
            yield str(key.value) if type(key) is ast.Constant else get_last_name(key), value


def _iterate_reflected_names(nodes: NodesByType) -> Iterator[str]:
    for call in nodes[ast.Call]:
        if call.args and get_last_name(call.func) in ("getattr", "vars", "getmembers"):
            yield get_last_name(call.args[0])
    yield from (_get_owner_name(node) for node in nodes[ast.Attribute] if node.attr == "__dict__")


def _iterate_operator_kernels(nodes: NodesByType) -> Iterator[str]:
    registrations = [
        call
        for call in nodes[ast.Call]
        if get_last_name(call.func) in ("custom_op", "triton_op", "impl")
    ]
    for call in registrations:
        yield from map(get_last_name, call.args)
        yield from (f.name for f in nodes[ast.FunctionDef] if call in f.decorator_list)
        yield from (get_last_name(c.args[0]) for c in nodes[ast.Call] if c.func is call and c.args)


def _is_optimizer_step(call: ast.Call) -> bool:
    return get_called_name(call) == "step" and not (call.args or call.keywords)


def _gets_computed_member(call: ast.Call) -> bool:
    match call:
        case ast.Call(ast.Name("getattr"), [ast.Name("self" | "cls"), name, *_]):
            return not isinstance(name, ast.Constant)
    return False


def _uses_sys_attribute(attributes: list[ast.Attribute], name: str) -> bool:
    return any(node.attr == name and _get_owner_name(node) == "sys" for node in attributes)


def _starts_hook_name(node: ast.Constant) -> bool:
    return type(node.value) is str and bool(_COMPUTED_HOOK_NAME.match(node.value))


def _replaces_forward(node: ast.Attribute) -> bool:
    """A module that selects its own `forward` does not count."""
    return node.attr == "forward" and type(node.ctx) is ast.Store and not _is_self(node.value)


def _replaces_submodule(assignment: ast.Assign) -> bool:
    """`model.block.act = nn.ReLU()` or `model.block.layers[0] = Gate()`."""
    target, value = assignment.targets[-1], assignment.value
    if not _is_nested_attribute(target.value if isinstance(target, ast.Subscript) else target):
        return False
    name = get_last_name(value.func if isinstance(value, ast.Call) else value)
    return name != name.lower()  # probably a class


def _is_submodule_slice(node: ast.expr) -> bool:
    return (
        type(node) is ast.Subscript
        and type(node.slice) is ast.Slice
        and _is_nested_attribute(node.value)
    )


def _is_nested_attribute(node: ast.expr) -> bool:
    return type(node) is ast.Attribute and type(node.value) is ast.Attribute


def _is_rooted_at_self(node: ast.expr) -> bool:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return _is_self(node)


def _get_owner_name(node: ast.expr) -> str:
    return get_last_name(node.value) if isinstance(node, ast.Attribute) else ""


def _is_self(node: ast.expr) -> bool:
    return type(node) is ast.Name and node.id == "self"


def _is_mapping_key(index: ast.expr) -> bool:
    return any(map(_is_string, index.elts if type(index) is ast.Tuple else [index]))


def _is_string(node: ast.expr) -> bool:
    return type(node) is ast.JoinedStr or (type(node) is ast.Constant and type(node.value) is str)


def is_disabled(node: ast.expr) -> bool:
    return type(node) is ast.Constant and not node.value
