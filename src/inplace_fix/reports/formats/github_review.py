"""The body of a pull-request review with suggestion blocks, for `gh api --input`."""

import json
from collections.abc import Iterable

from inplace_fix.paths import get_relative_path
from inplace_fix.reports.code_hosts import HostedItem, find_repository_root, list_hosted_items
from inplace_fix.reports.markdown import escape_markdown, format_code_block
from inplace_fix.reports.suggestions import Suggestion, build_suggestions
from inplace_fix.reports.summary import format_summary
from inplace_fix.results.result_data import ResultData
from inplace_fix.text_formatting import escape_code_line
from inplace_fix.workspace.git import find_visible_hunks, resolve_commit
from inplace_fix_codemods.fixes import Fix

MAX_COMMENTS = 30  # more comments trigger GitHub's secondary rate limit
MAX_BODY_LENGTH = 60_000  # GitHub's limit is 65,536 characters


def render_report(result: ResultData) -> str:
    review = _ReviewBuilder(result)
    items = list(list_hosted_items(result))
    fixes = () if result.written else result.fixes
    for suggestion in build_suggestions(result.workspace, fixes, review.can_suggest)[:MAX_COMMENTS]:
        review.add_suggestion(suggestion, [i for i in items if i.best_fix in suggestion.fixes])
        items = [item for item in items if item.best_fix not in suggestion.fixes]
    for item in items:
        review.add_item(item)
    return json.dumps(review.build_payload(), indent=2) + "\n"


class _ReviewBuilder:
    def __init__(self, result: ResultData) -> None:
        self._body_sections: list[str] = []
        self._comments: list[dict[str, object]] = []
        self._result = result
        self._top = find_repository_root(result.workspace)
        base = result.base_commit
        self._hunks = find_visible_hunks(self._top, base) if base else None

    def can_suggest(self, suggestion: Suggestion) -> bool:
        is_short = len(suggestion.text) < MAX_BODY_LENGTH
        return is_short and self._is_within_hunk(suggestion.path, suggestion.lines)

    def add_suggestion(self, suggestion: Suggestion, items: Iterable[HostedItem]) -> None:
        parts = [*map(_format_item, items), format_code_block(suggestion.text, "suggestion")]
        self._add_comment(suggestion.path, suggestion.lines, "\n\n".join(parts))

    def add_item(self, hosted: HostedItem) -> None:
        """Add an item that has no suggestion: as a line comment if possible, else to the body."""
        path, line, body = hosted.span.path, hosted.region.line, _format_item(hosted)
        if hosted.best_fix:
            body += f"\n\n{self._format_patch(hosted.best_fix)}"
        lines = range(line, line + 1)
        is_within_limits = len(self._comments) < MAX_COMMENTS and len(body) < MAX_BODY_LENGTH
        if is_within_limits and self._is_within_hunk(path, lines):
            self._add_comment(path, lines, body)
        else:
            heading = f"### {escape_markdown(hosted.repository_path)}:{line}"
            self._body_sections.append(f"{heading}\n\n{body}")

    def _format_patch(self, fix: Fix) -> str:
        diffs = self._result.workspace.compute_diffs([fix])
        patch = b"".join(diff.format_patch(self._get_git_path(diff.path)) for diff in diffs)
        lines = patch.decode(errors="replace").split("\n")
        return format_code_block("\n".join(map(escape_code_line, lines)), "diff")

    def build_payload(self) -> dict[str, object]:
        result = self._result
        body = "**inplace-fix**: " + "\n\n".join(map(escape_markdown, format_summary(result)))
        failures = [
            escape_markdown(f"{self._get_git_path(p.path)}: {p.cause}") for p in result.problems
        ]
        sections = [*self._body_sections, *failures]
        for index, section in enumerate(sections):
            if len(body) + len(section) > MAX_BODY_LENGTH:
                body += f"\n\nAnd {len(sections) - index} more; run `inplace-fix` to see them."
                break
            body += f"\n\n{section}"
        commit = {"commit_id": resolve_commit(self._top, "HEAD")} if result.base_commit else {}
        return {**commit, "event": "COMMENT", "body": body, "comments": self._comments}

    def _add_comment(self, path: str, lines: range, body: str) -> None:
        start = {"start_line": lines[0], "start_side": "RIGHT"} if len(lines) > 1 else {}
        anchor = {"path": self._get_git_path(path), **start, "line": lines[-1], "side": "RIGHT"}
        self._comments.append({**anchor, "body": body})

    def _is_within_hunk(self, path: str, lines: range) -> bool:
        """GitHub rejects the whole review if one comment is outside the diff."""
        if self._hunks is None:
            return True
        hunks = self._hunks.get(self._get_git_path(path), ())
        return any(lines[0] in hunk and lines[-1] in hunk for hunk in hunks)

    def _get_git_path(self, path: str) -> str:
        return get_relative_path(path, self._top)


def _format_item(hosted: HostedItem) -> str:
    headline, *details = map(escape_markdown, hosted.message_lines)
    label = hosted.severity.value if hosted.severity else "rewrite"
    title = f"**{label}** `{hosted.kind.value}`: {headline}"
    return "\n".join([title, "", *(f"- {detail}" for detail in details)]).rstrip()
