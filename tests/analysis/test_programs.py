"""Training programs: the marked lines are reported, and no rewrite changes what is computed."""

from pathlib import Path

import pytest

from tools.fuzz.execution import compare_executions, run_program
from tools.fuzz.program import Program

PROGRAMS = sorted(Path(__file__).with_name("programs").glob("*.py"))


def run_training(source, *, clone_saved):
    program = Program((source,), driver="print(list(model.parameters()))")
    return run_program(program, clone_saved=clone_saved)


@pytest.mark.parametrize("everything", [False, True], ids=["default", "all"])
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_program(sandbox, program, everything):
    original, path = program.read_text(), sandbox.root / "main.py"
    path.write_text(original)
    assert sandbox.get_findings() == sandbox.get_expected_findings()

    sandbox.check(everything=everything).write()
    actual = run_training(path.read_text(), clone_saved=False)
    assert not actual.exception
    assert not sandbox.check(everything=everything).fixes
    expected = run_training(original, clone_saved=True)
    if expected.exception:  # PyTorch forbids the write itself, so the reference is partial
        assert expected.exception.startswith("RuntimeError") and "# fault" in original
    assert compare_executions(expected, actual) is None
