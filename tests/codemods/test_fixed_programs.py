"""Each program in programs/ is fixed and run. PyTorch decides whether the fix is right."""

from dataclasses import replace

import pytest

import inplace_fix
from tools.fuzz.execution import compare_executions, run_program
from tools.fuzz.program import Program

from .program_files import load_programs

PROGRAMS = {program.name: program for program in load_programs()}


def select_programs(*safeties):
    names = [name for name, program in PROGRAMS.items() if program.safety in safeties]
    return pytest.mark.parametrize("program", [PROGRAMS[name] for name in names], ids=names)


def record_prints(source, *, clone_saved=False):
    execution = run_program(Program((source,)), clone_saved=clone_saved)
    prints = tuple(each for each in execution.observations if each.label.startswith("print"))
    return replace(execution, observations=prints)


@pytest.fixture
def fix_source(tmp_path):
    """Returns the result of `--write` on a source text, and the new text."""

    def write_fixes(source, **options):
        path = tmp_path / "main.py"
        path.write_text(source)
        result = inplace_fix.check(path, **options).write()
        assert not result.problems
        return result, path.read_text()

    return write_fixes


@select_programs("safe", "unsafe")
def test_fix_prints_what_the_reference_prints(program, fix_source):
    expected = record_prints(program.reference)
    assert expected.observations and not expected.exception
    assert compare_executions(expected, record_prints(program.faulty))

    is_unsafe = program.safety == "unsafe"
    result, fixed = fix_source(program.faulty, unsafe_fixes=is_unsafe)
    assert compare_executions(expected, record_prints(fixed)) is None
    assert all(fix.safe for fix in result.fixes) is not is_unsafe
    assert not fix_source(fixed, unsafe_fixes=is_unsafe)[0].fixes


@select_programs("any", "unsafe")
def test_default_fix_preserves_the_stated_results(program, fix_source):
    result, fixed = fix_source(program.faulty)
    assert result.findings
    if fixed != program.faulty:
        expected = record_prints(program.faulty, clone_saved=True)
        actual = record_prints(fixed, clone_saved=True)
        assert actual.exception == expected.exception
        assert compare_executions(expected, actual) is None


def test_no_grad_names_the_value_that_loses_its_gradient(fix_source):
    result, _ = fix_source(PROGRAMS["leaves/input_gradient_and_projection_both_needed"].faulty)
    (fix,) = result.plan.proposals[0].fixes
    assert fix.changes.startswith("no gradient flows into `projector(torch.randn(2, 3))`")


def test_eval_mode_without_training_gets_no_warning(fix_source):
    result, _ = fix_source(PROGRAMS["intent/eval_for_input_gradients"].faulty)
    assert [finding.rule.value for finding in result.findings] == ["overwritten-saved-tensor"]


def test_item_that_a_checkpoint_reads_again_is_not_rebound(fix_source):
    """The recomputation would read the new attribute, so the gradient would remain wrong."""
    result, _ = fix_source(PROGRAMS["checkpoints/attribute_of_dataclass"].faulty)
    assert [proposal.fixes for proposal in result.plan.proposals] == [()]


@pytest.mark.parametrize("write", ["parent[parent[::2]] = 0", "other[parent[:3]] = 0"])
def test_overlap_that_pytorch_accepts_is_not_reported(write, fix_source):
    source = f"import torch\nparent, other = torch.randperm(6), torch.randperm(6)\n{write}\n"
    assert not record_prints(source).exception
    assert not fix_source(source)[0].findings


def test_leaf_for_an_unknown_optimizer_has_no_safe_copy(fix_source):
    source = PROGRAMS["leaves/latent_initialized_at_module_level"].faulty
    result, _ = fix_source("import lion\n" + source.replace("torch.optim.SGD", "lion.Lion"))
    assert result.findings
    assert "clone-before-write" not in {fix.rewrite.value for fix in result.fixes}


HARMFUL_EDITS = [
    (
        """\
import torch
from torch import nn
torch.manual_seed(0)
def compute(row):
    total = torch.zeros(4)
    total[:2] = row[:2].abs()
    return total
rows = torch.fft.fft(torch.randn(3, 4))
first = compute(rows[0])
print(first.dtype, first.tolist())
out = torch.vmap(compute)(rows)
print(out.dtype, out.tolist())
if out.requires_grad:
    print(torch.autograd.grad(out.sum(), rows)[0].tolist())
""",
        "new_zeros(4)",
    ),
    (
        """\
import torch
from torch import nn
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
params, buffers = dict(model.named_parameters()), dict(model.named_buffers())
def compute_loss(params, x):
    return torch.func.functional_call(model, (params, buffers), x).pow(3).mean()
x = torch.randn(6, 4)
print(compute_loss(params, x).item())
grads = torch.func.grad(compute_loss)(params, x)
print(grads["0.weight"].tolist())
for name in ("mean", "var"):
    print(getattr(model[1], "running_" + name).tolist())
""",
        "b.clone()",
    ),
    (
        """\
import torch
from torch import nn
torch.manual_seed(0)
from torch.utils.checkpoint import checkpoint
layer = nn.Linear(4, 4)
shared = torch.rand(4)
state = [shared, shared]
def block(x, state):
    return layer(x) * state[0] * (2 if state[0] is state[1] else 3)
x = torch.randn(3, 4, requires_grad=True)
out = checkpoint(block, x, state, use_reentrant=False)
state[0] *= 2
out.square().sum().backward()
print(out.tolist(), x.grad.tolist(), state)
""",
        "for t in state",
    ),
]


@pytest.mark.parametrize(("source", "edit"), HARMFUL_EDITS, ids=["dtype", "reflection", "identity"])
def test_default_fix_omits_an_edit_that_the_program_would_observe(source, edit, fix_source):
    result, fixed = fix_source(source)
    assert result.findings
    assert edit not in fixed


@pytest.mark.parametrize("create_graph", [False, True])
def test_no_grad_is_unsafe_for_a_differentiable_gradient_step(fix_source, create_graph):
    source = f"""import torch
w = torch.ones(2, requires_grad=True)
for _ in range(2):
    (gradient,) = torch.autograd.grad(w.exp().sum(), w, create_graph={create_graph})
    w -= 0.1 * gradient
"""
    result, fixed = fix_source(source)
    assert result.findings
    assert ("no_grad" in fixed) is not create_graph
