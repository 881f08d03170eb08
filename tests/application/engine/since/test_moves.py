"""`--since` after a project or its files have moved."""

import shutil
from pathlib import Path

import pytest

from ...samples import FAULT, write_file
from .helpers import NEW_FAULT, assert_only_added_fault_is_new, find_new_findings, save_project


@pytest.mark.parametrize("state", ["untracked", "staged", "committed"])
@pytest.mark.parametrize(
    ("old_root", "new_root"),
    [("one", "two"), ("one", "one/src"), (".", "a/b"), ("a/b", "a"), ("a/b", ".")],
)
def test_moved_project_root(cli, git, commit, old_root, new_root, state):
    save_project(old_root)
    assert len(cli("--format", "json", old_root).json["findings"]) == 2
    base = commit()
    Path(new_root).mkdir(parents=True, exist_ok=True)
    for name in ("pyproject.toml", "train.py", "package", "scripts", "legacy.py"):
        Path(old_root, name).move_into(new_root)
    if state == "staged":
        git("add", "--all")
    elif state == "committed":
        commit()
    assert_only_added_fault_is_new(cli, base, new_root, new_root)


def test_rewritten_file_in_moved_project(cli, commit):
    save_project("one")
    commit()
    Path("one").rename("two")
    write_file("two/train.py", "".join(f"x{index} = 0\n" for index in range(20)) + FAULT)
    assert_only_added_fault_is_new(cli, "HEAD", "two", "two")


def test_moved_project_with_stub_at_old_path(cli, commit):
    save_project("one")
    commit()
    Path("one").rename("two")
    write_file("one/train.py", "import two.train\n")
    assert_only_added_fault_is_new(cli, "HEAD", "two", "two")


def test_moved_project_with_symlink_at_old_path(cli, commit):
    save_project("one")
    commit()
    Path("one").rename("two")
    Path("one").symlink_to("two")
    assert_only_added_fault_is_new(cli, "HEAD", "two", "two")


def test_unrequested_file_of_moved_project_does_not_match_new_fault(cli, commit):
    save_project("one")
    commit()
    Path("one").rename("two")
    write_file("two/added.py", FAULT)
    assert find_new_findings(cli, "HEAD", "two/train.py") == (0, [])
    assert find_new_findings(cli, "HEAD", "two/added.py") == (1, [("two/added.py", 5)])


def test_file_moved_between_projects(cli, commit):
    save_project("one")
    write_file("two/pyproject.toml", "")
    commit()
    Path("one/train.py").rename("two/fit.py")
    assert_only_added_fault_is_new(cli, "HEAD", "two", "two")


def test_file_renamed_in_other_project_does_not_match_its_copy(cli, commit):
    save_project("one")
    write_file("two/pyproject.toml", "")
    commit()
    Path("one").rename("three")
    assert_only_added_fault_is_new(cli, "HEAD", "two", "two")


def test_faults_of_copied_project_are_new(cli, commit):
    save_project("one")
    commit()
    shutil.copytree("one", "two")
    Path("one/legacy.py").unlink()
    assert find_new_findings(cli, "HEAD", "two") == (
        1,
        [("two/package/ops.py", 2), ("two/train.py", 5)],
    )


def test_new_project_is_not_matched_with_dissimilar_deleted_one(cli, commit):
    write_file("one/train.py", "".join(f"x{index} = 0\n" for index in range(20)) + FAULT)
    commit()
    shutil.rmtree("one")
    write_file("two/pyproject.toml", "")
    write_file("two/train.py", FAULT)
    assert find_new_findings(cli, "HEAD", "two") == (1, [("two/train.py", 5)])


def test_file_outside_sparse_checkout_is_no_rename_source(cli, git, commit):
    write_file("one/train.py", FAULT)
    write_file("two/train.py", NEW_FAULT)
    commit()
    git("sparse-checkout", "set", "two")
    assert_only_added_fault_is_new(cli, "HEAD", "two")
