"""Render results. To add a format, add a `Format` member and a module in `formats/`."""

from enum import Enum
from importlib import import_module

lazy from click import unstyle

from inplace_fix.results.result_data import ResultData


class Format(Enum):
    TEXT = "text"
    CONCISE = "concise"
    JSON = "json"
    GITHUB = "github"
    GITHUB_REVIEW = "github-review"
    GITLAB = "gitlab"
    RDJSON = "rdjson"
    SARIF = "sarif"

    @property
    def is_human_readable(self) -> bool:
        return self in (Format.TEXT, Format.CONCISE)


def render_result(result: ResultData, format: Format, *, color: bool = False) -> str:
    if format not in (Format.CONCISE, Format.GITHUB, Format.GITLAB):  # these show no edit
        result.workspace.compute_diffs(result.fixes)  # one formatter launch per file, not per fix
    report: str = import_module(f"{__name__}.formats.{format.name.lower()}").render_report(result)
    return unstyle(report) if format.is_human_readable and not color else report
