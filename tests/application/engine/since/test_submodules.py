"""`--since` in repositories with submodules."""

from pathlib import Path

import pytest

from ...samples import FAULT, write_file
from .helpers import NEW_FAULT, assert_only_added_fault_is_new, find_new_findings, save_project


@pytest.fixture
def create_repository(git, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")

    def create(name, files, submodules=()):
        directory = tmp_path / name
        git("init", "--quiet", "--initial-branch=main", directory)
        for path, content in files.items():
            write_file(directory / path, content)
        for url in submodules:
            git("-C", directory, "submodule", "add", url)
        git("-C", directory, "add", "--all")
        git("-C", directory, "commit", "--message", name)
        return directory.as_uri()

    return create


@pytest.fixture
def superproject(git, commit, create_repository):
    """Commit `library` with the nested submodule `inner`, each with a fault. Returns the commit."""
    inner = create_repository("inner", {"model.py": FAULT.replace("+= 1", "-= 3")})
    git("submodule", "add", create_repository("library", {"train.py": FAULT}, [inner]))
    git("submodule", "update", "--init", "--recursive")
    return commit()


def commit_in_submodule(git, name, content):
    write_file(f"library/{name}", content)
    git("-C", "library", "add", "--all")
    git("-C", "library", "commit", "--message", name)


@pytest.mark.parametrize("directory", [".", "library", "library/inner"])
def test_unchanged_nested_submodules(cli, superproject, directory):
    assert_only_added_fault_is_new(cli, "HEAD", directory)


@pytest.mark.parametrize("path", [".", "library"])
def test_updated_submodule_is_compared_with_recorded_commit(cli, git, commit, superproject, path):
    commit_in_submodule(git, "new.py", NEW_FAULT)
    assert find_new_findings(cli, "HEAD", path) == (1, [("library/new.py", 5)])
    commit()
    assert find_new_findings(cli, superproject, path) == (1, [("library/new.py", 5)])
    assert find_new_findings(cli, "HEAD", path) == (0, [])


def test_submodule_update_exposes_write_in_superproject(cli, git, commit, superproject):
    commit_in_submodule(git, "ops.py", "def activate(w):\n    return w * 2\n")
    caller = FAULT.replace("torch.sigmoid", "activate")
    write_file("main.py", "from library.ops import activate\n" + caller)
    commit()
    commit_in_submodule(git, "ops.py", "def activate(w):\n    return w.exp()\n")
    assert find_new_findings(cli, "HEAD") == (1, [("main.py", 6)])
    commit()
    assert find_new_findings(cli, "HEAD") == (0, [])


def test_faults_of_added_submodule_are_new(cli, git, superproject, create_repository):
    git("submodule", "add", create_repository("extra", {"train.py": FAULT}))
    for path in (".", "extra"):
        assert find_new_findings(cli, "HEAD", path) == (1, [("extra/train.py", 5)])


@pytest.mark.parametrize("path", [".", "renamed"])
def test_moved_submodule(cli, git, commit, clone, superproject, path):
    git("mv", "library", "renamed")
    commit()
    clone("--recurse-submodules")
    assert_only_added_fault_is_new(cli, superproject, "renamed", path)


def test_submodule_moved_without_git(cli, superproject):
    Path("library").rename("renamed")
    assert_only_added_fault_is_new(cli, "HEAD", ".")


def test_submodule_replaced_by_tracked_files(cli, git, superproject):
    git("rm", "library")
    write_file("library/train.py", FAULT)
    assert_only_added_fault_is_new(cli, "HEAD", ".")


def test_uninitialized_submodule(cli, clone, superproject):
    clone()
    assert_only_added_fault_is_new(cli, "HEAD", ".")


def test_fault_of_deinitialized_submodule_does_not_match_new_one(cli, git, superproject):
    git("submodule", "deinit", "--force", "library")
    assert_only_added_fault_is_new(cli, "HEAD", ".")


@pytest.mark.parametrize("directory", ["library", "renamed"])
def test_missing_submodule_commit(cli, git, commit, clone, superproject, directory):
    commit_in_submodule(git, "new.py", NEW_FAULT)
    git("-C", "library", "push", "origin", "HEAD:refs/heads/update")
    if directory != "library":
        git("mv", "library", directory)
    commit()
    git("-C", "../library", "switch", "update")
    git("-C", "../library", "branch", "--delete", "main")
    clone("--recurse-submodules", "--shallow-submodules")
    write_file("added.py", FAULT)
    assert find_new_findings(cli, superproject) == (2, [("added.py", 5)])

    command = cli("--since", superproject).err.split("`")[1].split()
    assert command[:5] == ["git", "-C", directory, "fetch", "origin"]
    git(*command[1:])
    assert find_new_findings(cli, superproject) == (
        1,
        [("added.py", 5), (f"{directory}/new.py", 5)],
    )


def test_missing_commit_of_submodule_without_sources(cli, git, commit):
    write_file("a.py", FAULT)
    write_file("native/main.c", "")
    git("add", "a.py")
    git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},native")
    git("commit", "--message", "base")
    assert_only_added_fault_is_new(cli, "HEAD", ".")


def test_revision_inside_submodule_names_its_own_history(cli, git, superproject, monkeypatch):
    commit_in_submodule(git, "new.py", NEW_FAULT)
    monkeypatch.chdir("library")
    assert find_new_findings(cli, "HEAD~1") == (1, [("new.py", 5)])
    assert_only_added_fault_is_new(cli, "HEAD", ".")


def test_nested_clone_that_is_no_submodule_uses_its_own_history(
    cli, git, commit, create_repository
):
    commit()
    git("clone", create_repository("other", {"train.py": FAULT}))
    assert_only_added_fault_is_new(cli, "HEAD", "other", "other")


@pytest.mark.parametrize("path", [".", "library"])
def test_github_review_puts_submodule_finding_in_body(cli, git, superproject, path):
    commit_in_submodule(git, "new.py", NEW_FAULT)
    review = cli("--since", "HEAD", "--format", "github-review", path).json
    assert review["comments"] == []
    assert "new.py:5" in review["body"]


@pytest.mark.parametrize("is_hook", [False, True])
def test_linked_worktree(cli, git, commit, superproject, monkeypatch, is_hook):
    save_project("one")
    commit()
    git("worktree", "add", "../linked")
    monkeypatch.chdir("../linked")
    git("submodule", "update", "--init", "--recursive")
    git("mv", "one", "two")
    if is_hook:
        git_directory = git("rev-parse", "--absolute-git-dir")
        monkeypatch.setenv("GIT_DIR", git_directory)
        monkeypatch.setenv("GIT_INDEX_FILE", f"{git_directory}/index")
    for directory in (".", "two", "library"):
        assert_only_added_fault_is_new(cli, "HEAD", directory, directory)
