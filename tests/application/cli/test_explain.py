"""`inplace-fix explain`, on names and on PyTorch's messages."""

import pytest

from inplace_fix import Rewrite, Rule

ERROR_PREFIX = (
    "one of the variables needed for gradient computation has been modified by an inplace operation"
)


def format_version_error(tensor, op, now=1, saved=0):
    node = f", which is output 0 of {op}," if op else ""
    versions = f"is at version {now}; expected version {saved} instead."
    return f"{ERROR_PREFIX}: [torch.{tensor}]{node} {versions}"


@pytest.mark.parametrize("name", [*Rule, *Rewrite])
def test_every_name_is_explained_and_listed(cli, name):
    assert cli("explain", name.value).out.startswith(f"{name.value}: ")
    assert name.value in cli("explain").out


@pytest.mark.parametrize(
    ("message", "hint"),
    [
        (
            format_version_error("cuda.FloatTensor [8, 4]", "ReluBackward0"),
            "Relu, which saves its output",
        ),
        (format_version_error("FloatTensor [8, 4]", "Relu"), "Relu, which saves its output"),
        (
            format_version_error("FloatTensor [8]", "SoftmaxBackward"),
            "Softmax, which saves its output",
        ),
        (format_version_error("FloatTensor [3, 5]", "TBackward", 2, 1), "weight of a Linear(3, 5)"),
        (format_version_error("FloatTensor [3, 5]", "AsStrided", 2, 1), "step-before-backward"),
        (format_version_error("FloatTensor [2, 1, 3, 3]", None, 2, 1), "a Conv2d's weight"),
        (format_version_error("LongTensor [4]", None, 3, 2), "labels, indices or a mask"),
        (
            format_version_error("FloatTensor [4]", "AsStridedBackward0", 9),
            "9 times, which suggests a loop",
        ),
        (format_version_error("FloatTensor []", "torch::autograd::CopySlices"), "`x[i] = y`"),
        (format_version_error("HalfTensor [4]", "AddBackward0"), "`x += y`"),
        (ERROR_PREFIX, "names no tensor"),
        ("Error detected in MulBackward0. " + ERROR_PREFIX, "Anomaly mode points at Mul"),
        (
            "a view of a leaf Variable that requires grad is being used in an in-place",
            "write-to-leaf",
        ),
        ("Output 0 of SplitBackward0 is a view and is being modified inplace.", "split-view"),
        (
            "Output 0 of BackwardHookFunctionBackward is a view and is being modified",
            "--all --diff",
        ),
        ("A view was created in no_grad mode and is being modified inplace", "protected-view"),
        (
            "more than one element of the written-to tensor refers to a single memory location",
            "overl",
        ),
        (
            "add(): functions with out=... arguments don't support automatic differentiation",
            "out-with",
        ),
        ("Trying to backward through the graph a second time", "not an in-place error yet"),
    ],
)
def test_error_message_is_explained(cli, message, hint):
    output = cli("explain", message)
    assert hint in " ".join(output.out.split())
    assert "inplace-fix run -- " in output.out
    assert output.code == 0


def test_wrapped_traceback_on_standard_input(cli):
    pasted = "Traceback:\n" + format_version_error("FloatTensor [8]", "Tanh").replace(" ", "\n  ")
    assert "Tanh, which saves its output" in cli("explain", "-", stdin=pasted.encode()).out


def test_unknown_text_is_an_error(cli):
    assert "did you mean 'write-to-leaf'?" in cli("explain", "write-to-lead").err
    assert cli("explain", "CUDA out of memory").code == 2
