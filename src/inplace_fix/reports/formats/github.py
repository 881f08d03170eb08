"""GitHub Actions workflow commands, which annotate the changed files."""

from typing import NamedTuple

from inplace_fix.reports.code_hosts import get_repository_path, list_hosted_items
from inplace_fix.results.result_data import ResultData
from inplace_fix.text_formatting import escape_control_characters

MAX_ANNOTATIONS = 10  # of each level in one step; GitHub drops later ones without notice
_MESSAGE_ESCAPES = {ord("%"): "%25", ord("\r"): "%0D", ord("\n"): "%0A"}
_PROPERTY_ESCAPES = _MESSAGE_ESCAPES | {ord(":"): "%3A", ord(","): "%2C"}


class _Annotation(NamedTuple):
    properties: dict[str, object]
    lines: list[str]
    summary: str = ""  # one line, with the location


def render_report(result: ResultData) -> str:
    levels: dict[str, list[_Annotation]] = {"error": [], "warning": [], "notice": []}
    for hosted in list_hosted_items(result):
        line, column, end_line, end_column = hosted.region
        properties = {
            "file": hosted.repository_path,
            "line": line,
            "endLine": end_line,
            **({"col": column, "endColumn": end_column} if line == end_line else {}),
            "title": f"inplace-fix ({hosted.kind.value})",
        }
        summary = f"{hosted.repository_path}:{line}: {hosted.kind.value}: {hosted.message_lines[0]}"
        level = hosted.severity.value if hosted.severity else "notice"
        levels[level].append(_Annotation(properties, hosted.message_lines, summary))
    for problem in result.problems:
        path = get_repository_path(result.workspace, problem.path)
        properties = {"file": path, "title": "inplace-fix"}
        levels["error"].append(_Annotation(properties, [problem.cause], f"{path}: {problem.cause}"))
    return "".join(
        _format_command(level, annotation)
        for level, annotations in levels.items()
        for annotation in _limit_annotations(annotations)
    )


def _limit_annotations(annotations: list[_Annotation]) -> list[_Annotation]:
    """If there are more than `MAX_ANNOTATIONS`, the last one lists the remainder."""
    if len(annotations) <= MAX_ANNOTATIONS:
        return annotations
    lines = [annotation.summary for annotation in annotations[MAX_ANNOTATIONS - 1 :]]
    overflow = _Annotation({"title": f"inplace-fix ({len(lines)} more)"}, lines)
    return [*annotations[: MAX_ANNOTATIONS - 1], overflow]


def _format_command(level: str, annotation: _Annotation) -> str:
    properties, lines, _ = annotation
    pairs = (f"{name}={str(v).translate(_PROPERTY_ESCAPES)}" for name, v in properties.items())
    message = "\n".join(map(escape_control_characters, lines)).translate(_MESSAGE_ESCAPES)
    return f"::{level} {escape_control_characters(','.join(pairs))}::{message}\n"
