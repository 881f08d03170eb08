"""A copy at the saving op must have the type of the original, and the op must not write to it."""

import pytest

from tools.fuzz.execution import compare_executions, run_program
from tools.fuzz.program import Program

STATISTICS = """
x = torch.randn(4, 3, 2, requires_grad=True)
mean, variance = torch.zeros(3), torch.ones(3)
alias = {target}
y = {call}
{target} *= 0.5
y.square().sum().backward()
print(alias, mean, variance)
"""
NAMED_RESULT = """
x = torch.randn(3, 3, requires_grad=True)
result = {call}
indices = result.indices
indices *= 0
result.values.sum().backward()
print(result.indices)
"""
PROGRAMS = [
    STATISTICS.format(target="mean", call="F.batch_norm(x, mean, variance, training=True)"),
    STATISTICS.format(
        target="variance",
        call="F.batch_norm(x, mean, running_var=variance, training=True)",
    ),
    *(NAMED_RESULT.format(call=call) for call in ("x.sort()", "x.topk(2)", "torch.max(x, 0)")),
]


@pytest.mark.parametrize("source", PROGRAMS)
def test_default_fix_preserves_results(sandbox, source):
    sandbox.write({"main.py": source})
    path = sandbox.root / "main.py"
    original = path.read_text()
    result = sandbox.check()
    assert result.findings
    result.write()
    expected, actual = (
        run_program(Program((text,)), clone_saved=True) for text in (original, path.read_text())
    )
    assert not expected.exception
    assert compare_executions(expected, actual) is None


def test_unpacked_named_result_is_copied(sandbox):
    source = """
    x = torch.randn(3, requires_grad=True)
    values, indices = x.sort()
    alias = indices
    indices *= 0
    values.sum().backward()
    print(alias)
    """
    sandbox.write({"main.py": source})
    assert b"tuple(t.clone() for t in x.sort())" in sandbox.check().diff()
