"""Edits that preserve the meaning of a program change none of its findings or fixes."""

import ast
import io
import random
import tokenize
from itertools import pairwise
from pathlib import Path

import pytest

import inplace_fix

HEADER = "import torch\nimport torch.nn.functional as F\nfrom torch import nn\n"
MISLEADING_TEXT = "torch.no_grad(), y.add_(1), backward(), inplace=True, import numpy, global x"
NAME_PREFIXES = ["load_", "save_", "check_", "is_", "log_", "Do"]
PROJECTS = {
    "out argument": {
        "ops.py": "def shift(x):\n    y = x.exp()\n    torch.add(x, 1, out=y)\n    return y\n"
    },
    "in-place method": {
        "ops.py": "def balance(x):\n    y = x.exp()\n    y.add_(1)\n    return y\n"
    },
    "item assignment": {
        "ops.py": "def clip(x):\n    y = x.exp()\n    y[0] = 0\n    return y\n",
    },
    "inplace argument in a table": {
        "net.py": """
LAYERS = {"relu": nn.ReLU(inplace=True)}
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.act = LAYERS["relu"]
    def forward(self, x):
        return self.act(x.sigmoid())
"""
    },
    "positional inplace argument": {
        "ops.py": "def squash(x):\n    return F.relu(x.sigmoid(), True)\n"
    },
    "decorator": {
        "ops.py": """
def logged(function):
    def wrapper(x):
        return function(x)
    return wrapper
@logged
def gate(x):
    y = x.exp()
    y += 1
    return y
"""
    },
    "callers in other files": {
        "ops.py": "def shift(y):\n    y += 1\n    return y\n",
        "block.py": "from ops import shift\ndef stage(x):\n    return shift(x)\n",
        "net.py": "from block import stage\ndef head(x):\n    return stage(x.exp())\n",
    },
    "subclass": {
        "base.py": """
class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.act = nn.GELU()
    def forward(self, x):
        y = self.act(x)
        y += x
        return y
""",
        "net.py": """
from base import Base
class Net(Base):
    def __init__(self):
        super().__init__()
        self.act = nn.ReLU()
""",
    },
    "model factory": {
        "factory.py": """
def create_model():
    layers = []
    for index in range(4):
        layers.append(nn.Linear(2, 2))
        layers.append(nn.Tanh())
    return nn.Sequential(*layers)
""",
        "main.py": """
from factory import create_model
model = create_model()
y = model(torch.ones(2))
y *= 2
y.sum().backward()
""",
    },
}


def get_tokens(text):
    return list(tokenize.generate_tokens(io.StringIO(text).readline))


def insert_text(text, insertions):
    """`insertions` are ((line, column), text) pairs."""
    lines = text.splitlines(keepends=True)
    for (line, column), inserted in sorted(insertions, reverse=True):
        lines[line - 1] = lines[line - 1][:column] + inserted + lines[line - 1][column:]
    return "".join(lines)


def reformat_text(text, rng):
    """Inserts spaces between tokens and, inside brackets, line breaks and comments."""
    insertions, bracket_depth, string_depth = [], 0, 0
    for token, next_token in pairwise(get_tokens(text)):
        kind = tokenize.tok_name[token.type]
        string_depth += kind.endswith("STRING_START") - kind.endswith("STRING_END")
        if token.type == tokenize.OP:
            bracket_depth += (token.string in "([{") - (token.string in ")]}")
        if token.string.strip() and next_token.string.strip() and not string_depth:
            line_breaks = ["\n", f"  # {MISLEADING_TEXT}\n"] if bracket_depth else []
            insertions.append((token.end, rng.choice([" ", "  ", *line_breaks])))
    return insert_text(text, insertions)


def reformat(files, rng):
    return {name: reformat_text(text, rng) for name, text in files.items()}


def add_comments(files, rng):
    def add_to_text(text):
        line_ends = [token.start for token in get_tokens(text) if token.type == tokenize.NEWLINE]
        return insert_text(
            text, [(end, f"  # {MISLEADING_TEXT} {rng.random()}") for end in line_ends]
        )

    return {name: add_to_text(text) for name, text in files.items()}


def add_docstrings(files, rng):
    def add_to_text(text):
        tree = ast.parse(text)
        for node in list(ast.walk(tree)):
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and not ast.get_docstring(node):
                docstring = f"{MISLEADING_TEXT}\n" * rng.randint(1, 40)
                node.body.insert(0, ast.Expr(ast.Constant(docstring)))
        return ast.unparse(tree)

    return {name: add_to_text(text) for name, text in files.items()}


def rename_definitions(files, rng):
    statements = [statement for text in files.values() for statement in ast.parse(text).body]
    names = [s.name for s in statements if isinstance(s, ast.FunctionDef | ast.ClassDef)]
    prefixes = {name: rng.choice(NAME_PREFIXES) for name in names}
    return {
        name: insert_text(
            text, [(t.start, prefixes[t.string]) for t in get_tokens(text) if t.string in prefixes]
        )
        for name, text in files.items()
    }


def add_unrelated_files(files, rng):
    """They have a high analysis cost, or mention every identifier in a comment."""
    step = "y = weight * 2\ny += 1\ny.sum().backward()\n"
    costly = HEADER + "weight = torch.ones(2, requires_grad=True)\n" + step * rng.randint(20, 40)
    comments = "".join(f"# {line}\n" for text in files.values() for line in text.splitlines())
    return files | {f"unrelated_{i}.py": comments if i else costly for i in range(30)}


TRANSFORMATIONS = [reformat, add_comments, add_docstrings, rename_definitions, add_unrelated_files]


def get_statement_index(path, line):
    """Identifies the innermost statement on `line`, independently of layout and docstrings."""
    statements = [
        node
        for node in ast.walk(ast.parse(Path(path).read_text()))
        if isinstance(node, ast.stmt)
        and not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
    ]
    return max(i for i, node in enumerate(statements) if node.lineno <= line <= node.end_lineno)


def check_files(directory, files):
    """The findings, and the number of safe fixes."""
    for name, text in {"pyproject.toml": "", **files}.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    result = inplace_fix.check(directory, use_cache=False)
    assert not result.problems
    findings = {
        (Path(f.path).name, get_statement_index(f.path, f.line), f.rule.value, f.severity.value)
        for f in result.findings
    }
    return findings, len(result.fixes)


@pytest.mark.parametrize("transform", TRANSFORMATIONS)
@pytest.mark.parametrize("name", PROJECTS)
def test_transformation_preserves_findings_and_fixes(tmp_path, name, transform):
    files = {path: HEADER + text for path, text in PROJECTS[name].items()}
    expected = check_files(tmp_path / "original", files)
    assert any(severity == "error" for *_, severity in expected[0])
    for seed in range(1 if transform is add_unrelated_files else 3):
        transformed = transform(files, random.Random(f"{name} {seed}"))
        assert check_files(tmp_path / str(seed), transformed) == expected
