"""Layers from installed packages, whose source is read but never imported or edited."""

import os
import runpy
import subprocess
import sys
from textwrap import dedent

import pytest

import inplace_fix
from inplace_fix.engine import parallel_executor
from inplace_fix_analysis.source import Source

BLOCKS = """
import torch
from torch import nn
from .factory import create_block

class Block(nn.Module):
    def __init__(self, activation=nn.ReLU):
        super().__init__()
        self.linear, self.last = nn.Linear(2, 2), activation()

    def forward(self, x):
        y = self.linear(x)
        y += 1
        return self.last(y)

class Stack(nn.Sequential):
    def __init__(self, inplace=False):
        super().__init__(nn.Linear(2, 2), nn.ReLU(inplace=inplace))

class Broken(nn.Module):
    def forward(self, x):
        y = x.exp()
        y += 1
        return y * 2

class Configurable(nn.Module):
    def forward(self, x):
        return x.relu() if torch.rand(1).item() > 1 else x * 2

class Recording(nn.Module):
    def forward(self, x):
        self.output = x * 2
        return self.output

class TrainingModule(nn.Module):
    def forward(self, x): ...
    def training_step(self, batch): ...
    def manual_backward(self, loss): self.strategy.run(loss)
    def gather(self, x): return self.strategy.gather(x)

def squash(x):
    return torch.tanh(x)

def normalize():
    return nn.BatchNorm1d(2)
"""
FACTORY = """
import torch

def create_block():
    from blocks import Block
    return Block()
"""
MODEL = """
import blocks
from torchvision.ops import Conv2dNormActivation

class Derived(blocks.Block):
    def forward(self, x):
        return super().forward(x)

class Renamed(blocks.Stack):
    pass

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = {block}

    def forward(self, x):
        out = self.block(x)
        out += 1
        return out
"""
TRAINING = "Net()(torch.randn({shape}, requires_grad=True)).sum().backward()\n"


@pytest.fixture
def site(tmp_path_factory, monkeypatch):
    """The site-packages directory of the active environment, with the package `blocks`."""
    prefix = tmp_path_factory.mktemp("environment")
    directory = prefix / "lib/python3.15/site-packages"
    (directory / "blocks").mkdir(parents=True)
    (directory / "blocks/__init__.py").write_text(BLOCKS)
    (directory / "blocks/factory.py").write_text(FACTORY)
    (directory / "torch.pth").write_text("\n".join(filter(os.path.isabs, sys.path)))
    (prefix / "pyvenv.cfg").touch()
    monkeypatch.setenv("VIRTUAL_ENV", str(prefix))
    monkeypatch.syspath_prepend(directory)
    yield directory
    for name in ("blocks", "blocks.factory"):
        sys.modules.pop(name, None)


def fails_in_backward(path):
    try:
        runpy.run_path(str(path))
    except RuntimeError as error:
        assert "modified by an inplace operation" in str(error)
        return True
    return False


def list_findings(result):
    return [(finding.severity.value, finding.rule.value) for finding in result.findings]


ERROR = [("error", "overwritten-saved-tensor")]


@pytest.mark.parametrize("is_trained", [False, True])
@pytest.mark.parametrize(
    "block",
    [
        "blocks.Block()",
        "blocks.Block(blocks.normalize)",
        "blocks.Block(nn.Tanh).to('cpu')",
        "blocks.Block(nn.GELU)",
        "blocks.Block().last",
        "blocks.Stack()",
        "blocks.Stack(inplace=True)",
        "blocks.create_block()",
        "blocks.squash",
        "nn.Sequential(nn.Identity(), blocks.Block())",
        "Derived()",
        "Derived(nn.GELU)",
        "Renamed()",
        "Conv2dNormActivation(2, 2)",
        "Conv2dNormActivation(2, 2, activation_layer=None)",
    ],
)
def test_the_verdict_is_that_of_pytorch(sandbox, site, block, is_trained):
    model = MODEL.format(block=block)
    training = TRAINING.format(shape="2, 2, 2, 2" if "Conv" in block else "2, 2")
    sandbox.write({"model.py": model + training * is_trained})
    result = sandbox.check()
    assert "blocks" not in sys.modules
    sandbox.write({"model.py": model + training})
    if fails_in_backward(sandbox.root / "model.py"):
        assert list_findings(result) == ERROR
        assert {related.span.path for related in result.findings[0].related} == {
            str(sandbox.root / "model.py")
        }
        assert not sandbox.check().write().problems
        assert not fails_in_backward(sandbox.root / "model.py")
    else:
        assert (list_findings(result), result.harmless, result.unresolved) == ([], 1, 0)


def test_the_input_comes_from_an_unknown_loader(sandbox, site):
    training = "net = Net()\nfor x in load_batches():\n    net(x).sum().backward()\n"
    sandbox.write({"model.py": MODEL.format(block="blocks.Block()") + training})
    assert list_findings(sandbox.check()) == ERROR


def test_a_package_saves_its_input(sandbox, site):
    program = """
    import blocks
    x = nn.Linear(2, 2)(torch.ones(2, 2))
    alias = [x]
    y = blocks.Block(nn.GELU)(x)
    x += 1
    (y + alias[0]).sum().backward()
    """
    sandbox.write({"main.py": program})
    assert fails_in_backward(sandbox.root / "main.py")
    sandbox.check().write()
    assert "(x.clone())" in (sandbox.root / "main.py").read_text()
    assert not fails_in_backward(sandbox.root / "main.py")


@pytest.mark.parametrize("options", [{}, {"everything": True, "unsafe_fixes": True}])
def test_a_copy_moves_to_the_projects_call(sandbox, site, options):
    program = """
    from blocks import Block
    block = Block()
    out = block(torch.ones(2, 2))
    row = out[0]
    row += 1
    out.sum().backward()
    """
    sandbox.write({"main.py": program})
    sandbox.check(**options).write()
    assert "block(torch.ones(2, 2)).clone()" in (sandbox.root / "main.py").read_text()
    assert (site / "blocks/__init__.py").read_text() == BLOCKS


def test_a_fault_within_a_package_is_not_reported(sandbox, site):
    sandbox.write({"model.py": MODEL.format(block="blocks.Broken()") + TRAINING.format(shape=2)})
    result = sandbox.check()
    assert (list_findings(result), result.harmless, result.unresolved) == ([], 1, 0)


def test_an_undecided_condition_in_a_package_causes_no_error(sandbox, site):
    sandbox.write({"model.py": MODEL.format(block="blocks.Configurable()")})
    assert list_findings(sandbox.check()) == [("warning", "overwritten-saved-tensor")]


@pytest.mark.parametrize(
    ("block", "name", "lines"),
    [
        ("blocks.Stack()", "blocks.Stack", [18]),
        ("blocks.Broken()", "blocks.Broken", [23]),
        ("blocks.Recording()", "blocks.Recording", []),
    ],
)
def test_all_lists_the_writes_of_an_imported_layer(sandbox, site, block, name, lines):
    sandbox.write({"model.py": f"import blocks\nlayer = {block}\n"})
    reasons = [write.reason for write in sandbox.check(everything=True).plan.skipped_writes]
    prefix = f"`{name}` writes in place in the package blocks, at __init__.py"
    assert reasons == [f"{prefix}:{line}" for line in lines]


def test_a_write_to_a_tensor_that_a_package_keeps_stays_in_place(sandbox, site):
    sandbox.write({"model.py": MODEL.format(block="blocks.Recording()")})
    result = sandbox.check(everything=True)
    skipped = [write for write in result.plan.skipped_writes if "package" not in write.reason]
    assert (len(result.fixes), len(skipped)) == (0, 1)


def test_a_framework_base_class_keeps_its_model(sandbox, site):
    program = """
    import blocks
    class Net(blocks.TrainingModule):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(2, 2)

        def training_step(self, batch):
            scores = self.gather(self.linear(batch))
            scores += 1
            y = torch.sigmoid(self.linear(batch))
            y += 1  # fault
            self.manual_backward(y.sum() + scores.sum())
    """
    sandbox.write({"model.py": program})
    assert sandbox.get_findings() == sandbox.get_expected_findings()


@pytest.mark.parametrize(
    "source",
    [
        "def (",
        "from ._native import Block",
        BLOCKS.replace("        y += 1\n", "        y = y * 2\n" * 6000, 1),
    ],
    ids=["syntax error", "extension module", "over budget"],
)
def test_an_unreadable_package_counts_as_unknown_code(sandbox, site, source):
    sandbox.write({"model.py": MODEL.format(block="blocks.Block()")})
    (site / "blocks/__init__.py").write_text(source)
    result = sandbox.check(everything=True)
    (site / "blocks").rename(site / "removed")
    expected = sandbox.check(everything=True)
    assert (result.fixes, result.unresolved) == (expected.fixes, expected.unresolved)
    assert set(expected.plan.skipped_writes) <= set(result.plan.skipped_writes)


def test_a_package_is_not_read_unless_a_write_depends_on_it(sandbox, site, monkeypatch):
    program = """
    import blocks
    x = nn.Linear(2, 2)(torch.ones(2, 2))
    x += 1
    blocks.Block()(x).sum().backward()
    """
    sandbox.write({"main.py": program})
    paths, read = [], Source.read
    monkeypatch.setattr(Source, "read", lambda path: paths.append(path) or read(path))
    assert sandbox.check().harmless == 1
    assert set(paths) == {str(sandbox.root / "main.py")}


def test_the_cache_notices_another_package_or_environment(sandbox, site, tmp_path_factory):
    sandbox.write({"model.py": MODEL.format(block="blocks.Block()"), "other.py": "x = 1"})
    (site / "blocks").rename(site / "removed")
    assert list_findings(sandbox.check()) == []
    (site / "removed").rename(site / "blocks")
    assert list_findings(sandbox.check()) == ERROR

    empty_prefix = tmp_path_factory.mktemp("empty")
    (empty_prefix / "lib/python3.15/site-packages").mkdir(parents=True)
    assert list_findings(sandbox.check(python=empty_prefix)) == []
    assert list_findings(sandbox.check()) == ERROR

    sandbox.write({"other.py": "x = 2"})  # this run reuses the outcome for model.py
    assert list_findings(sandbox.check()) == ERROR
    (site / "blocks/__init__.py").write_text(BLOCKS.replace("=nn.ReLU", "=nn.GELU"))
    assert list_findings(sandbox.check()) == []


def test_a_result_that_read_a_package_is_cached(sandbox, site, monkeypatch):
    sandbox.write({"model.py": MODEL.format(block="blocks.Block()"), "other.py": "x = 1"})
    for path in site.rglob("*"):
        os.utime(path, (0, 0))
    sandbox.check()
    monkeypatch.delattr(parallel_executor, "_run_task")
    assert list_findings(sandbox.check()) == ERROR


def test_a_package_that_may_still_be_changing_is_not_cached(sandbox, site, monkeypatch):
    sandbox.write({"model.py": MODEL.format(block="blocks.Block()"), "other.py": "x = 1"})
    for path in site.rglob("*.py"):
        os.utime(path, (path.stat().st_mtime + 60,) * 2)
    sandbox.check()
    monkeypatch.delattr(parallel_executor, "_run_task")
    with pytest.raises(NameError, match="_run_task"):
        sandbox.check()


def test_worker_processes_read_the_chosen_environment(sandbox, site, monkeypatch):
    count = parallel_executor.MIN_TASKS_FOR_POOL
    sandbox.write({f"model{i}.py": MODEL.format(block="blocks.Block()") for i in range(count)})
    monkeypatch.delenv("VIRTUAL_ENV")
    command = [sys.executable, "-m", "inplace_fix", "--python", str(site.parents[2])]
    process = subprocess.run(command, cwd=sandbox.root, capture_output=True, text=True)
    assert f"{count} errors" in process.stdout + process.stderr


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", ERROR),
        ("inplace=False, norm_cfg=dict(type='BN')", ERROR),
        ("act_cfg=dict(type='Sigmoid')", ERROR),
        ("act_cfg=None, norm_cfg=dict(type='BN')", []),
        ("act_cfg=dict(type='GELU')", []),
        ("act_cfg=dict(type='LeakyReLU'), inplace=False", []),
        ("order=('act', 'conv', 'norm')", []),
    ],
)
def test_mmcv_need_not_be_installed(tmp_path, arguments, expected):
    """The expected results are those of running mmcv 2.2."""
    program = f"""
    import torch
    from mmcv.cnn import ConvModule
    out = ConvModule(2, 2, 1, {arguments})(torch.ones(2, 2, 2, 2))
    out += 1
    out.sum().backward()
    """
    result = inplace_fix.check(contents={str(tmp_path / "main.py"): dedent(program)})
    assert (list_findings(result), result.unresolved) == (expected, 0)
