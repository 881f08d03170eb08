"""File discovery and the project root."""

import os

import pytest

from inplace_fix.settings import load_settings
from inplace_fix.workspace.discovery import FileDiscovery, find_root

from ..samples import write_file


def discover_files(*paths, force_exclude=False):
    discovery = FileDiscovery(os.getcwd(), load_settings(os.getcwd()), force_exclude=force_exclude)
    files = discovery.find_files([os.path.realpath(path) for path in paths])
    assert discovery.problems == []
    return [os.path.relpath(path) for path in files]


def create_files(*names):
    for name in names:
        write_file(name, "")


def test_sources_are_listed_once_and_in_order():
    create_files("b.py", "a/z.IPYNB", "a/notes.txt", "._b.py", "script")
    assert discover_files("b.py", ".", "a", "script") == ["a/z.IPYNB", "b.py", "script"]


def test_environments_and_build_output_are_skipped():
    create_files(".venv/a.py", "myenv/pyvenv.cfg", "myenv/a.py", "conda/conda-meta/x", "conda/a.py")
    create_files(
        "build/lib/a.py", ".ipynb_checkpoints/a.ipynb", "pkg/dist/__init__.py", "env/cart.py"
    )
    assert discover_files(".") == ["env/cart.py", "pkg/dist/__init__.py"]
    assert discover_files("build") == ["build/lib/a.py"]


def test_gitignore_agrees_with_git(git):
    git("init", "--quiet")
    write_file(".gitignore", "\ufeff*_pb2.py\r\n/top.py\nout/\ndata\\\n!keep_pb2.py\n# c.py\n")
    write_file("sub/.gitignore", "!b_pb2.py\nlocal.py\n")
    write_file(".git/info/exclude", "private.py\n")
    for directory in ("", "sub/", "sub/deep/", "sub/out/"):
        create_files(
            *(directory + n for n in ("a_pb2.py", "b_pb2.py", "keep_pb2.py", "top.py", "c.py"))
        )
        create_files(directory + "local.py", directory + "private.py")
    for top in (".", "sub", "sub/deep"):
        listed = git("ls-files", "--others", "--exclude-standard", f"{top}/*.py").split()
        assert discover_files(top) == sorted(listed)


def test_ignored_path_is_checked_when_it_is_named(git):
    git("init", "--quiet")
    write_file(".gitignore", "vendor/\n")
    create_files("vendor/lib/a.py")
    assert discover_files(".") == []
    assert (
        discover_files("vendor")
        == discover_files("vendor/lib")
        == discover_files("vendor/lib/a.py")
        == ["vendor/lib/a.py"]
    )


def test_force_exclude_applies_to_named_files():
    write_file("pyproject.toml", '[tool.inplace-fix]\nexclude = ["third_party", "*_old.py"]')
    names = ["a.py", "a_old.py", "build/a.py", "third_party/x/a.py"]
    create_files(*names)
    assert discover_files(*names) == names
    assert discover_files(*names, force_exclude=True) == discover_files(".") == ["a.py"]


def test_links_are_followed_only_when_named():
    create_files("../outside/a.py", "real.py")
    os.symlink("../outside", "directory")
    os.symlink("../outside/a.py", "file.py")
    os.symlink(".", "loop")
    os.symlink("gone", "dangling.py")
    os.mkfifo("pipe.py")
    assert discover_files(".") == ["real.py"]
    assert discover_files("file.py") == ["../outside/a.py"]


@pytest.mark.parametrize(
    ("files", "arguments", "expected_root"),
    [
        (["setup.py", "src/p/a.py"], ["src/p/a.py"], "."),
        (["setup.py", "x/pyproject.toml", "x/y/a.py"], ["x/y"], "x"),
        (["x/y/a.py"], ["x"], "x"),
        (["x/y/a.py", "x/z/a.py"], ["x/y", "x/z"], "x"),
        (["x/y/a.py"], ["x/y/a.py"], "x/y"),
        (["p/__init__.py", "p/q/__init__.py", "p/q/a.py"], ["p/q/a.py"], "p"),
        (["p/__init__.py", "p/q/__init__.py"], ["p/q"], "p"),
    ],
)
def test_find_root(files, arguments, expected_root):
    create_files(*files)
    assert find_root([os.path.abspath(path) for path in arguments]) == os.path.abspath(
        expected_root
    )
