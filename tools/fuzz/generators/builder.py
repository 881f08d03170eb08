"""Expands code templates, and assembles the result into a program.

A template is Python source with `$name` placeholders. A placeholder without a binding becomes a
fresh identifier. One that is alone on its line, such as `$body`, takes a block of statements.
"""

import random
import re
import textwrap
from collections.abc import Mapping, Sequence

from tools.fuzz.program import Program

BACKWARD = "print(loss)\nloss.backward()"
CELL_SEPARATOR = "# %%"
_PLACEHOLDER = re.compile(r"\$(\w+)")
_BLOCK_PLACEHOLDER = re.compile(r"^( *)\$(body|write)$", re.MULTILINE)
_STATEMENT_BOUNDARY = re.compile(r"\n(?!\s|else\b|elif\b|except\b|finally\b)")
_DEFINITION = re.compile(r"^(?:def|class) \$(\w+)", re.MULTILINE)
_MODULES = (
    *("bisect", "collections", "contextlib", "contextvars", "copy", "dataclasses", "functools"),
    *("heapq", "itertools", "json", "operator", "queue", "sys", "types", "typing", "weakref"),
)
# Each line is emitted if the program mentions its key.
_IMPORTS = {
    **{name: f"import {name}" for name in _MODULES},
    "np": "import numpy as np",
    "torch": "import torch",
    "F": "import torch.nn.functional as F",
    "nn": "from torch import nn",
    "lazy_collections": "lazy import collections as lazy_collections",
    "lazy_transpose": "lazy from torch import transpose as lazy_transpose",
}
_GLOBALS = {
    "w": "w = torch.rand(4, 4, requires_grad=True)",
    "fc": "fc = nn.Linear(4, 4)",
    "data": "data = torch.rand(4, 4) + 0.25",
    "mask": "mask = torch.rand(4, 4) > 0.5",
    "order": "order = torch.randperm(4)",
    "pick": "pick = torch.rand(4, 4).argsort(0)",
    # Static analysis cannot evaluate these two conditions.
    "enabled": 'enabled = json.loads("true")',
    "disabled": 'disabled = json.loads("false")',
}


class ProgramBuilder:
    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.features: list[str] = []
        self._definitions: list[str] = []
        self._name_count = 0

    def sample_boolean(self, probability: float) -> bool:
        return self.rng.random() < probability

    def choose_template(self, kind: str, templates: Mapping[str, str] | Sequence[str]) -> str:
        """Choose from `templates`, and record its key, or else its text, as a feature."""
        key = self.rng.choice(list(templates))
        self.features.append(f"{kind}:{key}")
        return textwrap.dedent(templates[key] if isinstance(templates, Mapping) else key).strip()

    def create_name(self, prefix: str) -> str:
        self._name_count += 1
        return f"{prefix}{self._name_count}"

    def expand_template(self, template: str, **bindings: str) -> str:
        """Substitute placeholders. Self-contained definitions usually move to module level.

        A `write` binding must not refer to local variables; a `body` binding may.
        """
        suffix = self.create_name("")
        should_hoist = self.sample_boolean(0.8)
        hoisted_names, statements = {"write"}, []
        for statement in split_statements(template):
            names = set(_DEFINITION.findall(statement)) - bindings.keys()
            is_closed = names and set(_PLACEHOLDER.findall(statement)) <= hoisted_names | names
            code = _substitute_placeholders(statement, bindings, suffix)
            if is_closed and should_hoist:
                hoisted_names |= names
                self._definitions.append(code)
            else:
                statements.append(code)
        return join_code(*statements)

    def build_script(self, body: str, driver: str = "") -> Program:
        source = join_code(self._generate_preamble(join_code(body, driver)), body)
        return Program((source + "\n",), tuple(self.features), driver=driver and driver + "\n")

    def build_notebook(self, body: str) -> Program:
        cells = [self._generate_preamble(body), *body.split(CELL_SEPARATOR)]
        nonempty_cells = tuple(cell.strip("\n") + "\n" for cell in cells if cell.strip())
        return Program(nonempty_cells, tuple(self.features), is_notebook=True)

    def _generate_preamble(self, body: str) -> str:
        code = join_code(*self._definitions, body)
        assignments = join_code("torch.manual_seed(0)", *_select_mentioned(_GLOBALS, code))
        imports = _select_mentioned(_IMPORTS, join_code(assignments, code))
        return join_code(*imports, assignments, *self._definitions)


def join_code(*blocks: str) -> str:
    return "\n".join(filter(None, blocks))


def split_statements(code: str) -> list[str]:
    """The top-level statements of `code`, which may hold placeholders or IPython syntax."""
    statements: list[str] = []
    for part in _STATEMENT_BOUNDARY.split(code):
        if statements and statements[-1].rpartition("\n")[2].startswith("@"):
            statements[-1] += f"\n{part}"
        else:
            statements.append(part)
    return statements


def split_alternatives(text: str) -> list[str]:
    """One-line templates, separated by line breaks or by ` ; `."""
    return [part.strip() for line in text.strip().splitlines() for part in line.split(" ; ")]


def _substitute_placeholders(template: str, bindings: Mapping[str, str], suffix: str) -> str:
    code = _BLOCK_PLACEHOLDER.sub(lambda m: textwrap.indent(bindings[m[2]], m[1]), template)
    return _PLACEHOLDER.sub(lambda m: bindings.get(m[1], m[1] + suffix), code)


def _select_mentioned(lines_by_name: Mapping[str, str], code: str) -> list[str]:
    names = set(re.findall(r"(?<![\w.])\w+", code))
    return [line for name, line in lines_by_name.items() if name in names]
