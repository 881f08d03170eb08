"""Applies inplace-fix to a program through its public API."""

import traceback
from dataclasses import dataclass, replace
from pathlib import Path

import inplace_fix
from tools.fuzz.program import Program


@dataclass(frozen=True)
class RewriteResult:
    program: Program  # as the tool left it
    error_rules: tuple[str, ...] = ()  # the rule id of each finding at the error level
    fixed_all_errors: bool = False  # the tool reported errors, and says that none remains
    internal_error: str | None = None


def rewrite_program(program: Program, directory: Path, *, everything: bool) -> RewriteResult:
    """Run `--write`, or with `everything` `--all --write`, on a copy in `directory`."""
    (directory / "pyproject.toml").touch()  # marks the project root
    path = directory / f"program{program.suffix}"
    path.write_text(program.serialize())
    try:
        result = inplace_fix.check(path, everything=everything, use_cache=False).write()
        cells = program.parse_cells(path.read_text())
    except Exception:
        return RewriteResult(program, internal_error=traceback.format_exc(limit=-4))
    finally:
        path.unlink()
    errors = [f for f in result.findings if f.severity is inplace_fix.Severity.ERROR]
    # IPython runs cells that are not valid Python, and the tool may report that it skipped one.
    problems = [
        problem.cause
        for problem in result.problems
        if not (program.is_notebook and "syntax error" in problem.cause)
    ]
    return RewriteResult(
        replace(program, cells=cells),
        error_rules=tuple(finding.rule.value for finding in errors),
        fixed_all_errors=bool(errors) and result.exit_code == 0,
        internal_error="\n".join(problems) or None,
    )
