"""`--write --verify` writes the fixes that a run confirms, and reports why it skips the others."""

import shlex
import sys

import pytest

from inplace_fix import InplaceFixError
from inplace_fix.api.verify_fixes import split_command

from ..samples import FAULT, FIXED, write_file
from ..workspace.test_notebook import format_notebook

PYTHON = shlex.quote(sys.executable)


def test_only_the_fix_that_ran_is_written(cli):
    executed, not_executed = write_file("a.py", FAULT), write_file("b.py", FAULT)
    notebook = write_file("n.ipynb", format_notebook([FAULT]))
    output = cli("--write", "--verify", f"{PYTHON} a.py", "--format", "json")
    assert (executed.read_text(), not_executed.read_text()) == (FIXED, FAULT)
    assert notebook.read_text() == format_notebook([FAULT])
    assert (output.code, output.json["verdict"]["outcome"]) == (1, "repaired")
    assert [finding["fixed"] for finding in output.json["findings"]] == [True, False, False]
    assert "not written: b.py:5: unverified: " in output.err
    assert "not written: n.ipynb:cell 2:5: unverified: " in output.err


@pytest.mark.parametrize("command", [f"{PYTHON} -c pass", "./no-such-program"])
def test_inconclusive_command_writes_no_fix(cli, command):
    path = write_file("a.py", FAULT)
    output = cli("--write", "--verify", command)
    assert (output.code, path.read_text()) == (2, FAULT)
    assert "Traceback" not in output.err


def test_without_a_fix_the_command_is_not_run(cli):
    write_file("a.py", FIXED)
    output = cli("--write", "--verify", "./no-such-program")
    assert output.code == 0
    assert "the command was not run" in output.out


@pytest.mark.parametrize("text", ["cd x && python a.py", "SEED=1 python a.py"])
def test_shell_syntax_error_suggests_valid_command(text):
    with pytest.raises(InplaceFixError, match="runs no shell") as error_info:
        split_command(text)
    [suggested] = shlex.split(str(error_info.value).partition("give it ")[2])
    assert split_command(suggested) == ["sh", "-c", text]
