"""A generated program, and its serialization as a script or a notebook."""

import json
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Program:
    cells: tuple[str, ...]  # a script has exactly one
    features: tuple[str, ...] = ()
    is_notebook: bool = False
    # Runs after `cells`. The tool never sees it, so it stands for a caller outside the project.
    driver: str = ""
    # The program runs once for each of these sets of predefined globals.
    configurations: tuple[Mapping[str, object], ...] = ({},)

    @property
    def suffix(self) -> str:
        return ".ipynb" if self.is_notebook else ".py"

    @property
    def source(self) -> str:
        return "# %%\n".join(self.cells)

    def serialize(self) -> str:
        if not self.is_notebook:
            return self.source
        template = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
        cells = [{**template, "source": cell.splitlines(keepends=True)} for cell in self.cells]
        notebook = {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}
        return json.dumps(notebook, indent=1) + "\n"

    def parse_cells(self, file_text: str) -> tuple[str, ...]:
        """The inverse of `serialize`, for a file of the same type as this program."""
        if not self.is_notebook:
            return (file_text,)
        return tuple("".join(cell["source"]) for cell in json.loads(file_text)["cells"])
