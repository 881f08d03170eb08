"""The pending rewrites of `--all` fail `--check`, and every format lists them."""

import json
from dataclasses import replace

import pytest

from inplace_fix.reports import Format
from inplace_fix_analysis.findings import FileError, Severity

from ..samples import FAULT, HARMLESS, make_edit, make_fix, make_proposal, make_result, write_file
from .test_github_review import LINES, accept_all


@pytest.mark.parametrize(
    ("arguments", "expected_code"),
    [
        ("--all", 0),
        ("--check", 0),
        ("--all --check", 1),
        ("--all --check --diff", 1),
        ("--all --check --select inplace-flag", 0),
        ("--all --check --write", 2),
    ],
)
def test_check_fails_only_on_pending_fixes(cli, arguments, expected_code):
    path = write_file("a.py", HARMLESS)
    assert cli(*arguments.split()).code == expected_code
    assert path.read_text() == HARMLESS


def test_check_passes_after_write_or_suppression(cli):
    write_file("a.py", HARMLESS)
    write_file("b.py", HARMLESS.replace("y += 1", "y += 1  # inplace-fix: ignore"))
    assert "--check failed: --write would apply 1 fix" in cli("--all", "--check").out
    cli("--all", "--write")
    assert cli("--all", "--check").code == 0


def test_check_with_since_fails_only_on_new_rewrites(cli, commit):
    write_file("old.py", HARMLESS)
    commit()
    arguments = "--all", "--check", "--since", "HEAD", "--format", "concise"
    assert cli(*arguments).code == 0
    write_file("new.py", HARMLESS)
    output = cli(*arguments)
    assert (output.code, "old.py" in output.out) == (1, False)
    assert output.out.startswith("new.py:5:1: rewrite[plain-operator] ")


@pytest.mark.parametrize("format", Format)
def test_every_format_locates_a_pending_rewrite(cli, format):
    write_file("model.py", HARMLESS)
    report = cli("--all", "--format", format.value).out
    assert "model.py" in report
    assert "plain-operator" in report
    if format is not Format.JSON:  # which marks it as applied
        assert "model.py" not in cli("--all", "--write", "--format", format.value).out


def test_report_does_not_repeat_the_patch(cli):
    write_file("a.py", HARMLESS)
    assert "+ y = y + 1" in cli("--all").out
    assert "y = y + 1" not in cli("--all", "--diff").err


def test_rewrites_have_the_lowest_level_and_a_fix(cli):
    write_file("a.py", HARMLESS)
    write_file("b.py", FAULT)

    def render(format):
        return cli("--all", "--format", format)

    assert render("github").out.splitlines()[1].startswith("::notice file=a.py,line=5,")
    assert [issue["severity"] for issue in render("gitlab").json] == ["major", "info"]
    _, diagnostic = render("rdjson").json["diagnostics"]
    assert (diagnostic["severity"], diagnostic["suggestions"][0]["text"]) == ("INFO", "y = y + 1")
    [run] = render("sarif").json["runs"]
    _, result = run["results"]
    assert (result["level"], len(result["fixes"])) == ("note", 1)
    assert run["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] == "plain-operator"
    comment, _ = render("github-review").json["comments"]
    assert accept_all([comment], HARMLESS) == HARMLESS.replace("y += 1", "y = y + 1")


def test_equal_rewrites_have_distinct_stable_fingerprints(cli):
    def get_fingerprints(text):
        write_file("a.py", text)
        return [issue["fingerprint"] for issue in cli("--all", "--format", "gitlab").json]

    text = HARMLESS.replace("y += 1", "y += 1\ny += 1")
    assert len(set(get_fingerprints(text))) == 2
    assert get_fingerprints(text) == get_fingerprints(f"# moved\n{text}")


def test_rewrite_without_suggestion_is_still_listed():
    fix = make_fix(*(make_edit(write_file(name, LINES), "x01", "y") for name in ("a.py", "b.py")))
    result = make_result(rewrites=[fix])
    [diagnostic] = json.loads(result.report("rdjson"))["diagnostics"]
    assert diagnostic["suggestions"] == []
    [comment] = json.loads(result.report("github-review"))["comments"]
    assert "```diff" in comment["body"]


@pytest.mark.parametrize(("count", "located_count"), [(10, 10), (11, 9), (20, 9)])
def test_github_gets_at_most_ten_annotations_of_each_level(count, located_count):
    write_file("a.py", LINES)
    numbers = range(1, count + 1)
    result = make_result(
        *(make_proposal("a.py", f"x{n:02}") for n in numbers[1:]),
        *(make_proposal("a.py", f"x{n + 20}", severity=Severity.WARNING) for n in numbers),
        rewrites=[make_fix(make_edit("a.py", f"x{n + 40}", "y")) for n in numbers],
    )
    report = replace(result, problems=(FileError("b.py", "unreadable"),)).report("github")
    for level in ("error", "warning", "notice"):
        assert (report.count(f"::{level} "), report.count(f"::{level} file=")) == (
            10,
            located_count,
        )
    lines = [*numbers[1:], *(n + 20 for n in numbers), *(n + 40 for n in numbers)]
    assert all(f"a.py,line={line}," in report or f"a.py:{line}:" in report for line in lines)
    assert "unreadable" in report
