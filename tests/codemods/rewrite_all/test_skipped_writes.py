"""`--all` lists each write that it does not rewrite."""

import pytest


def test_writes_that_are_not_candidates_are_listed(library):
    library.rewrite("""
        OPTIONS = {"inplace": True}

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.fc = nn.Linear(4, 4)
                self.fc.bias.data.zero_()

            def forward(self, x):
                count = 0
                count += 1
                noise = torch.rand(4)
                noise *= 2
                return self.fc(x), count, noise.tolist()
    """)
    assert library.skip_reasons == {
        'OPTIONS = {"inplace": True}': "no analyzed path executes it",
        "self.fc.bias.data.zero_()": "it updates state, or runs with gradient recording off",
        "noise *= 2": "its target is not known to be part of an autograd graph",
    }


@pytest.mark.parametrize(
    ("creation", "write", "use"),
    [
        ("keep = x > 0", "keep &= x < 1", "x * keep"),
        ("index = x.argmax(-1)", "index -= 1", "x[index]"),
        ("mask = torch.ones(4, 4)", "mask.tril_()", "x * mask"),
    ],
)
def test_masks_and_integer_tensors_are_left(library, creation, write, use):
    source = f"def apply(x: torch.Tensor):\n    {creation}\n    {write}\n    return {use}\n"
    assert library.rewrite(source) == library.original
    assert "mask or an integer" in library.skip_reasons[write]


def test_a_mask_with_a_gradient_is_rewritten(library):
    source = "def apply(x: torch.Tensor):\n    mask = x * 2\n    mask += 1\n    return x * mask\n"
    assert "mask = mask + 1" in library.rewrite(source)


def test_a_mask_is_rewritten_for_vmap(library):
    source = """
        def apply(x: torch.Tensor):
            keep = torch.ones(4, dtype=torch.bool)
            keep &= x > 0.5
            return x * keep
    """
    library.rewrite(source, goal="vmap")
    library.assert_repaired("torch.vmap(apply)(torch.rand(3, 4))")


def test_a_layer_in_a_file_named_like_a_data_transform_is_rewritten(library):
    (library.root / "base.py").write_text("from torch import nn\nclass Flow(nn.Module): ...\n")
    library.path = library.root / "transforms.py"
    rewritten = library.rewrite("""
        import numpy as np
        from base import Flow

        class Shift(Flow):
            def forward(self, x: torch.Tensor):
                y = x * np.pi
                y += 1
                return y
    """)
    assert "y = y + 1" in rewritten


def test_the_update_of_an_optimizer_subclass_is_left(library):
    source = """
        class Belief(torch.optim.Adam): ...

        def update(parameter: torch.Tensor, variance: torch.Tensor):
            denominator = (variance.sqrt() / 2).add_(1e-8)
            parameter.div_(denominator)
    """
    assert library.rewrite(source) == library.original
