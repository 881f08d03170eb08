"""Layers that a global factory object constructs from a name and a dict of options."""

import sys

import pytest

FACTORIES = """
from torch import nn

class Factory:
    def __init__(self):
        self.entries = {}

    def add(self, name, create):
        self.entries[name.upper()] = create

    def register(self, name):
        return lambda create: self.add(name, create)

    def __getattr__(self, key):
        if key in self.entries:
            return key
        raise AttributeError(key)

    def __getitem__(self, key):
        if callable(key):
            return key
        name, *arguments = (key,) if isinstance(key, str) else key
        if name.upper() not in self.entries:
            raise KeyError(name)
        return self.entries[name.upper()](*arguments)

Conv, Norm, Act = Factory(), Factory(), Factory()

@Conv.register("conv")
def select_convolution(rank):
    return (nn.Conv1d, nn.Conv2d)[rank - 1]

Norm.add("batch", lambda: nn.BatchNorm1d)
Norm.add("none", lambda: nn.Identity)
Act.add("relu", lambda: nn.ReLU)
Act.add("elu", lambda: nn.ELU)

def create_activation(spec):
    name, options = spec
    return Act[name](**options)
"""
NET = """
from factories import Conv, Norm, create_activation

class Unit(nn.Sequential):
    def __init__(self, rank, norm, act):
        super().__init__({layers})

class Net(nn.Module):
    def __init__(self, rank=1, norm="batch", act=("relu", {{"inplace": True}})):
        super().__init__()
        self.first, self.second = Unit(rank, norm, act), Unit(rank, norm, act)
        {setup}

    def forward(self, x):
        y = self.first(x)
        return self.second(y) + y
"""
CONV, NORM, ACT = "Conv[Conv.CONV, rank](2, 2, 1)", "Norm[norm](2)", "create_activation(act)"
RUNS = """
x = torch.randn(3, 2, 4)
result = [Net(norm=norm)(x) for norm in ("batch", "none")], x
"""
HOOKS = """
net = Net()
for module in net.modules():
    module.register_full_backward_hook(lambda *_: None)
net(torch.randn(3, 2, 4, requires_grad=True)).sum().backward()
"""


@pytest.fixture(autouse=True)
def write_factories(library, monkeypatch):
    (library.root / "factories.py").write_text(FACTORIES)
    monkeypatch.syspath_prepend(library.root)
    yield
    sys.modules.pop("factories", None)


def test_flag_in_an_options_dict_is_rewritten(library):
    source = NET.format(layers=f"{CONV}, {NORM}, {ACT}", setup="")
    assert '{"inplace": False}' in library.rewrite(source)
    library.assert_preserved(RUNS)
    library.assert_repaired(HOOKS)


@pytest.mark.parametrize(
    ("layers", "setup"),
    [
        (f"{NORM}, {ACT}, {CONV}", ""),  # another `norm` returns its input
        (f"Norm['none'](), {ACT}", ""),
        (
            f"Norm['batch'](2), {ACT}",
            "Norm.add('batch', lambda: nn.Identity); self.first = self.second = "
            "Unit(rank, norm, act)",
        ),
        (f"{CONV}, {ACT}", "self.first = eval('Unit')(rank, norm, act)"),
        (f"{CONV}, {ACT}", "self.first = self.first if act[1]['inplace'] else nn.Identity()"),
    ],
)
def test_flag_whose_effect_may_be_observed_stays(library, layers, setup):
    assert '{"inplace": True}' in library.rewrite(NET.format(layers=layers, setup=setup))
    library.assert_preserved(RUNS)


def test_output_of_a_layer_from_a_factory_is_a_tensor(library):
    rewritten = library.rewrite(f"""
        from factories import Conv

        class Net(nn.Module):
            def __init__(self, rank=1):
                super().__init__()
                self.first, self.second = {CONV}, {CONV}

            def forward(self, x):
                y = self.first(x)
                y += self.second(x)
                return y
    """)
    assert "y = y + self.second(x)\n" in rewritten
    library.assert_repaired(HOOKS)


def test_layers_in_the_order_of_a_string_cause_no_finding(library):
    library.rewrite("""
        class Net(nn.Sequential):
            def __init__(self, order="lna"):
                super().__init__()
                layers = {"A": nn.ReLU(inplace=True), "N": nn.LayerNorm(4), "L": nn.Linear(4, 4)}
                for key in order.upper():
                    self.add_module(key, layers[key])
    """)
    assert library.result.findings == ()
