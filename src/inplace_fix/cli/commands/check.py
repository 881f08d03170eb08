"""`inplace-fix [PATHS]`: static analysis, and what to do with its fixes."""

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import click

from inplace_fix.api import static_check
from inplace_fix.api.result import Result
from inplace_fix.cli.actions import OutputMode, OutputOptions, handle_result
from inplace_fix.cli.commands.options import (
    add_run_limit_options,
    add_shared_options,
    python_option,
)
from inplace_fix.cli.terminal import print_status, show_progress_bar
from inplace_fix.reports import Format
from inplace_fix_analysis.driver import process_tuning
from inplace_fix_codemods.plan import Goal
lazy from inplace_fix.api.verify_fixes import (
    add_observed_rewrites,
    split_command,
    write_verified_fixes,
)
lazy from inplace_fix_harness.execution.options import HarnessOptions

_EPILOG = """\b
Other commands (each has its own --help):
  inplace-fix run -- CMD       watch a real run, name the write and fix it
  inplace-fix verify -- CMD    compare outputs and gradients with HEAD's
  inplace-fix explain TEXT     explain a rule, or PyTorch's error message
  inplace-fix server           a language server for editors, over stdio

\b
Examples:
  inplace-fix src/                                 report; change nothing
  inplace-fix --diff src/ | git apply              the fixes as a patch
  inplace-fix --write --verify "python train.py"   write what a run confirms
  inplace-fix --all --select inplace-flag --write  drop each safe inplace=True
  inplace-fix --all --for hooks --write            prepare for backward hooks
  inplace-fix --all --check                        fail if a rewrite is pending
  inplace-fix --since origin/main --format github  annotate what is new

Exit code: 0 if no error remains, 1 if one does, 2 if the check failed.
"""


@click.command(epilog=_EPILOG)
@click.argument("paths", nargs=-1)
@add_shared_options
@click.option("--all", "everything", is_flag=True, help="Also rewrite the harmless writes.")
@click.option(
    "--for",
    "goal",
    type=click.Choice([goal.value for goal in Goal]),
    help="With --all: only the writes that break this.",
)
@click.option("--check", "fails_on_pending", is_flag=True, help="Exit 1 if any fix is pending.")
@click.option("--show-left", is_flag=True, help="With --all: list the writes left, and why.")
@click.option("--show-unresolved", is_flag=True, help="List the undecided writes, and why.")
@click.option("--verify", metavar='"CMD"', help="Write only the fixes that running CMD confirms.")
@add_run_limit_options
@click.option("--since", metavar="REV", help="Report only what is new since this git revision.")
@click.option("--force-exclude", is_flag=True, help="Apply exclusions to named paths too.")
@python_option
@click.option("--stdin-filename", metavar="PATH", help="The path of the file that `-` reads.")
@click.version_option(package_name="inplace-fix", message="inplace-fix %(version)s")
def check(
    paths: tuple[str, ...],
    output: OutputOptions,
    unsafe_fixes: bool,
    select: list[str],
    ignore: list[str],
    no_cache: bool,
    verbose: bool,
    everything: bool,
    goal: str | None,
    fails_on_pending: bool,
    show_left: bool,
    show_unresolved: bool,
    verify: str | None,
    steps: int,
    timeout: float | None,
    since: str | None,
    force_exclude: bool,
    python: str | None,
    stdin_filename: str | None,
) -> None:
    """Find and fix the in-place writes that break PyTorch's backward pass.

    PATHS are Python files, notebooks or directories (default: .), or - for standard input.
    Your code is read, and run only with --verify.
    """
    from_stdin = "-" in paths or stdin_filename is not None
    if from_stdin and (set(paths) - {"-"} or output.mode is OutputMode.REVIEW or verify):
        raise click.UsageError("standard input goes with no other path, --review or --verify")
    if verify is not None and output.mode not in (OutputMode.WRITE, OutputMode.REVIEW):
        raise click.UsageError("--verify goes with --write or --review")
    if fails_on_pending and output.mode in (OutputMode.WRITE, OutputMode.REVIEW):
        raise click.UsageError("--check changes no file, so it excludes --write and --review")
    if (show_left or goal) and not everything:
        raise click.UsageError(f"{'--for' if goal else '--show-left'} goes with --all")

    if output.format is Format.GITHUB_REVIEW and since is None:
        print_status("note: without --since, every line is taken to be in the pull request's diff")

    output = replace(output, show_left=show_left, show_unresolved=show_unresolved)
    contents = {stdin_filename or "<stdin>": sys.stdin.buffer.read()} if from_stdin else {}
    command = None if verify is None else split_command(verify)

    def run_check(**options: Any) -> Result:
        # With --verbose, every task runs in this process, so its log is complete and ordered.
        with process_tuning.disable_automatic_collection(), show_progress_bar() as progress:
            return static_check.check(
                *(() if from_stdin else paths),
                contents=contents,
                everything=everything,
                goal=goal,
                unsafe_fixes=unsafe_fixes,
                select=select,
                ignore=ignore,
                since=since,
                force_exclude=force_exclude,
                python=python,
                use_cache=not (no_cache or verbose),
                progress=None if verbose else progress,
                processes=1 if verbose else os.process_cpu_count() or 1,
                **options,
            )

    result = run_check()
    write: Callable[[Result], Result] = Result.write
    if from_stdin:
        write = partial(_write_to_stdout, b"".join(contents.values()))
        output = replace(output, is_stdout_reserved=output.mode is OutputMode.WRITE)
    elif command:
        options = HarnessOptions(steps, timeout, report_progress=print_status)
        result = add_observed_rewrites(command, options, result, run_check)
        write = partial(write_verified_fixes, command, options)
    result = replace(result, fails_on_pending=fails_on_pending)
    raise click.exceptions.Exit(handle_result(result, output, write))


def _write_to_stdout(original: bytes, result: Result) -> Result:
    """An editor replaces its buffer with the output, so unparsable input is echoed too."""
    diffs = result.workspace.compute_diffs(result.fixes)
    click.echo(diffs[0].new_bytes if diffs else original, nl=False)
    return replace(result, written=frozenset(result.fixes))
