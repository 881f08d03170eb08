"""Each example in docs/extending.md works as one new module."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text()
SETUP = "import torch, activations\nx = torch.ones(3, requires_grad=True)\n"
SCRIPT = """
import {package} as package, inplace_fix
package.__path__.append("plugins")
result = inplace_fix.check("main.py")
print(*(f.rule.value for f in result.findings), *(fix.rewrite.value for fix in result.fixes))
"""


@pytest.mark.parametrize(
    ("heading", "package", "program", "expected"),
    [
        (
            "A rule",
            "inplace_fix_analysis.checks.rules",
            "y = x * 2\ny.unsqueeze_(0)\ny.sum().backward()\n",
            "inplace-unsqueeze",
        ),
        (
            "A rewrite",
            "inplace_fix_codemods.rewrites",
            "y = x.exp()\nz = y.neg_()\nz.sum().backward()\n",
            "unary-minus",
        ),
        (
            "A library model",
            "inplace_fix_analysis.models",
            "y = activations.squash(x)\ny += 1\ny.sum().backward()\n",
            "overwritten-saved-tensor",
        ),
    ],
)
def test_example_changes_the_result(heading, package, program, expected, tmp_path):
    command = [sys.executable, "-c", SCRIPT.format(package=package)]
    (tmp_path / "main.py").write_text(SETUP + program)
    (tmp_path / "plugins").mkdir()
    assert expected not in subprocess.check_output(command, cwd=tmp_path, text=True)

    example = re.search(rf"## {heading}\n.*?```python\n(.*?)```", PAGE, re.DOTALL)[1]
    (tmp_path / "plugins" / "example.py").write_text(example)
    assert expected in subprocess.check_output(command, cwd=tmp_path, text=True)
