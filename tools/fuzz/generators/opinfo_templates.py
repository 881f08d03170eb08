"""Loads the call templates that `tools.fuzz.opinfo` derives."""

import json
from functools import cache
from pathlib import Path

OPINFO_PATH = Path(__file__).with_name("opinfo.json")


@cache
def load_views(*, same_shape: bool) -> list[str]:
    """Expressions that return a view of `$x`, or `$x` itself."""
    views = json.loads(OPINFO_PATH.read_text())["views"]
    return [template for template, keeps_shape in views.items() if keeps_shape or not same_shape]


@cache
def load_writes(category: str) -> list[str]:
    """Calls that write to `$x`, a tensor whose dtype is of `category`."""
    writes = json.loads(OPINFO_PATH.read_text())["writes"]
    return [template for template, categories in writes.items() if category in categories]
