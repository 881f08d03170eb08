"""Parsing only what an edit has touched gives the tree of the expected text."""

import ast
import random

import pytest

from inplace_fix_analysis.source import Source

SNIPPETS = [
    "import torch\n",
    "a = 1; b = 2\r\n",
    "# a comment\n\n",
    "@first\n@second(1)\ndef f(x):\n    x += 1\n    return x\n",
    "class Net:\n    '''Text\nat the margin\n'''\n    size = 1\n",
    "\x0cif a:\n\tb = 1\nelse:\n\tb += 1\n",
    "total = (1 +\n2)\n",
]


@pytest.mark.parametrize("seed", range(5))
def test_incremental_parse_equals_full_parse(seed):
    rng = random.Random(seed)
    for _ in range(40):
        old = Source("a.py", "".join(rng.choices(SNIPPETS, k=6)) + "last = 1")
        lines = list(old.lines)
        editable = [n for n, line in enumerate(lines) if "1" in line]
        edited_indices = sorted(rng.choices(editable, k=2))
        for number in edited_indices:
            lines[number] = lines[number].replace("1", rng.choice(["(1)", "(\n    1)"]))
        new = Source("a.py", "".join(lines))
        new.parse_as_edit_of(old, edited_indices[0] + 1, edited_indices[1] + 1)
        expected = ast.parse(new.text)
        assert ast.dump(new.tree, True, True) == ast.dump(expected, True, True)
