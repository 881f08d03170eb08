"""Splicing a transformed node into the original text."""

from functools import partial

import pytest

from inplace_fix_analysis.source import Source
from inplace_fix_codemods.cst_edits import build_method_call, replace_expression, transform_node

from .helpers import PATH, apply_in_order, find_node

append_clone = partial(build_method_call, name="clone")


@pytest.mark.parametrize(
    ("text", "code", "expected"),
    [
        ("f( x ,y )  # note\r\n", "x", "f( x.clone() ,y )  # note\r\n"),
        ("f('é𝑥', x)", "x", "f('é𝑥', x.clone())"),
        ("f(a + b)\n", "a + b", "f((a + b).clone())\n"),
        ("f((a, b))\n", "(a, b)", "f((a, b).clone())\n"),
        ("f(a  # left\r\n\t+ b)\r\n", "a + b", "f((a  # left\r\n\t+ b).clone())\r\n"),
    ],
)
def test_text_outside_the_change_is_preserved(text, code, expected):
    source = Source(PATH, text)
    edits = transform_node(source, find_node(source, code), append_clone)
    assert apply_in_order(source, edits) == expected


def test_edit_excludes_the_common_prefix_and_suffix():
    source = Source(PATH, "y = x.relu_()\n")
    (edit,) = replace_expression(source, find_node(source, "x.relu_()"), "x.relu()")
    assert (source.text[edit.start : edit.end], edit.text) == ("_", "")


def test_identity_transform_creates_no_edit():
    source = Source(PATH, "x  +=  f( 1 )\n")
    assert transform_node(source, source.tree.body[0], lambda node: node) == ()


@pytest.mark.parametrize("codes", [("a + b", "b"), ("b", "a + b")])
def test_edits_of_nested_nodes_compose_in_either_order(codes):
    source = Source(PATH, "f(a + b)\n")
    nodes = [find_node(source, code) for code in codes]
    edits = [edit for node in nodes for edit in transform_node(source, node, append_clone, [node])]
    assert apply_in_order(source, edits) == "f((a + b.clone()).clone())\n"
