"""An empty project as the working directory, and fixtures that run the command line and git."""

import io
import json
import os
import subprocess
import sys
from typing import NamedTuple

import pytest

from inplace_fix.cli.main import main

pytest.register_assert_rewrite(f"{__package__}.engine.since.helpers")


class CliOutput(NamedTuple):
    code: int
    stdout: bytes
    err: str

    @property
    def out(self):
        return self.stdout.decode()

    @property
    def json(self):
        return json.loads(self.stdout)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    directory = tmp_path.resolve() / "project"
    directory.mkdir()
    monkeypatch.chdir(directory)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(directory.parent))
    return directory


@pytest.fixture
def cli(capsysbinary, monkeypatch):
    def run_cli(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as exit_info:
            main(arguments)
        out, err = capsysbinary.readouterr()
        return CliOutput(exit_info.value.code, out, err.decode())

    return run_cli


@pytest.fixture
def git():
    def run_git(*arguments, stdin=b""):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", *arguments]
        process = subprocess.run(command, input=stdin, capture_output=True, check=False)
        assert process.returncode == 0, process.stderr
        return process.stdout.decode().strip()

    return run_git


@pytest.fixture
def commit(git):
    git("init", "--quiet", "--initial-branch=main")

    def commit_all():
        git("add", "--all")
        git("commit", "--quiet", "--allow-empty", "--message", "step")
        return git("rev-parse", "HEAD")

    return commit_all


@pytest.fixture
def clone(git, project, monkeypatch):
    def clone_and_enter(*options):
        monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
        git("clone", *options, project.as_uri(), project.parent / "clone")
        monkeypatch.chdir(project.parent / "clone")

    return clone_and_enter
