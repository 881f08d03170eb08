"""Reads single entries from the generated JSON files without parsing the rest.

Each file is one JSON object with one entry per line. An entry that is a string names another entry
with the same content. `python -m tools.op_table` writes the files.
"""

import json
import os
from functools import cache
from typing import Any

DIRECTORY = os.path.dirname(__file__)


@cache
def _read_unparsed_entries(table: str) -> dict[str, str]:
    with open(os.path.join(DIRECTORY, f"{table}.json"), encoding="utf-8") as file:
        lines = file.read().splitlines()[1:-1]
    return dict(line[1:].split('":', 1) for line in lines)


def read_entry(table: str, name: str) -> Any:
    """Return the entry `name` of `table`, or None."""
    text = _read_unparsed_entries(table).get(name)
    if text is None:
        return None
    entry = json.loads(text.rstrip(","))
    return read_entry(table, entry) if isinstance(entry, str) else entry
