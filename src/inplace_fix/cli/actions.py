"""Act on a result as the command line asked: report it, print a patch, write, or review."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum

import click

from inplace_fix.api.result import Result
from inplace_fix.cli.terminal import print_error, print_line, print_status, should_use_color
from inplace_fix.errors import InplaceFixError
from inplace_fix.paths import get_relative_path
from inplace_fix.reports import Format, render_result
from inplace_fix.reports.summary import format_summary
from inplace_fix.text_formatting import escape_control_characters
lazy from inplace_fix.cli.review import review_fixes
lazy from inplace_fix.reports.patch import colorize_patch


class OutputMode(Enum):
    REPORT = "report"
    DIFF = "diff"
    WRITE = "write"
    REVIEW = "review"


@dataclass(frozen=True)
class OutputOptions:
    mode: OutputMode = OutputMode.REPORT
    format: Format = Format.TEXT
    path: str | None = None  # `--output`
    show_left: bool = False
    show_unresolved: bool = False
    is_stdout_reserved: bool = False  # for the fixed text of standard input


def handle_result(
    result: Result, output: OutputOptions, write: Callable[[Result], Result] = Result.write
) -> int:
    """Return the exit code. `write` applies the chosen fixes."""
    if output.mode is OutputMode.REVIEW:
        result = review_fixes(result)
    if output.mode in (OutputMode.WRITE, OutputMode.REVIEW):
        result = write(result)
    if output.mode is OutputMode.DIFF:
        _print_patch(result)
        result = replace(result, lists_rewrites=False)
    for problem in result.problems:
        print_error(f"{get_relative_path(problem.path)}: {problem.cause}")
    _print_report(result, output)
    return result.exit_code


def _print_patch(result: Result) -> None:
    patch = result.diff()
    if sys.stdout.isatty():
        for line in colorize_patch(patch):
            print_line(line)
    else:
        click.echo(patch, nl=False)
    if patch and get_relative_path(result.patch_directory) != ".":
        print_status(f"the patch's paths are relative to {result.patch_directory}")


def _print_report(result: Result, output: OutputOptions) -> None:
    use_stderr = output.is_stdout_reserved or output.mode is OutputMode.DIFF
    is_human_readable = output.format.is_human_readable
    for label, is_shown, writes in (
        ("left", output.show_left, result.plan.skipped_writes),
        ("unresolved", output.show_unresolved, result.unresolved_writes),
    ):
        for write in writes if is_shown else ():
            line = f"{result.workspace.locate_span(write.span)}: {label}: {write.reason}"
            print_line(escape_control_characters(line), err=use_stderr or not is_human_readable)
    if output.path is not None:
        _save_report(render_result(result, output.format), output.path)
    elif output.mode is not OutputMode.REVIEW or not is_human_readable:  # review printed findings
        color = should_use_color(sys.stderr if use_stderr else sys.stdout)
        report = render_result(result, output.format, color=color)
        click.echo(report, nl=False, err=use_stderr, color=color)
        if is_human_readable or use_stderr:
            return
    print_line("\n".join(format_summary(result)), err=True)


def _save_report(report: str, path: str) -> None:
    try:
        with open(path, "w", encoding="utf-8") as file:
            file.write(report)
    except OSError as error:
        raise InplaceFixError(f"{path}: the report was not written: {error.strerror}") from None
