"""Query git: the work tree, revisions, merge bases and changed hunks."""

import os
import re
from itertools import groupby
from typing import NamedTuple

from inplace_fix.errors import InplaceFixError
from inplace_fix.paths import find_enclosing_checkout, get_relative_path, is_within
from inplace_fix.workspace.file_diff import CONTEXT_LINES
from inplace_fix_harness.execution.git import GitError, decode_path, execute_git, find_commit

_HUNK = re.compile(rb"^@@ -\S+ \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
# The user's git configuration must neither run a program nor change the hunks.
_PLAIN_DIFF = (
    *("diff", "--no-color", "--no-ext-diff", "--no-textconv", "--no-relative", "--find-renames"),
    *("--diff-algorithm=myers", "--inter-hunk-context=0", "--submodule=short"),
    f"-O{os.devnull}",
)
_FILE_HEADER = re.compile(rb"^diff --git ", re.MULTILINE)
# GitHub does not show the part of a diff that exceeds one of these limits.
_MAX_DIFF_FILES = 300
_MAX_DIFF_LINES = 20_000
_MAX_DIFF_BYTES = 1_000_000
_MAX_FILE_DIFF_BYTES = 500_000
GITLINK_MODE = b"160000"
_DEEPEN_HINT = (
    "run `git fetch --unshallow`, or set `fetch-depth: 0` on GitHub or `GIT_DEPTH: 0` on GitLab"
)


class _CommitNode(NamedTuple):
    timestamp: int
    is_shallow_boundary: bool


def find_work_tree(root: str) -> str:
    """The top of the repository in which a revision is resolved for the project at `root`.

    That is the working directory's repository if `root` lies in one of its submodules.
    """
    reported_top = decode_path(run_git(root, "rev-parse", "--show-toplevel"))
    # In a hook, GIT_DIR makes git report any directory as the top, so `.git` takes precedence.
    inner_top = find_enclosing_checkout(root) or os.path.realpath(reported_top)
    outer_top = find_enclosing_checkout(os.path.realpath(os.curdir))
    child, parent = inner_top, inner_top
    while outer_top and parent != outer_top and is_within(parent, outer_top):
        child, parent = parent, find_enclosing_checkout(os.path.dirname(parent)) or outer_top
    if child != parent:
        entry = run_git(parent, "ls-files", "--stage", "--", get_relative_path(child, parent))
        if entry.startswith(GITLINK_MODE):
            return parent
    return inner_top


def resolve_commit(directory: str, revision: str) -> str:
    run_git(directory, "rev-parse", "--git-dir")
    if commit := find_commit(directory, revision):
        return commit
    message = f"git knows no revision {revision!r}"
    if _is_shallow(directory):
        message += f"; fetch its branch, or deepen this shallow clone: {_DEEPEN_HINT}"
    raise InplaceFixError(message)


def find_merge_base(top: str, revision: str) -> str | None:
    """The merge base of `revision` and HEAD, or None if their histories are unrelated.

    Raises InplaceFixError if a shallow clone lacks the commits that determine it.
    """
    commit = resolve_commit(top, revision)
    try:
        merge_base = run_git(top, "merge-base", commit, "HEAD").decode().strip()
    except InplaceFixError:
        merge_base = None
    if _is_shallow(top) and _can_hide_merge_base(top, commit, merge_base):
        raise InplaceFixError(
            f"this clone is too shallow to determine the merge base of {revision!r} and HEAD: "
            + _DEEPEN_HINT
        )
    return merge_base


def _is_shallow(directory: str) -> bool:
    return run_git(directory, "rev-parse", "--is-shallow-repository").strip() == b"true"


def _can_hide_merge_base(top: str, commit: str, merge_base: str | None) -> bool:
    """Whether the history behind a shallow boundary can hold a later common ancestor."""
    excluded = [f"^{merge_base}"] if merge_base else []
    ours, theirs = (_list_commits(top, tip, *excluded) for tip in ("HEAD", commit))
    if merge_base is None:
        return any(node.is_shallow_boundary for node in (*ours, *theirs))
    # Such an ancestor belongs to the other side and is dated between merge_base and the boundary.
    earliest = int(run_git(top, "rev-list", "--timestamp", "--max-count=1", merge_base).split()[0])
    return any(
        earliest <= candidate.timestamp <= boundary.timestamp
        for side, other_side in ((ours, theirs), (theirs, ours))
        for boundary in side
        if boundary.is_shallow_boundary
        for candidate in other_side
    )


def _list_commits(top: str, *revisions: str) -> list[_CommitNode]:
    # --ignore-missing: HEAD may be an unborn branch.
    listing = run_git(
        top, "rev-list", "--ignore-missing", "--timestamp", "--parents", *revisions, "--"
    )
    nodes = []
    for timestamp, commit, *parents in map(str.split, listing.decode().splitlines()):
        # rev-list omits the parents of a boundary; the raw object distinguishes it from a root.
        raw_commit = b"" if parents else run_git(top, "cat-file", "commit", commit)
        nodes.append(_CommitNode(int(timestamp), b"\nparent " in raw_commit.partition(b"\n\n")[0]))
    return nodes


def has_commit(git_directory: str, commit: str) -> bool:
    try:
        run_in_git_directory(git_directory, "cat-file", "-e", f"{commit}^{{commit}}")
    except InplaceFixError:
        return False
    return True


def find_visible_hunks(top: str, commit: str) -> dict[str, list[range]]:
    """Return the hunks that GitHub shows for HEAD against `commit`, by path relative to `top`.

    If `commit` is HEAD, the working tree stands for the pull request. Otherwise a file with
    uncommitted changes is omitted, because its line numbers are not those of HEAD.
    """
    git_directory = os.path.join(top, ".git")
    if os.path.exists(git_directory) and not has_commit(git_directory, commit):
        return {}  # `commit` belongs to a superproject, whose diff shows no line of this submodule
    is_head = commit == find_commit(top, "HEAD")
    revisions = [commit] if is_head else [commit, "HEAD"]
    patch = run_git(top, *_PLAIN_DIFF, f"--unified={CONTEXT_LINES}", *revisions, "--")
    # A file whose type changed has two consecutive sections with the same header.
    sections = groupby(_FILE_HEADER.split(patch)[1:], lambda part: part.partition(b"\n")[0])
    file_patches = (b"".join(parts) for _, parts in sections)
    names = _list_changed_files(top, *revisions)[:_MAX_DIFF_FILES]
    hunks, byte_count, line_count = {}, 0, 0
    for name, file_patch in zip(names, file_patches, strict=False):
        if len(file_patch) > _MAX_FILE_DIFF_BYTES or file_patch.count(b"\n") > _MAX_DIFF_LINES:
            continue
        byte_count, line_count = byte_count + len(file_patch), line_count + file_patch.count(b"\n")
        if byte_count > _MAX_DIFF_BYTES or line_count > _MAX_DIFF_LINES:
            break
        hunks[name] = [
            range(int(start), int(start) + int(length or 1))
            for start, length in _HUNK.findall(file_patch)
        ]
    uncommitted = [] if is_head else _list_changed_files(top, "HEAD")
    return {name: hunks[name] for name in hunks.keys() - uncommitted}


def _list_changed_files(top: str, *revisions: str) -> list[str]:
    listing = run_git(top, *_PLAIN_DIFF, "--name-only", "-z", *revisions, "--")
    return os.fsdecode(listing).split("\0")[:-1]


def run_in_git_directory(git_directory: str, *arguments: str, input: bytes = b"") -> bytes:
    # The options override a hook's GIT_DIR, and the stale core.worktree of a removed submodule.
    options = (f"--git-dir={git_directory}", "--work-tree=.")
    return run_git(os.path.dirname(git_directory), *options, *arguments, input=input)


def run_git(directory: str, *arguments: str, input: bytes = b"") -> bytes:
    try:
        return execute_git(directory, *arguments, input=input)
    except GitError as error:
        raise InplaceFixError(str(error)) from None
