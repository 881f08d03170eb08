"""`--review`: decide fix by fix, as `git add -p` does hunk by hunk."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from click import style

from inplace_fix.api.result import Result
from inplace_fix.cli.fix_editor import edit_fix
from inplace_fix.cli.terminal import print_error, print_line
from inplace_fix.errors import InplaceFixError
from inplace_fix.reports.formats.text import (
    format_finding,
    format_fix_description,
    format_fix_diff,
    format_missing_fix_note,
)
from inplace_fix.results.fix_set import FixSet
from inplace_fix.results.suppression import create_ignore_comment
from inplace_fix.text_formatting import format_count
from inplace_fix.workspace.discovery import is_source
from inplace_fix.workspace.file_diff import CONTEXT_LINES
from inplace_fix_analysis.findings import Finding, Severity
from inplace_fix_analysis.source import Span
from inplace_fix_codemods.edits import Edit
from inplace_fix_codemods.fixes import Fix

_CHOICES = {
    "y": "accept the first fix",
    "n": "skip this one",
    "s": "suppress this one with a comment",
    "e": "edit the first fix",
    "f": "accept this and the later safe fixes in this file",
    "a": "accept this and all later safe fixes",
    "b": "go back, and undo the previous answer",
    "q": "quit, and write what was accepted",
    "?": "show this help",
}


@dataclass(frozen=True)
class _ReviewItem:
    location: Span
    finding: Finding | None  # None for a rewrite of `--all`
    fixes: Sequence[Fix]
    notes: Sequence[str] = ()


class _Decision(NamedTuple):
    item_index: int
    fix: Fix | None = None
    comment: Edit | None = None
    was_prompted: bool = True


def review_fixes(result: Result) -> Result:
    """Return `result` with the accepted fixes, and without the suppressed findings."""
    items = sorted(_list_review_items(result), key=lambda item: item.location.path)
    result.workspace.compute_diffs(result.fixes)  # one formatter launch per file, not per fix
    session = _ReviewSession(result, items)
    with suppress(EOFError):  # Ctrl-D quits
        session.review_items()
    decisions = session.decisions
    suppressed = [items[decision.item_index].finding for decision in decisions if decision.comment]
    proposals = tuple(p for p in result.plan.proposals if p.finding not in suppressed)
    counts = {"finding": sum(map(bool, suppressed)), "rewrite": suppressed.count(None)}
    notes = [f"suppressed {format_count(count, noun)}" for noun, count in counts.items() if count]
    if count := sum(bool(d.fix and d.fix not in items[d.item_index].fixes) for d in decisions):
        notes.append(f"not analyzed: {format_count(count, 'edited fix')}; run the check again")
    return replace(
        result,
        plan=replace(result.plan, proposals=proposals),
        fixes=tuple(session.accepted),
        comments=tuple(session.accepted.comments),
        notes=(*result.notes, *notes),
    )


def _list_review_items(result: Result) -> Iterator[_ReviewItem]:
    # For one write, the warning comes first, because its fix may also fix the error.
    for proposal in sorted(
        result.plan.proposals, key=lambda p: (p.finding.span, p.finding.severity is Severity.ERROR)
    ):
        first, finding = result.get_best_fix(proposal), proposal.finding
        fixes = sorted(proposal.fixes, key=lambda fix: fix != first)
        location = result.workspace.get_finding_span(finding)
        yield _ReviewItem(location, finding, fixes, format_missing_fix_note(proposal))
    for fix in result.rewrites:
        yield _ReviewItem(result.workspace.get_fix_line(fix), None, [fix])


class _ReviewSession:
    def __init__(self, result: Result, items: Sequence[_ReviewItem]) -> None:
        self.accepted = FixSet()
        self.decisions: list[_Decision] = []
        self._items = items
        self._workspace = result.workspace
        self._preselected_fixes = frozenset(result.fixes)

    def review_items(self) -> None:
        index = 0
        while index < len(self._items):
            if self._is_resolved(index):
                index += 1
                continue
            choice, fixes = self._prompt_for_item(index)
            if choice == "q":
                return
            if choice == "b":
                index = self._undo_answer()
            elif choice in ("a", "f"):
                index = self._accept_safe_fixes(index, fixes, is_one_file=choice == "f")
            else:
                number = {"y": "1", "n": "", "s": ""}.get(choice, choice)
                fix = fixes[int(number) - 1] if number else None
                comment = self._create_comment(self._items[index]) if choice == "s" else None
                self._add_decision(_Decision(index, fix, comment))
                index += 1

    def _is_resolved(self, index: int) -> bool:
        return any(fix in self.accepted for fix in self._items[index].fixes)

    def _get_applicable_fixes(self, index: int) -> list[Fix]:
        return list(filter(self.accepted.can_add_fix, self._items[index].fixes))

    def _add_decision(self, decision: _Decision) -> None:
        self.decisions.append(decision)
        if decision.fix:
            self.accepted.add_fix(decision.fix)
        if decision.comment:
            self.accepted.add_comment(decision.comment)

    def _undo_answer(self) -> int:
        """Return the index of the item that the last answer was for."""
        last = max(i for i, decision in enumerate(self.decisions) if decision.was_prompted)
        index, earlier = self.decisions[last].item_index, self.decisions[:last]
        self.accepted, self.decisions = FixSet(), []
        for decision in earlier:
            self._add_decision(decision)
        return index

    def _accept_safe_fixes(self, first: int, first_fixes: list[Fix], *, is_one_file: bool) -> int:
        """Return the index of the first item that this does not decide."""
        for index in range(first, len(self._items)):
            if is_one_file and self._items[index].location.path != self._items[first].location.path:
                return index
            if not self._is_resolved(index):
                fixes = first_fixes if index == first else self._get_applicable_fixes(index)
                fix = next((f for f in fixes if f.safe or f in self._preselected_fixes), None)
                self._add_decision(_Decision(index, fix, was_prompted=index == first))
        return len(self._items)

    def _create_comment(self, item: _ReviewItem) -> Edit | None:
        document = self._workspace.get_document(item.location.path)
        name = item.finding.rule if item.finding else item.fixes[0].rewrite
        comment = create_ignore_comment(document.source, item.location.line, name)
        is_valid = document.accepts_edit(comment) and self.accepted.can_add_edit(comment)
        return comment if is_valid and is_source(item.location.path) else None

    def _prompt_for_item(self, index: int) -> tuple[str, list[Fix]]:
        """Return the choice, and the fixes that it refers to, of which the first may be edited."""
        item, fixes = self._items[index], self._get_applicable_fixes(index)
        unavailable = "" if fixes else "ye"
        unavailable += "" if self._create_comment(item) else "s"
        unavailable += "" if self.decisions else "b"
        while True:
            self._print_item(item, fixes)
            choice = _prompt_for_choice(f"({index + 1}/{len(self._items)})", fixes, unavailable)
            if choice != "e":
                return choice, fixes
            try:
                edited = edit_fix(self._workspace, fixes[0])
                if not self.accepted.can_add_fix(edited):
                    raise InplaceFixError("it overlaps a fix that you accepted")
                fixes = list(dict.fromkeys([edited, *self._get_applicable_fixes(index)]))
            except InplaceFixError as error:
                print_error(f"the edit was discarded: {error}")

    def _print_item(self, item: _ReviewItem, fixes: Sequence[Fix]) -> None:
        lines = [""]
        if item.finding:
            lines += format_finding(self._workspace, item.finding)
        lines += item.notes
        if not set(fixes).issuperset(item.fixes):
            lines.append("   = a fix that overlaps one you accepted is left for the next run")
        for number, fix in enumerate(fixes, 1):
            lines += format_fix_description(fix, f"fix {number}" if len(fixes) > 1 else "fix")
            lines += format_fix_diff(self._workspace, fix, CONTEXT_LINES if number == 1 else 0)
        print_line("\n".join(lines))


def _prompt_for_choice(progress: str, fixes: Sequence[Fix], unavailable: str) -> str:
    """Prompt until the user enters a valid choice that is not in `unavailable`, and return it."""
    choices = {key: text for key, text in _CHOICES.items() if key not in unavailable}
    choices |= {str(n): f"accept fix {n} instead" for n in range(2, len(fixes) + 1)}
    keys = sorted(choices, key=lambda key: (key not in "yn", not key.isdigit()))
    label = "No fix. Next" if not fixes else "Apply" if fixes[0].safe else "Apply, changing results"
    while True:
        print_line(style(f"{progress} {label} [{','.join(keys)}]? ", fg="blue", bold=True), end="")
        choice = input().strip().lower()
        choice = "y" if choice in ("1", "yes") else choice
        if choice in choices and choice != "?":
            return choice
        print_line("\n".join(f"{key} - {choices[key]}" for key in keys))
