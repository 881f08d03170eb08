"""Sample programs, and factories that let a test specify every finding and edit of a result."""

import os
from functools import cache
from pathlib import Path

from inplace_fix.api.result import Result
from inplace_fix.results.fix_set import choose_fixes
from inplace_fix.workspace.files import Workspace
from inplace_fix_analysis.findings import Finding, Severity
from inplace_fix_analysis.rules import Rule
from inplace_fix_analysis.source import Source, Span
from inplace_fix_codemods.edits import Edit
from inplace_fix_codemods.fixes import Fix, Rewrite
from inplace_fix_codemods.plan import Plan, Proposal

REPOSITORY = Path(__file__).parents[2]
FAULT = """\
import torch

w = torch.ones(3, requires_grad=True)
y = torch.sigmoid(w)
y += 1
y.sum().backward()
"""
FIXED = FAULT.replace("y += 1", "y = y + 1")
HARMLESS = FAULT.replace("torch.sigmoid(w)", "w * 2")


def write_file(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def make_edit(name, old, new):
    source = Source.read(os.path.abspath(name))
    start = source.text.index(old)
    return Edit(source.path, start, start + len(old), new)


def find_span(name, code):
    source = Source.read(os.path.abspath(name))

    def get_position(offset):
        line = source.get_line_at(offset)
        return line, len(source.text[source.get_offset(line) : offset].encode())

    start = source.text.index(code)
    return Span(source.path, *get_position(start), *get_position(start + len(code)))


def make_fix(*edits, changes=None, rewrite=Rewrite.PLAIN_OPERATOR, description="rewrite it"):
    return Fix(rewrite, description, edits, changes)


def make_proposal(
    name, code, *fixes, severity=Severity.ERROR, message="a saved tensor", related=()
):
    write_span = find_span(name, code)
    finding = Finding(
        Rule.OVERWRITTEN_SAVED_TENSOR, severity, message, write_span, write_span.line, related
    )
    return Proposal(finding, fixes)


def make_replacement(name, old, new, **details):
    """Return a proposal with a finding at `old` and a fix that replaces it with `new`."""
    return make_proposal(name, old, make_fix(make_edit(name, old, new)), **details)


def make_result(*proposals, rewrites=(), documents=(), **fields):
    workspace = Workspace(os.getcwd(), cache(Source.read), documents)
    plan = Plan(proposals, tuple(rewrites))
    return Result(workspace, plan, choose_fixes(plan, everything=bool(rewrites)), files=1, **fields)
