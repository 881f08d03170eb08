"""A fixture that applies `--all` to a library, and runs it with code that the tool never sees."""

from textwrap import dedent

import pytest
import torch

import inplace_fix

PRELUDE = "import torch\nimport torch.nn.functional as F\nfrom torch import nn\n"


class Library:
    """`model.py` in a project directory."""

    def __init__(self, root):
        self.root = root
        self.path = root / "model.py"

    def rewrite(self, source, settings="", **options):
        """Write `source`, apply `--all --write`, and return the new text."""
        (self.root / "pyproject.toml").write_text(f"[tool.inplace-fix]\n{settings}")
        self.original = PRELUDE + dedent(source)
        self.path.write_text(self.original)
        self.result = self._check(options).write()
        assert not self.result.problems
        assert not self._check(options).fixes
        self.rewritten = self.path.read_text()
        return self.rewritten

    def _check(self, options):
        return inplace_fix.check(self.root, everything=True, use_cache=False, **options)

    @property
    def skip_reasons(self):
        """By the stripped text of the line of each write that is left."""
        lines = self.original.splitlines()
        skipped = self.result.plan.skipped_writes
        return {lines[write.span.line - 1].strip(): write.reason for write in skipped}

    def run_code(self, text, code=""):
        """Execute `text` and then `code`. Return their variables."""
        torch.manual_seed(0)
        namespace = {"__name__": "model"}
        exec(text + dedent(code), namespace)
        return namespace

    def assert_preserved(self, code=""):
        """`code` assigns `result`, whose values and dtypes must not depend on the rewrite."""
        old, new = (self.run_code(text, code)["result"] for text in (self.original, self.rewritten))
        torch.testing.assert_close(new, old, rtol=0, atol=0, check_stride=True)

    def assert_repaired(self, code):
        """`code` raises PyTorch's in-place error with the original library only."""
        with pytest.raises(RuntimeError, match=r"(?i)in-?place|broadcast shape|vmap: "):
            self.run_code(self.original, code)
        self.run_code(self.rewritten, code)


@pytest.fixture
def library(tmp_path):
    return Library(tmp_path.resolve())
