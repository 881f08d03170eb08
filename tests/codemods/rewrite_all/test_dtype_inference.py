"""The cast is omitted only where no input dtype and no autocast mode can make it matter."""

from textwrap import indent

import pytest

NET = """
def keep_float32(function):
    return torch.autocast("cpu", enabled=False)(function)

@torch.autocast("cpu", enabled=False)
def project(layer, x):
    return layer(x)

class Double(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu", cast_inputs=torch.float32)
    def forward(ctx, x):
        return x * 2

class Net(nn.Module):
    def __init__(self, act=nn.ReLU):
        super().__init__()
        self.a, self.b, self.c = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 4)
        self.norm, self.bn, self.gelu = nn.LayerNorm(4), nn.BatchNorm1d(4), nn.GELU()
        self.bias, self.act = nn.Parameter(torch.rand(4)), act()

    def forward(self, x: torch.Tensor, y: torch.Tensor, dtype: torch.dtype, context):
{body}
        return h
"""
RUNS = """
import contextlib, itertools
result = []
dtypes = [torch.float32, torch.bfloat16, torch.float16, torch.float64]
for x_dtype, y_dtype, enabled in itertools.product(dtypes, dtypes, [False, True]):
    net = Net().to(torch.float32 if enabled and x_dtype != torch.float64 else x_dtype)
    x, y = torch.rand(4, 4).to(x_dtype), torch.rand(4, 4).to(y_dtype)
    with contextlib.suppress(RuntimeError), torch.autocast("cpu", enabled=enabled):
        result.append(net(x, y, torch.float64, torch.autocast("cpu", enabled=not enabled)))
assert len(result) >= 4
"""
WITHOUT_CAST = [
    "h = self.a(x); h += self.b(x)",
    "h = self.a(x); h += self.c(self.gelu(self.b(h)))",
    "h = self.bn(self.a(x)); h += self.bn(self.b(F.relu(h)))",
    "h = self.a(x); h += self.b(self.norm(h))",
    "h = self.norm(self.a(x)); h += self.b(x)",
    "h = x + self.a(x); h += self.b(h)",
    "h = self.a(x) * self.bias; h -= self.b(x)",
    "h = self.a(x); h *= torch.sigmoid(self.b(x)) * h.tanh()",
    "h = self.a(x); h += (x @ x.T).masked_fill(y > 0.5, 0)",
    "h = x * 2; h *= x.sigmoid()",
    "h = self.a(x); h /= torch.tensor(3.0)",
    "h = self.a(x); h /= (y * y).sum()",
    "h = self.a(x); h -= torch.max(y)",
    "h = self.a(x); h += y.to(h.dtype)",
    "h = self.a(x); g = self.b(x); h.scatter_add_(0, y.argsort(0), g)",
    "h = self.a(x); h.addcmul_(self.b(x), self.c(x))",
]
WITH_CAST = [
    "h = self.a(x); h += x",
    "h = self.a(x); h /= y.sum(0)",
    "h = self.a(x).sum(); h += y.sum()",
    "h = x * 2; h += self.a(x)",  # float16 under bfloat16 autocast
    "h = self.a(x); h += self.bias",
    "h = self.a(x); h += self.b(x) * y",
    "h = self.a(x); h += self.norm(self.b(x))",  # float32 on CUDA
    "h = self.a(x); h += y @ y",
    "h = self.a(x); h += Double.apply(self.b(x))",
    "g = 0 if y.sum() > 0 else self.a(x); h = g + y; h += self.b(x)",
    "h = self.a(x); h += self.act(self.b(x))",  # any class
    "h = self.a(x); h += self.b(x).softmax(-1, dtype)",
    "h = self.a(x); h += self.b(x).mean(0, dtype=dtype)",
    "h = x.float() @ y.float(); h += y.float()",
    "h = self.a(x); h += project(self.b, x)",
    "h = self.a(x); h += keep_float32(self.b)(x)",
    "h = self.a(x); h += self.b(x.to(y.device))",  # autocast applies to one device type
    "h = self.a(x); with torch.autocast('cpu', enabled=False):;     g = self.b(x); h += g",
    "with context:;     g = self.b(x); h = self.a(x); h += g",
    "h = self.a(x) * y.sum(); h += y",  # a 0-dim operand does not widen `h`
    "h = self.a(x); h += y if y.sum() > 0 else self.b(x)",
    "g = y if y.sum() < 0 else self.a(x); h = self.b(x) + g; h += y",
]


def rewrite_and_compare(library, body):
    rewritten = library.rewrite(NET.format(body=indent(body.replace("; ", "\n"), " " * 8)))
    assert rewritten != library.original
    library.assert_preserved(RUNS)
    return rewritten.count(".to(h.dtype)") - library.original.count(".to(h.dtype)")


@pytest.mark.parametrize("body", WITHOUT_CAST)
def test_cast_is_omitted(library, body):
    assert rewrite_and_compare(library, body) == 0


@pytest.mark.parametrize("body", WITH_CAST)
def test_cast_is_kept(library, body):
    assert rewrite_and_compare(library, body) == 1
