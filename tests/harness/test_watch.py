"""`inplace_fix.watch()` on programs that hide their layers from static analysis."""

import os
import pickle
import runpy
import sys
import threading
import weakref
from contextlib import suppress
from textwrap import dedent

import pytest
import torch

import inplace_fix
from inplace_fix_analysis.findings import Role
from inplace_fix_harness.probe.write_history import has_saved_tensors

# `op` and `layer` look names up at run time, as a registry or a config does.
PRELUDE = """\
import numpy as np
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
def op(name): return getattr(torch, name[::-1][::-1].lower())
def layer(name, *args, **kwargs): return vars(nn)[name.strip()](*args, **kwargs)  # built
torch.manual_seed(0)
w = torch.randn(3, 3, requires_grad=True)
"""
SAVED, SILENT = "overwritten-saved-tensor", "silent-overwrite"
FAULTS = {
    "operator": (SAVED, "y = op('exp')(w)\ny += 1  # here\ny.sum().backward()"),
    "function": (SAVED, "y = op('exp')(w)\nop('relu_')(y)  # here\ny.sum().backward()"),
    "functional flag": (
        SAVED,
        "y = op('exp')(w)\nnn.functional.silu(y, True)  # here\ny.sum().backward()",
    ),
    "foreach": (
        SAVED,
        "x = torch.ones(3, 3)\ny = op('mul')(w, x)\n"
        "op('_foreach_add_')([torch.ones(1), x], 1)  # here\ny.sum().backward()",
    ),
    "out": (
        SAVED,
        "x = torch.ones(3, 3)\ny = op('mul')(w, x)\nop('neg')(x, out=x)  # here\n"
        "y.sum().backward()",
    ),
    "script": (
        SAVED,
        "unit = torch.jit.CompilationUnit('def f(x):\\n  return x.add_(1)\\n')\n"
        "y = op('exp')(w)\nunit.f(y)  # here\ny.sum().backward()",
    ),
    "data": (SILENT, "y = op('exp')(w)\ny.data.mul_(2)  # here\ny.sum().backward()"),
    "rebound data": (SILENT, "y = op('sin')(w)\nw.data = w.data * 2  # here\ny.sum().backward()"),
    "numpy": (
        SILENT,
        "a = np.ones((3, 3), 'float32')\ny = op('mul')(w, op('from_numpy')(a))\n"
        "b = a + 1\na[0] = 5  # here\ny.sum().backward()",
    ),
    "numpy function": (
        SILENT,
        "y = op('exp')(w)\na = y.detach().numpy()\nnp.round(a, out=a)  # here\ny.sum().backward()",
    ),
    "fused step": (
        SILENT,
        "opt = vars(torch.optim)['Adam'.strip()]([w], fused=True)\nw.grad = torch.ones(3, 3)\n"
        "y = op('sin')(w)\nopt.step()  # here\ny.sum().backward()",
    ),
    "offloaded": (
        SILENT,
        "with torch.autograd.graph.save_on_cpu():\n    y = op('exp')(w)\n"
        "y *= 2  # here\ny.sum().backward()",
    ),
    "checkpoint": (
        SILENT,
        "bias = torch.ones(3)\ndef f(x):\n    return op('sin')(x + bias)\n"
        "y = checkpoint(f, w, use_reentrant=False)\nbias += 1  # here\ny.sum().backward()",
    ),
    "gradient hook": (
        "overwritten-gradient",
        "y = op('sin')(w)\ndef hook(g):\n    g.mul_(2)  # here\ny.register_hook(hook)\n"
        "(y * w).sum().backward()",
    ),
    "torch.func": (
        SAVED,
        "def f(x):\n    z = x * 2\n    z += 1\n    y = op('exp')(z)\n    y += 1  # here\n"
        "    return y.sum()\ntorch.func.grad(f)(w)",
    ),
    "detached input": (
        SAVED,
        "y = op('neg')(w)\nz = op('sin')(y)\ny.detach_()  # here\nz.sum().backward()",
    ),
    "overlap": ("overlapping-write", "y = op('neg')(w)\ny += op('t')(y)  # here"),
    "statistics in eval mode": (
        SAVED,
        "norm = layer('BatchNorm1d', 3).eval()\ny = norm(w)\nnorm.running_var += 1  # here\n"
        "y.sum().backward()",
    ),
    "leaf": ("write-to-leaf", "x = op('t')(w)\nx -= 1  # here"),
    "split view": ("write-to-split-view", "a, b = op('chunk')(w * 1, 2)\na *= 2  # here"),
    "split base": (
        "write-to-split-view",
        "y = op('neg')(w)\na, b = y.chunk(2)\ny.relu_()  # here\n(a * 2).sum().backward()",
    ),
    "out with grad": ("out-with-grad", "op('neg')(w, out=torch.ones(3, 3))  # here"),
}


def run_watched(project, text, *, run_count=1):
    project.write({"main.py": PRELUDE + dedent(text) + "\n"})
    for _ in range(run_count):
        with suppress(RuntimeError), inplace_fix.watch(strict=False) as watcher:
            runpy.run_path(str(project.root / "main.py"))
    return watcher.result


def find_line(project, marker):
    lines = (project.root / "main.py").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(marker))


@pytest.mark.parametrize("name", FAULTS)
def test_finding_locates_the_offending_write(project, name):
    rule, program = FAULTS[name]
    result = run_watched(project, program, run_count=2)
    actual = [(finding.rule.value, finding.line) for finding in result.findings]
    assert actual == [(rule, find_line(project, "# here"))]


@pytest.mark.parametrize(
    "program",
    [
        "y = op('exp')(w); y += 1; w.sum().backward()",
        "layer('BatchNorm1d', 3)(layer('RReLU')(w)).sum().backward()",
        "layer('GRU', 3, 3)(w)[0].sum().backward()",
        "layer('CTCLoss')(w.log_softmax(1), torch.tensor([1]), [3], [1]).backward()",
        "layer('Dropout', 0.0, True)(op('exp')(w)).sum().backward()",
        "op('mm')(torch.eye(3).to_sparse(), w).sum().backward()",
        "(op('complex')(w, w).conj() ** 2).abs().sum().backward()",
        "torch.nested.as_nested_tensor([w, w[:2]], layout=torch.jagged)"
        ".sin().values().sum().backward()",
        "class T(torch.Tensor): pass\nw.as_subclass(T).sin().mul_(2).sum().backward()",
        "torch.ones(2, device='meta', requires_grad=True).exp().sum().backward()",
        "torch.vmap(lambda r: r.clone().mul_(2).sin())(w).sum().backward()",
        "torch.autograd.gradgradcheck(lambda x: x.exp() * x, w.double())",
        "torch.fx.symbolic_trace(nn.Sequential(layer('ReLU', True)))(w * 1).sum().backward()",
        "try: w.add_(1)\nexcept RuntimeError: w.sin().sum().backward()",
        "torch.cond(torch.tensor(True), lambda x: x.sin() * w, torch.cos, (w,)).sum().backward()",
        "with torch.autograd.graph.allow_mutation_on_saved_tensors():\n"
        "    y = op('exp')(w); y += 1; y.sum().backward()",
        "with torch.autograd.graph.saved_tensors_hooks(lambda t: t.data.clone(), lambda t: t):\n"
        "    y = op('exp')(w)\ny += 1; y.sum().backward()",
        "from torch.utils.checkpoint import create_selective_checkpoint_contexts as create\n"
        "contexts = lambda: create([torch.ops.aten.mm.default])\n"
        "f = lambda x: (x @ x).sin().detach() * (x @ w).relu()\n"
        "checkpoint(f, w, use_reentrant=False, context_fn=contexts).sum().backward()",
        "checkpoint(use_reentrant=False)(torch.sin)(w).sum().backward()",
        "class Twice(torch.autograd.Function):\n"
        "    forward = staticmethod(lambda x, cls=0, original=0: x * 2)\n"
        "    setup_context = staticmethod(lambda ctx, inputs, output: None)\n"
        "    backward = staticmethod(lambda ctx, g: (g * 2, None, None))\n"
        "Twice.apply(w, cls=1, original=2).sum().backward()",
        "y = op('exp')(w); z = y + 1; y.detach_(); z.sum().backward()",
        "with torch.autocast('cpu'): layer('Linear', 3, 3)(w).relu_().sum().backward()",
    ],
)
def test_correct_code_has_no_findings(project, program):
    assert run_watched(project, program).report() == "no faults in the watched code\n"


def test_one_pass_finds_every_fault_with_its_chain_shape_and_dtype(project):
    program = """
        def head(x):
            x *= 2  # first
            return x
        y = op('tanh')(w.double())  # save
        z = op('exp')(head(y))  # caller
        z.sub_(1)  # second
        z.sum().backward()  # backward
    """
    first, second = (
        f for f in run_watched(project, program).findings if f.severity.value == "error"
    )
    assert (first.line, second.line) == (
        find_line(project, "# first"),
        find_line(project, "# second"),
    )
    locations = {location.role: location for location in first.related}
    assert locations[Role.SAVE].span.line == find_line(project, "# save")
    assert locations[Role.BACKWARD].span.line == find_line(project, "# backward")
    assert [call.line for call in locations[Role.WRITE].calls] == [find_line(project, "# caller")]
    assert "float64 [3, 3]" in locations[Role.WRITE].note


def test_copied_module_is_reported_at_its_constructor_call(project):
    program = """
        import copy
        net = copy.deepcopy(nn.Sequential(layer('Tanh'), layer('Dropout', 0.5, True)))  # caller
        net(w).sum().backward()
    """
    (finding,) = run_watched(project, program).findings
    assert finding.line == find_line(project, "# built")
    assert [call.line for call in finding.related[0].calls] == [find_line(project, "# caller")]


@pytest.mark.parametrize(
    ("saving_op", "expected_fix"),
    [
        ("op('mul')(w, state['x'].t())", "op('mul')(w, state['x'].t().clone())"),
        ("w * owner.grad", "w * owner.grad.clone()"),
        ("w[index]", "w[index.clone()]"),
        ("layer('Linear', 3, 3)(x)", "layer('Linear', 3, 3)(x.clone())"),
    ],
)
def test_fix_clones_the_saved_operand(project, saving_op, expected_fix):
    program = f"""
        x, index = torch.ones(3, 3), torch.tensor([0, 1])
        state, owner = {{'x': x}}, torch.ones(3, 3)
        owner.grad = x
        y = {saving_op}
        for t in (x, index): getattr(t, 'add_'.strip())(1)
        y.sum().backward()
    """
    assert f"+y = {expected_fix}\n" in run_watched(project, program, run_count=2).diff().decode()


@pytest.mark.parametrize(
    ("program", "expected_fix"),
    [
        (
            "def update(state):\n    for p in state.values():\n        p -= p.grad\n"
            "w.sum().backward()\nglobals()['update '.strip()]({'w': w})",
            "+        with torch.no_grad():",
        ),
        ("b = torch.ones(2, 3, 3)\nop('exp')(w, out=b[0])", "+b[0].copy_(op('exp')(w))"),
        ("y = op('neg')(w)\ny[:] = op('t')(y)", "+y[:] = op('t')(y).clone()"),
    ],
)
def test_forbidden_write_gets_a_fix_from_runtime_facts(project, program, expected_fix):
    assert expected_fix in run_watched(project, program).diff().decode().splitlines()


PACKAGE = """
from torch import nn
def head(size, inplace=True):
    return nn.Sequential(nn.Tanh(), nn.Dropout(0.5, inplace))
def center(x):
    x -= 1
    return x
"""


@pytest.mark.parametrize(
    ("call", "expected_fix"),
    [
        ("head(3, inplace=True)(w)", "head(3, inplace=False)(w)"),
        ("head(3)(w)", "head(3, inplace=False)(w)"),
        ("center(w)", "center(w.clone())"),
        ("center(w.exp())", "center(w.exp().clone())"),
    ],
)
def test_write_in_an_installed_package_is_fixed_at_the_call_site(project, call, expected_fix):
    project.write({"env/pyvenv.cfg": "", "env/layers.py": PACKAGE})
    path = str(project.root / "env/layers.py")
    load = f"import runpy; globals().update(runpy.run_path({path!r}))"
    result = run_watched(project, f"{load}\ny = {call}\ny.sum().backward()", run_count=2)
    assert result.findings[0].message.endswith("(in the package layers)")
    added = [line for line in result.diff().decode().splitlines() if line.startswith("+")]
    assert added == ["+++ b/main.py", f"+y = {expected_fix}"]


def test_unresolved_inplace_argument_gets_an_unsafe_fix(project):
    program = """
        import json
        def stack(inplace):
            specs = json.loads(json.dumps([['Tanh'], ['ReLU', inplace]]))
            return nn.Sequential(*(layer(*spec) for spec in specs))
        net = stack(inplace=True)
        net(w).sum().backward()
    """
    (proposal,) = run_watched(project, program, run_count=2).plan.proposals
    assert [(f.rewrite.value, f.safe) for f in proposal.fixes] == [("inplace-flag", False)]


def test_a_graph_carried_across_steps_gets_no_safe_fix(project):
    program = """
        net = layer('Linear', 3, 3)
        opt = vars(torch.optim)['SGD'.strip()](net.parameters(), 0.1)
        h = w
        for _ in range(4):
            h = net(h)
            h.sum().backward(retain_graph=True)
            opt.step()
    """
    (proposal,) = run_watched(project, program).plan.proposals
    assert proposal.finding.rule.value == "step-before-backward"
    assert proposal.safe_fix is None
    assert "carried across optimizer steps" in proposal.why_no_safe_fix


def test_backward_gets_the_saved_value_and_the_block_then_raises(project, device):
    w = torch.ones(3, device=device, requires_grad=True)
    with pytest.raises(inplace_fix.OverwriteError, match=r"y\.mul_\(3\)"), inplace_fix.watch():
        y = w.exp()
        y.mul_(3)
        y.sum().backward()
    assert torch.equal(w.grad, 3 * w.detach().exp())


def test_a_graph_that_outlives_the_block_is_still_checked(project):
    with inplace_fix.watch():
        y = torch.ones(3, requires_grad=True).exp()
    y += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_watch_preserves_values_and_random_state_and_reverts_its_patches(project):
    def train():
        torch.manual_seed(0)
        net = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout(0.5, True))
        hidden = net(torch.randn(2, 4)).tanh()
        hidden.sum().backward()
        return net, weakref.ref(hidden), [net[0].weight.grad, torch.rand(3)]

    before = (
        dict(vars(torch.Tensor)),
        torch.relu_,
        sys.gettrace(),
        threading.Thread._bootstrap_inner,
    )
    with inplace_fix.watch():
        net, hidden, numbers = train()
        assert hidden() is None
    assert all(map(torch.equal, numbers, train()[2], strict=False))
    after = dict(vars(torch.Tensor)), torch.relu_, sys.gettrace(), threading.Thread._bootstrap_inner
    assert after == before
    assert b"inplace_fix." not in pickle.dumps(net)


def test_write_histories_are_released_with_the_graph(project):
    import gc

    gc.collect()
    with inplace_fix.watch():
        loss = torch.ones(3, requires_grad=True).exp().sum()
        assert has_saved_tensors()
        loss.backward()
        assert not has_saved_tensors()


def test_torch_func_runs_and_is_reported_as_unobserved(project):
    with inplace_fix.watch() as watcher:
        gradient = torch.func.grad(lambda x: x.clone().mul_(2).sin().sum())(torch.zeros(2))
    assert gradient.tolist() == [2, 2]
    assert "not watched: what torch.func" in watcher.result.report()


def test_compiled_code_runs_eagerly_only_inside_the_block(project):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    with inplace_fix.watch() as watcher:
        double = torch.compile(lambda x: x * 2, backend=backend)
        assert (double(torch.ones(1)).item(), len(graphs)) == (2, 0)
    assert "not watched: compiled graphs" in watcher.report()
    assert (double(torch.ones(1)).item(), len(graphs)) == (2, 1)


def test_fault_in_code_without_source_is_reported(project, monkeypatch):
    code = compile("y = w.exp(); y += 1; y.sum().backward()", "<typed>", "exec")
    with inplace_fix.watch(strict=False) as watcher:
        names = {"w": torch.ones(2, requires_grad=True)}
        thread = threading.Thread(target=exec, args=(code, names))
        thread.start()
        thread.join()
    assert [os.path.basename(problem.path) for problem in watcher.result.problems] == ["<typed>"]


def test_a_write_is_located_under_a_debugger(project):
    previous = sys.gettrace()
    sys.settrace(lambda *event: None)
    try:
        result = run_watched(project, FAULTS["numpy"][1], run_count=2)
    finally:
        sys.settrace(previous)
    assert [finding.line for finding in result.findings] == [find_line(project, "# here")]


@pytest.mark.parametrize(("selection", "expected"), [("[0]", ["(w)[0].clone()"]), ("", [])])
def test_a_tuple_is_never_cloned(project, selection, expected):
    name = "y" if selection else "y[0]"
    program = f"""
        lstm = layer('LSTM', 3, 3)
        y = lstm(w){selection}
        getattr({name}, 'add_'.strip())(1)
        {name}.sum().backward()
    """
    result = run_watched(project, program, run_count=2)
    assert len(result.findings) == 1
    patch = result.diff().decode()
    assert "(w).clone()" not in patch
    assert [text for text in expected if text in patch] == expected
