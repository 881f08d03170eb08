"""`[tool.inplace-fix]`, `--select`, `--ignore`, ignore comments, and the choice of fixes."""

import os

import pytest

from inplace_fix import InplaceFixError, Rewrite, Rule, Severity
from inplace_fix.results.fix_set import choose_fixes
from inplace_fix.results.suppression import SuppressionFilter
from inplace_fix.settings import Settings, load_settings
from inplace_fix_codemods.plan import Plan

from .samples import make_edit, make_fix, make_proposal, make_replacement, make_result, write_file


def write_settings(table):
    write_file("pyproject.toml", f"[tool.inplace-fix]\n{table}")
    return load_settings(os.getcwd())


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("exlude = []", "unknown key 'exlude'; did you mean 'exclude'"),
        ("per_file_ignores = {}", "did you mean 'per-file-ignores'"),
        ('ignore = ["write-to-lead"]', "did you mean 'write-to-leaf'"),
        ('select = "write-to-leaf"', "'select' must be a list of strings"),
        ("per-file-ignores = []", "'per-file-ignores' must be a table"),
        ("select = [", "pyproject.toml: "),
        ("[tool.inplace_fix]", "did you mean 'tool.inplace-fix'"),
    ],
)
def test_invalid_settings_raise_specific_error(table, message):
    with pytest.raises(InplaceFixError, match=message):
        write_settings(table)


def test_nested_project_uses_the_nearest_table():
    write_settings('ignore = ["write-to-leaf"]')
    write_file("inner/pyproject.toml", "[project]\nnot even toml")
    assert load_settings(os.path.abspath("inner")).ignore == {Rule.WRITE_TO_LEAF}


def test_rules_and_rewrites_are_selected_independently():
    settings = Settings().apply_overrides(["inplace-flag"], ["write-to-leaf"])
    assert [rewrite for rewrite in Rewrite if settings.is_enabled(rewrite)] == [
        Rewrite.INPLACE_FLAG
    ]
    assert [rule for rule in Rule if not settings.is_enabled(rule)] == [Rule.WRITE_TO_LEAF]


def test_command_line_overrides_settings_file():
    settings = write_settings('select = ["out-with-grad"]\nignore = ["write-to-leaf"]')
    settings = settings.apply_overrides(["write-to-leaf"], [])
    assert [rule for rule in Rule if settings.is_enabled(rule)] == [Rule.WRITE_TO_LEAF]


def test_per_file_ignores_drop_findings_and_fixes():
    settings = write_settings(
        'per-file-ignores = {"old/" = ["overwritten-saved-tensor"], "b.py" = ["plain-operator"]}'
    )
    names = [write_file(name, "y += 1\n") for name in ("old/deep/a.py", "new/b.py", "c.py")]
    result = make_result(*(make_replacement(name, "y += 1", "y = y + 1") for name in names))
    b, c = SuppressionFilter(result.workspace, settings).filter_plan(result.plan).proposals
    assert (b.fixes, b.why_no_safe_fix) == ((), "plain-operator is disabled here")
    assert c == result.plan.proposals[2]


@pytest.mark.parametrize(
    ("text", "is_enabled"),
    [
        ("y += 1  # inplace-fix: ignore\n", False),
        (
            "y += 1  # noqa  # inplace-fix:ignore[write-to-leaf, overwritten-saved-tensor] why",
            False,
        ),
        ("x = 0\ry += 1  # inplace-fix: ignore[overwritten-saved-tensor]\r", False),
        ("y += 1 \\\n  + 2  # inplace-fix: ignore\n", False),
        ("y += 1  # inplace-fix: ignore[write-to-leaf]\n", True),
        ("y += 1  # inplace-fix: ignore []\n", True),
        ("y += 1  # inplace-fix: ignored\n", True),
        ("y += 1; s = '# inplace-fix: ignore'\n", True),
        ("y += 1\nz = 2  # inplace-fix: ignore\n", True),
    ],
)
def test_ignore_comments(text, is_enabled):
    result = make_result(make_proposal(write_file("a.py", text), "y += 1"))
    assert (
        SuppressionFilter(result.workspace, Settings()).is_finding_enabled(result.findings[0])
        is is_enabled
    )


def test_comment_that_names_a_rewrite_keeps_the_finding_and_drops_that_fix():
    name = write_file("a.py", "y[0] = 1  # inplace-fix: ignore[plain-operator]\n")
    result = make_result(
        make_proposal(name, "y[0] = 1", make_fix(make_edit(name, "", "y = y + 0\n")))
    )
    [filtered] = SuppressionFilter(result.workspace, Settings()).filter_plan(result.plan).proposals
    assert filtered.fixes == ()


def test_rewrite_disabled_for_file_is_listed_as_skipped():
    settings = write_settings('per-file-ignores = {"a.py" = ["plain-operator"]}')
    result = make_result(
        rewrites=[make_fix(make_edit(write_file("a.py", "y += 1\n"), "+=", "= y +"))]
    )
    plan = SuppressionFilter(result.workspace, settings).filter_plan(result.plan)
    assert plan.rewrites == ()
    assert [left.reason for left in plan.skipped_writes] == ["plain-operator is disabled here"]


def test_unknown_name_in_ignore_comment_is_reported():
    result = make_result(
        make_proposal(write_file("a.py", "y += 1  # inplace-fix: ignore[write-to-lead]"), "y += 1")
    )
    suppression = SuppressionFilter(result.workspace, Settings())
    assert suppression.is_finding_enabled(result.findings[0])
    assert list(suppression.describe_unknown_names()) == [
        "a.py:1: unknown rule or rewrite 'write-to-lead'; did you mean 'write-to-leaf'?"
    ]


def test_choose_fixes_by_option():
    write_file("a.py", "a b c d e")
    a, b, d = (make_fix(make_edit("a.py", name, "safe")) for name in "abd")
    risky_a, risky_c = (
        make_fix(make_edit("a.py", name, "risky"), changes="numbers") for name in "ac"
    )
    plan = Plan(
        (
            make_proposal("a.py", "a", risky_a, a),
            make_proposal("a.py", "b", b, severity=Severity.WARNING),
            make_proposal("a.py", "c", risky_a, risky_c),
        ),
        rewrites=(make_fix(make_edit("a.py", "b", "collides")), d),
    )
    assert choose_fixes(plan) == (a,)
    assert choose_fixes(plan, everything=True) == (a, b, d)
    assert choose_fixes(plan, unsafe_fixes=True) == (a, b, risky_c)
