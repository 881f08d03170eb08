"""Transform one node with libcst, and splice the result into the original text.

libcst never parses a whole file: that is slow, and its round trip is not exact.
"""

import ast
from collections.abc import Callable, Container, Iterable
from typing import Any

lazy import libcst as cst

from inplace_fix_analysis.source import Source, Span
from inplace_fix_codemods.edits import Edit


def add_parentheses(node: cst.BaseExpression) -> cst.BaseExpression:
    return node if node.lpar else node.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])


def build_method_call(
    receiver: cst.BaseExpression, name: str, *arguments: cst.BaseExpression
) -> cst.Call:
    atoms = (cst.Name, cst.Attribute, cst.Subscript, cst.Call, cst.List, cst.ListComp, cst.Dict)
    receiver = receiver if isinstance(receiver, atoms) else add_parentheses(receiver)
    return cst.Call(cst.Attribute(receiver, cst.Name(name)), list(map(cst.Arg, arguments)))


def build_cast(value: cst.BaseExpression, reference: cst.BaseExpression) -> cst.Call:
    """`value.to(reference.dtype)`."""
    return build_method_call(value, "to", cst.Attribute(reference, cst.Name("dtype")))


def build_assignment(target: Any, value: cst.BaseExpression) -> cst.Assign:
    return cst.Assign([cst.AssignTarget(target)], value)


def remove_keyword_arguments(call: cst.Call, names: Container[str | None]) -> cst.Call:
    arguments = [a for a in call.args if not (a.keyword and a.keyword.value in names)]
    if arguments and (last := call.args[-1]) is not arguments[-1]:
        arguments[-1] = arguments[-1].with_changes(
            comma=last.comma, whitespace_after_arg=last.whitespace_after_arg
        )
    return call.with_changes(args=arguments)


def transform_node(
    source: Source,
    node: ast.expr | ast.stmt,
    transform: Callable[[Any], cst.CSTNode],
    preserved: Iterable[ast.expr] = (),
) -> tuple[Edit, ...]:
    """Minimal edits that replace `node`, an expression or a simple statement.

    `transform` receives the libcst equivalent of `node`. The edits do not cover the text of the
    `preserved` children, so that other fixes can change those.
    """
    start, end = source.get_range(Span.from_node(source.path, node))
    new_text = _transform_text(source.text[start:end], transform, isinstance(node, ast.expr))
    edits, old_offset, new_offset = [], start, 0
    for child in preserved:
        child_start, child_end = source.get_range(Span.from_node(source.path, child))
        index = new_text.find(source.text[child_start:child_end], new_offset)
        if index >= 0 and child_start >= old_offset:
            prefix = new_text[new_offset:index]
            edits.append(_create_minimal_edit(source, old_offset, child_start, prefix, start - end))
            old_offset, new_offset = child_end, index + child_end - child_start
    edits.append(_create_minimal_edit(source, old_offset, end, new_text[new_offset:], end - start))
    return tuple(edit for edit in edits if edit.text or edit.start < edit.end)


def replace_expression(source: Source, node: ast.expr, code: str) -> tuple[Edit, ...]:
    return transform_node(source, node, lambda _: cst.parse_expression(code))


def append_keyword_arguments(
    source: Source, call: ast.Call, removed_names: Container[str | None] = (), /, **keywords: str
) -> tuple[Edit, ...]:
    """The edits of two such calls for one `call` may overlap."""
    code = ", ".join(f"{name}={value}" for name, value in keywords.items())
    template = cst.ensure_type(cst.parse_expression(f"f({code})"), cst.Call)

    def append_argument(node: cst.Call) -> cst.Call:
        node = remove_keyword_arguments(node, removed_names)
        return node.with_changes(args=[*node.args, *template.args])

    return transform_node(source, call, append_argument, [call.func])


def _transform_text(text: str, transform: Callable[[Any], cst.CSTNode], is_expression: bool) -> str:
    # The parentheses allow an expression to span lines.
    module = cst.parse_module(f"({text})" if is_expression else text)
    node: cst.CSTNode = cst.ensure_type(module.body[0], cst.SimpleStatementLine).body[0]
    if is_expression:
        value = cst.ensure_type(node, cst.Expr).value
        node = value.with_changes(lpar=value.lpar[1:], rpar=value.rpar[:-1])
    return module.code_for_node(transform(node))


def _create_minimal_edit(source: Source, start: int, end: int, text: str, rank: int) -> Edit:
    old_text = source.text[start:end]
    prefix = _count_common_prefix(old_text, text)
    suffix = _count_common_prefix(old_text[prefix:][::-1], text[prefix:][::-1])
    return Edit(source.path, start + prefix, end - suffix, text[prefix : len(text) - suffix], rank)


def _count_common_prefix(first: str, second: str) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
