"""`--verify`: write only the fixes that a run of the user's command confirms."""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from inplace_fix.api.result import Result
from inplace_fix.errors import InplaceFixError
from inplace_fix.text_formatting import format_count
from inplace_fix.workspace.discovery import is_notebook
from inplace_fix_harness.diagnosis.observed_writes import observe_writes
from inplace_fix_harness.execution.options import HarnessError, HarnessOptions
from inplace_fix_harness.verification.fix_bisection import WithheldFix, confirm_fixes

_SHELL_OPERATORS = frozenset({"&&", "||", "|", ";", "&", "<", ">", ">>", "2>&1"})
_NOTEBOOK_REASON = "a command cannot be run on a notebook's unsaved version"
_OBSERVED_SUFFIX = " (assumes the kind of tensor that the run showed)"


def split_command(text: str) -> list[str]:
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise InplaceFixError(f"the command of --verify cannot be parsed: {error}") from None
    if not words:
        raise InplaceFixError("the command of --verify is empty")
    if _SHELL_OPERATORS.intersection(words) or re.match(r"\w+=", words[0]):
        wrapped = shlex.quote(shlex.join(["sh", "-c", text]))
        raise InplaceFixError(f"--verify runs no shell; to get one, give it {wrapped}")
    return words


def add_observed_rewrites(
    command: Sequence[str],
    options: HarnessOptions,
    result: Result,
    repeat_check: Callable[..., Result],
) -> Result:
    """Return `result`, with the rewrites of `--all` that the facts from a run of `command` allow.

    `repeat_check` is the call of `check` that returned `result`. Write the new result only through
    `write_verified_fixes`.
    """
    spans = [w.span for w in result.plan.skipped_writes if not is_notebook(w.span.path)]
    if not spans:
        return result
    count = format_count(len(spans), "write")
    options.report_progress(f"`{shlex.join(command)}` runs once to observe {count} left in place")
    try:
        observed, failure = observe_writes(command, Path(result.workspace.root), spans, options)
    except HarnessError as error:
        raise InplaceFixError(f"nothing was written: {error}") from None
    notes = (f"the command failed while its writes were observed: {failure}",) if failure else ()
    if not observed:
        return replace(result, notes=result.notes + notes)
    refined, static_fixes = repeat_check(refine_facts=observed.refine_facts), set(result.fixes)
    labeled = {
        fix: replace(fix, description=fix.description + _OBSERVED_SUFFIX)
        for fix in refined.rewrites
        if fix not in static_fixes
    }
    rewrites = tuple(labeled.get(fix, fix) for fix in refined.plan.rewrites)
    fixes = tuple(labeled.get(fix, fix) for fix in refined.fixes)
    plan = replace(refined.plan, rewrites=rewrites)
    return replace(refined, plan=plan, fixes=fixes, notes=refined.notes + notes)


def write_verified_fixes(command: Sequence[str], options: HarnessOptions, result: Result) -> Result:
    workspace, root = result.workspace, Path(result.workspace.root)
    notebook_fixes = [f for f in result.fixes if any(is_notebook(e.path) for e in f.edits)]
    runnable_fixes = [fix for fix in result.fixes if fix not in notebook_fixes]
    withheld = [WithheldFix(fix, f"unverified: {_NOTEBOOK_REASON}") for fix in notebook_fixes]
    if not runnable_fixes:
        notes = (*result.notes, "the command was not run to test fixes, since there is none")
        return replace(result, fixes=(), withheld=tuple(withheld), notes=notes).write()
    try:
        outcome = confirm_fixes(command, root, runnable_fixes, workspace.get_source, options)
    except HarnessError as error:
        raise InplaceFixError(f"nothing was written: {error}") from None
    withheld += [WithheldFix(fix, f"rejected: {reason}") for fix, reason in outcome.rejected]
    withheld += [WithheldFix(fix, f"unverified: {reason}") for fix, reason in outcome.unverified]
    observed = [fix for fix in outcome.confirmed if fix.description.endswith(_OBSERVED_SUFFIX)]
    locations = (workspace.format_line(workspace.get_fix_line(fix)) for fix in observed)
    note = f"only the run showed the target's type or shape: {', '.join(locations)}"
    notes = (*result.notes, note) if observed else result.notes
    result = replace(result, fixes=outcome.confirmed, verdict=outcome.verdict, notes=notes)
    return replace(result, withheld=tuple(withheld)).write()
