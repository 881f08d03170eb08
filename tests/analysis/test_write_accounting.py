"""Every syntactic write has a finding, has evidence that it is harmless, or is unresolved."""

from itertools import product
from pathlib import Path
from textwrap import indent

import pytest

# Each statement overwrites the output that `exp` saved, or could for some `source`.
WRITES = [
    "y += 1  # write",
    "y[0] = 1  # write",
    "y[index] = 1  # write",
    "y[index] *= 2  # write",
    "y.mul_(2)  # write",
    "torch.add(y, 1, out=y)  # write",
    "F.relu(y, inplace=True)  # write",
    "nn.ReLU(inplace=True)(y)  # write",
    "package.scale_(y)  # write",
]
SOURCES = ["x.exp()", "x", "package.compute(x)", "x.output", "package.OUTPUT"]
CONTEXTS = {
    "function": ("ops.py", "def compute(x, index):", 1),
    "data file": ("data/transforms.py", "import numpy\ndef compute(x, index):", 1),
    "test file": ("tests/test_ops.py", "def compute(x, index):", 1),
    "inference name": ("ops.py", "def generate(x, index):", 1),
    "optimizer file": (
        "ops.py",
        "class Rule(torch.optim.Optimizer):\n    def step(self, x, index):",
        2,
    ),
    "property setter": (
        "ops.py",
        "class Box:\n    @property\n    def value(self): ...\n"
        "    @value.setter\n    def value(self, x, index=None):",
        2,
    ),
    "nested class": ("ops.py", "class Outer:\n    class Inner:\n        def run(s, x, index):", 3),
    "redefined function": ("ops.py", "def compute(): ...\nif flag:\n    def compute(x, index):", 2),
    "unexpected path": ("ops.py", "def compute(x, index):\n    if torch.jit.is_tracing():", 2),
    "constructor that raises": (
        "ops.py",
        "class Net(nn.Module):\n    def __init__(self):\n        self.act = nn.ReLU(True)\n"
        "        raise NotImplementedError\n    def forward(self, x, index):",
        2,
    ),
}


def find_marked_lines(sandbox, marker):
    return {
        (str(path), line_number)
        for path in sandbox.root.rglob("*.py")
        for line_number, line in enumerate(path.read_text().splitlines(), 1)
        if marker in line
    }


def get_unresolved_lines(result):
    return {(write.span.path, write.span.line) for write in result.unresolved_writes}


@pytest.mark.parametrize("context", CONTEXTS)
def test_write_that_may_be_faulty_is_reported_or_unresolved(sandbox, context):
    path, header, depth = CONTEXTS[context]
    for number, (source, write) in enumerate(product(SOURCES, WRITES)):
        body = indent(f"y = {source}\n{write}\nreturn y * 2\n", "    " * depth)
        sandbox.write({path.replace(".py", f"{number}.py"): f"import package\n{header}\n{body}"})
    result = sandbox.check()
    disclosed = get_unresolved_lines(result) | {(f.path, f.line) for f in result.findings}
    assert find_marked_lines(sandbox, "# write") - disclosed == set()


@pytest.mark.parametrize("path", ["ops.py", "data/loading.py"])
def test_write_to_a_non_tensor_is_not_listed(sandbox, path):
    source = """
        import collections
        import numpy as np
        class Log:
            def __init__(self):
                self.count, self.lines, self.table = 0, [], {}
            def add(self, line, key, options, size: int, shape: list[int], **extra):
                self.count += len(line)
                self.lines += line
                self.table[key] = line
                extra[key] = line
                options[key] = options.get(key)
                size *= 2
                shape[0] -= 1
                counts = collections.Counter()
                for index, word in enumerate(line):
                    index += 1
                    counts[word] += 1
                    word += "!"
                    line[f"{index}"] = word
                image = np.zeros(3)
                image[key] = line
                image *= size
                line.dropna(inplace=True)
    """
    sandbox.write({path: source})
    assert sandbox.check().unresolved_writes == ()


@pytest.mark.parametrize(
    "body",
    [
        "total = 0\n    total += x\n    total += x  # write",
        "rows = [1]\n    rows.append(x)\n    rows[1] += 1  # write",
        "y = x.float()\n    y += 1  # write",
        "x = x['image']\n    x[0] = 1  # write",
        "if isinstance(x, dict):\n        x.items()\n    x[0] = 1  # write",
    ],
)
def test_syntax_does_not_clear_a_possible_tensor(sandbox, body):
    sandbox.write({"data.py": f"import numpy\ndef load(x):\n    {body}\n"})
    assert find_marked_lines(sandbox, "# write") <= get_unresolved_lines(sandbox.check())


@pytest.mark.parametrize("has_torch", [True, False])
def test_file_without_torch_counts_in_a_project_with_torch(sandbox, has_torch):
    (sandbox.root / "helpers.py").write_text("def shift(x):\n    x += 1\n    return x\n")
    (sandbox.root / "other.py").write_text("import torch\n" * has_torch)
    assert sandbox.check("helpers.py").unresolved == has_torch


def test_optimizer_code_needs_grad_mode_off(sandbox):
    source = """
        def _update(parameter):
            parameter.mul_(2)
        def _project(parameter):
            parameter.clamp_(0, 1)  # write
        class Rule(torch.optim.Optimizer):
            @torch.no_grad()
            def step(self):
                for parameter in self.param_groups[0]["params"]:
                    parameter.add_(1)
                    _update(parameter)
                    _project(parameter)
            def project(self, parameter):
                _project(parameter)
    """
    sandbox.write({"rule.py": source})
    assert get_unresolved_lines(sandbox.check()) == find_marked_lines(sandbox, "# write")


DISTRIBUTED = """
    model = nn.Sequential(nn.Linear(2, 2), nn.{layer}(2))
    model = nn.parallel.DistributedDataParallel(model{options})
    first = model(torch.rand(4, 2))
    {between}
    second = model(torch.rand(4, 2))  {mark}
    ({loss}).sum().backward()
"""
DEFAULTS = {"layer": "BatchNorm1d", "options": "", "between": "", "loss": "first + second"}
UNRESOLVED_PROGRAMS = {
    "saved tensor in backward": """
        class Solve(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x.exp())
                return x.exp()
            @staticmethod
            def backward(ctx, grad):
                (result,) = ctx.saved_tensors
                return result.mul_(grad)  # write
    """,
    "buffer that another method saves": """
        class Scale(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("gain", torch.ones(3))
            def forward(self, x):
                return x * self.gain
            def decay(self):
                self.gain.mul_(0.9)  # write
    """,
    "index of unknown type": """
        def select(x, position):
            y = x.exp()[position]
            y += 1  # write
            return y
    """,
    "option that only a library's user sets": """
        def activate(x, shift=False):
            y = x.exp()
            if shift:
                y += 1  # write
            return y
        def compute(x):
            return activate(x)
    """,
    "an inplace option of a function without tensors": """
        def sort_rows(rows: list[int], inplace=False):
            return rows.sort() if inplace else sorted(rows)
        sort_rows([2, 1], inplace=True)
        print(torch.ones(1, requires_grad=True).sum().backward())
        unused = nn.ReLU(inplace=True)  # write
    """,
    "a reshape that is a view for a batch of one": """
        def attend(x):
            q, k = (x * 2).chunk(2, dim=-1)
            q = q.unflatten(2, (4, 8)).transpose(1, 2).flatten(0, 1)
            q *= 0.5  # write
            return q.sum() + k.sum()
        def flatten_scores(x):
            scores = x.sigmoid().permute(0, 2, 1).reshape(-1)
            scores *= 2  # write
            return scores
        def flatten_logits(x):
            logits = (x + 1).permute(0, 2, 1).reshape(-1)
            logits *= 2
            return logits
    """,
    "buffer broadcast": DISTRIBUTED.format_map(DEFAULTS | {"mark": "# write"}),
    **{
        f"no buffer broadcast: {name}": DISTRIBUTED.format_map(DEFAULTS | {"mark": ""} | changes)
        for name, changes in {
            "no buffers": {"layer": "LayerNorm"},
            "disabled": {"options": ", broadcast_buffers=False"},
            "two steps": {"between": "first.sum().backward()", "loss": "second"},
        }.items()
    },
}


@pytest.mark.parametrize("name", UNRESOLVED_PROGRAMS)
def test_marked_writes_are_unresolved(sandbox, name):
    sandbox.write({"ops.py": UNRESOLVED_PROGRAMS[name]})
    result = sandbox.check(everything=True)
    assert result.findings == ()
    assert get_unresolved_lines(result) == find_marked_lines(sandbox, "# write")


def test_flag_whose_warning_is_outside_the_inputs_is_unresolved(sandbox):
    network = """
        class Net(nn.Module):
            def __init__(self, layer, inplace=False):
                super().__init__()
                self.layer, self.relu = layer, nn.ReLU(inplace=inplace)
            def forward(self, x):
                return self.relu(self.layer(x))
    """
    factory = "from net import Net\ndef build(layer):\n    return Net(layer, inplace=True)\n"
    sandbox.write({"net.py": network, "factory.py": factory})
    assert [Path(finding.path).name for finding in sandbox.check().findings] == ["net.py"]
    result = sandbox.check("factory.py", everything=True)
    assert not result.findings
    for writes in (result.unresolved_writes, result.plan.skipped_writes):
        assert [write.reason for write in writes] == [
            "it has a finding at net.py:8, in a file that is not an input"
        ]
