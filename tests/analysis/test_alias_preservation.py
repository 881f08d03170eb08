"""Each Python construct that creates an alias: no false positive, and no rewrite breaks it."""

import runpy
from textwrap import dedent, indent

import pytest
import torch

NET = """\
import collections, contextlib, dataclasses, functools, itertools, typing
{definitions}
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        h, g = self.a(x), self.b(x)
{body}
"""
BOX = "@dataclasses.dataclass\nclass Box:\n"
SHIFT = """
        class _Shift(nn.Module):
            def forward(self, t):
                t += 1
                return t * 2
"""
ROLLOUT = "def rollout(s):\n    for _ in range(3):\n        s = s * 0.5\n        yield s"

# Definitions, then the rest of `forward`, with "; " between its lines.
ALIAS_CASES = {
    "next advances": ("", "it = iter([h.exp(), g]); u = next(it); v = next(it); v += u; y = v + g"),
    "cycle": ("", "c = itertools.cycle([h, g]); next(c); g += 1; y = next(c)"),
    "full deque": (
        "",
        "q = collections.deque([h.exp(), g], maxlen=2); q.append(h); u = q[0]; u *= 2; y = g",
    ),
    "sorted": (
        "",
        "d = dict(b=h.exp(), a=g); l = [v for _, v in sorted(d.items())]; l[0] += 1; y = g",
    ),
    "filter": ("", "l = list(filter(torch.is_tensor, [None, g, h])); g += 1; y = l[0]"),
    "slice assignment": ("", "l = [h]; l[:] = [g]; g += 1; y = l[0]"),
    "popitem": (
        "",
        "d = collections.OrderedDict(u=h, v=g); d.popitem(last=False); g += 1; "
        "y = next(iter(d.values()))",
    ),
    "filled defaultdict": ("", "d = collections.defaultdict(list, u=h); h += g; y = d['u']"),
    "dict merged in place": ("", "d = e = {}; e |= {'v': g}; g += 1; y = sum(d.values())"),
    "tensor as a key": ("", "d = {h: 2.0}; h += g; y = h * d[h]"),
    "set union": ("", "s = {h} | {g}; h += 1; y = sum(t.sum() for t in s)"),
    "lazy map": ("", "m = map(torch.neg, [h, g]); h += 1; y = sum(m)"),
    "lazy generator expression": ("", "u = h; m = (u * k for k in (1, 2)); h += g; y = sum(m)"),
    "list edited under a zip": (
        "",
        "l = [x]; z = zip(l, [g]); l[0] = h; h += 1; y = sum(u + v for u, v in z)",
    ),
    "list grown under an iterator": ("", "l = []; it = iter(l); l.append(h); h += 1; y = sum(it)"),
    "state in several dicts": (
        """
        class Table(nn.Linear):
            def forward(self):
                return self.bias
        """,
        "u = h.mean(0); y = torch.func.functional_call(Table(4, 4), (dict(bias=u), {}), ()); "
        "y += 1; y = y + u",
    ),
    "disabled feature": (
        "def is_fused_enabled():\n    return False",
        "y = h.sigmoid(); if is_fused_enabled(): y += 1",
    ),
    "class decorator that patches": (
        """
        def residual(cls):
            inner = cls.forward
            cls.forward = lambda self, t: inner(self, t) + t
            return cls
        @residual
        """
        + SHIFT,
        "y = _Shift()(h)",
    ),
    "class decorator that derives": (
        """
        def residual(cls):
            class Residual(cls):
                def forward(self, t):
                    return super().forward(t) + t
            return Residual
        @residual
        """
        + SHIFT,
        "y = _Shift()(h)",
    ),
    "generator state": (ROLLOUT, "r = rollout(h); u = next(r); u += g; y = u + next(r)"),
    "global list": ("STORED = []", "STORED.append(h); h += g; y = h"),
    "default argument": (
        "def keep(t, seen=[]):\n    seen.append(t)\n    return seen[0]",
        "keep(h); h += g; y = h + keep(g)",
    ),
    "setter": (
        """
        class Box:
            @property
            def v(self):
                return self._v
            @v.setter
            def v(self, new):
                self._v = new
        """,
        "b = Box(); b.v = h; h += g; y = b._v",
    ),
    "attribute dict": (
        "class Box(dict):\n    __setattr__ = dict.__setitem__",
        "b = Box(); b.u = h; h += g; y = b['u']",
    ),
    "__getattr__": (
        """
        class Box:
            def __init__(self, **fields):
                self.fields = fields
            def __getattr__(self, name):
                return self.fields[name]
        """,
        "b = Box(u=h); h += g; y = b.u",
    ),
    "__dict__": ("class Box: pass", "b = Box(); b.u = h; h += g; y = b.__dict__['u']"),
    "frozen field copied": (
        """
        @dataclasses.dataclass(frozen=True)
        class Box:
            u: torch.Tensor
            def __post_init__(self):
                object.__setattr__(self, "u", self.u.clone())
        """,
        "y = Box(h.exp()).u; y += g",
    ),
    "class variable": (
        BOX + "    n: typing.ClassVar[int] = 0\n    u: torch.Tensor = None",
        "b = Box(h); h += g; y = b.u",
    ),
    "field without init": (
        BOX + "    n: int = dataclasses.field(init=False, default=0)\n    u: torch.Tensor = None",
        "b = Box(h); h += g; y = b.u",
    ),
    "init variable": (
        BOX + "    u: dataclasses.InitVar\n    def __post_init__(self, u):\n        self.v = u",
        "b = Box(h); h += g; y = b.v",
    ),
    "decorator that is a class": (
        """
        class Recorded:
            def __init__(self, function):
                self.function = function
            def __call__(self, t):
                self.last = self.function(t)
                return self.last
        @Recorded
        def double(t):
            return t * 2
        """,
        "u = double(h); u += g; y = u + double.last",
    ),
    "decorator that returns a lambda": (
        """
        def on_a_copy(function):
            return lambda t: function(t.clone())
        @on_a_copy
        def _shifted(t):
            t += 1
            return t
        """,
        "u = h.sigmoid(); y = _shifted(u) + u",
    ),
    "single dispatch": (
        """
        @functools.singledispatch
        def converted(value):
            return torch.tensor(value)
        converted.register(torch.Tensor, lambda value: value)
        """,
        "u = converted(h); u += g; y = u + h",
    ),
    "exception argument": (
        "",
        "u = h; h += g; try:;     if x is not None: raise KeyError(u * 2);     y = h; "
        "except KeyError as error: y = error.args[0]",
    ),
    "assigned before an exception": (
        "",
        "u = h; y = g; h += g; try:;     if x.sum() < 99:;         y = u * 2; "
        "        raise KeyError; except KeyError: y = y + 1",
    ),
    "suppressed exception": (
        "",
        "u = h; with contextlib.suppress(KeyError): u = {}['k'] + h; u += g; y = u + h",
    ),
    "case that cannot match": (
        "",
        "y = h.exp(); match ('slow', g):;     case None | ('fast', _): y += 1",
    ),
    "expanded distribution": (
        "",
        "d = torch.distributions.Normal(h, 1.0).expand((2, 3, 4)); h += g; y = d.rsample()",
    ),
}


def run_training_step(path):
    torch.manual_seed(0)
    variables = runpy.run_path(str(path))
    net = variables["Net"]()
    out = net(torch.randn(3, 4))
    out.sum().backward()
    return out, [p.grad for p in net.parameters()], variables.get("STORED", [])


@pytest.mark.parametrize("case", ALIAS_CASES)
def test_write_stays_visible_through_alias(sandbox, case):
    definitions, lines = ALIAS_CASES[case]
    body = indent(f"{lines}; return y".replace("; ", "\n"), " " * 8)
    sandbox.write({"net.py": NET.format(definitions=dedent(definitions), body=body)})
    expected = run_training_step(sandbox.root / "net.py")
    assert not sandbox.get_findings()
    sandbox.check(everything=True).write()
    torch.testing.assert_close(run_training_step(sandbox.root / "net.py"), expected)


def test_buffer_is_assumed_to_have_the_model_dtype(sandbox):
    program = """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("table", torch.ones(4).float())

            def forward(self, x):
                y = self.table.clone()
                y *= x.float()
                return y
    """
    sandbox.write({"net.py": program})
    sandbox.check(everything=True).write()
    assert "y = (y * x.float()).to(y.dtype)" in (sandbox.root / "net.py").read_text()


@pytest.mark.parametrize(
    "lookup",
    [
        "operator.attrgetter('halve')(ops)",
        "dict(inspect.getmembers(ops))['halve']",
        "vars(ops)['halve']",
        "ops.__dict__['halve']",
    ],
)
def test_function_looked_up_by_name_keeps_its_write(sandbox, lookup):
    sandbox.write(
        {
            "ops.py": "def halve(p):\n    p *= 0.5\n    return p\n",
            "train.py": "from ops import halve\n"
            "halve(torch.ones(2, requires_grad=True).exp()).sum().backward()\n",
            "other.py": "import inspect, operator, ops\nw = torch.ones(2)"
            f"\n{lookup}(w)\nprint(w)\n",
        }
    )
    result = sandbox.check()
    result.write()
    assert result.findings
    assert "    p *= 0.5\n" in (sandbox.root / "ops.py").read_text()
    assert "clone" not in (sandbox.root / "ops.py").read_text()
