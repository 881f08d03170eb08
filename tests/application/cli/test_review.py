"""`--review` through a real terminal, and its decisions one by one."""

import os
import pty
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from inplace_fix import check
from inplace_fix.cli.review import review_fixes

from ..samples import (
    FAULT,
    FIXED,
    HARMLESS,
    make_edit,
    make_fix,
    make_proposal,
    make_replacement,
    make_result,
    write_file,
)
from ..workspace.test_notebook import format_notebook


def run_in_terminal(*arguments, typed="", **environment):
    """Return the exit code and the terminal's output."""
    controller, terminal = pty.openpty()
    process = subprocess.Popen(
        [sys.executable, "-m", "inplace_fix", *arguments],
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
        env={**os.environ, "TERM": "xterm", **environment},
    )
    os.close(terminal)
    os.write(controller, typed.encode())
    transcript = b""
    with suppress(OSError):  # Linux ends a terminal's output with EIO
        while chunk := os.read(controller, 4096):
            transcript += chunk
    os.close(controller)
    return process.wait(), transcript.decode()


@pytest.fixture
def answer_review(monkeypatch):
    def review_and_write(result, answers):
        pending = list(answers)

        def read_answer():
            if not pending:
                raise EOFError
            return pending.pop(0)

        monkeypatch.setattr("builtins.input", read_answer)
        output = review_fixes(result).write()
        assert not pending
        return output

    return review_and_write


@pytest.fixture
def set_editor(monkeypatch):
    """The editor replaces `old` with `new` in its buffer."""

    def set_replacement(old, new):
        script = "import sys, pathlib; p = pathlib.Path(sys.argv[1]); "
        script += f"p.write_text(p.read_text().replace({old!r}, {new!r}))"
        monkeypatch.setenv("VISUAL", shlex.join([sys.executable, "-c", script]))

    return set_replacement


@pytest.fixture
def run_review(answer_review):
    """Reviews three findings: a plain one, one with a second fix, and one with an unsafe fix."""
    path = write_file("a.py", "a += 1\nb += 1  # note\nc += 1\n")
    result = make_result(
        make_replacement(path, "a += 1", "A"),
        make_proposal(
            path,
            "b += 1",
            make_fix(make_edit(path, "b += 1", "B")),
            make_fix(make_edit(path, "b += 1", "B2")),
        ),
        make_proposal(path, "c += 1", make_fix(make_edit(path, "c += 1", "C"), changes="the loss")),
    )

    def review_with_answers(*answers):
        output = answer_review(result, answers)
        return path.read_text().replace("  # note", "").split("\n")[:3], output.exit_code

    return review_with_answers


@pytest.mark.parametrize(
    ("answers", "expected_lines", "code"),
    [
        ("yyy", ["A", "B", "C"], 0),
        ("n2n", ["a += 1", "B2", "c += 1"], 1),
        ("yq", ["A", "b += 1", "c += 1"], 1),
        ("y", ["A", "b += 1", "c += 1"], 1),
        ("na", ["a += 1", "B", "c += 1"], 1),
        ("?x2yq", ["A", "b += 1", "c += 1"], 1),
        ("ysy", ["A", "b += 1  # inplace-fix: ignore[overwritten-saved-tensor]", "C"], 0),
        ("ybnyy", ["a += 1", "B", "C"], 1),
        ("ysbbn2", ["a += 1", "B2", "c += 1"], 1),
        ("ysbyy", ["A", "B", "C"], 0),
        ("by", ["A", "b += 1", "c += 1"], 1),
        ("f", ["A", "B", "c += 1"], 1),
    ],
)
def test_review_answers_select_fixes(run_review, answers, expected_lines, code):
    assert run_review(*answers) == (expected_lines, code)


@pytest.mark.parametrize(
    ("answers", "expected_counts"), [("fn", [2, 0]), ("nfy", [1, 1]), ("fbnnf", [0, 2])]
)
def test_file_answer_stops_at_the_next_file(answer_review, answers, expected_counts):
    paths = [
        write_file(name, FAULT.replace("y += 1", "y += 1\nz = w * 2\nz += 1"))
        for name in ("a.py", "b.py")
    ]
    answer_review(check(everything=True), answers)
    assert [2 - path.read_text().count("+=") for path in paths] == expected_counts


@pytest.mark.parametrize("settings", ["", "[tool.ruff]\nline-length = 60\n"])
def test_suppressed_rewrites_are_not_offered_again(answer_review, settings):
    write_file("pyproject.toml", settings)
    path = write_file(
        "a.py",
        "import torch\nfrom torch import nn\n\n"
        "model = nn.Sequential(\n    nn.Linear(3, 3),\n    nn.ReLU(inplace=True),\n)\n"
        "y = model(torch.ones(3)) * 2\ny += 1\ny.sum().backward()\n",
    )
    output = answer_review(check(everything=True), "ss")
    assert "suppressed 2 rewrites" in output.report()
    assert "# inplace-fix: ignore[inplace-flag]" in path.read_text()
    assert ("ReLU(\n" in path.read_text()) == bool(settings)
    assert check(everything=True).fixes == ()


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
def test_edited_fix_is_written_but_not_counted_as_a_fix(answer_review, set_editor, line_ending):
    path = write_file("a.py", FAULT.replace("\n", line_ending))
    set_editor("y = y + 1", "# out of place\ny = y.add(1)")
    output = answer_review(check(), "ey")
    expected = FAULT.replace("y += 1", "# out of place\ny = y.add(1)")
    assert path.read_bytes() == expected.replace("\n", line_ending).encode()
    assert output.exit_code == 1
    assert "not analyzed: 1 edited fix" in output.report()


@pytest.mark.parametrize(
    ("old", "new", "answers", "expected_error"),
    [
        ("y + 1", "y + (", "ey", "syntax error"),
        ("# inplace-fix", "# other", "ey", "keep each line"),
        ("y = y + 1", "y += 1", "ey", "restores the original"),
        ("absent", "", "ey", ""),
        ("y + 1", "y + 2", "e2", ""),
    ],
)
def test_original_fix_remains_available_after_edit(
    answer_review, set_editor, capsys, old, new, answers, expected_error
):
    path = write_file("a.py", HARMLESS)
    set_editor(old, new)
    answer_review(check(everything=True), answers)
    assert path.read_text() == HARMLESS.replace("y += 1", "y = y + 1")
    assert expected_error in capsys.readouterr().err


def test_fix_in_a_notebook_can_be_edited(answer_review, set_editor):
    cells = list(filter(None, FAULT.splitlines()))
    path = write_file("a.ipynb", format_notebook(cells))
    set_editor("y = y + 1", "one = 1\ny = y + one")
    answer_review(check(), "ey")
    expected = [cell.replace("y += 1", "one = 1\ny = y + one") for cell in cells]
    assert path.read_text() == format_notebook(expected)


def test_failed_editor_does_not_end_review(run_review, monkeypatch, capsys):
    monkeypatch.setenv("VISUAL", shlex.join([sys.executable, "-c", "exit(1)"]))
    assert run_review(*"yeyy") == (["A", "B", "C"], 0)
    assert "the edit was discarded" in capsys.readouterr().err


def test_terminal_session_accepts_suppresses_and_quits(cli):
    for name in ("a.py", "b.py", "c.py"):
        write_file(name, FAULT)
    code, transcript = run_in_terminal("--review", typed="y\ns\nq\n")
    assert code == 1
    assert "\x1b[32m+ y = y + 1" in transcript
    assert "(3/3)" in transcript
    assert (Path("a.py").read_text(), Path("c.py").read_text()) == (FIXED, FAULT)
    assert [finding["path"] for finding in cli("--format", "json").json["findings"]] == ["c.py"]


def test_no_color_disables_terminal_styles():
    write_file("a.py", FAULT)
    _, transcript = run_in_terminal("--diff", NO_COLOR="1")
    assert "+y = y + 1" in transcript
    assert "\x1b" not in transcript


def test_progress_bar_is_shown_only_on_terminal(cli):
    for number in range(40):
        write_file(f"m{number}.py", FIXED)
    assert "checking" in run_in_terminal("--no-cache")[1]
    assert cli("--no-cache").err == ""


def test_review_requires_terminal(cli):
    path = write_file("a.py", FAULT)
    output = cli("--review", stdin=b"y\n")
    assert (output.code, path.read_text()) == (2, FAULT)
    assert "--review needs a terminal" in output.err
