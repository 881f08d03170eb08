"""Format edited statements with the project's formatter, in files that it left unchanged before."""

import ast
import logging
import os
import subprocess
from collections.abc import Iterator, Sequence
from functools import cache, partial
from tokenize import TokenError

from inplace_fix.paths import get_relative_path
from inplace_fix.settings import load_settings
from inplace_fix.workspace.discovery import is_source
from inplace_fix.workspace.document import Document
from inplace_fix.workspace.formatter_discovery import Command, find_formatter_commands
from inplace_fix.workspace.statement_edits import (
    StatementEdits,
    find_statement_boundaries,
    group_by_statement,
)
from inplace_fix_analysis.source import Source, SourceError
from inplace_fix_codemods.edits import Edit

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 60
type _EditsByStatement = dict[StatementEdits, Sequence[Edit]]


class EditFormatter:
    def __init__(self, root: str) -> None:
        selected = load_settings(root).formatter
        self._find_commands = cache(partial(find_formatter_commands, selected=selected))
        self._files: dict[Document, _FileFormatter] = {}

    def format_edits(self, document: Document, edits: Sequence[Edit]) -> Sequence[Edit]:
        """Return sorted edits that give the same syntax tree as `edits`, which must be sorted."""
        path = document.source.path
        if not is_source(path) or not (commands := self._find_commands(os.path.dirname(path))):
            return edits
        try:
            if document not in self._files:
                self._files[document] = _FileFormatter(document, commands)
            return self._files[document].format_edits(edits)
        except SourceError, SyntaxError, TokenError, UnicodeError, RecursionError:
            logger.info("%s: edits not formatted: it cannot be parsed", get_relative_path(path))
            return edits


class _FileFormatter:
    """Results are cached by statement, so one launch serves a whole patch and each of its fixes."""

    def __init__(self, document: Document, commands: Sequence[Command]) -> None:
        self._document = document
        self._commands = list(commands)  # without those that would change the unedited file
        self._boundaries = find_statement_boundaries(document.source)
        self._formatted: _EditsByStatement = {}
        self._format_original = cache(partial(_run_formatter, document))

    def format_edits(self, edits: Sequence[Edit]) -> list[Edit]:
        groups = group_by_statement(self._boundaries, edits)
        if not all(group in self._formatted for group in groups):
            self._formatted |= {group: group.edits for group in groups}
            self._formatted |= self._format_groups(groups)
        return [*self._formatted[group] for group in groups]

    def _format_groups(self, groups: Sequence[StatementEdits]) -> _EditsByStatement:
        """Return the groups that the formatter changes, with their new edits."""
        document = self._document
        edited = document.apply_edits([*group.edits for group in groups])
        while self._commands:
            formatted = _run_formatter(edited, self._commands[0])
            if formatted and formatted.displayed.text == edited.displayed.text:
                return {}
            original = formatted and self._format_original(self._commands[0])
            if formatted and original and original.displayed.text == document.displayed.text:
                replaced = dict(self._replace_groups(groups, edited, formatted))
                result = document.apply_edits([*replaced.get(g, g.edits) for g in groups])
                if ast.compare(result.source.tree, edited.source.tree):
                    return replaced
                self._log_reason("the formatter changed the syntax tree")
                return {}
            executable = self._commands.pop(0)[0]
            if original:
                self._log_reason(f"{executable} would also change the unedited file")
        return {}

    def _replace_groups(
        self, groups: Sequence[StatementEdits], edited: Document, formatted: Document
    ) -> Iterator[tuple[StatementEdits, Sequence[Edit]]]:
        """The logical lines of `edited` and `formatted` correspond one to one."""
        document = self._document
        boundaries = (find_statement_boundaries(each.source) for each in (edited, formatted))
        offsets, shift = dict(zip(*boundaries, strict=False)), 0
        for group in groups:
            start = offsets.get(group.start + shift)
            shift += sum(len(edit.text) - (edit.end - edit.start) for edit in group.edits)
            end = offsets.get(group.end + shift)
            text = formatted.displayed.text[start:end]
            if None not in (start, end) and text != group.apply_to(document.displayed):
                edit = group.replace_text(document.displayed, text)
                if document.accepts_edit(edit):
                    yield group, [edit]

    def _log_reason(self, reason: str) -> None:
        path = get_relative_path(self._document.source.path)
        logger.info("%s: edits not formatted: %s", path, reason)


def _run_formatter(document: Document, command: Command) -> Document | None:
    """Return None if `command` fails."""
    stored = document.stored
    # Black is a Python program, and must not import a module of the project.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    try:
        process = subprocess.run(
            [*command, f"--stdin-filename={stored.path}", "-"],
            input=stored.text.encode(stored.encoding),
            capture_output=True,
            check=True,
            cwd=os.path.dirname(stored.path),
            env=environment | {"PYTHONSAFEPATH": "1"},
            timeout=_TIMEOUT_SECONDS,
        )
        return type(document)(Source.decode(stored.path, process.stdout))
    except (OSError, subprocess.SubprocessError, SourceError) as error:
        cause = (getattr(error, "stderr", None) or b"").decode(errors="replace").strip() or error
        logger.info("%s: %s failed: %s", get_relative_path(stored.path), command[0], cause)
        return None
