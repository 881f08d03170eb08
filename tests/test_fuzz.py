"""A small seeded run of the differential fuzzer, and tests of its oracle."""

import random
from dataclasses import replace

import pytest
import torch

from tools.fuzz.campaign import fuzz_seeds
from tools.fuzz.execution import run_program
from tools.fuzz.generators import generate_program
from tools.fuzz.generators.dataflow import generate_library, generate_script
from tools.fuzz.oracle import (
    HarmKind,
    InvalidProgramError,
    evaluate_program,
    evaluate_rewrite,
    run_baselines,
)
from tools.fuzz.program import Program
from tools.fuzz.report import Summary, format_failure
from tools.fuzz.rewriting import RewriteResult

PREAMBLE = "import torch\nw = torch.rand(4, 4, requires_grad=True)\n"
FAULTY = "x = w.exp()\nx += 1\nx.sum().backward()"


def evaluate_edit(source, old, new, *, fixed_all_errors=False, is_notebook=False):
    assert old in source
    original = Program((PREAMBLE + source,), is_notebook=is_notebook)
    edited = replace(original, cells=(PREAMBLE + source.replace(old, new),))
    rewrite = RewriteResult(edited, fixed_all_errors=fixed_all_errors)
    return evaluate_rewrite(original, run_baselines(original), rewrite)


def test_fixes_do_not_harm_random_programs():
    summary, failures = Summary(), []
    for result in fuzz_seeds(range(300)):
        summary.add_result(result)
        if failure := format_failure(result):
            failures.append(failure)

    # Without faults and edits, the absence of harm would prove nothing.
    assert 0.35 <= summary.faulty / summary.programs <= 0.65
    assert summary.edited_by_default >= 0.15 * summary.programs
    assert summary.edited_by_all >= 0.2 * summary.programs
    assert not failures, "\n".join([summary.format_table(), *failures])


@pytest.mark.parametrize("generate", [generate_script, generate_library])
@pytest.mark.parametrize("first_seed", range(0, 160, 40))
def test_dataflow_findings_and_fixes_agree_with_pytorch(first_seed, generate, tmp_path):
    faulty_count = 0
    for seed in range(first_seed, first_seed + 40):
        program = generate(seed)
        try:
            verdict = evaluate_program(program, run_baselines(program), tmp_path)
        except InvalidProgramError:
            continue
        for result in verdict.by_command.values():
            assert not result.rewrite.internal_error, program.source
            assert not result.harm, program.source
        assert verdict.is_reported == verdict.is_faulty or verdict.is_latent, program.source
        faulty_count += verdict.is_faulty
    assert faulty_count


def test_seed_determines_program():
    assert generate_program(random.Random(1)) == generate_program(random.Random(1))


@pytest.mark.parametrize(
    ("source", "expected_description"),
    [
        ("x = w * 2\nview = x.t()\nx += 1\nprint(view)", "values differ"),
        ("x = w * 2\nalias = x\nx += 1\nprint(alias is x)", "True became False"),
        ("x = w * 2\nalias = x\nx += 1\nalias.square().sum().backward()", "gradient of w"),
        ("x = w.half()\nx += 1 * w\nprint(x)", "dtype torch.float16 became torch.float32"),
        ("x = (w * 2)[:, ::2]\nx += 1\nprint(x.stride())", "4 became 2"),
        ("x = w * 2\nx += 1\nprint(x)\nassert x._version", "raises AssertionError"),
    ],
)
def test_oracle_detects_harmful_rebinding(source, expected_description):
    harm = evaluate_edit(source, "x += 1", "x = x + 1").harm
    assert harm.kind is HarmKind.CHANGED_RESULT
    assert expected_description in harm.description


@pytest.mark.parametrize("last_line", ["alias", "!echo {alias}", "%store alias"])
def test_oracle_detects_changed_notebook_output(last_line):
    source = f"x = alias = w * 2\nx += 1\n{last_line}"
    assert evaluate_edit(source, "x += 1", "x = x + 1", is_notebook=True).harm


def test_oracle_detects_unregistered_parameter():
    source = "model = torch.nn.Module()\nmodel.scale = torch.nn.Parameter(w)"
    assert evaluate_edit(source, "Parameter(w)", "Parameter(w).clone()").harm


def test_oracle_compares_output_before_forbidden_write():
    source = "x = w * 2\nprint(x)\nw += 1"
    assert evaluate_edit(source, "w * 2", "w * 3").harm
    assert evaluate_edit(source, "w += 1", "w = w + 1").is_correct


def test_oracle_detects_new_fault():
    source = "x = w.exp().clone()\nx += 1\nx.sum().backward()"
    assert evaluate_edit(source, ".clone()", "").harm.kind is HarmKind.NEW_FAULT


def test_oracle_detects_a_missed_fault_only_if_all_errors_are_reported_as_fixed():
    edit = (FAULTY, "x += 1", "x.add_(1)")
    assert evaluate_edit(*edit, fixed_all_errors=True).has_missed_fault
    assert not evaluate_edit(*edit).has_missed_fault


def test_oracle_accepts_safe_fix():
    verdict = evaluate_edit(FAULTY, "x += 1", "x = x + 1", fixed_all_errors=True)
    assert verdict.is_correct and not verdict.harm


@pytest.mark.parametrize("source", ["undefined_name", "print((-w).sqrt())"])
def test_invalid_program_is_rejected(source):
    with pytest.raises(InvalidProgramError):
        run_baselines(Program((PREAMBLE + source,)))


def test_execution_restores_global_state():
    generator_state = torch.get_rng_state()
    source = "torch.set_default_dtype(torch.float64)\ntorch.set_grad_enabled(False)\n1 / 0"
    run_program(Program((PREAMBLE + source,)), clone_saved=True)
    assert torch.get_default_dtype() is torch.float32
    assert torch.is_grad_enabled()
    assert torch.equal(torch.get_rng_state(), generator_state)
