"""Let the user change a fix in a text editor."""

import re
from dataclasses import replace

import click

from inplace_fix.errors import InplaceFixError
from inplace_fix.text_formatting import escape_control_characters
from inplace_fix.workspace.discovery import is_source
from inplace_fix.workspace.files import Workspace
from inplace_fix.workspace.statement_edits import find_statement_boundaries, group_by_statement
from inplace_fix_analysis.source import SourceError
from inplace_fix_codemods.edits import Edit
from inplace_fix_codemods.fixes import Fix, group_edits_by_path
from inplace_fix_codemods.line_edits import get_line_ending

_HEADER_PREFIX = "# inplace-fix: new code for "
_HEADER = re.compile(f"^{_HEADER_PREFIX}.*\n?", re.MULTILINE)


def edit_fix(workspace: Workspace, fix: Fix) -> Fix:
    """Open the statements that `fix` changes in the user's editor, and return the new fix.

    Raises `InplaceFixError` if the editor fails or its result cannot be applied.
    """
    if not all(is_source(edit.path) for edit in fix.edits):
        raise InplaceFixError("only a fix for Python code can be edited")
    sections = []
    for path, file_edits in group_edits_by_path([fix]).items():
        document = workspace.get_document(path)
        for group in group_by_statement(find_statement_boundaries(document.source), file_edits):
            text = re.sub(r"\r\n?", "\n", group.apply_to(document.displayed))
            sections.append((document, group, text))
    buffer = ""
    for document, group, text in sections:
        location = document.locate_range(group.edits[0].start, group.edits[0].start).file_and_line
        buffer += f"{_HEADER_PREFIX}{escape_control_characters(location)}\n{text.strip('\n')}\n"
    try:
        preamble, *bodies = _HEADER.split(click.edit(buffer, extension=".py") or buffer)
    except (click.ClickException, UnicodeError) as error:
        raise InplaceFixError(str(error)) from None
    if preamble.strip() or len(bodies) != len(sections):
        raise InplaceFixError(f"keep each line that starts with `{_HEADER_PREFIX.strip()}`")
    edits: list[Edit] = []
    for (document, group, text), body in zip(sections, bodies, strict=True):
        if body.strip("\n") == text.strip("\n"):
            edits += group.edits
            continue
        line_ending = get_line_ending(document.source, document.source.get_line_at(group.start))
        # The blank lines around the statements were not shown, and stay.
        text = text.replace(text.strip("\n"), body.strip("\n"), 1).replace("\n", line_ending)
        edits.append(group.replace_text(document.displayed, text))
    if set(edits) == set(fix.edits):
        return fix
    edited = replace(fix, description="as edited in review", edits=tuple(edits))
    _validate_fix(workspace, edited)
    return edited


def _validate_fix(workspace: Workspace, fix: Fix) -> None:
    if all(edit.start == edit.end and not edit.text for edit in fix.edits):
        raise InplaceFixError("it restores the original code")
    if not workspace.accepts_fix(fix):
        raise InplaceFixError("it would edit a magic or join cells")
    for path, edits in group_edits_by_path([fix]).items():
        document = workspace.get_document(path)
        edited = document.apply_edits(edits)
        try:
            _ = edited.source.tree, edited.stored.text.encode(edited.stored.encoding)
        except (SourceError, UnicodeError) as error:
            raise InplaceFixError(getattr(error, "cause", str(error))) from None
        if new_problems := [each for each in edited.problems if each not in document.problems]:
            raise InplaceFixError(new_problems[0].cause)
