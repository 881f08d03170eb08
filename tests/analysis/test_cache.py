"""The cache never changes a result."""

import functools
import gc
import json
import os
import random

import pytest

from inplace_fix.engine.cache_storage import CACHE_DIRECTORY, MemoryStorage
from inplace_fix.engine.resident_project import ResidentProject
from inplace_fix_analysis.driver import caller_search
from inplace_fix_analysis.driver.process_tuning import disable_automatic_collection
from inplace_fix_analysis.project.database import Project

VERSIONS = {
    "act.py": [f"def act(x):\n    return x.{op}()\n" for op in ("relu", "neg", "exp", "sin")],
    "block.py": [
        f"from act import act\ndef block(x):\n    y = act(x)\n    {write}\n    return y\n"
        for write in ("y += 1", "y[0] = 1", "x *= 2", "pass", "y += 1  # inplace-fix: ignore")
    ],
    "main.py": [
        "",
        "from block import block\nblock(torch.ones(2, requires_grad=True) * 2).sum().backward()\n",
        "from block import block\nwith torch.no_grad():\n    block(torch.ones(2))\n",
    ],
    "other.py": ["", "from block import block as b\n__all__ = ['b']\n"],
}


def check_project(sandbox, **options):
    result = sandbox.check(**options)
    return result.plan, result.files, result.harmless, result.unresolved


@pytest.fixture
def project(sandbox):
    sandbox.write({name: versions[0] for name, versions in VERSIONS.items()})
    return sandbox


@pytest.mark.parametrize("seed", range(3))
def test_cached_and_uncached_runs_agree_through_random_edits(project, seed):
    rng, results = random.Random(seed), set()
    resident = ResidentProject(str(project.root), MemoryStorage())
    for _ in range(40):
        name = rng.choice(list(VERSIONS))
        if name in ("other.py", "act.py") and rng.random() < 0.3:
            (project.root / name).unlink(missing_ok=True)
        else:
            project.write({name: rng.choice(VERSIONS[name])})
        options = {
            "everything": rng.random() < 0.3,
            "ignore": rng.choice([[], [], ["plain-operator"]]),
        }
        expected = check_project(project, use_cache=False, **options)
        assert check_project(project, **options) == check_project(project, **options) == expected
        assert check_project(project, use_cache=False, resident=resident, **options) == expected
        results.add(expected)
    assert len(results) > 3


@pytest.fixture
def analyzed_names(monkeypatch):
    names, run_task = [], caller_search.run_task

    @functools.wraps(run_task)
    def record_task(project, task):
        names.append(os.path.basename(task.path))
        return run_task(project, task)

    monkeypatch.setattr(caller_search, "run_task", record_task)
    return names


MODEL = """
class {name}(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.act = nn.Linear(4, 4), nn.Tanh()

    def forward(self, x):
        h = self.act(self.fc(x))
        {write}
        return h
"""
HOOK = "def add_hook(model, kept):\n    model.{}.register_forward_hook(lambda *a: kept.append(a))\n"


def test_resident_check_reruns_hooking_code_only_when_that_changes(sandbox, analyzed_names):
    resident = ResidentProject(str(sandbox.root), MemoryStorage())

    def count_fixes(name, write):
        sandbox.write({"model.py": MODEL.format(name=name, write=write)})
        analyzed_names.clear()
        return len(sandbox.check("model.py", use_cache=False, resident=resident).fixes)

    sandbox.write({"hooks.py": HOOK.format("fc")})
    assert count_fixes("First", "h += 1") == 1
    assert "hooks.py" in analyzed_names
    assert count_fixes("First", "pass") == 0
    assert count_fixes("Second", "h *= 2") == 1
    assert "hooks.py" not in analyzed_names
    sandbox.write({"hooks.py": HOOK.format("act")})
    assert count_fixes("Second", "h *= 2") == 0


def test_resident_check_frees_the_previous_project_without_a_collection(sandbox):
    resident = ResidentProject(str(sandbox.root), MemoryStorage())
    counts = []
    with disable_automatic_collection():
        for name in ("First", "Second", "Third"):
            sandbox.write({"model.py": MODEL.format(name=name, write="h += 1")})
            assert sandbox.check("model.py", use_cache=False, resident=resident).fixes
            gc.unfreeze()
            counts.append(sum(type(item) is Project for item in gc.get_objects()))
    assert counts[2] <= counts[0]


def test_cancelled_resident_check_keeps_its_finished_tasks(project, analyzed_names):
    def cancel_check(*_):
        raise KeyboardInterrupt

    resident = ResidentProject(str(project.root), MemoryStorage())
    with pytest.raises(KeyboardInterrupt):
        project.check(use_cache=False, resident=resident, progress=cancel_check)
    assert analyzed_names == ["act.py"]
    assert project.check(use_cache=False, resident=resident).findings
    assert analyzed_names.count("act.py") == 1


def test_only_tasks_that_read_a_changed_file_are_rerun(project, analyzed_names):
    project.write({"alone.py": "def f(x):\n    y = x.exp()\n    y += 1\n    return y\n"})
    check_project(project)
    analyzed_names.clear()
    check_project(project)
    assert not analyzed_names
    project.write({"act.py": VERSIONS["act.py"][1]})
    check_project(project)
    assert set(analyzed_names) == {"act.py", "block.py"}


def test_new_file_invalidates_only_tasks_that_looked_it_up(project, analyzed_names):
    template = "from gate import gate\ndef {0}(x):\n    y = gate(x)\n    y += 1\n    return y\n"
    project.write({"user.py": template.format("f") + template.format("g")})
    assert not any(f.path.endswith("user.py") for f in project.check().findings)
    analyzed_names.clear()
    project.write({"gate.py": "def gate(x):\n    return x.sigmoid()\n"})
    assert sum(f.path.endswith("user.py") for f in project.check().findings) == 2
    assert set(analyzed_names) == {"gate.py", "user.py"}


@pytest.mark.parametrize(
    "corrupt", [lambda data: b"", lambda data: data[:-9], lambda d: d.replace(b"error", b"other")]
)
def test_corrupt_cache_is_a_miss(project, corrupt):
    expected = check_project(project)
    paths = list((project.root / CACHE_DIRECTORY).glob("*.msgpack"))
    assert paths
    for path in paths:
        path.write_bytes(corrupt(path.read_bytes()))
    assert check_project(project) == expected


def test_a_cache_that_cannot_be_written_is_a_miss(project):
    (project.root / CACHE_DIRECTORY).touch()
    assert check_project(project) == check_project(project, use_cache=False)


def test_cache_directory_is_gitignored_and_optional(project):
    check_project(project, use_cache=False)
    assert not (project.root / CACHE_DIRECTORY).exists()
    check_project(project)
    assert (project.root / CACHE_DIRECTORY / ".gitignore").read_text() == "*\n"


USES_ACT = "from {} import act\ndef f(x):\n    y = act(x)\n    y += 1\n    return y\n"
SAVES, SAVES_NOTHING = VERSIONS["act.py"][:2]


@pytest.mark.parametrize("before", [{}, {"build/ops.py": SAVES_NOTHING}])
@pytest.mark.parametrize("package", [{}, {"build/__init__.py": ""}])
def test_import_from_build_directory_invalidates_cache(sandbox, before, package):
    sandbox.write({"app/a.py": USES_ACT.format("build.ops"), "app/b.py": "", **before, **package})
    assert not sandbox.check("app").findings
    sandbox.write({"build/ops.py": SAVES})
    assert sandbox.check("app").findings


def test_task_that_reads_a_configuration_file_is_cached_until_it_changes(sandbox, monkeypatch):
    script = """
        import json
        config = json.load(open("config.json"))
        y = getattr(nn, config["activation"])()(torch.ones(2, requires_grad=True))
        y += 1
        y.sum().backward()
    """
    sandbox.write({"a.py": script, "b.py": ""})
    config_path = sandbox.root / "config.json"
    for activation, severity in (("Tanh", "error"), ("GELU", "warning"), ("Tanh", "error")):
        config_path.write_text(json.dumps({"activation": activation}))
        os.utime(config_path, (0, 0))
        findings = sandbox.check().findings
        assert [finding.severity.value for finding in findings] == [severity]
        with monkeypatch.context() as patch:
            patch.delattr(caller_search, "run_task")
            assert sandbox.check().findings == findings


def test_created_or_retargeted_directory_symlink_invalidates_cache(sandbox):
    sandbox.write({"a.py": USES_ACT.format("ops.v"), "v1/v.py": SAVES, "v2/v.py": SAVES_NOTHING})
    assert not sandbox.check().findings
    for target, faults in (("v1", 1), ("v2", 0)):
        (sandbox.root / "ops").unlink(missing_ok=True)
        (sandbox.root / "ops").symlink_to(target)
        assert len(sandbox.check().findings) == faults


def test_new_caller_blocks_fix_of_checkpointed_method(sandbox):
    model = """
        from torch.utils.checkpoint import checkpoint
        class Net(nn.Linear):
            def stage(self, h):
                return (h + self.shift).tanh()
            def forward(self, x):
                self.shift = torch.ones(2)
                x = checkpoint(self.stage, x, use_reentrant=False)
                self.shift.mul_(0.5)
                return x
    """
    sandbox.write({"model.py": model, "other.py": ""})
    assert sandbox.check().fixes
    sandbox.write({"probe.py": "def features(net, x):\n    return net.stage(x)\n"})
    assert check_project(sandbox) == check_project(sandbox, use_cache=False)
    assert not sandbox.check().fixes


def test_edited_configuration_file_changes_the_result(sandbox):
    script = """
        import json
        layer = getattr(nn, json.load(open("config.json"))["activation"])()
        layer(torch.ones(2, requires_grad=True) * 2).add_(1).sum().backward()
    """
    sandbox.write({"main.py": script, "other.py": "SIZE = 1"})
    for activation, exit_code in (("GELU", 0), ("Tanh", 1), ("GELU", 0)):
        (sandbox.root / "config.json").write_text(f'{{"activation": "{activation}"}}')
        assert sandbox.check().exit_code == exit_code
