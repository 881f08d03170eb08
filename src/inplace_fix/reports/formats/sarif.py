"""SARIF 2.1.0, with the properties that GitHub's code scanning requires."""

import json
import os
import re
from importlib.metadata import version
from urllib.parse import quote

from inplace_fix.reports.code_hosts import (
    FileRegion,
    HostedItem,
    create_region,
    get_repository_path,
    get_stored_region,
    list_hosted_items,
)
from inplace_fix.reports.line_hashes import compute_line_hashes
from inplace_fix.reports.related_notes import format_related_note
from inplace_fix.results.finding_keys import compute_fingerprints
from inplace_fix.results.result_data import ResultData
from inplace_fix.text_formatting import escape_control_characters
from inplace_fix.workspace.file_diff import FileDiff
from inplace_fix.workspace.files import Workspace
from inplace_fix_analysis.findings import FileError
from inplace_fix_analysis.rules import Rule
from inplace_fix_analysis.source import Span
from inplace_fix_codemods.fixes import Fix, Rewrite

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
_Json = dict[str, object]


def render_report(result: ResultData) -> str:
    items, fingerprints = list(list_hosted_items(result)), compute_fingerprints(result)
    kinds = list(dict.fromkeys([*Rule, *(item.kind for item in items)]))
    rules = list(map(_serialize_rule, kinds))
    paths = {item.span.path for item in items}
    hashes = {
        path: compute_line_hashes(result.workspace.get_document(path).stored) for path in paths
    }
    results = [
        {
            "ruleId": item.kind.value,
            "ruleIndex": kinds.index(item.kind),
            **_serialize_result(result, item),
            "partialFingerprints": {
                "primaryLocationLineHash": hashes[item.span.path][item.region.line - 1],
                "inplaceFixWrite/v1": fingerprints[item.subject],
            },
        }
        for item in items
    ]
    failures = [_serialize_notification(result.workspace, problem) for problem in result.problems]
    run = {
        "tool": {
            "driver": {"name": "inplace-fix", "version": version("inplace-fix"), "rules": rules}
        },
        "columnKind": "unicodeCodePoints",
        "invocations": [
            {"executionSuccessful": not failures, "toolExecutionNotifications": failures}
        ],
        "results": results,
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _serialize_rule(kind: Rule | Rewrite) -> _Json:
    if isinstance(kind, Rule):
        summary, explanation = kind.summary, kind.explanation
    else:
        summary, explanation = kind.description, f"A rewrite of `--all`: {kind.description}."
    return {
        "id": kind.value,
        "shortDescription": {"text": summary},
        "fullDescription": {"text": explanation},
        "help": {"text": f"{explanation} See `inplace-fix explain {kind.value}`."},
    }


def _serialize_result(result: ResultData, hosted: HostedItem) -> _Json:
    workspace = result.workspace
    return {
        "level": hosted.severity.value if hosted.severity else "note",
        "message": _serialize_message(*hosted.message_lines),
        "locations": [_serialize_location(workspace, hosted.span)],
        "relatedLocations": [
            {
                "id": number,
                **_serialize_location(workspace, related.span),
                "message": _serialize_message(format_related_note(workspace, related)),
            }
            for number, related in enumerate(hosted.related, 1)
        ],
        # SARIF cannot mark a fix as unsafe, so one is listed only if it was chosen.
        "fixes": [
            _serialize_fix(workspace, fix)
            for fix in hosted.fixes
            if fix.safe or result.is_chosen(fix)
        ],
    }


def _serialize_notification(workspace: Workspace, problem: FileError) -> _Json:
    artifact = _serialize_artifact(workspace, problem.path)
    location = {"physicalLocation": {"artifactLocation": artifact}}
    return {"level": "error", "message": _serialize_message(problem.cause), "locations": [location]}


def _serialize_fix(workspace: Workspace, fix: Fix) -> _Json:
    changes = [
        {
            "artifactLocation": _serialize_artifact(workspace, diff.path),
            "replacements": _serialize_edits(diff),
        }
        for diff in workspace.compute_diffs([fix])
    ]
    return {"description": _serialize_message(fix.description), "artifactChanges": changes}


def _serialize_edits(diff: FileDiff) -> list[_Json]:
    return [
        {
            "deletedRegion": _serialize_region(create_region(diff.source, edit.start, edit.end)),
            "insertedContent": {"text": edit.text},
        }
        for edit in diff.edits
    ]


def _serialize_location(workspace: Workspace, span: Span) -> _Json:
    artifact = _serialize_artifact(workspace, span.path)
    region = _serialize_region(get_stored_region(workspace, span))
    return {"physicalLocation": {"artifactLocation": artifact, "region": region}}


def _serialize_artifact(workspace: Workspace, path: str) -> _Json:
    return {"uri": quote(os.fsencode(get_repository_path(workspace, path)))}


def _serialize_region(file_region: FileRegion) -> _Json:
    return dict(zip(("startLine", "startColumn", "endLine", "endColumn"), file_region, strict=True))


def _serialize_message(*lines: str) -> _Json:
    """In a SARIF message, `[text](target)` is a link and `{0}` a placeholder."""
    text = "\n".join(map(escape_control_characters, lines)).replace("{", "{{").replace("}", "}}")
    if "](" in text:
        text = re.sub(r"[\\\[\]]", r"\\\g<0>", text)
    return {"text": text}
