"""The syntactic writes of a file, and what their syntax shows. Each needs a verdict."""

import ast
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from inplace_fix_analysis.ast_utils import FunctionNode, get_called_name, get_last_name
from inplace_fix_analysis.project.file_index import (
    CodeFacts,
    NodesByType,
    exclude_definitions,
    get_code_facts,
    get_script_facts,
    group_nodes,
    is_disabled,
    iterate_writes,
)
from inplace_fix_analysis.project.module import Module
from inplace_fix_analysis.project.no_grad_code import disables_grad
from inplace_fix_analysis.project.value_kinds import ScopeKinds, ValueKind
from inplace_fix_analysis.source import Span

# Named like in-place methods, but they change no value that an op can have saved.
_NON_WRITING_FUNCTIONS = frozenset(
    {"share_memory_", "clip_grad_norm_", "clip_grad_value_", "unscale_", "fill", "copyto"}
)
_PANDAS_METHODS = frozenset(
    {"drop", "dropna", "fillna", "rename", "replace", "reset_index", "set_index", "sort_values"}
    | {"sort_index", "drop_duplicates"}
)
_NON_TENSOR_OPERANDS = (ValueKind.TEXT, ValueKind.CONTAINER)


class WriteSite(NamedTuple):
    span: Span  # for an `inplace` argument, that of its value
    may_be_tensor: bool  # False if syntax shows that its target is not one
    is_grad_disabled: bool  # by an enclosing `with` statement or decorator


class WriteEvidence(NamedTuple):
    """What one pass shows about a `WriteSite` that it executed."""

    key: Span  # under which a finding or an unresolved write refers to it
    reason: str  # why it is not known to be harmless; empty if it is


def iterate_write_sites(module: Module) -> Iterator[WriteSite]:
    body = module.source.tree.body
    get_nodes = cache(partial(group_nodes, *exclude_definitions(body)))
    global_kinds = ScopeKinds(get_nodes)
    if _may_contain_write(get_script_facts(module.source.tree)):
        yield from _iterate_scope_sites(module.path, get_nodes(), global_kinds)
    yield from _iterate_definition_sites(module.path, body, global_kinds, None)


def _iterate_definition_sites(
    path: str, body: Sequence[ast.stmt], global_kinds: ScopeKinds, owner: ScopeKinds | None
) -> Iterator[WriteSite]:
    for node in body:
        if isinstance(node, FunctionNode | ast.ClassDef) and _may_contain_write(
            get_code_facts(node)
        ):
            get_nodes = cache(partial(group_nodes, node))
            kinds = ScopeKinds(
                get_nodes, global_kinds, owner if isinstance(node, FunctionNode) else None
            )
            if isinstance(node, ast.ClassDef):
                others = [s for s in node.body if not isinstance(s, FunctionNode | ast.ClassDef)]
                yield from _iterate_scope_sites(path, group_nodes(*others), kinds)
                yield from _iterate_definition_sites(path, node.body, global_kinds, kinds)
            elif not is_triton_kernel(node):
                yield from _iterate_scope_sites(path, get_nodes(), kinds)


def is_triton_kernel(node: ast.AST) -> bool:
    """Its variables are blocks of registers, which autograd never sees."""
    decorators = map(ast.unparse, getattr(node, "decorator_list", ()))
    is_compiled = any(decorator.startswith(("triton.", "jit")) for decorator in decorators)
    return is_compiled and get_code_facts(node).uses("tl")


def _may_contain_write(facts: CodeFacts) -> bool:
    return facts.has_write or facts.has_inplace_argument


def _iterate_scope_sites(path: str, nodes: NodesByType, kinds: ScopeKinds) -> Iterator[WriteSite]:
    values = {target: node.value for node in nodes[ast.Assign] for target in node.targets}
    augmented = {node.target for node in nodes[ast.AugAssign]}
    writes = dict.fromkeys(nodes[ast.AugAssign], False)  # `iterate_writes` omits `x += "text"`
    for node, target in iterate_writes(nodes):
        if node not in augmented:
            writes[node] = _may_write_to_tensor(node, target, values.get(node), kinds)
    writes |= dict.fromkeys(filter(None, map(get_inplace_argument, nodes[ast.Call])), True)
    for mapping in nodes[ast.Dict]:
        for key, value in zip(mapping.keys, mapping.values, strict=True):
            if getattr(key, "value", None) == "inplace" and getattr(value, "value", None) is True:
                writes[value] = True
    regions = [
        Span.from_node(path, n)
        for n in nodes[ast.With] + nodes[ast.FunctionDef]
        if disables_grad(n)
    ]
    for node, may_be_tensor in writes.items():
        span = Span.from_node(path, node)
        yield WriteSite(span, may_be_tensor, any(region.contains(span) for region in regions))


def get_inplace_argument(call: ast.AST) -> ast.expr | None:
    """The value of the `inplace` keyword of `call`, unless it is a false constant."""
    if not isinstance(call, ast.Call):
        return None
    values = (k.value for k in call.keywords if k.arg == "inplace" and not is_disabled(k.value))
    value = next(values, None)
    return None if value is None or get_called_name(call) in _PANDAS_METHODS else value


def _may_write_to_tensor(
    write: ast.AST, target: ast.expr, value: ast.expr | None, kinds: ScopeKinds
) -> bool:
    match write:
        case ast.AugAssign(value=operand):
            if kinds.infer_kind(operand) in _NON_TENSOR_OPERANDS:
                return False
        case ast.Subscript(slice=index):
            if kinds.is_used_as_container(target) or kinds.infer_kind(index) is ValueKind.TEXT:
                return False
            if value and kinds.infer_kind(value) in _NON_TENSOR_OPERANDS:
                return False
        case ast.Call() if kinds.infer_kind(write) is ValueKind.ARRAY:  # such as `np.bool_(x)`
            return False
        case ast.Call(function) if target is function:
            return get_last_name(function) not in _NON_WRITING_FUNCTIONS
    return kinds.infer_kind(target) is ValueKind.UNKNOWN
