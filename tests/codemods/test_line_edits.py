"""Inserting and indenting whole lines."""

import pytest

from inplace_fix_analysis.source import Source
from inplace_fix_codemods.line_edits import insert_after, insert_before, wrap_in_block

from .helpers import PATH, apply_in_order, find_node


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("if a:\r\n\tx += 1\r\n", "if a:\r\n\tnew()\r\n\tx += 1\r\n"),
        ("a()\r\nx += 1", "a()\r\nnew()\r\nx += 1"),
        ("if a: x += 1\n", "if a: new(); x += 1\n"),
        ("a(); \\\n  x += 1\n", "a(); \\\n  new(); x += 1\n"),
    ],
)
def test_insert_before_matches_the_surrounding_layout(text, expected):
    source = Source(PATH, text)
    edit = insert_before(source, find_node(source, "x += 1"), "new()")
    assert apply_in_order(source, [edit]) == expected


def test_insert_after_handles_a_missing_final_newline():
    source = Source(PATH, "if a:\n  x += 1  # note")
    edit = insert_after(source, find_node(source, "x += 1"), "new()")
    assert apply_in_order(source, [edit]) == "if a:\n  x += 1  # note\n  new()"


def test_insertions_at_one_offset_stay_next_to_their_statements():
    source = Source(PATH, "if a:\n  x += 1\ny += 1\n")
    before = insert_before(source, find_node(source, "y += 1"), "before()")
    after = insert_after(source, find_node(source, "x += 1"), "after()")
    expected = "if a:\n  x += 1\n  after()\nbefore()\ny += 1\n"
    assert apply_in_order(source, [before, after]) == expected


def test_wrap_in_block_uses_the_indentation_unit_of_the_file():
    source = Source(PATH, "if a:\n\tx += 1\n\n\ty += 1\n")
    edits = wrap_in_block(source, source.tree.body[0].body, "with c:")
    assert apply_in_order(source, edits) == "if a:\n\twith c:\n\t\tx += 1\n\n\t\ty += 1\n"


@pytest.mark.parametrize("text", ['f("""a\nb""")\n', 'f("a\\\nb")\n', "f(); g()\n"])
def test_wrap_in_block_rejects_multiline_strings_and_shared_lines(text):
    source = Source(PATH, text)
    assert wrap_in_block(source, source.tree.body[:1], "with c:") == []


def test_wrap_in_block_accepts_a_continuation_outside_strings():
    source = Source(PATH, "x -= \\\n    1\n")
    edits = wrap_in_block(source, source.tree.body, "with c:")
    assert apply_in_order(source, edits) == "with c:\n    x -= \\\n        1\n"
