"""A formatted file stays formatted, and nothing else about a fix changes."""

import ast
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ruff import find_ruff_bin

import inplace_fix
from inplace_fix.workspace import edit_formatting

from ..reports.test_github_review import accept_all
from ..samples import REPOSITORY, write_file
from .test_notebook import format_notebook

RUFF_SETTINGS = "[tool.ruff]\nline-length = 50\n"
BLACK_SETTINGS = "[tool.black]\nline-length = 50\n"
PROGRAM = """\
import torch

weights = torch.ones(3, requires_grad=True)
activations = torch.sigmoid(weights)
activations += torch.cos(weights * 2.0 + 1)
activations.sum().backward()
"""
STATEMENT = "activations += torch.cos(weights * 2.0 + 1)"
LONG_LINE = "activations = activations + torch.cos(weights * 2.0 + 1)"
WRAPPED_LINES = "activations = activations + torch.cos(\n    weights * 2.0 + 1\n)"
UNWRAPPED, WRAPPED = (PROGRAM.replace(STATEMENT, text) for text in (LONG_LINE, WRAPPED_LINES))


def run_ruff(*arguments):
    command = [find_ruff_bin(), "format", "--no-cache", "--quiet", *arguments]
    return subprocess.run(command, check=False).returncode


def write_fixes(text=PROGRAM, name="a.py"):
    path = write_file(name, text)
    inplace_fix.check().write()
    return path.read_bytes().decode()


def install_script(directory, name, code):
    path = write_file(Path(directory, name), f"#!{sys.executable}\nimport sys\n{code}\n")
    path.chmod(0o755)


def create_hook(hook):
    return json.dumps({"repos": [{"repo": "mirror", "hooks": [hook]}]})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("pyproject.toml", RUFF_SETTINGS),
        ("pyproject.toml", BLACK_SETTINGS),
        ("pyproject.toml", f"{BLACK_SETTINGS}[tool.ruff]\nline-length = 120\n"),
        ("pyproject.toml", f"[tool.black]\n{RUFF_SETTINGS}[tool.ruff.format]\n"),
        ("pyproject.toml", f'[tool.black]\n{RUFF_SETTINGS}[tool.inplace-fix]\nformatter = "ruff"'),
        ("ruff.toml", "line-length = 50\n"),
        ("package/.ruff.toml", "line-length = 50\n"),
        (".pre-commit-config.yaml", create_hook({"id": "black", "args": ["-l", 50, "--fast"]})),
        (
            ".pre-commit-config.yaml",
            create_hook({"id": "ruff-format", "args": ["--line-length=50"]}),
        ),
    ],
)
def test_long_line_is_wrapped_as_configured(name, content):
    write_file(name, content)
    assert write_fixes(name="package/a.py") == WRAPPED


@pytest.mark.parametrize(
    ("files", "is_wrapped"),
    [
        ({}, False),
        ({"requirements-dev.txt": "black==26.1\n"}, True),
        ({".github/workflows/ci.yml": "run: ruff format --check\n"}, True),
    ],
)
def test_default_style_applies_only_if_the_project_names_a_formatter(files, is_wrapped):
    for name, content in files.items():
        write_file(name, content)
    written = write_fixes(PROGRAM.replace("activations", "activations_of_the_last_layer"))
    assert (max(map(len, written.splitlines())) <= 88) == is_wrapped


@pytest.mark.parametrize(
    "settings",
    [
        f'{RUFF_SETTINGS}exclude = ["a.py"]\n',
        f'{RUFF_SETTINGS}required-version = "==0.0.1"\n',
        "[tool.ruff\n",
        f'{RUFF_SETTINGS}[tool.inplace-fix]\nformatter = "none"\n',
    ],
)
def test_fix_is_written_unformatted_if_the_formatter_does_not_apply(settings):
    write_file("pyproject.toml", settings)
    assert write_fixes() == UNWRAPPED


@pytest.mark.parametrize(("old", "new"), [("(3, ", "(3,"), ("2.0 + 1", "2.0+1")])
def test_unformatted_file_is_not_reformatted(old, new):
    write_file("pyproject.toml", RUFF_SETTINGS)
    assert write_fixes(PROGRAM.replace(old, new)) == UNWRAPPED.replace(old, new)


@pytest.mark.parametrize(
    ("prefix", "line_ending"), [("", "\r\n"), ("\ufeff", "\n"), ("# é😀\n", "\n")]
)
def test_encoding_and_line_endings_are_kept(prefix, line_ending):
    write_file("pyproject.toml", RUFF_SETTINGS)
    before, after = (prefix + text.replace("\n", line_ending) for text in (PROGRAM, WRAPPED))
    assert write_fixes(before) == after


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("2.0", "3.0", UNWRAPPED),
        ("activations + torch", "activations  + torch", UNWRAPPED.replace("s + t", "s  + t")),
        ("ones(3, ", "ones(3,", UNWRAPPED),
    ],
)
def test_formatter_can_change_only_the_layout_of_edited_statements(
    project, monkeypatch, old, new, expected
):
    code = "text = sys.stdin.read()\n"
    code += f"print(text if '+=' in text else text.replace({old!r}, {new!r}), end='')"
    install_script(project.parent / "bin", "ruff", code)
    monkeypatch.setenv("PATH", str(project.parent / "bin"), prepend=os.pathsep)
    write_file("pyproject.toml", RUFF_SETTINGS)
    assert write_fixes() == expected


def test_no_executable_of_the_project_is_launched(monkeypatch):
    for directory in (".", "bin", ".venv/bin"):
        install_script(directory, "ruff", "open('launched', 'w')")
    monkeypatch.setenv("PATH", os.pathsep.join(["", ".", "bin", os.environ["PATH"]]))
    write_file("pyproject.toml", RUFF_SETTINGS)
    assert write_fixes() == WRAPPED
    assert not Path("launched").exists()


def test_every_output_agrees_with_write(cli, git):
    write_file("pyproject.toml", RUFF_SETTINGS)
    path = write_file("a.py", PROGRAM)
    assert accept_all(cli("--format", "github-review").json["comments"], PROGRAM) == WRAPPED
    [diagnostic] = cli("--format", "rdjson").json["diagnostics"]
    assert diagnostic["suggestions"][0]["text"] == WRAPPED_LINES
    assert json.dumps(WRAPPED_LINES) in cli("--format", "sarif").out
    [edit] = cli("--format", "json").json["findings"][0]["fixes"][0]["edits"]
    assert (edit["line"], edit["end_line"], edit["text"]) == (5, 5, WRAPPED_LINES)
    assert "+     weights * 2.0 + 1\n" in cli().out
    assert cli("--write", "--stdin-filename", "a.py", stdin=PROGRAM.encode()).out == WRAPPED
    git("apply", stdin=cli("--diff").stdout)
    assert path.read_text() == WRAPPED


@pytest.mark.parametrize(
    "arguments",
    [
        ("run", "--write", "--", sys.executable, "a.py"),
        ("--write", "--verify", f"{sys.executable} a.py"),
    ],
)
def test_confirmed_fix_is_written_formatted(cli, arguments):
    write_file("pyproject.toml", RUFF_SETTINGS)
    path = write_file("a.py", PROGRAM)
    assert (cli(*arguments).code, path.read_text()) == (0, WRAPPED)


def test_fixes_in_one_statement_are_formatted_together(cli):
    write_file("pyproject.toml", "[tool.ruff]\nline-length = 72\n")
    text = (
        "import torch\nfrom torch import nn\n\nlast = nn.Linear(3, 3)\n"
        "net = nn.Sequential(nn.Linear(3, 3), nn.ReLU(True), nn.ReLU(True), last)\n"
        "net(torch.ones(3)).sum().backward()\n"
    )
    path = write_file("a.py", text)
    assert run_ruff("--check") == 0
    comments = cli("--all", "--format", "github-review").json["comments"]
    report = cli("--all", "--format", "json").json
    cli("--all", "--write")
    assert "True" not in path.read_text()
    assert (run_ruff("--check"), accept_all(comments, text)) == (0, path.read_text())
    fixes = [*report["rewrites"], *(finding["fixes"][0] for finding in report["findings"])]
    first, second = (*fix["edits"] for fix in fixes)
    assert first["end_column"] < second["column"]


def test_notebook_cell_is_wrapped():
    write_file("pyproject.toml", RUFF_SETTINGS)
    cells = [
        "%load_ext autoreload",
        "%%bash\nls",
        *PROGRAM.strip().replace(STATEMENT, f"\n{STATEMENT}").split("\n\n"),
    ]
    before = format_notebook(cells)
    after = format_notebook([cell.replace(STATEMENT, WRAPPED_LINES) for cell in cells])
    assert write_fixes(before, "a.ipynb") == after


def test_formatter_launches_do_not_grow_with_the_number_of_fixes(cli, monkeypatch):
    write_file("pyproject.toml", RUFF_SETTINGS)
    write_file(
        "a.py",
        PROGRAM.replace("torch.sigmoid(weights)", "weights * 2").replace(
            STATEMENT, "\n".join([STATEMENT] * 20)
        ),
    )
    launches, run_formatter = [], edit_formatting._run_formatter
    monkeypatch.setattr(
        edit_formatting, "_run_formatter", lambda *a: launches.append(a) or run_formatter(*a)
    )
    assert len(cli("--all", "--format", "github-review").json["comments"]) == 20
    assert len(launches) == 2


@pytest.mark.parametrize("formatter", ["ruff", "black"])
def test_golden_programs_stay_formatted(formatter):
    executable = find_ruff_bin() if formatter == "ruff" else shutil.which("black")
    if executable is None:
        pytest.skip("black is not installed")
    write_file("pyproject.toml", f"[tool.{formatter}]\nline-length = 40\n")
    for case in (REPOSITORY / "golden").glob("*/before.py"):
        write_file(f"{case.parent.name.replace('-', '_')}.py", case.read_bytes())
    command = [executable, "format", "--no-cache"] if formatter == "ruff" else [executable]
    subprocess.run([*command, "--quiet", "."], check=True)
    result = inplace_fix.check(everything=True, unsafe_fixes=True)
    unformatted = result.workspace.compute_diffs(result.fixes, use_formatter=False)
    result.write()
    assert subprocess.run([*command, "--diff", "."], capture_output=True, check=False).stdout == b""
    written = [Path(diff.path).read_text() for diff in unformatted]
    pairs = list(zip(written, (diff.new_text for diff in unformatted), strict=True))
    assert all(ast.compare(ast.parse(first), ast.parse(second)) for first, second in pairs)
    assert sum(first != second for first, second in pairs) > 10
