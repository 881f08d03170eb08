"""The files that findings and fixes refer to."""

import os
from bisect import insort
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from inplace_fix.paths import get_relative_path
from inplace_fix.workspace.document import Document, Location
from inplace_fix_analysis.findings import Finding
from inplace_fix_analysis.source import Source, Span
from inplace_fix_codemods.edits import Edit
from inplace_fix_codemods.fixes import Fix, group_edits_by_path
lazy from inplace_fix.workspace.edit_formatting import EditFormatter
lazy from inplace_fix.workspace.file_diff import FileDiff


class Workspace:
    """`read_source` returns the text that was analyzed, as `Project.get_source` does.

    `documents` are the inputs that are not plain Python files: notebooks and unsaved text.
    """

    def __init__(
        self, root: str, read_source: Callable[[str], Source], documents: Iterable[Document] = ()
    ) -> None:
        self.root = root
        self._read_source = read_source
        self._documents = {document.source.path: document for document in documents}
        self._signatures: dict[str, tuple[int, int] | None] = {}

    def get_document(self, path: str) -> Document:
        if path not in self._documents:
            self._documents[path] = Document(self._read_source(path))
        return self._documents[path]

    def get_source(self, path: str) -> Source:
        return self.get_document(path).source

    def locate_span(self, span: Span) -> Location:
        return self.get_document(span.path).locate_span(span)

    def format_line(self, span: Span) -> str:
        return self.locate_span(span).file_and_line

    def format_run_line(self, path: str, line: int) -> str:
        """A frame of a run may be in a file without source, or on a line that a fix added."""
        document = self._documents.get(path)
        if document is None or line > len(document.source.lines):
            return f"{get_relative_path(path)}:{line}"
        return self.format_line(Span(path, line, 0, line, 0))

    def locate_finding(self, finding: Finding) -> Location:
        """Locate the finding's span, extended to the first line of its statement."""
        return self.locate_span(self.get_finding_span(finding))

    def get_fix_line(self, fix: Fix) -> Span:
        """Return the line at which reports locate `fix`, without its indentation."""
        edit = get_main_edit(fix)
        source = self.get_source(edit.path)
        line = source.get_line_at(edit.start)
        code = source.lines[line - 1].rstrip().encode()
        return Span(edit.path, line, len(code) - len(code.lstrip()), line, len(code))

    def get_finding_span(self, finding: Finding) -> Span:
        if finding.line >= finding.span.line:
            return finding.span
        text = self.get_source(finding.path).lines[finding.line - 1]
        indent = len(text) - len(text.lstrip(" \t\f"))
        return finding.span._replace(line=finding.line, column=indent)

    def accepts_fix(self, fix: Fix) -> bool:
        return all(self.get_document(edit.path).accepts_edit(edit) for edit in fix.edits)

    def format_edits(self, path: str, edits: Sequence[Edit]) -> Sequence[Edit]:
        """Return the sorted `edits` of a file as they are written: in the project's style."""
        return self._formatter.format_edits(self.get_document(path), edits)

    def compute_diffs(
        self, fixes: Iterable[Fix], comments: Iterable[Edit] = (), *, use_formatter: bool = True
    ) -> list[FileDiff]:
        """Return the diffs of the stored files, sorted by path."""
        by_path = group_edits_by_path(fixes)
        for comment in comments:
            insort(by_path.setdefault(comment.path, []), comment, key=lambda edit: edit[1:3])
        diffs = []
        for path, edits in sorted(by_path.items()):
            document = self.get_document(path)
            final_edits = self.format_edits(path, edits) if use_formatter else edits
            diffs.append(FileDiff(document.stored, tuple(document.translate_edits(final_edits))))
        return diffs

    def record_signatures(self, paths: Iterable[str]) -> None:
        """Call this before the analysis, whose workers may read a file before this process."""
        self._signatures.update((path, _read_signature(path)) for path in paths)

    def was_modified(self, path: str) -> bool:
        return path in self._signatures and self._signatures[path] != _read_signature(path)

    @cached_property
    def _formatter(self) -> EditFormatter:
        return EditFormatter(self.root)


def get_main_edit(fix: Fix) -> Edit:
    """Return the last edit, because the first may only add an import."""
    return max(fix.edits)


def _read_signature(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
