"""`--all --verify` takes a target's type and shape from the run, and nothing else."""

import shlex
import sys

import pytest

from inplace_fix import check
from inplace_fix_harness.diagnosis.observed_writes import ObservedWrites
from inplace_fix_harness.probe.protocol import CallSite, WriteTarget

from ..samples import find_span, write_file

LIBRARY = """\
import torch


def add_offset(x, offset):
    total = x * 2
    total += offset
    return total


def zero_selected(x, selected):
    y = torch.tanh(x) * 2
    y[selected] = 0.0
    return y


def zero_rows(x, rows):
    y = torch.tanh(x) * 2
    y[rows] = 0.0
    return y


def scale_channels(x):
    y = torch.tanh(x) * 2
    y[..., 0] = y[..., 0] * 2
    y[..., 1] = y[..., 1] * 3
    return y


def read_alias_later(x, use_alias):
    y = x * 2
    alias = y
    y += 1
    return alias if use_alias else y


def count_items(items, extra):
    count = items * 1
    count += extra
    return count


def add_unexecuted(x, offset):
    unexecuted = x * 2
    unexecuted += offset
    return unexecuted
"""
# Analysis is not given this file, so it does not know the arguments.
DRIVER = """\
import torch
import library

w = torch.randn(4, 2, requires_grad=True)
outputs = [
    library.add_offset(w, w),
    library.zero_selected(w, torch.eye(4, 2).bool()),
    library.zero_rows(w, torch.eye(4, 2).bool()),
    library.zero_rows(w, torch.arange(4) > 1),
    library.scale_channels(w),
    library.read_alias_later(w, False),
    w * library.count_items(torch.tensor(1), 2),
]
sum(output.square().sum() for output in outputs).backward()
print(w.grad)
"""


def test_run_allows_the_rewrites_that_lacked_only_type_or_shape(cli, project):
    path = write_file("library.py", LIBRARY)
    write_file("empty.py", "")  # with two files, the cache is in use
    write_file(project.parent / "driver.py", DRIVER)
    assert check(everything=True).fixes == ()
    command = shlex.join(["env", f"PYTHONPATH={project}", sys.executable, "../driver.py"])
    output = cli("--all", "--write", "--verify", command, "--show-left")
    assert path.read_text() == (
        LIBRARY.replace("total += offset", "total = (total + offset).to(total.dtype)")
        .replace("y[selected] = 0.0", "y = torch.where(selected, 0.0, y)")
        .replace(
            "y[..., 0] = y[..., 0] * 2\n    y[..., 1] = y[..., 1] * 3",
            "y = y * y.new_tensor([2, 3])",
        )
    )
    assert "only the run showed the target's type or shape: library.py:6, " in output.out
    assert (
        "library.py:32:5: left: library.py:33 reads the result through another name" in output.out
    )
    assert "library.py:38:5: left: it is a mask or an integer tensor" in output.out
    assert "library.py:44:5: left: it is not known to be a tensor" in output.out
    write_file("library.py", LIBRARY)
    assert check(everything=True).fixes == ()


def test_failed_observation_is_reported(cli):
    path = write_file("library.py", LIBRARY)
    command = shlex.join([sys.executable, "-c", "raise ValueError('no data')"])
    output = cli("--all", "--write", "--verify", command)
    assert "failed while its writes were observed: ValueError: no data" in output.out
    assert path.read_text() == LIBRARY


def rewrite_with_target(body, statement="y += g", operation="__iadd__", **fields):
    """Return the rewrites of a function, if a run shows a tensor as the target of `statement`."""
    lines = body.replace("WRITE", statement).split("; ")
    write_file("a.py", "import torch\ndef f(x, g):\n" + "".join(f"    {line}\n" for line in lines))
    path, line, *extent = find_span("a.py", statement.partition(" = ")[0])
    defaults = {"is_rebindable": True, "is_floating": True, "is_differentiable": True}
    target = WriteTarget(CallSite(path, line, "f", tuple(extent)), operation, **defaults | fields)
    spans = [write.span for write in check(everything=True).plan.skipped_writes]
    return check(everything=True, refine_facts=ObservedWrites([target], spans).refine_facts).fixes


def test_observed_dtype_keeps_the_cast():
    [fix] = rewrite_with_target("y = x * 2; WRITE; return y")
    assert ".to(y.dtype)" in "".join(edit.text for edit in fix.edits)


@pytest.mark.parametrize(
    "origin",
    [
        "x",
        "+x",
        "x[0]",
        "x.T",
        "x.real",
        "x.get()",
        "g(x)",
        "x or g",
        "max(x, g)",
        "next(iter(x))",
        "x.data",
    ],
)
def test_run_does_not_prove_that_the_target_is_private(origin):
    assert rewrite_with_target(f"y = {origin}; WRITE; return y") == ()


@pytest.mark.parametrize(
    "alias",
    ["y", "+y", "y[0]", "y.T", "y.real", "y.get()", "g(y)", "[y]", "[*y]", "y or g", "lambda: y"],
)
def test_run_does_not_prove_that_no_alias_is_read(alias):
    assert rewrite_with_target(f"y = x * 2; z = {alias}; WRITE; return z, y") == ()


@pytest.mark.parametrize(
    "body",
    [
        "y = x * 2 if g is None else []; WRITE; return y",
        "y = x * 2 if g is None else 0; WRITE; return y",
        "y = x * 2; z = isinstance(y, list); WRITE; return y, z",
    ],
)
def test_static_evidence_of_another_type_outweighs_the_run(body):
    assert rewrite_with_target(body) == ()


def test_leaf_or_subclass_in_the_run_is_not_rewritten():
    assert rewrite_with_target("y = x * 2; WRITE; return y", is_rebindable=False) == ()


def test_observed_dtype_does_not_select_a_promoting_rewrite():
    body = "y = x.clone(); WRITE; return y"
    fixes = rewrite_with_target(body, "y[g] = 0.5", "__setitem__", has_full_mask=True)
    assert not any("where" in edit.text for fix in fixes for edit in fix.edits)


def test_batch_size_of_the_run_is_not_assumed():
    body = "y = torch.tanh(x) * 2; WRITE; y[1] = y[1] * 3; return y"
    assert rewrite_with_target(body, "y[0] = y[0] * 2", "__setitem__", sizes=(2, 2)) == ()
