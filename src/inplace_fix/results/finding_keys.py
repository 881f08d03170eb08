"""Identify a finding independently of its line number."""

import ast
from collections import Counter
from collections.abc import Iterator
from hashlib import sha256
from typing import NamedTuple

from inplace_fix.paths import get_relative_path
from inplace_fix.results.result_data import ResultData
from inplace_fix.workspace.files import Workspace
from inplace_fix_analysis.findings import Finding
from inplace_fix_analysis.source import Source, Span
from inplace_fix_codemods.fixes import Fix


class FindingKey(NamedTuple):
    path: str  # relative to the project root
    scope: str  # the enclosing classes and functions
    kind: str  # the rule or rewrite id
    code: str  # without whitespace


def compute_finding_key(workspace: Workspace, span: Span, kind: str) -> FindingKey:
    source = workspace.get_document(span.path).source
    scope = ".".join(_find_enclosing_names(source.tree, span.line))
    return FindingKey(
        get_relative_path(span.path, workspace.root),
        scope,
        kind,
        read_normalized_code(source, span),
    )


def compute_fingerprints(result: ResultData) -> dict[Finding | Fix, str]:
    """Return a distinct, stable hash per finding and rewrite. Code hosts compare branches by it."""
    workspace = result.workspace
    keys: dict[Finding | Fix, FindingKey] = {}
    for finding in result.findings:
        keys[finding] = compute_finding_key(workspace, finding.span, finding.rule.value)
    for fix in result.rewrites:
        keys[fix] = compute_finding_key(workspace, workspace.get_fix_line(fix), fix.rewrite.value)
    occurrences: Counter[FindingKey] = Counter()
    digests = {}
    for subject, key in keys.items():
        occurrences[key] += 1
        digests[subject] = sha256(ascii((*key, occurrences[key])).encode()).hexdigest()[:32]
    return digests


def read_normalized_code(source: Source, span: Span) -> str:
    return "".join(source.get_segment(span).split())


def iterate_child_statements(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        elif isinstance(child, ast.ExceptHandler | ast.match_case):
            yield from child.body


def _find_enclosing_names(node: ast.AST, line: int) -> list[str]:
    for child in iterate_child_statements(node):
        if child.lineno <= line <= (child.end_lineno or 0):
            if isinstance(child, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
                return [child.name, *_find_enclosing_names(child, line)]
            return _find_enclosing_names(child, line)
    return []
