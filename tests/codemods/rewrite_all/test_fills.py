"""Filling a new tensor by index, which `vmap` rejects if only the assigned value is batched."""

from textwrap import indent

import pytest

NET = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.gain = nn.Linear(4, 4), nn.Parameter(torch.rand(4))

    def forward(self, x: torch.Tensor, extra=None, device=None):
        rows = torch.tensor([2, -1, 0])
{body}
        return out
"""
VMAP = """
net, x = Net(), torch.rand(4, 4)
stacked = {name: torch.stack([p, p * 2]) for name, p in net.named_parameters()}
call = lambda parameters: torch.func.functional_call(net, parameters, x)
expected = torch.stack([call({name: p[i] for name, p in stacked.items()}) for i in range(2)])
torch.testing.assert_close(torch.vmap(call)(stacked), expected)
"""
RUNS = """
result = []
for x in (torch.rand(4, 4), torch.rand(4, 4).t(), torch.rand(4, 4).double()):
    net = Net().to(x.dtype)
    out = net(x.requires_grad_())
    (out * torch.rand(out.shape)).sum().backward()
    result.append([out, x.grad, net.fc.weight.grad, net.gain.grad])
"""


def create_source(body):
    return NET.format(body=indent(body.replace("; ", "\n"), " " * 8))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("out = torch.zeros_like(x); out[rows] = self.fc(x[rows])", "out.index_put((rows,), "),
        ("out = x * 2; out[rows] = x[rows] * self.gain", "out.index_put((rows,), "),
        (
            "out = x * 2; keep = x > 0.5; w = self.gain[:1]; out[keep] = x[keep] * w",
            "out.index_put((keep,), ",
        ),
        (
            "h = self.fc(x); out = torch.empty_like(x); out[:, :2] = x[:, :2]; "
            "out[:, 2:] = h[:, 2:]",
            "+ h.new_zeros((), dtype=torch.bool, device=x.device)",
        ),
        (
            "h = self.fc(x); out = torch.zeros(4, 5, dtype=x.dtype, device=x.device); "
            "view = out[:, 1:]; view[:] = h",
            "h.new_zeros(4, 5, dtype=x.dtype, device=x.device)",
        ),
        (
            "h = self.fc(x); out = torch.zeros(4, 5, dtype=h.dtype, device=h.device); "
            "out[:, 1:] = h",
            "out = h.new_zeros(4, 5)\n",
        ),
        (
            "h = self.fc(x); out = torch.ones(4, 4); out[0] = h[:1] * 2",
            "h.new_ones(4, 4, dtype=torch.get_default_dtype(), device=torch.get_default_device())",
        ),
    ],
)
def test_fill_accepts_vmap(library, body, expected):
    assert expected in library.rewrite(create_source(body), goal="vmap")
    library.assert_preserved(RUNS)
    library.assert_repaired(VMAP)


@pytest.mark.parametrize(
    "body",
    [
        "out = x * 2; out[rows] = self.fc(x[rows])[None]",  # `index_put` rejects the extra axis
        "out = x * 2; w = self.gain[None, None]; out[rows] = x[rows] * w",
        "out = x * 2; view = out[0]; out[rows] = self.fc(x[rows]); out = out + view",
        "out = x * 2; row = rows[0]; out[row] = self.fc(x[:1])",
        "out = x * 2; for _ in range(len(x)):;     out[rows] = self.fc(x[rows])",
        "h = None if extra is None else self.fc(x); out = torch.zeros_like(x); "
        "if h is not None:;     out[:, 0] = h[:, 0]; out = out + x",
        "h = 1.0 if extra is None else self.fc(x); out = torch.zeros_like(x); out[:] = h; "
        "out = out + x",
        "h = self.fc(x); out = torch.zeros(4, 4, device=device); out[:] = h",
        "out = torch.zeros_like(x); h = self.fc(x); out[:, 0] = h[:, 0]",
    ],
)
def test_fill_without_an_exact_form_is_listed(library, body):
    assert library.rewrite(create_source(body), goal="vmap") == library.original
    assert len(library.skip_reasons) == 1


def test_fill_that_vmap_accepts_stays(library):
    source = create_source("h = self.fc(x); out = torch.zeros_like(h); out[rows] = h[rows]")
    assert library.rewrite(source) == library.original
    library.run_code(library.original, VMAP)


def test_allocation_over_several_lines_gets_both_keywords(library):
    body = "h = self.fc(x); out = torch.ones(; 4, 4; ); out[0] = h[:1] * 2"
    assert "h.new_ones(" in library.rewrite(create_source(body))
    library.assert_preserved(RUNS)
    library.assert_repaired(VMAP)


def test_allocation_that_a_finding_fixes_is_not_rewritten_again(library):
    source = """
    def encode(position):
        features = torch.zeros(2)
        features[0] = position / 4
        features[1] = position.sin()
        return features
    torch.vmap(encode)(torch.arange(3))
    """
    assert library.rewrite(source).count("dtype=") == 1
    library.assert_repaired("")
