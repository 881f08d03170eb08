"""`--verbose` logs why a write was not reported or not rewritten."""

import logging

import pytest

from inplace_fix.api import static_check

from ..samples import FAULT, HARMLESS, write_file
from .test_check import ARGUMENT_WRITER

IGNORE_COMMENT = "y += 1  # inplace-fix: ignore"


@pytest.mark.parametrize(
    ("source", "options", "expected"),
    [
        (HARMLESS, "", "a.py:5:1: not reported: it breaks no rule"),
        (HARMLESS, "", "a.py:5:1: not rewritten: it has no finding, and --all is off"),
        (HARMLESS.replace("y += 1", IGNORE_COMMENT), "--all", "its line has an ignore comment"),
        (HARMLESS.replace("y += 1", "z = y[:2]\nz += 1"), "--all", "a.py:6:1: not rewritten: "),
        (HARMLESS + "with torch.no_grad():\n    w -= 1\n", "", "gradient recording off"),
        (FAULT.replace("y += 1", IGNORE_COMMENT), "", "overwritten-saved-tensor is disabled"),
        (FAULT, "--select inplace-flag", "a.py:5:1: not rewritten: no safe fix: "),
        (ARGUMENT_WRITER, "", "a.py:6:9: not rewritten: "),
        (FAULT, "--since HEAD", "a.py:5:1: not reported or rewritten: the base of --since"),
    ],
    ids=lambda value: "source" if "\n" in value else value,
)
def test_verbose_logs_reason(cli, commit, source, options, expected):
    write_file("a.py", source)
    write_file("b.py", "")  # a second file enables the cache, which must not hide the reasons
    commit()
    quiet = cli(*options.split())
    verbose = cli("--verbose", *options.split())
    assert expected in verbose.err
    assert (verbose.code, verbose.out, quiet.err) == (quiet.code, quiet.out, "")


@pytest.mark.parametrize("package", ["analysis", "codemods", "harness"])
def test_verbose_prints_records_of_other_packages(cli, monkeypatch, package):
    logger, find_root = logging.getLogger(f"inplace_fix_{package}.module"), static_check.find_root

    def log_and_find_root(paths):
        logger.debug("two\nlines")
        return find_root(paths)

    monkeypatch.setattr(static_check, "find_root", log_and_find_root)
    assert cli("--verbose").err == "debug: two\\nlines\n"
    assert cli().err == ""
