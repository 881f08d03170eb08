"""A rewrite must not change strides, dtypes, types or exceptions that the program observes."""

import subprocess
import sys

import pytest

from tools.fuzz.execution import compare_executions, run_program
from tools.fuzz.program import Program

SETUP = "w = torch.rand(3, 3, requires_grad=True)\n"
PROGRAMS = {
    "column-major result": """
x = torch.linalg.cholesky(torch.mm(w.t(), w) + torch.eye(3))
x.tril_(-1)
y = F.dropout(x, 0.5)
""",
    "copy of an expanded operand": """
scale = torch.arange(1.0, 4.0)[:, None].expand(3, 3)
aliases = [scale]
x = scale * w.t()
scale[:, 0] += 1
y = x * torch.rand_like(x)
print(aliases)
""",
    "layer with a dtype": """
layer = nn.Linear(3, 3, dtype=torch.bfloat16)
y = torch.sigmoid(layer(torch.ones(3, dtype=layer.weight.dtype)))
y += torch.ones(3)
""",
    "suppressed broadcast error": """
import contextlib
y = w * 2
with contextlib.suppress(RuntimeError):
    y += torch.ones(2, 3, 3)
""",
    "slice with a step": """
scale = torch.arange(1.0, 7.0)[::2]
y = w * scale
scale += 1
packed = scale.contiguous()
packed *= 2
print(scale)
""",
    "integer result in a floating out": """
scale = torch.ones(3)
y = w * scale
torch.add(torch.arange(3), 2, out=scale)
print(scale)
""",
    "inplace read by reflection": """
model = nn.Sequential(nn.Linear(3, 3), nn.ReLU(inplace=True))
y = model(w) * (2 if vars(model[1])["inplace"] else 1)
""",
    "suppressed broadcast error in a fault": """
import contextlib
y = w.exp()
for bias in (torch.ones(3), torch.ones(2, 3, 3)):
    with contextlib.suppress(RuntimeError):
        y += bias
""",
    "channels-last strides": """
y = (w.view(1, 1, 3, 3) * torch.rand(1, 2, 1, 1)).contiguous(memory_format=torch.channels_last) + 1
y.masked_fill_(torch.eye(3, dtype=torch.bool), 0)
y = F.dropout(y, 0.5)
""",
    "gradient hook on a view": """
def scale(x):
    x *= 2
    return x
y = (w + 2).t()
y.register_hook(lambda gradient: gradient * 2)
y = scale(y)
""",
    "autocast by its internal name": """
import contextlib
with contextlib.ExitStack() as stack:
    stack.enter_context(torch.amp.autocast_mode.autocast("cpu"))
    y = nn.Linear(3, 3)(w).relu()
    y += w
""",
    "function mode": """
class Recorder(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        results.append(function(*args, **kwargs or {}))
        return results[-1]
results, model = [], nn.Sequential(nn.Linear(3, 9), nn.ReLU(inplace=True))
with Recorder():
    y = model(w)
y = y + results[0]
""",
    "subclass operand": """
class Tagged(torch.Tensor): ...
y = w * 2
y.add_(torch.ones(3).as_subclass(Tagged))
print(type(y).__name__)
""",
}
CALLER = """
{statement}
def compute(w):
    x = w * 2
    alias = x
    {before}
    x *= 3
    {after}
    return x.square().sum()
compute(torch.ones(2, requires_grad=True)).backward()
"""
LIBRARY = """
import builtins, sys
stored = []
def print(value): stored.append(value)
def print_stored(): builtins.print(stored[0].tolist())
def print_variable(name): builtins.print(sys._getframe(1).f_locals[name].tolist())
"""


@pytest.mark.parametrize("name", PROGRAMS)
def test_rewrites_preserve_results(sandbox, name):
    sandbox.write({"main.py": f"{SETUP}{PROGRAMS[name]}print(y)\ny.square().sum().backward()\n"})
    path = sandbox.root / "main.py"
    expected = run_program(Program((path.read_text(),)), clone_saved=True)
    assert not expected.exception
    sandbox.check(everything=True).write()
    actual = run_program(Program((path.read_text(),)), clone_saved=True)
    assert compare_executions(expected, actual) is None


@pytest.mark.parametrize(
    ("statement", "before", "after"),
    [
        ("from library import *", "print(x)", "print_stored()"),
        ("from library import print_variable", "pass", "print_variable('alias')"),
        (
            "import builtins, library\nfrom library import stored\nbuiltins.repr = library.print",
            "repr(x)",
            "library.print_stored()",
        ),
    ],
    ids=["star import shadows a builtin", "callee reads the frame", "builtin is replaced"],
)
def test_hidden_reader_sees_the_write(sandbox, statement, before, after):
    source = CALLER.format(statement=statement, before=before, after=after)
    sandbox.write({"main.py": source, "library.py": LIBRARY})
    sandbox.check(everything=True).write()
    output = subprocess.check_output([sys.executable, "main.py"], cwd=sandbox.root, text=True)
    assert output == "[6.0, 6.0]\n"


HANDLED_LIBRARY = """
__all__ = ["shift", "Shift"]
def shift(w, bias):
    y = {producer}
    y += bias
    return y
def delegate(w, bias):
    return shift(w, bias)
class Shift(nn.Module):
    def forward(self, w, bias):
        return shift(w, bias)
"""
HANDLED_SCRIPT = """
import contextlib
from library import Shift, delegate, shift
@contextlib.contextmanager
def ignore_errors():
    try:
        yield
    except Exception:
        pass
class Ignore:
    def __enter__(self): return self
    def __exit__(self, *error): return True
def collect_shapes(w):
    shapes, layer = [], Shift()
    for bias in (torch.ones(3), torch.ones(2, 3)):
        {header}
            shapes.append(tuple({callee}(w, bias).shape))
        {handler}
    return shapes
print(collect_shapes(torch.ones(3, requires_grad=True)))
"""


@pytest.mark.parametrize("everything", [False, True])
@pytest.mark.parametrize(
    ("header", "callee", "handler"),
    [
        ("try:", "shift", "except RuntimeError: pass"),
        ("try:", "delegate", "except (KeyError, Exception): continue"),
        ("try:", "layer", "except: pass"),
        ("with contextlib.suppress(RuntimeError):", "delegate", ""),
        ("with ignore_errors():", "shift", ""),
        ("with Ignore():", "shift", ""),
    ],
)
def test_caller_still_catches_the_error_of_the_write(sandbox, header, callee, handler, everything):
    library = HANDLED_LIBRARY.format(producer="w * 2" if everything else "w.exp()")
    script = HANDLED_SCRIPT.format(header=header, callee=callee, handler=handler)
    sandbox.write({"main.py": script, "library.py": library})
    result = sandbox.check(everything=everything)
    assert result.findings or everything
    result.write()
    output = subprocess.check_output([sys.executable, "main.py"], cwd=sandbox.root, text=True)
    assert output == "[(3,)]\n"


@pytest.mark.parametrize("handler", ["except KeyboardInterrupt: pass", "except Exception: raise"])
def test_handler_that_cannot_hide_the_error_keeps_the_plain_fix(sandbox, handler):
    script = HANDLED_SCRIPT.format(header="try:", callee="shift", handler=handler)
    sandbox.write({"main.py": script, "library.py": HANDLED_LIBRARY.format(producer="w.exp()")})
    sandbox.check().write()
    assert "y = y + bias" in (sandbox.root / "library.py").read_text()


@pytest.mark.parametrize(
    "reduction",
    [
        "y = functools.reduce(torch.add, xs)",
        "y = None\n    for x in xs:\n        y = x if y is None else y.sin() + x",
        "for i, x in enumerate(xs):\n        y = y.sin() + x if i else x",
    ],
)
def test_reduction_of_one_item_is_an_alias_of_it(sandbox, reduction):
    source = f"import functools\ndef merge(xs):\n    {reduction}\n    y /= 2\n    return y\n"
    sandbox.write({"ops.py": source})
    result = sandbox.check(everything=True)
    assert (result.fixes, len(result.plan.skipped_writes)) == ((), 1)


def test_defaults_of_a_named_tuple_do_not_block_a_fix(sandbox):
    source = """
        import collections
        Options = collections.namedtuple("Options", "width")
        Options.__new__.__defaults__ = (None,)
        def activate(x):
            y = torch.exp(x)
            y += 1
            return y
    """
    sandbox.write({"a.py": source})
    assert [fix.rewrite.value for fix in sandbox.check().fixes] == ["plain-operator"]
