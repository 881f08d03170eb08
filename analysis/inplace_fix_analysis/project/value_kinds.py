"""Flow-insensitive type inference, which shows from syntax alone that a value is not a tensor."""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from functools import cached_property

from inplace_fix_analysis.ast_utils import get_called_name, get_last_name
from inplace_fix_analysis.project.file_index import NodesByType


class ValueKind(Enum):
    TEXT = auto()
    PLAIN = auto()  # a number, or a container without tensors
    ARRAY = auto()  # a NumPy array
    CONTAINER = auto()  # not a tensor, but its items may be
    UNKNOWN = auto()


_TEXT_CALLS = frozenset(
    {"str", "repr", "format", "join", "strip", "lstrip", "rstrip", "lower", "upper", "decode"}
)
_PLAIN_CALLS = frozenset(
    {"int", "float", "bool", "len", "range", "ord", "item", "tolist", "size", "dim", "numel"}
    | {"nelement", "element_size", "count", "index", "Counter", "bytearray", "splitlines"}
)
_CONTAINER_CALLS = frozenset(
    {"dict", "list", "set", "tuple", "sorted", "defaultdict", "OrderedDict", "deque", "vars"}
    | {"globals", "locals", "state_dict", "ModuleDict", "ModuleList", "ParameterDict"}
    | {"ParameterList", "Sequential", "DataFrame"}
)
# The result of these has the kind of their arguments.
_KIND_PRESERVING_CALLS = frozenset(
    {"min", "max", "sum", "abs", "round", "list", "tuple", "sorted", "reversed", "deepcopy"}
)
_PLAIN_PACKAGES = frozenset({"math", "time", "os", "sys"})
_ARRAY_PACKAGES = frozenset({"np", "numpy", "cv2"})
_CONTAINER_ONLY_METHODS = frozenset(
    {"append", "extend", "insert", "keys", "items", "get", "setdefault", "update", "pop"}
)
_ADDING_METHODS = frozenset({"append", "extend", "insert", "setdefault", "update", "add"})
_ANNOTATION_KINDS = {
    ValueKind.TEXT: re.compile(r"str"),
    ValueKind.PLAIN: re.compile(
        r"((?i:list|tuple|dict|set|sequence)\[|Union\[|int\b|float\b|bool\b|str\b|None\b|\W)+"
    ),
    ValueKind.ARRAY: re.compile(r"(\w+\.)*(?i:ndarray)(\[[^|]*\])?"),
    ValueKind.CONTAINER: re.compile(
        r"(?i:(default|ordered)?dict|list|tuple|set|(mutable)?(mapping|sequence))(\[[^|]*\])?"
    ),
}
_OPTIONAL = re.compile(r"Optional\[(.*)\]|(.*) \| None")

type _Source = ast.expr | ValueKind


class ScopeKinds:
    """The variables and attributes that one function, class or module assigns."""

    def __init__(
        self,
        get_nodes: Callable[[], NodesByType],
        module: ScopeKinds | None = None,
        owner: ScopeKinds | None = None,
    ) -> None:
        """`module` resolves the globals, and `owner`, the class of a method, its attributes."""
        self._get_nodes, self._module, self._owner = get_nodes, module, owner
        self._operands: dict[str, list[ast.expr]] = defaultdict(list)  # of augmented assignments
        self._items: dict[str, list[ast.expr]] = defaultdict(list)  # stored in each container
        self._kinds: dict[str, ValueKind] = {}

    def infer_kind(self, node: ast.expr) -> ValueKind:
        try:
            return self._infer(node, {})
        except RecursionError:
            return ValueKind.UNKNOWN

    def is_used_as_container(self, node: ast.expr) -> bool:
        """Whether `node` always has one value, of which the scope uses a list or dict operation."""
        key = _get_variable_key(node)
        return key in self._container_keys and len(self._sources.get(key, ())) <= 1

    @cached_property
    def _container_keys(self) -> set[str]:
        nodes = self._get_nodes()
        used = [n.value for n in nodes[ast.Attribute] if n.attr in _CONTAINER_ONLY_METHODS]
        used += [n.value for n in nodes[ast.keyword] if n.arg is None]
        used += [n.value for n in nodes[ast.Subscript] if _is_string_literal(n.slice)]
        tested = [c.args[0] for c in nodes[ast.Call] if c.args and _is_type_test(c)]
        return set(map(_get_variable_key, used)) - {"", *map(_get_variable_key, tested)}

    @cached_property
    def _sources(self) -> dict[str, list[_Source]]:
        """What is assigned to each variable. Also fills `_operands` and `_items`."""
        nodes = self._get_nodes()
        sources: dict[str, list[_Source]] = defaultdict(list)
        assigned = dict(_iterate_assignments(nodes))
        for node in nodes[ast.AugAssign]:
            if isinstance(node.target, ast.Subscript):
                assigned[node.target] = node.value
            else:
                self._operands[_get_variable_key(node.target)].append(node.value)
        augmented = {node.target for node in nodes[ast.AugAssign]}
        for node in nodes[ast.Name] + nodes[ast.Attribute]:
            if type(node.ctx) is ast.Store and node not in augmented:
                sources[_get_variable_key(node)].append(assigned.get(node, ValueKind.UNKNOWN))
        for node in nodes[ast.Subscript]:
            if type(node.ctx) is ast.Store:
                item = assigned.get(node)
                self._items[_get_variable_key(node.value)].append(
                    item if isinstance(item, ast.expr) else ast.Name("")
                )
        for call in nodes[ast.Call]:
            if isinstance(call.func, ast.Attribute) and call.func.attr in _ADDING_METHODS:
                self._items[_get_variable_key(call.func.value)] += call.args
        for signature in nodes[ast.arguments]:
            for parameter in signature.posonlyargs + signature.args + signature.kwonlyargs:
                sources[parameter.arg].append(_parse_annotation(parameter.annotation))
            for parameter in filter(None, (signature.vararg, signature.kwarg)):
                sources[parameter.arg].append(ValueKind.CONTAINER)
        return sources

    def _infer(self, node: _Source, visited: dict[object, ValueKind]) -> ValueKind:
        def infer(child: _Source) -> ValueKind:
            return self._infer(child, visited)

        match node:
            case ValueKind():
                return node
            case ast.JoinedStr() | ast.Constant(str()):
                return ValueKind.TEXT
            case ast.Constant() | ast.Attribute(attr="shape" | "ndim"):
                return ValueKind.PLAIN
            case ast.Attribute(attr="__dict__" | "environ" | "_modules" | "loc" | "iloc"):
                return ValueKind.CONTAINER
            case ast.Name() | ast.Attribute(ast.Name("self")):
                key = _get_variable_key(node)
                if visited:  # the result may rest on what is assumed for those variables
                    return self._infer_variable(key, visited)
                if key not in self._kinds:
                    self._kinds[key] = self._infer_variable(key, {})
                return self._kinds[key]
            case ast.List(items) | ast.Tuple(items) | ast.Set(items) | ast.Dict(_, items):
                is_plain = items and all(infer(item) is ValueKind.PLAIN for item in items)
                return ValueKind.PLAIN if is_plain else ValueKind.CONTAINER
            case ast.ListComp() | ast.DictComp() | ast.SetComp():
                return ValueKind.CONTAINER
            case ast.UnaryOp(_, operand):
                return infer(operand)
            case ast.IfExp(_, first, second):
                return _join_kinds([infer(first), infer(second)])
            case ast.BoolOp(_, values):
                return _join_kinds(map(infer, values))
            case ast.BinOp(left, _, right):
                kinds = {infer(left), infer(right)}
                # A tensor rejects a string or a list as an operand.
                rejected = kinds & {ValueKind.TEXT, ValueKind.CONTAINER}
                return _join_kinds(rejected or kinds)
            case ast.Subscript(container):
                kind = infer(container)
                return ValueKind.UNKNOWN if kind is ValueKind.CONTAINER else kind
            case ast.Call():
                return _infer_call(node, infer)
        return ValueKind.UNKNOWN

    def _infer_variable(self, key: str, visited: dict[object, ValueKind]) -> ValueKind:
        is_attribute = key.startswith("self.")
        if is_attribute and self._owner:
            return self._owner._infer_variable(key, visited)
        if not is_attribute and self._module and key not in self._sources:
            return self._module._infer_variable(key, visited)
        if not key or key not in self._sources:
            return ValueKind.UNKNOWN
        if (self, key) not in visited:
            visited[self, key] = ValueKind.PLAIN  # assumed in its own definition, as `n = n + 1`

            def are_plain(sources: Iterable[_Source]) -> bool:
                plain = ValueKind.TEXT, ValueKind.PLAIN, ValueKind.ARRAY
                return all(self._infer(source, visited) in plain for source in sources)

            kind = _join_kinds(self._infer(source, visited) for source in self._sources[key])
            if kind is ValueKind.PLAIN and not are_plain(self._operands[key]):
                kind = ValueKind.UNKNOWN
            if kind is ValueKind.PLAIN and not are_plain(self._items[key]):
                kind = ValueKind.CONTAINER
            visited[self, key] = kind
        return visited[self, key]


def _infer_call(call: ast.Call, infer: Callable[[_Source], ValueKind]) -> ValueKind:
    name, root = get_called_name(call), call.func
    while isinstance(root, ast.Attribute):
        root = root.value
    package = get_last_name(root)
    if package in _ARRAY_PACKAGES and name != "asarray":
        return ValueKind.ARRAY
    if name in _TEXT_CALLS:
        return ValueKind.TEXT
    is_counter = name == "defaultdict" and any(
        get_last_name(factory) in ("int", "float") for factory in call.args
    )
    is_builtin = isinstance(call.func, ast.Name)
    if is_counter or package in _PLAIN_PACKAGES:
        return ValueKind.PLAIN
    # `x.float()` is a tensor, and `float(x)` is not.
    if name in _PLAIN_CALLS and (is_builtin or name not in ("int", "float", "bool", "range")):
        return ValueKind.PLAIN
    if is_builtin and name in _KIND_PRESERVING_CALLS and call.args:
        kind = _join_kinds(map(infer, call.args))
        if kind in (ValueKind.PLAIN, ValueKind.ARRAY) or name == "deepcopy":
            return kind
    is_layer = package == "nn" and name[:1].isupper() and name not in ("Parameter", "Buffer")
    if is_layer or name in _CONTAINER_CALLS:
        return ValueKind.CONTAINER
    if isinstance(call.func, ast.Attribute):
        receiver = infer(call.func.value)
        if name == "astype" or receiver is ValueKind.ARRAY:
            return ValueKind.ARRAY
        if name == "copy":  # a tensor has no such method
            return ValueKind.CONTAINER if receiver is ValueKind.UNKNOWN else receiver
    return ValueKind.UNKNOWN


def _join_kinds(kinds: Iterable[ValueKind]) -> ValueKind:
    return max(kinds, key=lambda kind: kind.value)


def _iterate_assignments(nodes: NodesByType) -> Iterator[tuple[ast.expr, _Source]]:
    """Pairs of a target and its value. Unpacking and iteration are written as a subscript."""
    pending: list[tuple[ast.expr, ast.expr]] = [
        (target, node.value) for node in nodes[ast.Assign] for target in node.targets
    ]
    for loop in nodes[ast.For] + nodes[ast.comprehension]:
        match loop.target, loop.iter:
            case ast.Tuple([index, item]), ast.Call(ast.Name("enumerate"), [iterable, *_]):
                yield index, ValueKind.PLAIN
                pending.append((item, _create_item(iterable)))
            case ast.Tuple([key, _]), ast.Call(ast.Attribute(attr=name)) if name[:6] == "named_":
                yield key, ValueKind.TEXT
            case _:
                pending.append((loop.target, _create_item(loop.iter)))
    for node in nodes[ast.AnnAssign]:
        kind = _parse_annotation(node.annotation)
        yield node.target, node.value if node.value and kind is ValueKind.UNKNOWN else kind
    for target, value in pending:
        match target, value:
            case ast.Tuple(targets), ast.Tuple(values) if len(targets) == len(values):
                pending += zip(targets, values, strict=True)
            case ast.Tuple(targets), _:
                pending += ((element, _create_item(value)) for element in targets)
            case _:
                yield target, value


def _create_item(container: ast.expr) -> ast.expr:
    return ast.Subscript(container, ast.Constant(0))


def _parse_annotation(annotation: ast.expr | None) -> ValueKind:
    text = ast.unparse(annotation).strip("'").replace("typing.", "") if annotation else ""
    if optional := _OPTIONAL.fullmatch(text):
        text = optional[1] or optional[2]
    matches = (kind for kind, pattern in _ANNOTATION_KINDS.items() if pattern.fullmatch(text))
    return next(matches, ValueKind.UNKNOWN)


def _get_variable_key(node: ast.expr) -> str:
    """`x` or `self.x`; "" for any other expression."""
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(ast.Name("self"), name):
            return f"self.{name}"
    return ""


def _is_string_literal(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _is_type_test(call: ast.Call) -> bool:
    return get_called_name(call) in ("isinstance", "is_tensor", "type", "hasattr")
