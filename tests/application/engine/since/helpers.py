"""Shared by the tests of `--since`."""

from pathlib import Path

from ...samples import FAULT, write_file

NEW_FAULT = FAULT.replace("+= 1", "*= 2")
HELPER = "def increment(y):\n    y += 1\n    return y\n"
CALLER = "from package.ops import increment\n" + FAULT.replace("y += 1", "y = increment(y)")


def find_new_findings(cli, *arguments):
    output = cli("--format", "json", "--since", *arguments)
    return output.code, [(finding["path"], finding["line"]) for finding in output.json["findings"]]


def assert_only_added_fault_is_new(cli, revision, directory, *paths):
    assert find_new_findings(cli, revision, *paths) == (0, [])
    added = write_file(Path(directory, "added.py"), FAULT)
    assert find_new_findings(cli, revision, *paths) == (1, [(added.as_posix(), 5)])
    added.unlink()


def save_project(directory):
    """One fault is found only if imports are resolved from `directory`."""
    write_file(f"{directory}/pyproject.toml", "")
    write_file(f"{directory}/train.py", FAULT)
    write_file(f"{directory}/package/ops.py", HELPER)
    write_file(f"{directory}/scripts/main.py", CALLER)
    write_file(f"{directory}/legacy.py", "print 'python 2'\n")
