"""`%load_ext inplace_fix`: a cell magic that watches its cell and prints the corrected code."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any

from inplace_fix.api.result import Result
from inplace_fix.api.watch_block import Watcher
from inplace_fix.text_formatting import escape_code_line
from inplace_fix.workspace.discovery import is_notebook
from inplace_fix_harness.diagnosis.in_process import track_constructions

_extension_cleanup = ExitStack()


def load_ipython_extension(shell: Any) -> None:
    from IPython.core.error import UsageError

    def watch_cell(line: str, cell: str) -> None:
        """Run the cell, report each write that breaks backward, and print the corrected cells."""
        if line.strip():
            raise UsageError("%%inplace_fix takes no arguments")
        watcher, error = Watcher(strict=False, quiet=True), None
        with suppress(BaseException), watcher:  # `run_cell` has shown the traceback
            outcome = shell.run_cell(cell)
            if error := outcome.error_before_exec or outcome.error_in_exec:
                raise error
        print(watcher.report(), end="")
        print(*_format_corrected_cells(watcher.result), sep="", end="")
        if error:
            raise UsageError("the cell failed; its error is above")  # so that "Run all" stops

    _extension_cleanup.enter_context(track_constructions())
    shell.register_magic_function(watch_cell, "cell", "inplace_fix")


def unload_ipython_extension(shell: Any) -> None:
    _extension_cleanup.close()
    shell.magics_manager.magics["cell"].pop("inplace_fix", None)


def _format_corrected_cells(result: Result) -> Iterator[str]:
    for file_diff in result.workspace.compute_diffs(result.fixes):
        if is_notebook(file_diff.path):
            old_cells = json.loads(result.workspace.get_document(file_diff.path).stored.text)[
                "cells"
            ]
            new_cells = json.loads(file_diff.new_bytes)["cells"]
            for number, (old, new) in enumerate(zip(old_cells, new_cells, strict=True), 1):
                if old != new:
                    yield f"\n# In[{number}], corrected:\n"
                    lines = "".join(new["source"]).split("\n")
                    yield from (f"{escape_code_line(line)}\n" for line in lines)
