"""After any failure, each file is completely old or completely new, and the error is reported."""

import errno
import fcntl
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from ..samples import (
    FAULT,
    FIXED,
    REPOSITORY,
    make_edit,
    make_fix,
    make_proposal,
    make_replacement,
    make_result,
    write_file,
)


def make_one_file_proposal(name="a.py"):
    write_file(name, FAULT)
    return make_replacement(name, "y += 1", "y = y + 1")


def make_two_file_proposal():
    """One fix that edits a.py and b.py."""
    edits = [make_edit(write_file(name, FAULT), "y += 1", "y = y + 1") for name in ("a.py", "b.py")]
    return make_proposal("a.py", "y += 1", make_fix(*edits))


def read_files():
    return {path.name: path.read_text() for path in Path().iterdir()}


def write_in_subprocess(setup):
    """Write the two-file fix in a subprocess, after executing the statements in `setup`."""
    script = (
        "import os, resource, signal\n"
        "from application.results.test_atomic_write import make_result, make_two_file_proposal\n"
        f"result = make_result(make_two_file_proposal())\n{setup}\n"
        "print(*(problem.cause for problem in result.write().problems), sep='\\n')"
    )
    environment = {**os.environ, "PYTHONPATH": str(REPOSITORY / "tests")}
    return subprocess.run(
        [sys.executable, "-Bc", script], env=environment, capture_output=True, text=True
    )


@pytest.mark.parametrize("mode", [0o755, 0o600, 0o664])
def test_file_mode_is_preserved(mode):
    result = make_result(make_one_file_proposal())
    os.chmod("a.py", mode)
    assert result.write().exit_code == 0
    assert (os.stat("a.py").st_mode & 0o7777, read_files()) == (mode, {"a.py": FIXED})


def test_extended_attributes_are_preserved_and_mtime_is_updated():
    write_file("a.py", FAULT)
    try:
        os.setxattr("a.py", "user.tag", b"kept")
    except AttributeError, OSError:
        pytest.skip("this file system has no extended attributes")
    os.utime("a.py", (1, 1))
    make_result(make_replacement("a.py", "y += 1", "y = y + 1")).write()
    assert (os.getxattr("a.py", "user.tag"), read_files()) == (b"kept", {"a.py": FIXED})
    assert os.stat("a.py").st_mtime > 1


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change a file's owner")
def test_owner_is_preserved_when_run_as_root():
    result = make_result(make_one_file_proposal())
    os.chown("a.py", 1234, 5678)
    result.write()
    assert (os.stat("a.py").st_uid, os.stat("a.py").st_gid) == (1234, 5678)


def test_symlink_is_preserved():
    write_file("a.py", FAULT)
    os.symlink("a.py", "link.py")
    make_result(make_replacement("link.py", "y += 1", "y = y + 1")).write()
    assert (os.readlink("link.py"), Path("a.py").read_text()) == ("a.py", FIXED)


def test_read_only_file_blocks_only_files_of_same_fix():
    result = make_result(make_two_file_proposal(), make_one_file_proposal("c.py"))
    os.chmod("b.py", 0o444)
    outcome = result.write()
    assert read_files() == {"a.py": FAULT, "b.py": FAULT, "c.py": FIXED}
    assert [problem.cause for problem in outcome.problems] == [
        "not written: its fixes also edit b.py",
        "not written: it is read-only",
    ]
    assert [outcome.is_fixed(p) for p in outcome.plan.proposals] == [False, True]
    assert outcome.exit_code == 2


def test_file_groups_are_transitive():
    first = make_two_file_proposal()
    write_file("c.py", FAULT)
    second = make_proposal(
        "c.py", "y += 1", make_fix(make_edit("c.py", "+=", "-="), make_edit("b.py", "3", "4"))
    )
    os.chmod("c.py", 0o444)
    assert len(make_result(first, second).write().problems) == 3
    assert set(read_files().values()) == {FAULT}


def test_file_edited_since_it_was_read_keeps_the_edit():
    result = make_result(make_one_file_proposal())
    result.diff()
    write_file("a.py", "# mine\n" + FAULT)
    [problem] = result.write().problems
    assert "changed after it was read" in problem.cause
    assert read_files() == {"a.py": "# mine\n" + FAULT}


def test_file_edited_between_a_worker_and_this_process_is_not_written():
    result = make_result(make_one_file_proposal())
    result.workspace.record_signatures([os.path.abspath("a.py")])
    write_file("a.py", "# mine\n" + FAULT)
    assert result.write().exit_code == 2
    assert read_files() == {"a.py": "# mine\n" + FAULT}


def test_deleted_file_is_not_recreated():
    result = make_result(make_one_file_proposal())
    result.diff()
    os.unlink("a.py")
    assert result.write().exit_code == 2
    assert read_files() == {}


def test_failed_second_rename_undoes_the_first(monkeypatch):
    result, rename = make_result(make_two_file_proposal()), os.replace

    def fail_second_rename(source, target):
        if target.endswith("b.py"):
            raise OSError(errno.EIO, "Input/output error")
        rename(source, target)

    monkeypatch.setattr(os, "replace", fail_second_rename)
    assert "Input/output error" in result.write().problems[1].cause
    assert read_files() == {"a.py": FAULT, "b.py": FAULT}


def test_full_disk_leaves_files_unchanged():
    outcome = write_in_subprocess("resource.setrlimit(resource.RLIMIT_FSIZE, (40, 40))")
    assert "not written: File too large" in outcome.stdout
    assert read_files() == {"a.py": FAULT, "b.py": FAULT}


def test_sigkill_while_staging_leaves_files_unchanged():
    outcome = write_in_subprocess("os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)")
    assert outcome.returncode == -signal.SIGKILL
    assert {k: v for k, v in read_files().items() if k.endswith(".py")} == dict.fromkeys(
        ["a.py", "b.py"], FAULT
    )


@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGINT"])
def test_signal_between_renames_is_deferred(signal_name):
    outcome = write_in_subprocess(
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # a background job ignores it
        "rename = os.replace\n"
        f"os.replace = lambda *a: (rename(*a), signal.raise_signal(signal.{signal_name}))"
    )
    assert outcome.returncode == -getattr(signal, signal_name)
    assert (read_files()["a.py"], read_files()["b.py"]) == (FIXED, FIXED)


def test_concurrent_write_reports_conflict(monkeypatch):
    runs = [
        make_result(make_one_file_proposal()),
        make_result(make_replacement("a.py", "y += 1", "y = 1 + y")),
    ]
    expected = [run.workspace.compute_diffs(run.fixes)[0].new_text for run in runs]
    both_opened, lock, outcome = threading.Barrier(2, timeout=60), fcntl.flock, {}
    monkeypatch.setattr(fcntl, "flock", lambda *a: (both_opened.wait(), lock(*a)))
    threads = [
        threading.Thread(target=lambda i=i: outcome.update({i: runs[i].write()})) for i in range(2)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    winner, loser = sorted(outcome, key=lambda i: outcome[i].exit_code)
    assert read_files() == {"a.py": expected[winner]}
    assert "changed after it was read" in outcome[loser].problems[0].cause
