"""The autocast policies agree with the installed torch, on the CPU and on fake CUDA tensors."""

from contextlib import nullcontext

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from inplace_fix_analysis.ops.autocast import POLICIES, PROMOTING_OPS, AutocastPolicy

# The arguments after the input `x`, as source text. `w(...)` creates a weight.
ARGUMENTS = {
    "add sub mul div __rsub__ maximum minimum matmul mm bmm": "x,",
    "clamp softmax log_softmax full_like new_tensor roll new_zeros new_ones new_empty": "1,",
    "max_pool2d avg_pool2d adaptive_avg_pool2d repeat_interleave": "2,",
    "masked_fill": "x > 0, torch.ones((), dtype=torch.float64, device=x.device)",
    "gather": "0, x.long()",
    "index_select": "0, x.new_zeros(2).long()",
    "repeat tile": "(1, 1, 1),",
    "new_full": "(2,), 1",
    "flip": "(0,),",
    "reshape": "(-1,),",
    "linear": "w(4, 4),",
    "layer_norm": "(4,), w(4)",
    "group_norm": "2, w(4)",
    "batch_norm": "None, None, w(4), None, True",
    **{f"conv{n}d conv_transpose{n}d": f"w(4, 4{', 1' * n})," for n in (1, 2, 3)},
}
LAYER_ARGUMENTS = {"Conv": (4, 4, 1), "Linear": (4, 4), "GroupNorm": (2, 4), "Norm": (4,)}
LAYER_ARGUMENTS |= {"Pool": (2,), "Softmax": (1,), "LogSoftmax": (1,)}


def apply_operation(name, dtype, device):
    rank = int(name[-2]) + 2 if name[-2].isdigit() else 2 if name == "mm" else 3
    x = torch.zeros([4] * rank, dtype=dtype, device=device)
    if name[0].isupper():
        arguments = next((a for key, a in LAYER_ARGUMENTS.items() if key in name), ())
        has_weights = "Conv" in name or "Norm" in name or name == "Linear"
        options = {"dtype": dtype, "device": device} if has_weights else {}
        return getattr(torch.nn, name)(*arguments, **options)(x)
    code = next((code for names, code in ARGUMENTS.items() if name in names.split()), "")
    variables = {"x": x, "torch": torch, "w": lambda *sizes: x.new_zeros(sizes)}
    owners = (torch.nn.functional, torch.Tensor, torch)
    function = next(getattr(owner, name) for owner in owners if hasattr(owner, name))
    return function(x, *eval(f"({code})", variables))


def get_result_dtype(name, dtype, device):
    with FakeTensorMode() if device == "cuda" else nullcontext(), torch.no_grad():
        torch.set_autocast_enabled(device, True)  # `torch.autocast` is a no-op without a GPU
        previous = torch.get_autocast_dtype(device)
        torch.set_autocast_dtype(device, torch.bfloat16)
        try:
            return apply_operation(name, dtype, device).dtype
        finally:
            torch.set_autocast_enabled(device, False)
            torch.set_autocast_dtype(device, previous)
            torch.clear_autocast_cache()


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("name", sorted(POLICIES))
def test_result_dtype_follows_the_policy(name, device):
    dtypes = [torch.bfloat16, torch.float32, torch.float64]
    results = [get_result_dtype(name, dtype, device) for dtype in dtypes]
    if POLICIES[name] is AutocastPolicy.IGNORED:
        assert results == dtypes
    elif POLICIES[name] is AutocastPolicy.LOWERED:
        assert results == [torch.bfloat16, torch.bfloat16, torch.float64]
    else:
        assert results in (dtypes, [torch.float32, torch.float32, torch.float64])


@pytest.mark.parametrize("key", ["AutocastCPU", "AutocastCUDA", "AutocastMPS", "AutocastXPU"])
def test_kernels_of_every_device_match_the_policies(key):
    names = torch._C._dispatch_get_all_op_names()
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    kernels = {n.removeprefix("aten::").partition(".")[0] for n in names if has_kernel(n, key)}
    for name, policy in POLICIES.items():
        if policy is AutocastPolicy.IGNORED:
            assert name not in kernels
        elif policy is AutocastPolicy.LOWERED and name.islower():
            assert name in kernels


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("name", sorted(PROMOTING_OPS))
def test_promoting_ops_keep_a_shared_dtype(name, dtype, monkeypatch):
    arguments = {
        "scatter_add": "0, x.long(), x",
        "index_put": "(x.new_zeros(4).long(),), x",
        "index_copy": "0, x.new_zeros(4).long(), x",
        "atan2": "x,",
    }
    monkeypatch.setitem(ARGUMENTS, name, arguments.get(name, "x, x"))
    assert {get_result_dtype(name, dtype, device) for device in ("cpu", "cuda")} == {dtype}
