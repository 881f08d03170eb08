"""Build the inputs of the codemods from source text, without running the analysis."""

import ast

from inplace_fix_analysis.project.database import Project
from inplace_fix_analysis.source import Source, Span
from inplace_fix_codemods.edits import apply_edits
from inplace_fix_codemods.fixes import Fix, Rewrite, group_edits_by_path
from inplace_fix_codemods.node_context import NodeLocation

PATH = "/project/main.py"


def find_node(source, code):
    """The innermost node of `source` that unparses to `code`."""
    nodes = (node for node in ast.walk(source.tree) if isinstance(node, ast.expr | ast.stmt))
    return [node for node in nodes if ast.unparse(node) == code][-1]


def locate_code(text, code):
    source = Source(PATH, text)
    return NodeLocation(
        Project("/project", {PATH: source}), Span.from_node(PATH, find_node(source, code))
    )


def apply_in_order(source, edits):
    """The text of `source` after `edits`, sorted as the edits of a fix are."""
    fix = Fix(Rewrite.PLAIN_OPERATOR, "", tuple(edits))
    return apply_edits(source.text, group_edits_by_path([fix])[PATH])
