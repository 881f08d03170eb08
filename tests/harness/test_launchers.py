"""Under an overlay mount, shell launchers run unchanged and the real files stay unchanged."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from inplace_fix_harness.execution import landlock
from inplace_fix_harness.execution.versions import ProjectVersion
from inplace_fix_harness.verification.verdict import Outcome

pytestmark = pytest.mark.usefixtures("with_mounts")
requires_root = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0, reason="needs root to set up"
)

FILES = {"checkpoints/deep/last.pt": "old", "keep": "old"}
PRINT_PROBE_STATUS = "import sys; print('_inplace_fix_probe' in sys.modules)"
SCRIPTS = {
    "tee": "mkdir -p logs; python -c 'print(1)' 2>&1 | tee logs/train.log",
    "redirect": "echo new > out.txt; echo more >> keep; python -c 'print(open(\"keep\").read())'",
    "remove": 'rm -rf checkpoints; mkdir checkpoints; python -c \'open("checkpoints/x", "w")\'',
    "move": "cp keep copy; mv checkpoints backup; mv keep backup",
    "enter": 'mkdir run; cd run; python -c \'import os; os.rename("../keep", "moved")\'',
    "identity": "id -u; id -g; touch new; stat -c %u new; echo discarded > /dev/null",
}
PRINT_TREE = "; find . | sort; grep -r '' . | sort"
# Changes the uid after the imports, since that user may be unable to read the interpreter.
LAUNCH_PROGRAM = """
import os, sys
from pathlib import Path
from inplace_fix_harness.execution import launch, landlock
def run_script(script):
    version, options = launch.ProjectVersion(Path.cwd()), launch.HarnessOptions()
    return launch.launch_command(['sh', '-ec', script], version, launch.ProbeSettings(), options)
if uid := int(sys.argv[1]):
    run_script('echo > $TMPDIR/file')  # resolves the lazy imports
    os.setgroups([]); os.setgid(uid); os.setuid(uid)
    landlock.call_libc("prctl", 4, 1, 0, 0, 0)  # PR_SET_DUMPABLE, as after exec
    os.environ.update(HOME="/nonexistent", PATH="/usr/bin:/bin")
run = run_script(sys.argv[2])
print(run.stdout, *run.notes, sep="", end="")
"""


@pytest.fixture(autouse=True)
def python_on_path(monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)


def run_shell(project, script, version=None, **options):
    run = project.run("", version, ["sh", "-ec", script], **options)
    assert (run.exit_status, run.stderr) == (0, "")
    return run


@pytest.mark.parametrize("name", SCRIPTS)
def test_script_behaves_as_without_the_overlay(project, name):
    project.write(FILES)
    script = SCRIPTS[name] + PRINT_TREE
    run = run_shell(project, script)
    assert run.stdout == subprocess.check_output(["sh", "-ec", script], text=True)


def test_shell_reads_the_overlaid_version_and_its_log_is_collected(project):
    project.write({"bin/train.sh": "#!/bin/sh\necho disk > log.txt"})
    (project.root / "bin/train.sh").chmod(0o755)
    run = run_shell(project, "bin/train.sh", project.edited("bin/train.sh", ("disk", "overlay")))
    assert run.written_text == {"log.txt": "overlay\n"}


def test_root_with_mount_option_separators(project, monkeypatch):
    project.root = project.root / "a:b,c\\d e"
    project.write(FILES)
    monkeypatch.chdir(project.root)
    assert run_shell(project, "echo new > keep; cat keep").stdout == "new\n"


def test_run_directory_inside_the_project(project, monkeypatch):
    project.write(FILES)
    monkeypatch.setattr(tempfile, "tempdir", str(project.root))
    monkeypatch.setattr(project, "snapshot", lambda: (project.root / "keep").read_text())
    assert run_shell(project, "python -c 'print(1)' > keep").written_text == {"keep": "1\n"}


def test_symlink_target_is_overlaid(project):
    project.write({"../scratch/best.pt": "old", "experiments/a": ""})
    (project.root / "experiments/runs").symlink_to("../../scratch")
    run = run_shell(project, "cd experiments/runs; rm best.pt; touch new; ls")
    assert (run.stdout, os.listdir("../scratch")) == ("new\n", ["best.pt"])


@pytest.mark.skipif(not landlock.is_available(), reason="needs Landlock")
def test_write_outside_the_mounts_is_denied(project):
    project.write({"../outside": "old"})
    run = project.run("", command=["sh", "-c", "echo new > ../outside"])
    assert "Permission denied" in run.stderr
    assert Path("../outside").read_text() == "old"


def test_writable_directory_inside_the_project_persists(project, monkeypatch):
    project.write(FILES)
    monkeypatch.setattr(project, "snapshot", lambda: (project.root / "keep").read_text())
    script = "echo new | tee keep logs/a; rm -r checkpoints/deep"
    run_shell(project, script, writable=(project.root / "logs", project.root / "checkpoints"))
    assert (Path("logs/a").read_text(), os.listdir("checkpoints")) == ("new\n", [])


def test_files_moved_into_the_overlay_are_restored(project):
    project.write({"../allowed/a/part": "1", "../allowed/b/part": "2", "../allowed/deleted": ""})
    for name in "ab":
        os.utime(f"../allowed/{name}/part", (1, 1))
    with tempfile.TemporaryDirectory(dir="/dev/shm") as shared:
        Path(shared, "data").write_text("3")
        script = f"mv ../allowed/a ../allowed/b {shared}/data .; rm ../allowed/deleted"
        run_shell(project, script, writable=(project.root.parent / "allowed",))
        paths = ("../allowed/a/part", "../allowed/b/part", f"{shared}/data")
        assert [Path(path).read_text() for path in paths] == ["1", "2", "3"]
    assert not os.path.exists("../allowed/deleted")


def test_file_that_is_moved_and_then_changed_is_restored(project):
    project.write({"../allowed/log": "old\n"})
    script = "mv ../allowed/log .; echo new >>log"
    run_shell(project, script, writable=(project.root.parent / "allowed",))
    assert Path("../allowed/log").read_text() == "old\nnew\n"


def test_rotated_checkpoint_is_kept_beside_its_successor(project):
    project.write({"../allowed/last.pt": "old"})
    script = "mv ../allowed/last.pt backup.pt; echo new >../allowed/last.pt"
    run_shell(project, script, writable=(project.root.parent / "allowed",))
    contents = {path.name: path.read_text() for path in Path("../allowed").iterdir()}
    assert contents == {"last.pt": "new\n", "last.pt.moved": "old"}


def test_launcher_adds_to_a_cache_without_changing_it(project, monkeypatch):
    project.write({"../cache/tool/old": "old"})
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.root.parent / "cache"))
    run_shell(project, "cd ../cache/tool; echo new | tee old download")
    assert [Path("../cache/tool", n).read_text() for n in ("old", "download")] == ["old", "new\n"]


@pytest.mark.parametrize("prefix", ["", ". .venv/bin/activate; "])
def test_replaced_pythonpath_keeps_the_probe(project, prefix):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    script = f'{prefix}export PYTHONPATH=.; python -c "{PRINT_PROBE_STATUS}"'
    run = run_shell(project, script)
    assert (run.stdout, run.written_text) == ("True\n", {})


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_runs_the_overlaid_program(project):
    project.write({"Makefile": "out:\n\t@PYTHONPATH=. python train.py > out\n\t@cat out\n"})
    version = ProjectVersion(project.root, {project.root / "train.py": PRINT_PROBE_STATUS.encode()})
    assert run_shell(project, "make -s", version).stdout == "True\n"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [("RATE=1", "RATE=2", Outcome.DIFFERENT), ("STEPS=5", "STEPS=9", Outcome.INCONCLUSIVE)],
)
def test_changed_launcher_is_compared(project, old, new, expected):
    program = """
        import os, torch
        weight = torch.ones(1, requires_grad=True)
        for step in range(int(os.environ["STEPS"])):
            (weight * int(os.environ["RATE"])).sum().backward()
    """
    project.write({"main.py": program, "train.sh": "RATE=1 STEPS=5 python main.py"})
    verdict = project.verify(project.edited("train.sh", (old, new)), ["sh", "train.sh"], steps=2)
    assert verdict.outcome is expected
    if expected is Outcome.INCONCLUSIVE:
        assert "effect was not compared" in verdict.reason


def launch_in_subprocess(uid, script, directory, wrapper=()):
    command = [*wrapper, sys.executable, "-c", LAUNCH_PROGRAM, str(uid), script]
    return subprocess.check_output(command, cwd=directory, text=True)


@requires_root
def test_bind_mount_under_the_project_is_protected(project):
    project.write({"../volume/data": "old", "data set/hidden": ""})
    wrapper = ["unshare", "-m", "sh", "-c", 'mount --bind ../volume "data set" && exec "$@"', "sh"]
    script = "cd data*; cat data; rm data; touch new; ls"
    assert launch_in_subprocess(0, script, project.root, wrapper) == "oldnew\n"
    assert os.listdir("../volume") == ["data"]


@requires_root
def test_unprivileged_user_keeps_its_uid_and_is_told_about_foreign_files():
    uid = 12345
    if subprocess.run(["unshare", "-Urm", "true"], user=uid, group=uid).returncode:
        pytest.skip("unprivileged user namespaces are disabled")
    with tempfile.TemporaryDirectory() as name:
        logs = Path(name, "logs")
        logs.mkdir()
        (logs / "old").touch()
        for path in (name, logs, logs / "old"):
            os.chown(path, uid, uid)
        script = "id -u; rm -r logs; mkdir logs; touch logs/new; ls logs"
        assert launch_in_subprocess(uid, script, name) == f"{uid}\nnew\n"
        if landlock.is_available():
            os.chown(logs, uid, uid + 1)
            assert "another user or group" in launch_in_subprocess(uid, "touch logs/new", name)
        assert os.listdir(logs) == ["old"]
