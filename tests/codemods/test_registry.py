"""The discovery of rewrites, and the `Rewrite` enum that it generates."""

import pickle
import subprocess
import sys

from inplace_fix import Rewrite

NEW_REWRITE = """
from inplace_fix_codemods.cst_edits import replace_expression
from inplace_fix_codemods.edits import Candidate
from inplace_fix_codemods.registry import RewriteSpec, register_rewrite

@register_rewrite(RewriteSpec("add-zero", "adds zero"), priority=1, per_write=True)
def propose_addition(request):
    write = request.write
    yield Candidate("add zero", replace_expression(write.source, write.node, "y.add(0)"))
"""


def run_python(code, directory):
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, cwd=directory, text=True).strip()


def test_rewrite_members_round_trip_by_value_and_by_pickle():
    assert Rewrite("plain-operator") is Rewrite.PLAIN_OPERATOR
    assert pickle.loads(pickle.dumps(list(Rewrite))) == list(Rewrite)
    assert Rewrite.PLAIN_OPERATOR.description == "`x += y` becomes `x = x + y`"


def test_discovery_does_not_import_libcst(tmp_path):
    code = "import sys; from inplace_fix import Rewrite; list(Rewrite); print(*sys.modules)"
    assert "libcst" not in run_python(code, tmp_path).split()


def test_one_new_module_adds_a_rewrite(tmp_path):
    (tmp_path / "plugins").mkdir()
    (tmp_path / "plugins/add_zero.py").write_text(NEW_REWRITE)
    (tmp_path / "main.py").write_text(
        "import torch\nw = torch.ones(2, requires_grad=True)\n"
        "y = w.exp()\nz = y.add_(0)\nz.sum().backward()\n"
    )
    code = """
from inplace_fix_codemods import rewrites
rewrites.__path__.append("plugins")
from inplace_fix import Rewrite, check
print(check("main.py").fixes[0].rewrite.name, Rewrite.ADD_ZERO.description)
"""
    assert run_python(code, tmp_path) == "ADD_ZERO adds zero"
