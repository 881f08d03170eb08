"""`verify` on whole programs: change coverage, and realistic training jobs."""

import json
import subprocess
import sys

import pytest
import torch

from inplace_fix.cli.main import main
from inplace_fix.reports.verdict import render_verdict_text
from inplace_fix_harness.verification.verdict import Outcome

MODEL = """
    import torch
    from torch import nn

    class Net(nn.Module):
        def __init__(self, width=4, vocabulary=5):
            super().__init__()
            self.embed = nn.Embedding(vocabulary, width)
            self.fc = nn.Linear(3, width)

        def forward(self, x, tokens):
            y = self.fc(x).tanh()
            y += self.embed(tokens)
            return y
"""
FIX = ("y += self", "y = y + self")


def invoke_verify(capsys, *arguments):
    with pytest.raises(SystemExit) as exit:
        main(["verify", *arguments])
    return exit.value.code, *capsys.readouterr()


def run_git(*arguments):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)


def test_job_that_checkpoints_and_deletes_logs_modifies_no_file(project):
    script = """
        import atexit, itertools, os, shutil, torch
        from model import Net

        net = Net()
        optimizer = torch.optim.Adam(net.parameters())
        print("resumed", torch.load("last.pt")["step"])
        shutil.rmtree("logs")
        os.mkdir("logs")
        atexit.register(lambda: torch.save(net.state_dict(), "final.pt"))
        options = {"shuffle": True, "num_workers": 1, "multiprocessing_context": "fork"}
        loader = torch.utils.data.DataLoader(torch.randn(8, 3), 2, **options)
        for step, x in enumerate(itertools.cycle(loader)):
            optimizer.zero_grad()
            torch.compile(net)(x, torch.randint(5, (2,))).square().mean().backward()
            optimizer.step()
            torch.save({"step": step, **net.state_dict()}, "last.pt")
            assert torch.load("last.pt")["step"] == step
    """
    project.write({"main.py": script, "model.py": MODEL, "logs/old.txt": "existing"})
    torch.save({"step": 700}, "last.pt")
    before = project.snapshot()
    verdict = project.verify(project.edited("model.py", FIX), steps=3)
    assert (verdict.outcome, verdict.runs) == (Outcome.REPAIRED, 2)
    assert (verdict.after.steps, verdict.evidence.gradients) == (3, 9)
    assert verdict.after.step_seconds and any("torch.compile" in note for note in verdict.notes)
    assert "(saved at model.py:12, written at model.py:13)" in render_verdict_text(verdict)
    assert project.snapshot() == before


def test_hydra_app_that_saves_on_exit_modifies_no_file(project):
    pytest.importorskip("hydra")
    script = """
        import atexit, os, hydra, torch
        from model import Net

        @hydra.main(config_path="conf", config_name="base", version_base="1.3")
        def train(config):
            assert os.listdir(".hydra") and "outputs" in os.getcwd()
            net = Net(config.width)
            atexit.register(torch.save, net.state_dict(), hydra.utils.to_absolute_path("final.pt"))
            net(torch.randn(2, 3), torch.tensor([0, 1])).sum().backward()

        train()
    """
    project.write({"main.py": script, "model.py": MODEL, "conf/base.yaml": "width: 2"})
    project.write({"final.pt": "existing"})
    before = project.snapshot()
    command = [sys.executable, "-m", "main", "width=3", "hydra.job.chdir=true"]
    assert project.verify(project.edited("model.py", FIX), command).outcome is Outcome.REPAIRED
    assert project.snapshot() == before


@pytest.mark.skipif(not torch.distributed.is_gloo_available(), reason="needs gloo")
def test_torchrun_is_compared_rank_by_rank(project):
    script = """
        import torch, torch.distributed as dist

        dist.init_process_group("gloo")
        weight = torch.ones(3, requires_grad=True)
        hidden = (weight * torch.randn(3)).tanh()
        hidden *= 2
        hidden.sum().backward()
        dist.all_reduce(weight.grad)
        dist.destroy_process_group()
    """
    project.write({"main.py": script})
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    command += ["--local-addr=127.0.0.1", "--nproc-per-node=2", "main.py"]
    fixed = project.edited("main.py", ("hidden *= 2", "hidden = hidden * 2"))
    verdict = project.verify(fixed, command)
    assert (verdict.outcome, verdict.evidence.processes) == (Outcome.REPAIRED, 2)


def test_unverified_changes_are_listed_with_reasons(project):
    script = """
        import torch
        from torch import nn

        class Branch(nn.Module):
            def forward(self, x):
                x += 1
                return x

        def unused(x):
            x *= 2

        spare = nn.ReLU(inplace=True)
        x = torch.randn(3, requires_grad=True)
        y = x * 2
        y[y > 99] = 0
        (y.sum() + 0 * Branch()(x * 3).sum()).backward()
    """
    project.write({"main.py": script})
    after = project.edited(
        "main.py",
        ("import torch\n", "import torch, math\n"),
        ("x += 1", "x = x + 1"),
        ("x *= 2", "x = x * 2"),
        ("inplace=True", ""),
        ("y[y > 99] = 0", "y = torch.where(y > 99, 0, y)"),
    )
    verdict = project.verify(after)
    assert verdict.outcome is Outcome.INCONCLUSIVE
    assert {change.line: change.unverified_reason for change in verdict.unverified} == {
        7: "only zero or NaN gradients passed through it",
        11: "it never ran",
        13: "the layer built here was never called",
        16: "its mask never selected an element",
    }


def test_pytest_against_git_reports_a_wrong_gradient(project, capsys):
    test = """
        import torch
        from model import Net

        def test_trains():
            Net()(torch.randn(2, 3), torch.tensor([0, 1])).sum().backward()
    """
    project.write({"test_it.py": test, "model.py": MODEL})
    run_git("init")
    run_git("add", ".")
    run_git("commit", "-m", "start")
    command = ["--", sys.executable, "-m", "pytest", "-q", "-k", "trains"]
    assert invoke_verify(capsys, *command)[:2] == (
        0,
        "equivalent: no code or configuration differs\n",
    )
    project.write({"model.py": MODEL.replace("y += self", "y = y.detach() + self")})
    before = project.snapshot()
    status, out, err = invoke_verify(capsys, "--format", "json", *command)
    report = json.loads(out)
    assert (status, report["outcome"], report["runs"]) == (1, "different", 3)
    assert report["difference"]["name"].startswith("gradient of Net.fc")
    assert report["difference"]["site"] == {
        "path": "test_it.py",
        "line": 6,
        "function": "test_trains",
    }
    assert "will run twice" in err.splitlines()[0]
    assert project.snapshot() == before


def test_module_is_verified_against_a_directory(project, capsys):
    package = {
        "pkg/__init__.py": "",
        "pkg/sizes.py": "",
        "pkg/model.py": MODEL + "    from . import sizes",
    }
    project.write({f"../old/{name}": text for name, text in package.items()})
    project.write({name: text.replace(*FIX) for name, text in package.items()})
    inputs = ["--input", "2x3", "--input", "2:int64:9", "--arg", "6", "--arg", "vocabulary=9"]
    target = ["--against", "../old", "pkg/model.py:Net", "--output", "../verdict.txt"]
    assert invoke_verify(capsys, *target, *inputs, "--device", "cpu")[:2] == (0, "")
    report = (project.root.parent / "verdict.txt").read_text()
    assert report.startswith("repaired")
    assert "8 of them gradients" in report  # three parameters and one input, in two modes
    assert "changed lines that ran: pkg/model.py:13" in report


def test_cuda_is_used_or_reported_missing(project, capsys):
    script = (
        "import torch\nx = torch.randn(3, requires_grad=True).exp()\nx *= 2\nx.sum().backward()"
    )
    project.write({"../old/m.py": script, "m.py": script.replace("x *= 2", "x = x * 2")})
    command = ["--against", "../old", "--device", "cuda", "--", sys.executable, "m.py"]
    status, out, err = invoke_verify(capsys, *command)
    if torch.cuda.is_available():
        assert status == 0 and "on cuda" in out
    else:
        assert status == 2 and "torch finds no CUDA device" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--against nowhere -- python x.py", "nowhere is not a directory"),
        ("--against ../old m.py:f", "needs at least one --input"),
        ("--against ../old m.py:f --input 2by3", "is not SHAPE"),
        ("--against ../old m.py:f --input 2:text", "is not one of the dtypes"),
        ("--against ../old gone.py:f --input 2", "no such file"),
        ("--against ../old --input 2 -- python m.py", "not with a command"),
        ("--against ../old --device cuda -- PYTHON m.py", "CUDA was asked for"),
        ("--against ../old -- PYTHON m.py", "inconclusive: nothing was recorded"),
        ("--against ../data -- PYTHON m.py", "unverified: kernel.cu: it was never read"),
        ("--against ../old -- PYTHON gone.py", "inconclusive: both versions fail"),
    ],
)
def test_unverifiable_input_exits_with_status_2(project, capsys, arguments, message):
    project.write({"m.py": "x = 1", "../old/m.py": "x = 2"})
    project.write({"kernel.cu": "1", "../data/kernel.cu": "2", "../data/m.py": "x = 1"})
    argv = [sys.executable if word == "PYTHON" else word for word in arguments.split()]
    status, out, err = invoke_verify(capsys, *argv)
    assert status == 2
    assert message in out + err
