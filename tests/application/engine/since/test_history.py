"""`--since` with shallow or unrelated histories."""

import pytest

from ...samples import FAULT, FIXED, write_file
from .helpers import NEW_FAULT, assert_only_added_fault_is_new, find_new_findings


def assert_too_shallow(cli, revision):
    result = cli("--since", revision)
    assert (result.code, result.out) == (2, "")
    assert "git fetch --unshallow" in result.err


def test_unrelated_history_is_compared_with_revision_itself(cli, git, commit):
    write_file("a.py", FAULT)
    commit()
    git("checkout", "--orphan", "imported")
    assert_only_added_fault_is_new(cli, "main", ".")  # HEAD is unborn
    git("commit", "--message", "import")
    assert_only_added_fault_is_new(cli, "main", ".")
    assert "no common ancestor with main" in cli("--since", "main").out


@pytest.fixture
def commit_in_order(commit, monkeypatch):
    """Like `commit`, with strictly increasing commit dates."""
    timestamps = iter(range(1_700_000_000, 1_800_000_000, 60))

    def create_commit():
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"{next(timestamps)} +0000")
        return commit()

    return create_commit


@pytest.fixture
def diverged_branches(git, commit_in_order):
    """After the merge base, `main` fixes old.py and `topic`, which is checked out, adds new.py."""
    write_file("old.py", FAULT)
    commit_in_order()
    git("branch", "topic", commit_in_order())
    write_file("old.py", FIXED)
    commit_in_order()
    git("switch", "topic")
    write_file("new.py", NEW_FAULT)
    commit_in_order()


def test_shallow_clone_without_merge_base_is_rejected(cli, git, clone, diverged_branches):
    clone("--depth=1", "--no-single-branch")
    assert_too_shallow(cli, "origin/main")
    assert_too_shallow(cli, "HEAD~1")
    assert_only_added_fault_is_new(cli, "HEAD", ".")
    git("fetch", "--unshallow")
    assert find_new_findings(cli, "origin/main") == (1, [("new.py", 5)])


def test_shallow_clone_with_merge_base(cli, clone, diverged_branches):
    clone("--depth=2", "--no-single-branch")
    assert find_new_findings(cli, "origin/main") == (1, [("new.py", 5)])


def test_shallow_merge_commit_checkout(cli, git, clone, commit_in_order, diverged_branches):
    git("switch", "--create", "pull-merge", "main")
    git("merge", "--no-ff", "--no-commit", "topic")
    commit_in_order()
    git("switch", "main")
    commit_in_order()
    clone("--depth=2", "--no-single-branch", "--branch=pull-merge")
    for revision in ("HEAD^1", "origin/main"):
        assert find_new_findings(cli, revision) == (1, [("new.py", 5)])


def test_shallow_clone_with_wrong_merge_base_is_rejected(cli, git, clone, commit_in_order):
    # A merged side branch reaches `early` within the depth; main's own path to `fork` is cut.
    early = commit_in_order()
    git("switch", "--create", "side")
    commit_in_order()
    git("switch", "main")
    write_file("old.py", FAULT)
    fork = commit_in_order()
    for _ in range(4):
        commit_in_order()
    git("merge", "--no-ff", "--no-commit", "side")
    commit_in_order()
    git("switch", "--create", "topic", fork)
    commit_in_order()
    clone("--depth=3", "--no-single-branch")
    assert git("merge-base", "origin/main", "HEAD") == early
    assert_too_shallow(cli, "origin/main")
    git("fetch", "--unshallow")
    assert_only_added_fault_is_new(cli, "origin/main", ".")


def test_shallow_boundary_older_than_merge_base_is_accepted(cli, git, clone, commit_in_order):
    commit_in_order()
    git("switch", "--create", "side")
    for _ in range(4):
        commit_in_order()
    git("switch", "main")
    write_file("old.py", FAULT)
    git("branch", "topic", commit_in_order())
    git("merge", "--no-ff", "--no-commit", "side")
    commit_in_order()
    git("switch", "topic")
    commit_in_order()
    clone("--depth=3", "--no-single-branch")
    assert_only_added_fault_is_new(cli, "origin/main", ".")
