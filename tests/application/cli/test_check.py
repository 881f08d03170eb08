"""The main command and the API, end to end."""

import json
import os
import shlex
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

import inplace_fix

from ..samples import FAULT, FIXED, HARMLESS, write_file

ARGUMENT_WRITER = """\
from torch import nn


class Loss(nn.Module):
    def forward(self, logits, labels):
        labels.clamp_(max=3)
        return nn.functional.cross_entropy(logits, labels)
"""
FILE_ENCODERS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "mixed": lambda text: text.replace("\n", "\r\n", 4).encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "latin-1": lambda text: f"# coding: latin-1\n# é\n{text}".encode("latin-1"),
    "form feed, no last newline": lambda text: ("\f" + text.rstrip()).encode(),
    "tabs": lambda text: ("if True:\n\t" + text.replace("\n", "\n\t")).encode(),
    "non-ascii": lambda text: (
        text.replace("\ny +", "\nü = '😀\u2028'; y +")
        .replace("\ny = y", "\nü = '😀\u2028'; y = y")
        .encode()
    ),
}


def test_report_does_not_modify_files(cli):
    path = write_file("a.py", FAULT)
    output = cli()
    assert (output.code, output.err, path.read_text()) == (1, "", FAULT)
    assert "--> a.py:5:1" in output.out


@pytest.mark.parametrize("variant", FILE_ENCODERS)
def test_diff_and_write_preserve_encoding_and_whitespace(cli, git, variant):
    before, after = FILE_ENCODERS[variant](FAULT), FILE_ENCODERS[variant](FIXED)
    path = write_file("a.py", before)
    output = cli("--diff")
    assert (output.code, path.read_bytes()) == (1, before)
    assert "1 error in 1 file" in output.err
    git("apply", stdin=output.stdout)
    assert path.read_bytes() == after
    write_file("a.py", before)
    assert (cli("--write").code, path.read_bytes()) == (0, after)
    assert cli("--diff")[:2] == (0, b"")


def test_inserted_lines_match_indentation_and_line_endings(cli):
    path = write_file(
        "a.py", FAULT.replace("y += 1", "if w.ndim:\n\ty[0] = 1").replace("\n", "\r\n")
    )
    assert cli("--write").code == 0
    assert path.read_bytes().count(b"\n") == path.read_bytes().count(b"\r\n")
    assert b"clone()" in path.read_bytes()
    assert b"\n " not in path.read_bytes()


def test_invalid_files_are_reported_and_valid_files_are_fixed(cli):
    good = write_file("good.py", FAULT)
    write_file("syntax.py", "y += 1\ndef (\n")
    write_file("bytes.py", b"y += 1\ns = 1\nt = '\xff'\n")
    write_file("broken.ipynb", "{")
    output = cli("--write", ".", "missing.py")
    assert (output.code, good.read_text()) == (2, FIXED)
    assert [line.split(": ")[1:3] for line in output.err.splitlines()] == [
        ["broken.ipynb", "not a notebook"],
        ["bytes.py", "cannot be decoded"],
        ["missing.py", "No such file or directory"],
        ["syntax.py", "syntax error at line 2"],
    ]


def test_output_file_lists_fixed_findings(cli):
    write_file("a.py", FAULT)
    output = cli("--write", ".", "--format", "json", "--output", "report.json")
    [finding] = json.loads(Path("report.json").read_text())["findings"]
    assert (finding["path"], finding["line"], finding["fixed"]) == ("a.py", 5, True)
    assert (output.code, output.out) == (0, "")
    assert "wrote 1 fix to 1 file (1 plain-operator)" in output.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--diff --write", "choose one of"),
        ("--verify x", "--verify goes with --write"),
        ("--write --verify=", "is empty"),
        ("--show-left", "goes with --all"),
        ("--for=hooks", "--for goes with --all"),
        ("--for=grad", "is not one of"),
        ("--write - a.py", "standard input goes with no other path"),
        ("--write --output a.py", "would overwrite the source file"),
        ("--write --output no/report.json", "there is no directory"),
        ("--write --select plain-operater", "did you mean 'plain-operator'"),
        ("--write ''", "one of the paths is empty"),
        ("--write --select=", "names no rule or rewrite"),
        ("--write --wirte", "No such option"),
    ],
)
def test_invalid_arguments_do_not_modify_files(cli, arguments, message):
    path = write_file("a.py", FAULT)
    output = cli(*shlex.split(arguments))
    assert (output.code, path.read_text()) == (2, FAULT)
    assert message in output.err


def test_warning_exits_0_and_needs_unsafe_fixes(cli):
    path = write_file("loss.py", ARGUMENT_WRITER)
    output = cli("--write")
    assert (output.code, path.read_text()) == (0, ARGUMENT_WRITER)
    assert "warning[overwritten-argument]" in output.out
    cli("--write", "--unsafe-fixes")
    assert "warning" not in cli().out


def test_all_rewrites_harmless_writes_by_selection(cli):
    text = HARMLESS.replace("y += 1", "y += 1\ny = torch.nn.functional.relu(y, inplace=True)")
    path = write_file("a.py", text)
    assert "2 writes are fine for plain training" in cli("--write").out
    assert "(1 inplace-flag)" in cli("--all", "--write", "--select", "inplace-flag").out
    assert path.read_text() == text.replace("inplace=True", "inplace=False")
    cli("--all", "--write")
    assert "+=" not in path.read_text()


def test_show_left_lists_skipped_writes(cli):
    write_file("a.py", HARMLESS.replace("y += 1", "z = y[:2]\nz += 1"))
    assert "1 write left in place" in cli("--all").out
    assert cli("--all", "--show-left").out.startswith("a.py:6:1: left: ")


def test_show_unresolved_lists_writes_with_their_reasons(cli):
    write_file(
        "a.py", "import torch, solver\ndef f(x):\n    return solver.solve(x.sin()).mul_(2)\n"
    )
    assert "1 write could not be resolved" in cli().out
    expected = "a.py:3:12: unresolved: `solve` at a.py:3 was not analyzed, and may have saved"
    assert cli("--show-unresolved").out.startswith(expected)


def test_ignore_comment_suppresses_finding_and_rewrite(cli):
    for name, text in (("a.py", FAULT), ("b.py", HARMLESS)):
        write_file(name, text.replace("y += 1", "y += 1  # inplace-fix: ignore"))
    assert cli("--all", "--diff")[:2] == (0, b"")


def test_ignore_option_disables_rules_and_rewrites(cli):
    write_file("a.py", FAULT)
    assert cli("--ignore", "overwritten-saved-tensor").code == 0
    [finding] = cli("--ignore", "plain-operator", "--format", "json").json["findings"]
    assert finding["fixes"]
    assert "plain-operator" not in [fix["rewrite"] for fix in finding["fixes"]]


def test_standard_input_overrides_file_content(cli):
    on_disk = write_file("a.py", "# unsaved\n")
    assert "a.py:5:1" in cli("-", "--stdin-filename", "a.py", stdin=FAULT.encode()).out
    output = cli("--write", "-", "--stdin-filename", "a.py", stdin=FAULT.encode())
    assert (output.code, output.out, on_disk.read_text()) == (0, FIXED, "# unsaved\n")


@pytest.mark.parametrize(("data", "code"), [(b"x = 1\r\n", 0), (b"def (", 2), (b"\n\n\xff", 2)])
def test_unfixed_standard_input_is_echoed(cli, data, code):
    assert cli("--write", "-", stdin=data)[:2] == (code, data)


def test_symlink_targets_are_not_written_and_code_is_not_executed(cli):
    outside = write_file("../outside/lib.py", FAULT)
    os.symlink("../outside", "linked")
    os.symlink("../outside/lib.py", "lib.py")
    write_file("main.py", "import lib, linked.lib\nopen('ran', 'w')\n" + FAULT)
    assert "1 error in 1 file" in cli("--write", "--no-cache").out
    assert outside.read_text() == FAULT
    assert sorted(os.listdir()) == ["lib.py", "linked", "main.py"]


def test_internal_error_is_exit_2(cli, monkeypatch):
    monkeypatch.setattr("inplace_fix.api.static_check.find_root", None)
    output = cli()
    assert output.code == 2
    assert "this is a bug in inplace-fix" in output.err


def test_version_and_help(cli):
    assert cli("--version")[:2] == (0, f"inplace-fix {version('inplace-fix')}\n".encode())
    assert "Examples:" in cli("-h").out


def test_clean_file_imports_no_slow_modules():
    def list_imports(*arguments):
        command = [sys.executable, "-X", "importtime", *arguments]
        output = subprocess.run(command, capture_output=True, text=True, check=True)
        return {line.split("|")[-1].strip() for line in output.stderr.splitlines()}

    imported = list_imports("-m", "inplace_fix", str(write_file("a.py", FIXED))) - list_imports(
        "-c", "import click"
    )
    heavy = {"torch", "libcst", "rich", "pathspec", "difflib", "subprocess", "multiprocessing"}
    assert "inplace_fix.api" in imported
    assert imported & heavy == set()


def test_api_checks_diffs_and_writes():
    path = write_file("a.py", FAULT)
    result = inplace_fix.check(path)
    assert [(f.rule, f.line) for f in result.findings] == [
        (inplace_fix.Rule.OVERWRITTEN_SAVED_TENSOR, 5)
    ]
    assert b"+y = y + 1" in result.diff()
    assert (result.exit_code, result.write().exit_code, path.read_text()) == (1, 0, FIXED)
    assert inplace_fix.check(contents={"a.py": FAULT}).exit_code == 1
