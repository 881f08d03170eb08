"""A fixture that analyzes programs given as source text."""

from textwrap import dedent

import pytest

import inplace_fix

PRELUDE = "import torch\nimport torch.nn.functional as F\nfrom torch import nn\n"


class Sandbox:
    """A project directory. In its files, `# fault` marks an expected error, `# risk` a warning."""

    def __init__(self, root):
        self.root = root

    def write(self, files):
        for name, text in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(PRELUDE + dedent(text) if text else "")

    def check(self, *names, **options):
        result = inplace_fix.check(*[self.root / name for name in names or ["."]], **options)
        assert not result.problems
        return result

    def get_expected_findings(self):
        severities = {"# fault": "error", "# risk": "warning"}
        return {
            (str(path), line_number, severity)
            for path in self.root.rglob("*.py")
            for line_number, line in enumerate(path.read_text().splitlines(), 1)
            for marker, severity in severities.items()
            if marker in line
        }

    def get_findings(self, *names):
        return {(f.path, f.line, f.severity.value) for f in self.check(*names).findings}


@pytest.fixture
def sandbox(tmp_path):
    (tmp_path / "pyproject.toml").touch()
    return Sandbox(tmp_path.resolve())
