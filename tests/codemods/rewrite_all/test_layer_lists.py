"""Lists of layers whose items depend on options, and loops over them."""

from textwrap import indent

import pytest

NET = """
class Net(nn.Module):
    def __init__(self, has_stem=True, is_trimmed=True, depth=2):
        super().__init__()
{body}
        self.layers = nn.Sequential(*layers)

    def forward(self, x):
        return self.layers(x) + x
"""
RUNS = """
import contextlib, itertools
result = []
for options in itertools.product([False, True], [False, True], [0, 1, 2]):
    with contextlib.suppress(ValueError, AssertionError):
        x = torch.randn(2, 4)
        result.append([Net(*options)(x), x])
"""
STEM = "layers = []; if has_stem:;     layers += [nn.Linear(4, 4), nn.Linear(4, 4)]; "


def rewrite_and_compare(library, body):
    rewritten = library.rewrite(NET.format(body=indent(body.replace("; ", "\n"), " " * 8)))
    library.assert_preserved(RUNS)
    return "inplace=True" not in rewritten


@pytest.mark.parametrize(
    ("body", "is_rewritten"),
    [
        ("layers += [nn.ReLU(inplace=True), nn.Linear(4, 4)]; layers = layers[1:]", True),
        ("layers += [nn.ReLU(inplace=True), nn.Linear(4, 4)]; layers[0] = nn.Linear(4, 4)", True),
        ("layers += [nn.Linear(4, 4), nn.ReLU(inplace=True)]; layers = layers[1:]", False),
        ("layers += [nn.Linear(4, 4), nn.ReLU(inplace=True)]; layers[0] = nn.Identity()", False),
    ],
)
def test_index_counts_only_the_layers_that_are_present(library, body, is_rewritten):
    assert rewrite_and_compare(library, STEM + body) == is_rewritten


@pytest.mark.parametrize("edit", ["layers = layers[:-1]", "layers[-1] = nn.Identity()"])
def test_negative_index_counts_only_the_layers_that_are_present(library, edit):
    body = "layers = [nn.Linear(4, 4)]; if has_stem:;     layers += [nn.Linear(4, 4)]; "
    assert not rewrite_and_compare(library, f"{body}{edit}; layers += [nn.ReLU(inplace=True)]")


LOOP = """
class Net(nn.Module):
    def __init__(self, has_stem=True, is_trimmed=True, depth=2):
        super().__init__()
{body}

    def forward(self, x: torch.Tensor):
        h = {start}
        for {target} in {iterable}:
            h = layer(h)
        h *= 2
        return h
"""
LAYERS = "self.layers = nn.ModuleList([nn.Linear(4, 4) for _ in range({})])"
APPENDS = (
    "self.layers = nn.ModuleList(); {}for _ in range({}):;     self.layers.append(nn.Linear(4, 4))"
)


@pytest.mark.parametrize(
    ("target", "iterable"), [("layer", "self.layers"), ("_, layer", "enumerate(self.layers)")]
)
@pytest.mark.parametrize("start", ["x", "x if x.sum() > 0 else x[:]"])
@pytest.mark.parametrize(
    ("body", "always_runs"),
    [
        (LAYERS.format(6), True),
        (APPENDS.format("", 6), True),
        (APPENDS.format("self.layers.append(nn.Linear(4, 4)); ", "depth"), True),
        ("if depth < 1:;     raise ValueError; " + LAYERS.format("depth"), True),
        ("if depth <= 0:;     raise ValueError; " + APPENDS.format("", "depth"), True),
        (LAYERS.format("depth"), False),
        (APPENDS.format("", "depth"), False),
        ("if depth < 0:;     raise ValueError; " + LAYERS.format("depth"), False),
        ("if has_stem and depth < 1:;     raise ValueError; " + LAYERS.format("depth"), False),
        ("if depth < 1:;     raise ValueError; " + LAYERS.format("depth - 1"), False),
        (LAYERS.format("6) if depth > (0"), False),
        (LAYERS.format(6) + "; self.layers = self.layers[: 3 * depth]", False),
        (LAYERS.format(6) + "; while len(self.layers) > depth:;     del self.layers[0]", False),
    ],
)
def test_write_after_a_loop_is_rewritten_only_if_it_always_runs(
    library, body, always_runs, start, target, iterable
):
    body = indent(body.replace("; ", "\n"), " " * 8)
    source = LOOP.format(body=body, start=start, target=target, iterable=iterable)
    assert ("h = h * 2" in library.rewrite(source)) == always_runs
    library.assert_preserved(RUNS)


@pytest.mark.parametrize(
    ("layers", "has_layer"),
    [
        ("*[nn.Linear(4, 4) for _ in range(depth)]", False),
        ("*[nn.Linear(4, 4) for _ in range(6)]", True),
        ("nn.Linear(4, 4), *[nn.Linear(4, 4) for _ in range(depth)]", True),
    ],
)
def test_a_sequential_without_layers_returns_its_input(library, layers, has_layer):
    source = NET.format(body=f"        layers = [nn.Sequential({layers}), nn.ReLU(inplace=True)]")
    assert ("inplace=False" in library.rewrite(source)) == has_layer
    library.assert_preserved(RUNS)


LOCAL_CLASS = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()

        class Unit(nn.Module):
            def __init__(self):
                super().__init__()
                self.body = nn.Sequential({layers})

            def forward(self, x):
                return self.body(x) + x

        self.units = nn.Sequential(nn.Linear(4, 4), Unit(), Unit())

    def forward(self, x):
        return self.units(x)
"""


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ("nn.Linear(4, 4), nn.ReLU(inplace=True)", "inplace=False"),
        ("nn.ReLU(inplace=True), nn.Linear(4, 4)", "inplace=True"),
    ],
)
def test_class_defined_in_a_constructor_is_analyzed(layers, expected, library):
    assert expected in library.rewrite(LOCAL_CLASS.format(layers=layers))
    library.assert_preserved("result = Net()(torch.randn(3, 4))")
