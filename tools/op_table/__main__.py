"""`python -m tools.op_table [DIRECTORY]`: write the op table, by default into its package."""

import argparse
import json
import warnings
from collections.abc import Mapping
from pathlib import Path

import torch

from tools.op_table.functions import build_function_entries, list_method_names
from tools.op_table.layers import build_layer_entries


def serialize_table(entries: Mapping[str, object]) -> str:
    """Return JSON with one entry per line. A repeated entry names its first occurrence."""
    first_name_by_text: dict[str, str] = {}
    lines = []
    for name in sorted(entries):
        text = json.dumps(entries[name], separators=(",", ":"))
        first_name = first_name_by_text.setdefault(text, name)
        lines.append(f'"{name}":{text if first_name == name else json.dumps(first_name)}')
    return "{\n" + ",\n".join(lines) + "\n}\n"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.op_table", description=__doc__)
    default_directory = Path(__file__).parents[2] / "analysis" / "inplace_fix_analysis" / "ops"
    parser.add_argument("directory", nargs="?", type=Path, default=default_directory)
    directory = parser.parse_args().directory

    warnings.simplefilter("ignore")  # deprecated ops are probed too
    torch.set_num_threads(1)
    tables = {
        "functions": build_function_entries(),
        "layers": build_layer_entries(),
        "methods": list_method_names(),
    }
    for name, entries in tables.items():
        (directory / f"{name}.json").write_text(
            serialize_table(entries), encoding="utf-8", newline="\n"
        )


if __name__ == "__main__":
    main()
