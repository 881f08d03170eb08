"""Compare the text output of two runs, ignoring timestamps, durations and addresses."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import zip_longest
from typing import NamedTuple

from inplace_fix_harness.comparison.comparison_result import Difference
from inplace_fix_harness.execution.command_result import TRUNCATION_MARKER, CommandResult

_NUMBER = re.compile(r"(?<![\w.])-?\d+(?:\.\d*)?(?:[eE][-+]?\d{1,3})?(?![\w.])")
_VOLATILE = re.compile(
    r"""
    \x1b\[[\d;?]*[A-Za-z]                                   # colors and cursor movement
    | \d{4}-\d\d-\d\d | \d+[:-]\d\d[:-]\d\d(?:[.,]\d+)? | \d+:\d\d\b
    | 0x[0-9a-f]+ | \.py"?(?::|,\ line\ )\d+
    | ,\ (?:grad_fn=<[^>]*>|requires_grad=True) | \binplace=(?:True|False)
    | [\d.]+(?:e[-+]?\d+)?\ ?(?:[mµun]?s|secs?|seconds|min|[KMG]i?B|\w*/s(?:ec)?|s/\w+)\b
    | (?:time|elapsed|\beta|duration|took|speed|throughput|memory|\bmem|\bpid|\bport|second)
      [\w'"]*[^\w.-]{0,4}-?[\d.]+(?:e[-+]?\d+)?
    """,
    re.VERBOSE | re.IGNORECASE,
)
# The exit status already tells whether the tests passed, and warnings quote the changed source.
_PYTEST_SUMMARY = re.compile(
    r"^=+ warnings summary =+$(?s:.*?)^-- Docs: .*|^.*\d+ (?:passed|failed).* in [\d.]+s.*",
    re.MULTILINE,
)
_RELATIVE_TOLERANCE = 1e-3  # printed numbers derive from tensors, which may amplify rounding errors


class _OutputLine(NamedTuple):
    position: int
    text: str
    numbers: list[str]


def _group_lines(run: CommandResult) -> dict[str, list[_OutputLine]]:
    """Group stdout by template (a line's words), so that templates may interleave differently."""
    groups = defaultdict(list)
    output = _PYTEST_SUMMARY.sub("", run.stdout.partition(TRUNCATION_MARKER)[0])
    for position, text in enumerate(output.split("\n")):
        stable_text = _VOLATILE.sub(" ", text)
        template = " ".join(re.findall(r"[^\W_]+|#", _NUMBER.sub("#", stable_text)))
        if template and "\r" not in text.rstrip("\r"):  # not a progress bar
            numbers = _NUMBER.findall(stable_text)
            groups[template].append(_OutputLine(position, text.strip(), numbers))
    if len(run.records) > 1:  # ranks print in any order
        for lines in groups.values():
            lines.sort(key=lambda line: [float(number) for number in line.numbers])
    return groups


def _is_same_number(old: str, new: str, allow_rounding: bool) -> bool:
    if not allow_rounding or (old.lstrip("-").isdigit() and new.lstrip("-").isdigit()):
        return float(old) == float(new)
    last_digit = 10.0 ** max(int(Decimal(number).as_tuple().exponent) for number in (old, new))
    margin = 1.01 * last_digit + 1e-6
    return math.isclose(float(old), float(new), rel_tol=_RELATIVE_TOLERANCE, abs_tol=margin)


def find_text_difference(
    old: CommandResult, new: CommandResult, repeats: Sequence[CommandResult], allow_rounding: bool
) -> Difference | None:
    """Compare stdout, ignoring the numbers that differ between `old` and any of its `repeats`."""
    old_groups, new_groups = _group_lines(old), _group_lines(new)
    repeat_groups = [_group_lines(run) for run in repeats] or [old_groups]
    differing: list[tuple[_OutputLine, _OutputLine]] = []
    for template, old_lines in old_groups.items():
        new_lines = new_groups.get(template, [])
        if len(old_lines) != len(new_lines) and len(old.records) > 1:
            continue
        repeated = [groups.get(template, []) for groups in repeat_groups]
        varying_indices = {
            index
            for repeated_lines in repeated
            for line, repeat in zip(old_lines, repeated_lines, strict=False)
            for index, (a, b) in enumerate(zip(line.numbers, repeat.numbers, strict=False))
            if a != b
        }
        for old_line, new_line, *_ in zip(old_lines, new_lines, *repeated, strict=False):
            pairs = enumerate(zip_longest(old_line.numbers, new_line.numbers, fillvalue="0"))
            stable_pairs = (pair for index, pair in pairs if index not in varying_indices)
            if not all(_is_same_number(a, b, allow_rounding) for a, b in stable_pairs):
                differing.append((old_line, new_line))
    removed = [
        lines[0]
        for template, lines in old_groups.items()
        if template not in new_groups and all(template in groups for groups in repeat_groups)
    ]
    added = [lines[0] for template, lines in new_groups.items() if template not in old_groups]
    # A line that was only added, or only removed, changes no result.
    if removed and added and len(old.records) <= 1:
        differing.append((removed[0], added[0]))
    if not differing:
        return None
    old_line, new_line = min(differing, key=lambda pair: pair[0].position)
    return Difference("printed output", f"{old_line.text[:200]!r} became {new_line.text[:200]!r}")


def find_file_difference(
    old: CommandResult, new: CommandResult, repeats: Sequence[CommandResult], allow_rounding: bool
) -> Difference | None:
    """Compare the text files that both runs wrote, in the same way as stdout."""
    for path in sorted(old.written_text.keys() & new.written_text.keys()):
        runs = [replace(r, stdout=r.written_text.get(path, "")) for r in (old, new, *repeats)]
        if difference := find_text_difference(runs[0], runs[1], runs[2:], allow_rounding):
            return replace(difference, name=f"the written file {path}")
    return None
