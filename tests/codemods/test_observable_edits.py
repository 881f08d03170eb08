"""A default fix omits an edit that the program would observe, or that leaves the fault."""

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

import inplace_fix
from inplace_fix_codemods.rewrites.assign_result import COMPUTED_IN_OUT_DTYPE

PRELUDE = "import json, torch\nfrom torch import nn\nw = torch.randn(3, 4, requires_grad=True)\n"
OPTIONS = """
options = dict(negative_slope=0.1, inplace=True)
presets = [dict(negative_slope=0.1, inplace=True)]
result = {}
nn.LeakyReLU(**options)(w.exp()).sum().backward()
"""
# Each program, and a text that its edited version must not contain.
PROGRAMS = {
    "distribution behind a dict view": (
        "x = w.detach() + 1; loss = (x * w).sum(); items = {}; view = items.values()\n"
        "items[0] = torch.distributions.Normal(x, 1.0)\nx[0] = 0\n"
        "print(list(view)[0].log_prob(w)); loss.backward()",
        "x = x.clone()",
    ),
    "out that is resized without a gradient": (
        "def update(t): torch.add(t, torch.ones(1, 3, 4), out=t)\n"
        "x = w * 2\nwith torch.no_grad(): update(x)\nprint(x); update(x)",
        "copy_",
    ),
    "reduction into a wider dtype": (
        "totals = torch.zeros(3, dtype=torch.float64)\n"
        "torch.logsumexp(w, dim=1, out=totals)\ntotals.sum().backward()\n",
        "dim=1)",
    ),
    "destination with other strides": (
        "x = torch.empty(4, 3).t()\ntorch.mul(w, 2, out=x)\nprint(x + torch.rand_like(x))\n",
        "x = torch.mul",
    ),
    "operand with other strides": (
        "x = torch.empty(4, 3)\ntorch.mul(w.t(), 2, out=x)\nprint(x + torch.rand_like(x))\n",
        "x = torch.mul",
    ),
    "nested vmap": (
        """
def compute(query, key):
    features = torch.zeros(2)
    features[0] = query.square().sum()
    features[1] = query @ key
    return features
torch.vmap(torch.vmap(compute, in_dims=(None, 0)), in_dims=(0, None))(w, torch.randn(5, 4))
""",
        "new_zeros",
    ),
    **{
        use: (OPTIONS.format(use), "inplace=False")
        for use in (
            *("options in presets", "presets.index(options)", "presets[0] == options"),
            *("json.dumps(options)", "str(options)", "f'{options}'", "sum(options.values())"),
            "hash(tuple(options.items()))",
        )
    },
}


def apply_default_fixes(directory, source):
    (path := directory / "main.py").write_text(PRELUDE + source)
    assert inplace_fix.check(path).write().findings
    return path.read_text()


@pytest.mark.parametrize("name", PROGRAMS)
def test_edit_is_not_applied(tmp_path, name):
    source, edit = PROGRAMS[name]
    assert edit not in apply_default_fixes(tmp_path, source)


@pytest.mark.parametrize("use", ["options['negative_slope']", "'inplace' in options"])
def test_flag_is_changed_if_only_other_parts_of_its_dict_are_read(tmp_path, use):
    assert "inplace=False" in apply_default_fixes(tmp_path, OPTIONS.format(use))


@pytest.mark.parametrize("convert", ["from_numpy", "as_tensor", "asarray", "tensor"])
@pytest.mark.parametrize("array", ["np.hanning(4)", "np.load('window.npy')", "signal.hann(4)"])
def test_operand_from_an_array_of_unknown_dtype_gets_a_cast(tmp_path, convert, array):
    source = f"""
import numpy as np
from scipy import signal
y = w.exp()
y *= torch.{convert}({array})
y.sum().backward()
"""
    fixed = apply_default_fixes(tmp_path, source)
    assert "y *=" in fixed or ".to(y.dtype)" in fixed


LAYER_LIST = """from torch import nn
def generate_layers(depth):
    for _ in range(depth):
        yield nn.Linear(4, 4)
class Block(nn.Module):
    def __init__(self, depth=2):
        super().__init__()
        last, linears = nn.ELU(inplace=True), [nn.Linear(4, 4) for _ in range(depth)]
        {}
        self.layers = nn.Sequential(*layers)
    def forward(self, x):
        h = x = x * 2
        {}
        return h + x
"""
PAIR = "layers = [nn.Linear(4, 4), last]"
LOOP = """if depth < 1: raise ValueError
        layers = [nn.Linear(4, 4) for _ in range(depth)]"""
CHECKED = f"{LOOP}; layers.append(last)"


@pytest.mark.parametrize("call", ["h = self.layers(h)", "for layer in self.layers: h = layer(h)"])
@pytest.mark.parametrize(
    ("construction", "keeps_flag"),
    [
        ("layers = linears; layers.append(last)", True),
        ("layers = linears + [last]", True),
        ("layers = [nn.Identity()]; layers += linears; layers.append(last)", True),
        ("layers = [*[nn.Linear(4, 4)] * depth, last]", True),
        ("layers = [*generate_layers(depth), last]", True),
        ("layers = [*{i: nn.Linear(4, 4) for i in range(depth)}.values(), last]", True),
        (f"{CHECKED}; layers[0] = nn.Identity()", True),
        (f"{CHECKED}; layers = layers[1:]", True),
        (f"{CHECKED}; del layers[0]", True),
        (f"{PAIR}; import random; random.shuffle(layers)", True),
        (f"{PAIR}; layers.sort(key=str)", True),
        (f"{PAIR}; layers = sorted(layers, key=str)", True),
        (f"{PAIR}; layers = filter(lambda layer: depth or layer is last, layers)", True),
        (
            f"{PAIR}; import collections; layers = collections.deque(layers); layers.rotate(depth)",
            True,
        ),
        ("layers = [nn.Linear(4, 4), last, nn.Linear(4, 4)]; del layers[depth]", True),
        ("layers = [nn.Linear(4, 4), last, nn.Tanh()]; layers[depth] = nn.Identity()", True),
        ("layers = [nn.Linear(4, 4), nn.Linear(4, 4)]; layers.insert(depth, last)", True),
        ("layers = [nn.Linear(4, 4), nn.Linear(4, 4)]; layers.insert(1, last)", False),
        *(
            (
                f"ns = {iterator}; list(ns); layers = [*(nn.Linear(4, 4) for _ in ns), last]",
                True,
            )
            for iterator in (
                "(4 for _ in range(2))",
                "zip([4], [4])",
                "iter([4])",
                "generate_layers(2)",
            )
        ),
        ("sizes = iter([4]); layers = [*(nn.Linear(4, 4) for _ in sizes), last]", False),
        (f"{CHECKED}; layers = [*layers[:-2], last]", True),
        (f"{CHECKED}; layers.pop(); layers.pop(); layers.append(last)", True),
        (f"{LOOP}; layers = layers[:-1]; layers.append(last)", True),
        (f"{LOOP}; layers.pop(); layers.append(last)", True),
        (PAIR, False),
        (CHECKED, False),
        ("layers = [nn.Linear(4, 4), *linears, last]", False),
        ("layers = [m for _ in range(depth) for m in (nn.Linear(4, 4), last)] + [last]", True),
        (
            "create = lambda: (nn.Linear(4, 4), nn.ReLU(True))\n"
            "        layers = [m for _ in range(depth) for m in create()][:-1]",
            False,
        ),
    ],
)
def test_flag_is_kept_if_a_shorter_list_gives_the_layer_its_input(
    tmp_path, construction, keeps_flag, call
):
    (path := tmp_path / "model.py").write_text(LAYER_LIST.format(construction, call))
    inplace_fix.check(path, everything=True).write()
    flag = "ReLU(True)" if "ReLU" in construction else "inplace=True"
    assert (flag in path.read_text()) == keeps_flag


@pytest.mark.parametrize(
    "write",
    ["holder.data = x; holder = step(holder)", "holder = x; torch.normal(x * w, out=holder)"],
)
def test_write_that_reaches_an_alias_indirectly_is_kept(tmp_path, write):
    source = f"""{PRELUDE}
def step(t):
    t.less_(0)
    return t
def compute():
    x, holder = w * 2, torch.zeros(3, 4)
    {write}
    print(x, holder)
compute()
"""
    (path := tmp_path / "main.py").write_text(source)
    inplace_fix.check(path, everything=True).write()
    assert path.read_text() == source


def depends_on_out_dtype(op, sample):
    arguments = sample.input, *sample.args
    try:
        expected = op.op(*arguments, **sample.kwargs)
        actual = torch.empty(expected.shape, dtype=torch.float64)
        op.op(*arguments, **sample.kwargs, out=actual)
    except RuntimeError, TypeError, AttributeError:  # it rejects that `out`, or has several results
        return False
    return expected.dtype is torch.float32 and not torch.equal(
        actual.nan_to_num(0, 0, 0), expected.double().nan_to_num(0, 0, 0)
    )


@pytest.mark.filterwarnings("ignore")
def test_every_op_that_computes_in_the_dtype_of_out_is_listed():
    names = {
        op.name.rpartition(".")[2]
        for op in op_db
        if op.supports_out and torch.float32 in op.supported_dtypes("cpu")
        for _, sample in zip(range(6), op.sample_inputs("cpu", torch.float32), strict=False)
        if depends_on_out_dtype(op, sample)
    }
    assert "cumsum" in names
    assert names <= COMPUTED_IN_OUT_DTYPE


def test_write_in_a_local_class_is_kept_if_its_argument_may_be_an_alias(tmp_path):
    source = f"""{PRELUDE}
class Net(nn.Module):
    def forward(self):
        class Block(nn.Module):
            def forward(self, t):
                t.mul_(2)
                return t
        x = w * 2
        return Block()(torch.einsum("ab", x)) + x
"""
    (path := tmp_path / "main.py").write_text(source)
    inplace_fix.check(path, everything=True).write()
    assert path.read_text() == source
