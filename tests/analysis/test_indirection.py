"""Faults behind settings, registries and torch features. Running each program is the oracle."""

import runpy
import sys

import pytest
import torch

BLOCKS = """
class Saving(nn.Module):
    def forward(self, x):
        return x.sigmoid()

class Plain(nn.Module):
    def forward(self, x):
        return x + 1
"""
WRITE_TO_OUTPUT = """
y = layer(torch.ones(3, requires_grad=True))
y *= 2  {mark}
y.sum().backward()
"""
REGISTRY = """
class Registry:
    def __init__(self):
        self._classes = {}

    def register(self, name=None):
        def add_class(cls):
            self._classes[name or cls.__name__] = cls
            return cls
        return add_class

    def build(self, name):
        if name not in self._classes:
            raise KeyError(name)
        return self._classes[name]()

MODELS = Registry()
"""
DECORATED_BLOCKS = BLOCKS.replace("class ", "@MODELS.register()\nclass ")
PARSER = "import argparse, blocks\nparser = argparse.ArgumentParser()\n"

# The files of each project. `main.py` selects the layer `NAME`.
SELECTIONS = {
    "argparse": {
        "main.py": PARSER
        + "parser.add_argument('-b', '--block-name', default='NAME')\n"
        + "layer = getattr(blocks, parser.parse_args([]).block_name)()"
    },
    "argparse group and vars": {
        "main.py": PARSER
        + "parser.add_argument_group('model').add_argument('--block', dest='kind')\n"
        + "parser.set_defaults(kind='NAME')\n"
        + "args, _ = parser.parse_known_args([])\n"
        + "layer = getattr(blocks, vars(args)['kind'])()"
    },
    "environment": {
        "main.py": "import os, blocks\nlayer = getattr(blocks, os.getenv('TEST_BLOCK', 'NAME'))()"
    },
    "click": {
        "main.py": "import click, blocks\n"
        "@click.command()\n@click.option('--size', default=1)\n"
        "@click.option('--block', default='NAME')\n"
        "def build(size, block):\n    return getattr(blocks, block)()\n"
        "layer = build([], standalone_mode=False)"
    },
    "json": {
        "config.json": '{"model": {"block": "NAME"}}',
        "main.py": "import json, pathlib, blocks\nROOT = pathlib.Path(__file__).parent\n"
        "config = json.loads((ROOT / 'config.json').read_text())\n"
        "layer = getattr(blocks, config['model']['block'])()",
    },
    "yaml from an option": {
        "configs/base.yaml": "blocks:\n  - name: blocks.NAME\n",
        "main.py": PARSER + "import importlib, os, yaml\n"
        "parser.add_argument('--config', default='base.yaml')\n"
        "with open(os.path.join('configs', parser.parse_args([]).config)) as file:\n"
        "    config = yaml.safe_load(file)\n"
        "module, name = config['blocks'][0]['name'].rsplit('.', 1)\n"
        "layer = getattr(importlib.import_module(module), name)()",
    },
    "toml into a namespace": {
        "run.toml": 'block = "NAME"',
        "main.py": "import tomllib, types, blocks\nwith open('run.toml', 'rb') as file:\n"
        "    config = types.SimpleNamespace(**tomllib.load(file))\n"
        "layer = getattr(blocks, config.block)()",
    },
    "registry filled by a call": {
        "registry.py": "CLASSES = {}\ndef register(name, cls):\n    CLASSES[name] = cls\n",
        "blocks.py": f"from registry import register\n{BLOCKS}\n"
        "register('Saving', Saving)\nregister('Plain', Plain)\n",
        "main.py": "import blocks\nfrom registry import CLASSES\nlayer = CLASSES['NAME']()",
    },
    "registry filled by a decorator of another file": {
        "registry.py": "CLASSES = {}",
        "catalog.py": "from registry import CLASSES\n"
        "def publish(cls):\n    CLASSES[cls.__name__] = cls\n    return cls\n",
        "blocks.py": "from catalog import publish\n" + BLOCKS.replace("class ", "@publish\nclass "),
        "main.py": "import blocks\nfrom registry import CLASSES\nlayer = CLASSES['NAME']()",
    },
    "registry filled by item assignment": {
        "blocks.py": f"{BLOCKS}\nCLASSES = dict()\n"
        "CLASSES['Saving'] = Saving\nCLASSES['Plain'] = Plain\n",
        "main.py": "from blocks import CLASSES\nlayer = CLASSES.get('NAME')()",
    },
    "registry object": {
        "registry.py": REGISTRY,
        "blocks.py": f"from registry import MODELS\n{DECORATED_BLOCKS}",
        "main.py": "import blocks\nfrom registry import MODELS\nlayer = MODELS.build('NAME')",
    },
    "registry object in the script": {
        "main.py": f"{REGISTRY}{DECORATED_BLOCKS}\nlayer = MODELS.build('NAME')"
    },
    "__getattr__": {
        "main.py": "import blocks\nclass State:\n"
        "    def __init__(self, **values):\n        self._values = values\n"
        "    def __getattr__(self, name):\n        return self._values[name]\n"
        "layer = State(block=blocks.NAME()).block"
    },
    "__getattr__ of a module": {
        "main.py": "import blocks, types\nclass Wrapper(nn.Module):\n"
        "    def __init__(self, inner):\n        super().__init__()\n        self.inner = inner\n"
        "    def __getattr__(self, name):\n"
        "        try:\n            return super().__getattr__(name)\n"
        "        except AttributeError:\n            return getattr(self.inner, name)\n"
        "layer = Wrapper(types.SimpleNamespace(block=blocks.NAME())).block"
    },
    "__dict__": {
        "main.py": "import blocks\nclass State:\n"
        "    def __init__(self, **values):\n        self.__dict__.update(values)\n"
        "layer = State(block=blocks.NAME()).block"
    },
    "frozendict": {"main.py": "import blocks\nlayer = frozendict(block=blocks.NAME())['block']"},
}
# These libraries are not installed, so their programs are not run.
UNEXECUTED_SELECTIONS = {
    "omegaconf": {
        "config.yaml": "model: {block: NAME}",
        "main.py": "import blocks\nfrom omegaconf import OmegaConf\n"
        "layer = getattr(blocks, OmegaConf.load('config.yaml').model.block)()",
    },
    "hydra": {
        "conf/config.yaml": "defaults:\n  - model: small\n",
        "conf/model/small.yaml": "_target_: torch.nn.Sequential\n_args_:\n- _target_: blocks.NAME",
        "main.py": "import hydra\n@hydra.main(config_path='conf', config_name='config')\n"
        "def build(config):\n    return hydra.utils.instantiate(config.model)\nlayer = build()",
    },
}

SETUP = """
from torch.func import functional_call, grad, vmap
w = torch.ones(4, requires_grad=True)
rows = torch.ones(3, 4)
"""
SCALE = """
class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        x.zero_()  MARK
        return grad * 2

h = w * 2
"""
HOOKED = """
first, second = nn.Linear(4, 4), nn.Linear(4, 4)
optimizer = torch.optim.SGD(STEPPED.parameters(), lr=0.1)
def step_optimizer(parameter):
    with torch.no_grad():
        STEPPED.weight.mul_(0.9)  MARK
HOOKED.bias.register_post_accumulate_grad_hook(step_optimizer)
second(first(rows * w)).sum().backward()
"""
AVERAGE = """
class Average(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(4))

    def forward(self, x):
        {}
        return x + self.mean

average = Average()
for step in range(2):
    average(w).sum().backward()
"""
PROGRAMS = {
    "backward writes what an earlier op saved": SCALE.replace("MARK", "# fault")
    + "(h.sin() + Scale.apply(h)).sum().backward()",
    "backward writes what a later op saved": SCALE.replace("MARK", "")
    + "(Scale.apply(h) + h.sin()).sum().backward()",
    "backward that never runs": SCALE.replace("MARK", "")
    + "y = h.sin()\nScale.apply(h)\ny.sum().backward()",
    "hook writes an earlier layer": HOOKED.replace("STEPPED", "first")
    .replace("HOOKED", "second")
    .replace("MARK", "# fault"),
    "hook writes a later layer": HOOKED.replace("STEPPED", "second")
    .replace("HOOKED", "first")
    .replace("MARK", ""),
    "detach_ of a saved input": "h = w * 2\ny = h.sin()\nh.detach_()  # fault\ny.sum().backward()",
    "detach_ of a saved output": "h = w.exp()\ny = h + 1\nh.detach_()\ny.sum().backward()",
    "detach_ of a saved leaf": "y = w.sin()\nw.detach_()\ny.sum().backward()",
    "mask indexes itself": "m = w > 0\nm[m] = w > 1  # fault\nm.sum().item()",
    "mask indexes itself with a constant": "m = w > 0\nm[m] = False",
    "source of a scatter": "c = torch.ones(4)\nc.scatter_(0, torch.arange(4), c)  # fault",
    "source of a permutation": "c = torch.ones(4)\nc[torch.randperm(4)] = c  # fault",
    "einsum diagonal": "h = (rows[:, :3] * w[0]).exp()\n"
    "torch.einsum('ii->i', h).zero_()  # fault\nh.sum().backward()",
    "einsum trace": "h = (rows[:, :3] * w[0]).exp()\n"
    "torch.einsum('ii->', h).zero_()\nh.sum().backward()",
    "grad of a saved output": "def f(x):\n    y = x.exp()\n    y += 1  # fault\n"
    "    return y.sum()\ngrad(f)(rows)",
    "jacobian of a saved output": "def f(x):\n    y = x.exp()\n    y += 1  # fault\n"
    "    return y\ntorch.autograd.functional.jacobian(f, rows)",
    "grad writes a capture": "def f(x):\n    rows.add_(1)  # fault\n    return x.sum()\ngrad(f)(w)",
    "grad writes an argument": "def f(x, c):\n    c.add_(1)\n    return x.sum()\ngrad(f)(w, rows)",
    "vmap into zeros": "def f(x):\n    y = torch.zeros(4)\n    y[0] = x[0] * 2  # fault\n"
    "    return y\nvmap(f)(rows * w).sum().backward()",
    "vmap into zeros_like": "def f(x):\n    y = torch.zeros_like(x)\n    y[0] = x[0] * 2\n"
    "    return y\nvmap(f)(rows * w).sum().backward()",
    "vmap of an unbatched value": "def f(x, c):\n    y = torch.zeros(4)\n    y += c\n"
    "    return x + y\nvmap(f, in_dims=(0, None))(rows, w).sum().backward()",
    "batch norm under grad": "norm = nn.BatchNorm1d(4)\n"
    "def f(x):\n    return norm(x).sum()  # fault\ngrad(f)(rows)",
    "batch norm in eval mode under grad": "norm = nn.BatchNorm1d(4).eval()\n"
    "def f(x):\n    return norm(x).sum()\ngrad(f)(rows)",
    "batch norm with copied buffers": "net = nn.Sequential(nn.BatchNorm1d(4))\ndef f(x):\n"
    "    copies = {name: buffer.clone() for name, buffer in net.named_buffers()}\n"
    "    return functional_call(net, copies, x).sum()\ngrad(f)(rows)",
    "batch norm with buffers as an argument": "net = nn.Sequential(nn.BatchNorm1d(4))\n"
    "def f(x, buffers):\n    return functional_call(net, buffers, x).sum()\n"
    "grad(f)(rows, dict(net.named_buffers()))",
    "compiled pointwise op": "@torch.compile(backend='aot_eager_decomp_partition')\n"
    "def f(x):\n    return x.sigmoid() * 2\nh = w * 2\nh += f(h)  # fault\nh.sum().backward()",
    "compiled op whose output is returned": "@torch.compile(backend='aot_eager_decomp_partition')\n"
    "def f(x):\n    return x.exp()\nh = w * 2\nh += f(h)\nh.sum().backward()",
    "buffer keeps a graph": AVERAGE.format("self.mean += x * x  # fault"),
    "buffer keeps a graph without saves": AVERAGE.format("self.mean += x"),
    "buffer gets a detached value": AVERAGE.format("self.mean += (x * x).detach()"),
    "buffer is detached first": AVERAGE.format("self.mean.detach_().add_(x * x)"),
    "class body": "class Constants:\n    y = w.exp()\n    y += 1  # fault\n"
    "Constants.y.sum().backward()",
}

FLAG = """
codebook = torch.ones(4)
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("ready", INITIAL)

    def forward(self, x):
        if TEST:
            codebook.data.add_(1)  MARK
            UPDATE
        return x * codebook

model = Model()
(model(w) + model(w)).sum().backward()
"""


def create_flag_program(initial, test, update, mark=""):
    program = FLAG.replace("INITIAL", initial).replace("TEST", test)
    return program.replace("UPDATE", update).replace("MARK", mark)


SAVED_ROW = "table = torch.ones(3, 4)\ny = w * table[:2]\n{}\ny.sum().backward()"
SWAP = "p = torch.ones(4)\n{}\ny = w * p\n{}\ny.sum().backward()"
# The write has no version check. `w.grad` is wrong exactly if a line is marked.
SILENT_PROGRAMS = {
    "flag": create_flag_program("torch.tensor(False)", "not self.ready", "self.ready.fill_(True)"),
    "flag item": create_flag_program(
        "torch.zeros(1)", "self.training and self.ready.item() == 0", "self.ready[0] = 1"
    ),
    "flag comparison": create_flag_program(
        "torch.tensor(0)", "self.ready == 0", "self.ready.data.copy_(torch.tensor(1))"
    ),
    "flag that stays false": create_flag_program(
        "torch.tensor(False)", "not self.ready", "self.ready.fill_(False)", "# fault"
    ),
    "other row": SAVED_ROW.format("table.data[2] = 5"),
    "other row through a view": SAVED_ROW.format("table[2:].data.fill_(5)"),
    "saved row": SAVED_ROW.format("table.data[1] = 5  # fault"),
    "negative row": SAVED_ROW.format("table.data[-2] = 5  # fault"),
    "column": SAVED_ROW.format("table.data[:, 2] = 5  # fault"),
    "row of the transpose": SAVED_ROW.format("table.data.t()[2] = 5  # fault"),
    "restored": SWAP.format("", "old = p.clone()\np.data.zero_()\np.data.copy_(old)"),
    "restored by assignment": SWAP.format("old = p.data", "p.data = p * 2\np.data = old"),
    "restored from an assigned copy": SWAP.format(
        "old = p.data.clone()", "p.data = p * 2\np.data = old"
    ),
    "copied after the write": SWAP.format(
        "", "p.data.zero_()  # fault\nold = p.clone()\np.data.copy_(old)  # fault"
    ),
    "restored from a changed copy": SWAP.format(
        "old = p.clone()", "old += 1\np.data.copy_(old)  # fault"
    ),
    "alias instead of a copy": SWAP.format("old = p.data", "p.data.zero_()  # fault\np.data = old"),
}


@pytest.fixture
def run_main(sandbox, monkeypatch):
    monkeypatch.chdir(sandbox.root)
    monkeypatch.syspath_prepend(sandbox.root)
    yield lambda: runpy.run_path(str(sandbox.root / "main.py"), run_name="__main__")
    for name in ("blocks", "catalog", "registry"):
        sys.modules.pop(name, None)


def raises_runtime_error(run):
    try:
        run()
    except RuntimeError:
        return True
    return False


def get_errors(sandbox):
    return {finding for finding in sandbox.get_findings() if finding[2] == "error"}


@pytest.mark.parametrize("block", ["Saving", "Plain"])
@pytest.mark.parametrize("selection", SELECTIONS | UNEXECUTED_SELECTIONS)
def test_selected_layer_decides(sandbox, run_main, selection, block):
    files = {"blocks.py": BLOCKS} | (SELECTIONS | UNEXECUTED_SELECTIONS)[selection]
    files["main.py"] += WRITE_TO_OUTPUT.format(mark="# fault" if block == "Saving" else "")
    files = {name: text.replace("NAME", block) for name, text in files.items()}
    sandbox.write(files)
    for name, text in files.items():
        if not name.endswith(".py"):
            (sandbox.root / name).write_text(text)
    if selection in SELECTIONS:
        assert raises_runtime_error(run_main) == (block == "Saving")
    assert get_errors(sandbox) == sandbox.get_expected_findings()


def test_edited_config_file_invalidates_the_cache(sandbox):
    main = SELECTIONS["json"]["main.py"] + WRITE_TO_OUTPUT.format(mark="")
    sandbox.write({"blocks.py": BLOCKS, "main.py": main})
    for block, error_count in (("Plain", 0), ("Saving", 1), ('"', 0)):
        (sandbox.root / "config.json").write_text(f'{{"model": {{"block": "{block}"}}}}')
        assert len(get_errors(sandbox)) == error_count


def test_recursive_yaml_alias_is_bounded(sandbox):
    sandbox.write({"main.py": "import yaml\nyaml.safe_load(open('a.yaml'))\nw.backward()"})
    (sandbox.root / "a.yaml").write_text("&a [*a, *a, *a, *a, *a, *a, *a, *a]")
    assert not sandbox.get_findings()


@pytest.mark.parametrize("name", PROGRAMS)
def test_error_is_reported_if_torch_raises(sandbox, run_main, name):
    sandbox.write({"main.py": SETUP + PROGRAMS[name]})
    assert raises_runtime_error(run_main) == ("# fault" in PROGRAMS[name])
    assert sandbox.get_findings() == sandbox.get_expected_findings()


@pytest.mark.parametrize("name", SILENT_PROGRAMS)
def test_error_is_reported_if_gradient_is_wrong(sandbox, run_main, name):
    sandbox.write({"main.py": SETUP + SILENT_PROGRAMS[name]})
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda tensor: tensor):
        expected = run_main()["w"].grad
    assert torch.equal(run_main()["w"].grad, expected) == ("# fault" not in SILENT_PROGRAMS[name])
    assert sandbox.get_findings() == sandbox.get_expected_findings()


@pytest.mark.parametrize(("target", "mark"), [("h", "# fault"), ("torch.empty(4)", "")])
def test_kernel_launch_writes_its_stored_argument(sandbox, target, mark):
    kernel = """
        import triton, triton.language as tl

        @triton.jit
        def copy_kernel(source, target):
            pointers = target + tl.arange(0, 4)
            tl.store(pointers, tl.load(source + tl.arange(0, 4)))
        """
    launch = f"from kernels import copy_kernel\nh = w.exp()\ncopy_kernel[(1,)](h, {target})  {mark}"
    sandbox.write({"kernels.py": kernel, "main.py": f"{SETUP}{launch}\nh.sum().backward()"})
    assert sandbox.get_findings() == sandbox.get_expected_findings()


def test_module_backward_hook_that_writes_its_gradient_is_a_risk(sandbox):
    program = """
        def scale_gradient(module, grad_output):
            grad_output[0].mul_(2)  # risk

        layer = nn.Linear(4, 4)
        layer.register_full_backward_pre_hook(scale_gradient)
        layer(torch.ones(4)).sum().backward()
        """
    sandbox.write({"main.py": program})
    assert sandbox.get_findings() == sandbox.get_expected_findings()


@pytest.mark.parametrize(
    ("name", "is_safe"),
    [
        ("mask indexes itself", True),
        ("detach_ of a saved input", True),
        ("backward writes what an earlier op saved", True),
        ("buffer keeps a graph", False),
    ],
)
def test_fixed_program_runs(sandbox, run_main, name, is_safe):
    sandbox.write({"main.py": SETUP + PROGRAMS[name]})
    assert bool(sandbox.check().fixes) == is_safe
    sandbox.check(unsafe_fixes=not is_safe).write()
    assert not raises_runtime_error(run_main)


@pytest.mark.parametrize("is_exact", [True, False])
def test_overridable_hydra_target_blocks_the_rewrite(sandbox, is_exact):
    name = "'blocks.Plain'" if is_exact else "os.environ.get('BLOCK', 'blocks.Plain')"
    main = f"import os, hydra\nlayer = hydra.utils.instantiate({{'_target_': {name}}})"
    sandbox.write({"blocks.py": BLOCKS, "main.py": main + WRITE_TO_OUTPUT.format(mark="")})
    assert bool(sandbox.check(everything=True).fixes) == is_exact
