"""`run` reproduces a crash in the mode that the program uses, or says that it did not."""

import json
import shutil
import subprocess
import sys

import nbformat
import pytest

import inplace_fix

from .conftest import MAIN, PREAMBLE

LATE_FAULT = """
optimizer = torch.optim.SGD([w], 0.01)
for step in range(60):
    y = {activation}(w)
    if step >= 40:
        y *= 2
    optimizer.zero_grad()
    y.sum().backward()
    optimizer.step()
"""


def test_static_error_on_a_line_that_never_ran_is_reported_without_a_second_launch(run_project):
    run = run_project(PREAMBLE + LATE_FAULT.format(activation="torch.tanh"))
    assert (run.exit_code, run.launch_count) == (1, 1)
    assert (
        "not reproduced: main.py:10 comes from static analysis; its write never ran" in run.stdout
    )
    assert "--until-fault goes further" in run.stdout


def test_until_fault_finds_and_verifies_a_late_fault(run_project):
    program = PREAMBLE + LATE_FAULT.format(activation='op("tanh")')
    assert run_project(program).exit_code == 0
    run = run_project(program, "--until-fault", "--steps", "3", "--write")
    assert (run.exit_code, run.launch_count) == (0, 2)
    assert "values, 3 of them gradients" in run.stdout
    assert "1 error in the first 43 steps" in run.stdout


def test_until_fault_stays_aligned_when_the_fix_moves_a_step(run_project):
    program = """
import torch
from torch import nn
generator, critic = nn.Linear(2, 4), nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
generator_opt = torch.optim.SGD(generator.parameters(), lr=0.1)
critic_opt = torch.optim.SGD(critic.parameters(), lr=0.1)
for _ in range(30):
    fake = critic(generator(torch.randn(6, 2))).mean()
    critic_loss = fake - critic(torch.randn(6, 4)).mean()
    critic_opt.zero_grad()
    critic_loss.backward(retain_graph=True)
    critic_opt.step()
    generator_opt.zero_grad()
    (-fake).backward()
    generator_opt.step()
"""
    run = run_project(program, "--until-fault", "--steps", "3", "--write")
    assert (run.exit_code, run.launch_count) == (0, 2)
    assert "(1 step-order)" in run.stdout


def test_static_error_that_the_whole_run_refutes_is_only_a_note(run_project):
    program = """
import os
def compute_loss(is_copied):
    y = w.exp()
    z = y.clone() if is_copied else y
    z += 1
    return z.sum()
compute_loss(os.getpid() > 0).backward()
"""
    run = run_project(PREAMBLE + program, "--write")
    assert (run.exit_code, run.launch_count, run.is_edited) == (0, 1, False)
    assert "static analysis reports main.py:10, which had no fault in this run" in run.stdout


COMPILED = """
gate = torch.compile(lambda h: op("tanh")(h) * w, backend="aot_eager_decomp_partition")
for _ in range(2):
    hidden = w * 2
    {statement}
    hidden.square().sum().backward()
"""


@pytest.mark.parametrize(
    ("statement", "launch_count", "is_edited"),
    [("hidden += gate(hidden)", 3, True), ("hidden = hidden + gate(hidden)", 2, False)],
)
def test_compiled_program_is_also_watched_compiled(run_project, statement, launch_count, is_edited):
    program = PREAMBLE + COMPILED.format(statement=statement).replace('op("tanh")', "torch.tanh")
    run = run_project(program, "--write")
    assert (run.exit_code, run.launch_count, run.is_edited) == (0, launch_count, is_edited)
    assert subprocess.run(MAIN, check=False).returncode == 0


REJECTED_WRITES = {
    "leaf": "x = torch.ones(4, 4, requires_grad=True)\nx *= w\nx.sum().backward()",
    "split view": 'a, b = op("neg")(w).chunk(2)\nb *= 2\n(a * b).sum().backward()',
    "dropout under a hook": """
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout(0.5, inplace=True))
model[0].register_full_backward_hook(lambda *arguments: None)
model(w).square().sum().backward()""",
    "selective checkpoint": """
from functools import partial
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
def block(x):
    y = x @ x
    y += 1
    return y.sin()
context = partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])
checkpoint(block, w, use_reentrant=False, context_fn=context).sum().backward()""",
}


@pytest.mark.parametrize("name", REJECTED_WRITES)
def test_rejected_write_is_repaired_in_two_launches(run_project, name):
    run = run_project(PREAMBLE + REJECTED_WRITES[name], "--write")
    assert (run.exit_code, run.launch_count) == (0, 2), run.stdout
    assert "repaired: the new version computes what the original would" in run.stdout


def test_rejection_that_the_program_handles_is_not_emulated(run_project):
    program = """
try:
    op("relu_")(w)
except RuntimeError:
    print("handled")
w.exp().sum().backward()
"""
    run = run_project(PREAMBLE + program)
    assert (run.exit_code, run.stdout.splitlines()[0]) == (0, "handled")


@pytest.mark.parametrize(
    ("program", "rule", "line"),
    [
        (
            'def fill(row):\n    out = op("zeros")(4)\n    out.add_(row)\n    return out\n'
            'op("vmap")(fill)(w).sum().backward()',
            "write-in-transform",
            7,
        ),
        (
            'mean = op("zeros")(4, 4)\nfor _ in range(2):\n    mean += op("exp")(w)\n'
            "    mean.sum().backward()",
            "graph-in-buffer",
            7,
        ),
        (
            "from torch.utils.checkpoint import checkpoint\n"
            'state = {"end": op("tensor")(2)}\n'
            'y = checkpoint(lambda x, s: x[: s["end"]].sin(), w, state, use_reentrant=False)\n'
            'getattr(state["end"], "fill_ ".strip())(3)\ny.sum().backward()',
            "overwritten-saved-tensor",
            8,
        ),
    ],
)
def test_write_is_located_from_an_error_that_names_none(run_project, program, rule, line):
    report = json.loads(run_project(PREAMBLE + program, "--format", "json").stdout)
    errors = [(f["rule"], f["line"]) for f in report["findings"] if f["severity"] == "error"]
    assert (errors, report["errors"]) == ([(rule, line)], [])


def test_second_fault_under_torch_func_is_progress(run_project):
    program = """
def compute_loss(x):
    y = op("tanh")(x)
    y += 1
    z = op("exp")(y[0])
    z *= 2
    return z.sum()
print(torch.func.grad(compute_loss)(w.detach()).sum())
"""
    run = run_project(PREAMBLE + program, "--write", "--unsafe-fixes")
    assert run.exit_code == 0, run.stdout
    assert subprocess.run(MAIN, check=False).returncode == 0


def test_eval_that_is_never_undone_is_named(run_project):
    program = """
class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.dropout = torch.nn.Dropout()
    def forward(self, x):
        y = self.dropout(op("tanh")(x))
        y += x
        return y
block = Block()
for _ in range(2):
    block(w).sum().backward()
    block.eval()
"""
    assert "this eval() was not undone" in run_project(PREAMBLE + program).stdout


def test_leaf_that_a_package_hook_creates_is_named_and_copied(
    project, run_project, install_package
):
    install_package(
        "stack",
        """
        import torch
        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.embedding = torch.nn.Embedding(4, 4).requires_grad_(False)
                self.head = torch.nn.Linear(4, 1)
            def get_input_embeddings(self):
                return self.embedding
            def enable_input_require_grads(self):
                def hook(module, inputs, output):
                    output.requires_grad_(True)
                self.embedding.register_forward_hook(hook)
            def forward(self, tokens):
                hidden = self.embedding(tokens)
                hidden *= 2
                return self.head(hidden)
        """,
    )
    program = """import stack
model = stack.Model()
model.enable_input_require_grads()
model(torch.arange(4)).sum().backward()
"""
    run = run_project(PREAMBLE + program, "--write")
    assert (run.exit_code, run.launch_count) == (0, 2)
    assert "--> main.py:7:1" in run.stdout
    assert "patch for its maintainers" in run.stdout
    assert "output.clone()" in (project.root / "main.py").read_text()


def create_notebook(path, *cells):
    code_cells = list(map(nbformat.v4.new_code_cell, cells))
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_markdown_cell("# A"), *code_cells])
    nbformat.write(notebook, path)


def test_notebook_is_run_fixed_and_verified(project, run_project, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    model = "\n%env A=1\ndef forward(x):\n    y = torch.tanh(x)\n    y += x\n    return y"
    path = project.root / "my train.ipynb"
    create_notebook(path, PREAMBLE, model, "%%time\nforward(w).sum().backward()")
    run = run_project("", "--write", command=[path.name])
    assert (run.exit_code, run.launch_count) == (0, 2), run.stdout
    assert "--> my train.ipynb:cell 3:5:5" in run.stdout
    assert "changed lines that ran: my train.ipynb:cell 3:5" in run.stdout
    assert nbformat.read(path, 4).cells[2].source == model.replace("y += x", "y = y + x")


def test_notebook_that_fails_is_not_clean(project, run_project, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    create_notebook(project.root / "train.ipynb", PREAMBLE, "w.sum().backward()", "1 / 0")
    run = run_project("", command=["train.ipynb"])
    assert run.exit_code == 2
    assert "only part of it was watched: ZeroDivisionError" in run.stderr


DISTRIBUTED = """
import torch
from torch import nn
torch.distributed.init_process_group("gloo")
class Block(nn.Linear):
    def forward(self, x):
        y = getattr(torch, "tanh ".strip())(super().forward(x))
        y += x
        return y
model = nn.parallel.DistributedDataParallel(Block(4, 4))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(50):
    model(torch.randn(2, 4)).sum().backward()
    optimizer.step()
"""
# Two nodes, each in a network namespace of its own, joined by a veth pair.
TWO_NODES = """
unshare --net sh -c 'until ip link show eth1; do sleep 0.1; done; sh node.sh 1 "$@"' - "$@" &
until [ "$(readlink /proc/$!/ns/net)" != "$(readlink /proc/$$/ns/net)" ]; do sleep 0.1; done
ip link add eth0 type veth peer name eth1 netns $!
sh node.sh 0 "$@"
wait
"""
NODE = """
rank=$1; shift
ip address add 10.0.0.$((rank + 1))/24 dev eth$rank; ip link set eth$rank up; ip link set lo up
export GLOO_SOCKET_IFNAME=eth$rank MASTER_ADDR=10.0.0.1 MASTER_PORT=29500 WORLD_SIZE=2 RANK=$rank
"$@" >../node$rank.json 2>../node$rank.log
"""


def test_once_reports_the_fix_on_each_of_two_nodes(project):
    unshare = ["unshare", "--user", "--map-root-user", "--net"]
    create_link = [*unshare, "ip", "link", "add", "type", "veth"]
    if not shutil.which("unshare") or subprocess.run(create_link, check=False).returncode:
        pytest.skip("no network namespaces")
    project.write({"main.py": DISTRIBUTED, "nodes.sh": TWO_NODES, "node.sh": NODE})
    options = ["--once", "--timeout", "120", "--format", "json"]
    command = [sys.executable, "-m", "inplace_fix", "run", *options, "--", *MAIN]
    subprocess.run([*unshare, "sh", "nodes.sh", *command], check=True, timeout=180)
    for rank in (0, 1):
        report = json.loads((project.root.parent / f"node{rank}.json").read_text())
        (finding,) = report["findings"]
        assert (finding["line"], finding["fixes"][0]["safe"], report["errors"]) == (8, True, [])
        assert "run 2" not in (project.root.parent / f"node{rank}.log").read_text()


CAUGHT_BACKWARD = """
import torch
x = torch.ones(3, requires_grad=True)
out = x.exp()
out += 1
try:
    out.sum().backward()
except RuntimeError as error:
    {handler}
x.sum().backward()
"""


@pytest.mark.parametrize(
    ("handler", "exit_code", "is_edited"),
    [
        ('print("inplace" in str(error))', 0, False),
        ('print("skipped")', 1, False),
        ('if "memory" not in str(error):\n        raise', 0, True),
    ],
)
def test_fix_does_not_disable_a_handler_of_the_backward(
    project, run_project, handler, exit_code, is_edited
):
    program = CAUGHT_BACKWARD.format(handler=handler)
    project.write({"main.py": program})
    assert bool(inplace_fix.check("main.py", everything=True).fixes) is is_edited
    run = run_project(program, "--write")
    assert (run.exit_code, run.is_edited) == (exit_code, is_edited), run.stdout


def test_use_of_a_sibling_view_is_not_blamed(run_project):
    program = """
query, key = op("neg")(w).unbind(0)[:2]
query[:2] = torch.cat(query[:2].chunk(2)) * 2
(query @ key).backward()
"""
    report = json.loads(run_project(PREAMBLE + program, "--once", "--format", "json").stdout)
    assert {finding["line"] for finding in report["findings"]} == {7}


REPEATED_WRITE = """
from torch.utils.checkpoint import checkpoint
def fuse(batch):
    points = batch["points"]
    points *= 0.5
    hidden = points @ w
    return hidden.tanh()
for _ in range(3):
    checkpoint(fuse, {"points": torch.ones(4, 4)}, use_reentrant=False).sum().backward()
"""


def test_later_saves_of_a_changed_recomputation_are_not_findings(run_project):
    report = json.loads(run_project(PREAMBLE + REPEATED_WRITE, "--once", "--format", "json").stdout)
    assert {finding["line"] for finding in report["findings"]} == {9}


def test_write_that_a_recomputation_repeats_gets_no_copy_at_the_save(run_project):
    run = run_project(PREAMBLE + REPEATED_WRITE)
    assert "points = points * 0.5" in run.stdout
    assert "clone-at-save" not in run.stdout
    assert run.launch_count <= 3
