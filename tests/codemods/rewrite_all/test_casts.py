"""The cast that keeps a dtype: when it is omitted, and when it is unsafe."""

import pytest

import inplace_fix

RESIDUAL = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)

    def forward(self, x):
        h = self.fc(x)
        {write}
        return h
"""
ALLOW_PROMOTION = "allow-promotion = true"


def test_the_default_keeps_the_dtype_under_autocast(library):
    assert "h = (h + x).to(h.dtype)" in library.rewrite(RESIDUAL.format(write="h += x"))
    library.assert_preserved("with torch.autocast('cpu'):\n    result = Net()(torch.rand(2, 4))")


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        ("h += x", "h = h + x\n"),
        ("h.mul_(x)", "h = h.mul(x)\n"),
        ("g = 0\n        for _ in range(len(x)):\n            g += h * x", "g = g + h * x\n"),
        ("g = h.detach() * 2\n        g.gt_(0)\n        h = h * g", "g = g.gt(0).to(g.dtype)\n"),
        ("h.addmm_(x, self.fc.weight)", "h.addmm_("),
    ],
)
def test_allow_promotion_omits_only_casts_against_promotion(library, write, expected):
    assert expected in library.rewrite(RESIDUAL.format(write=write), ALLOW_PROMOTION)
    library.assert_preserved("result = Net()(torch.rand(2, 4))")


def test_allow_promotion_must_be_boolean(library):
    with pytest.raises(inplace_fix.InplaceFixError, match="'allow-promotion' must be true or"):
        library.rewrite("", "allow-promotion = 'yes'")


@pytest.mark.parametrize("function", ["prepare_fx", "prepare_qat_pt2e"])
def test_no_cast_is_added_to_a_project_that_quantizes_graphs(library, function):
    (library.root / "quantize.py").write_text(f"def run(api, model):\n    api.{function}(model)\n")
    assert library.rewrite(RESIDUAL.format(write="h += x")) == library.original
    assert "FX quantization" in library.skip_reasons["h += x"]
    assert "h = h * 2" in library.rewrite(RESIDUAL.format(write="h *= 2"))
    assert "h = h + x" in library.rewrite(RESIDUAL.format(write="h += x"), ALLOW_PROMOTION)


def test_a_comment_about_quantization_does_not_block_the_cast(library):
    (library.root / "notes.py").write_text("# see prepare_fx\n")
    assert ".to(h.dtype)" in library.rewrite(RESIDUAL.format(write="h += x"))
