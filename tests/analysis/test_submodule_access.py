"""A write is not rewritten if reference code in the project can observe it through a submodule."""

from dataclasses import replace

import pytest

from inplace_fix_analysis.driver import analyze_entry, hook_search
from inplace_fix_analysis.limits import LIMITS

BACKBONE = """
class Backbone(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.norm = nn.Linear(4, 4), nn.LayerNorm(4)
        self.body = nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True), nn.Linear(4, 4))

    def forward(self, x):
        h = self.fc(x)
        y = self.norm(h)
        y += 1
        return self.body(y) + h

def backbone():
    return Backbone()
"""
HOOKS = """
def add_hook(layer, store):
    layer.register_forward_hook(lambda module, inputs, output: store.update(output=output))

def save_features(layer, store):
    add_hook(layer, store)

def hook_by_name(model, names, store):
    for name, layer in model.named_modules():
        if name in names:
            add_hook(layer, store)
"""
WRAPPER = """
from backbone import Backbone, backbone
from hooks import save_features, hook_by_name

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.store = {constructor}, dict()
        {setup}

    def forward(self, x):
        return self.inner(x), self.store.get("output")
"""
SUBCLASS = """
from backbone import Backbone

class Net(Backbone):
    def __init__(self):
        super().__init__()
        {setup}

    def features(self, x):
        {body}
"""
HOOK = "register_forward_hook(lambda m, i, o: self.store.update(output=o))"
WRITE, INPLACE = "y += 1", "inplace=True"


def format_wrapper(setup, constructor="Backbone()"):
    return WRAPPER.format(setup=setup, constructor=constructor)


ACCESSES = {
    "no access": (format_wrapper("pass"), []),
    "hook": (format_wrapper(f"self.inner.norm.{HOOK}"), [WRITE]),
    "hook on a factory result": (format_wrapper(f"self.inner.norm.{HOOK}", "backbone()"), [WRITE]),
    "hook on an argument": (f"def add_hook(model):\n    model.norm.{HOOK}", [WRITE]),
    "hook by path": (format_wrapper(f"self.inner.get_submodule('body.0').{HOOK}"), [INPLACE]),
    "hook by name": (
        format_wrapper("hook_by_name(self.inner, ['norm'], self.store)"),
        [WRITE, INPLACE],
    ),
    "hook through two calls": (
        format_wrapper("save_features(self.inner.norm, self.store)"),
        [WRITE],
    ),
    "replaced layer": (format_wrapper("self.inner.norm = nn.Identity()"), [WRITE]),
    "subclass": (SUBCLASS.format(setup="self.norm = nn.Identity()", body="pass"), [WRITE]),
    "slice": (
        SUBCLASS.format(setup="pass", body="return [x := f(x) for f in self.body[:2]]"),
        [INPLACE],
    ),
}


@pytest.mark.parametrize("access", ACCESSES)
def test_rewrite_all_skips_observable_writes(sandbox, access):
    source, expected_writes = ACCESSES[access]
    sandbox.write({"backbone.py": BACKBONE, "hooks.py": HOOKS, "net.py": source})
    for _ in range(2):
        sandbox.check(everything=True).write()
        edited = (sandbox.root / "backbone.py").read_text()
        assert [write for write in (WRITE, INPLACE) if write in edited] == expected_writes


HELPER = """
def _double(t: torch.Tensor):
    t *= 2
    return t.tanh()

def gate(x):
    return _double(torch.sin(x))

{reference}
"""


@pytest.mark.parametrize(
    "reference", ["", "TABLE = dict(double=_double)", "twice = lambda t: _double(t)"]
)
def test_escaped_private_function_has_unknown_callers(sandbox, reference):
    sandbox.write({"ops.py": HELPER.format(reference=reference)})
    assert bool(sandbox.check(everything=True).fixes) is (reference == "")


@pytest.mark.parametrize("hooked", ["first", "second"])
def test_hook_on_a_model_from_a_table_blocks_only_its_fix(sandbox, hooked):
    model = """
class {}(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.act = nn.Linear(4, 4), nn.Tanh()

    def forward(self, x):
        h = self.act(self.fc(x))
        h += 1
        return h
"""
    hooks = """
from table import MODELS

def collect_outputs(x):
    model, outputs = MODELS["default"](), []
    for layer in model.modules():
        layer.register_forward_hook(lambda module, inputs, output: outputs.append(output))
    model(x)
    return outputs
"""
    table = f"from {hooked} import {hooked.title()}\nMODELS = dict(default={hooked.title()})\n"
    models = {f"{name}.py": model.format(name.title()) for name in ("first", "second")}
    sandbox.write({**models, "table.py": table, "hooks.py": hooks})
    sandbox.check().write()
    unchanged = [name for name in models if "h += 1" in (sandbox.root / name).read_text()]
    assert unchanged == [f"{hooked}.py"]


NAMED_LAYER = """
class Squash(nn.Module):
    def forward(self, x):
        return x.tanh()

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.stage = nn.Linear(4, 4), {layer}

    def forward(self, x):
        h = self.stage(self.fc(x))
        {body}

def train():
    Net()(torch.ones(4)).sum().backward()
"""
NAMED_HOOK = """
def add_hook(model, outputs):
    model.{name}.register_forward_hook(lambda module, inputs, output: outputs.append(output))
"""


@pytest.mark.parametrize("layer", ["nn.Tanh()", "nn.Sequential(nn.Tanh())", "Squash()"])
@pytest.mark.parametrize("name", ["stage", "fc"])
def test_no_safe_fix_hides_a_write_from_a_hook_on_an_unknown_model(sandbox, layer, name):
    net = NAMED_LAYER.format(layer=layer, body="h += 1; return h")
    sandbox.write({"net.py": net, "hooks.py": NAMED_HOOK.format(name=name)})
    result = sandbox.check()
    assert len(result.findings) == 1
    # Only a copy inside the layer leaves the write on the tensor that the hook keeps.
    result.write()
    edited = (sandbox.root / "net.py").read_text()
    assert ("h = self.stage(self.fc(x))\n        h += 1" in edited) == (name == "stage")


def test_copy_for_a_later_save_is_safe_despite_a_hook_on_an_unknown_model(sandbox):
    net = NAMED_LAYER.format(layer="nn.Linear(4, 4)", body="y = h.sin(); h += 1; return h + y")
    sandbox.write({"net.py": net, "hooks.py": NAMED_HOOK.format(name="stage")})
    sandbox.check().write()
    assert "y = h.clone().sin(); h += 1" in (sandbox.root / "net.py").read_text()


INPUT_HOOK = """
def add_hook(model, kept):
    model.{name}.{method}(lambda module, inputs, *rest: kept.append(inputs))
"""


@pytest.mark.parametrize("method", ["register_forward_hook", "register_forward_pre_hook"])
@pytest.mark.parametrize("name", ["fc", "head"])
def test_no_safe_fix_hides_a_write_to_the_input_of_a_hooked_layer(sandbox, method, name):
    net = NAMED_LAYER.format(layer="nn.Linear(4, 4)", body="h += self.fc(h); return h")
    sandbox.write({"net.py": net, "hooks.py": INPUT_HOOK.format(name=name, method=method)})
    result = sandbox.check()
    assert len(result.findings) == 1
    assert bool(result.fixes) == (name == "head")


NESTED_MODEL = """
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.act = nn.Linear(4, 4), nn.Tanh()

    def forward(self, x):
        h = self.act(self.fc(x))
        h *= 2
        return h

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(Block(), Block())

    def forward(self, x):
        return self.blocks(x)
"""
FACTORY = """
from model import Net
MODELS = {"net": Net}

def build_model(name):
    return MODELS[name]()
"""
OBSERVERS = """
class Recorder:
    def __init__(self, layers, keep):
        self.handles = [layer.register_forward_hook(keep) for layer in layers]

def attach_by_type(model, keep):
    for layer in model.modules():
        if isinstance(layer, nn.Tanh):
            layer.register_forward_hook(keep)

def attach_by_apply(model, keep):
    model.apply(lambda layer: layer.register_forward_hook(keep))

def attach_by_path(model, keep):
    model.get_submodule("blocks.0.act").register_forward_hook(keep)

def attach_by_class(model, keep):
    return Recorder(model.blocks[0].children(), keep)
"""
FEATURE_SCRIPT = """
from factory import build_model
from observers import {attach}

model, kept = build_model("net"), []
{attach}(model, lambda module, inputs, output: kept.append({kept}))
model(torch.ones(4))
print(kept)
"""


@pytest.mark.parametrize("selector", ["type", "apply", "path", "class"])
@pytest.mark.parametrize("kept", ["output", "output.sum()"])
@pytest.mark.parametrize("max_cost", [LIMITS.max_confirmable_cost, 0])
def test_hooked_model_is_followed_to_its_factory(sandbox, monkeypatch, selector, kept, max_cost):
    monkeypatch.setattr(analyze_entry, "LIMITS", replace(LIMITS, max_confirmable_cost=max_cost))
    script = FEATURE_SCRIPT.format(attach=f"attach_by_{selector}", kept=kept)
    sandbox.write({"model.py": NESTED_MODEL, "factory.py": FACTORY, "observers.py": OBSERVERS})
    sandbox.write({"main.py": script})
    result = sandbox.check()
    assert len(result.findings) == 1
    assert bool(result.fixes) == (kept != "output")


COMPUTED_HOOK = """
def attach(model, keep, kind="forward"):
    getattr(model.blocks[0].act, {name})(keep)
"""


@pytest.mark.parametrize(
    "name",
    [
        'f"register_{kind}_hook"',
        '"register_" + kind + "_hook"',
        '"register_%s_hook" % kind',
        '"register_{}_hook".format(kind)',
        'f"register_{input()}_hook"',
    ],
)
def test_hook_method_with_a_computed_name_is_found(sandbox, name):
    sandbox.write({"model.py": NESTED_MODEL, "factory.py": FACTORY})
    sandbox.write({"observers.py": COMPUTED_HOOK.format(name=name)})
    sandbox.write({"main.py": FEATURE_SCRIPT.format(attach="attach", kept="output")})
    result = sandbox.check()
    assert len(result.findings) == 1
    assert not result.fixes


OPAQUE_MODEL_SCRIPT = """
import importlib, operator, sys, timm

model, kept = {model}, []
for layer in {layers}:
    register = layer.register_forward_hook
    register(lambda module, inputs, output: kept.append(output))
model(torch.ones(4))
print(kept)
"""


@pytest.mark.parametrize(
    ("model", "is_safe"),
    [
        ("torch.load(sys.argv[1])", False),
        ("getattr(importlib.import_module(sys.argv[1]), sys.argv[2])()", False),
        ("timm.create_model(sys.argv[1])", True),
    ],
)
@pytest.mark.parametrize(
    "layers",
    [
        "model.modules()",
        "[model.get_submodule(sys.argv[3])]",
        "dict(model.named_modules()).values()",
    ],
)
def test_script_that_hooks_an_unidentified_layer_blocks_fixes(sandbox, model, layers, is_safe):
    script = OPAQUE_MODEL_SCRIPT.format(model=model, layers=layers)
    sandbox.write({"model.py": NESTED_MODEL, "main.py": script})
    result = sandbox.check()
    assert len(result.findings) == 1
    assert bool(result.fixes) == is_safe


KEYWORD_HOOK_SCRIPT = """
class Head(nn.Module):
    def forward(self, hidden):
        hidden *= 2
        return hidden.sum()

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.head = nn.Linear(4, 4), Head()

    def forward(self, x):
        return self.head(hidden=self.fc(x).tanh())

model, kept = Net(), []
model.head.{method}(lambda module, args, kwargs, *rest: kept.append({kept}), with_kwargs=True)
model(torch.ones(4)).backward()
print(kept)
"""


@pytest.mark.parametrize("method", ["register_forward_hook", "register_forward_pre_hook"])
@pytest.mark.parametrize("kept", ["kwargs", "args"])
def test_hook_with_kwargs_receives_keyword_arguments(sandbox, method, kept):
    sandbox.write({"main.py": KEYWORD_HOOK_SCRIPT.format(method=method, kept=kept)})
    result = sandbox.check()
    assert len(result.findings) == 1
    result.write()
    is_rewritten = "hidden = hidden * 2" in (sandbox.root / "main.py").read_text()
    assert is_rewritten == (kept == "args")


INDIRECT_SCRIPT = """
from factory import build_model
from features import extract

print(extract(build_model("net")))
"""
FEATURES = """
from observers import attach_by_type

def collect(model, kept):
    attach_by_type(model, lambda module, inputs, output: kept.append({kept}))

def extract(model):
    kept = []
    collect(model, kept)
    model(torch.ones(4))
    return kept
"""


def write_indirect_observer(sandbox, kept):
    sandbox.write({"model.py": NESTED_MODEL, "factory.py": FACTORY, "observers.py": OBSERVERS})
    sandbox.write({"features.py": FEATURES.format(kept=kept)})


@pytest.mark.parametrize("kept", ["output", "output.sum()"])
def test_expensive_hook_search_continues_to_a_script(sandbox, monkeypatch, kept):
    monkeypatch.setattr(hook_search, "LIMITS", replace(LIMITS, max_exhaustive_search_cost=0))
    write_indirect_observer(sandbox, kept)
    sandbox.write({"main.py": INDIRECT_SCRIPT})
    result = sandbox.check()
    assert len(result.findings) == 1
    assert bool(result.fixes) == (kept != "output")


@pytest.mark.parametrize(
    "limits",
    [{"max_exhaustive_search_cost": 0, "max_training_search_cost": 0}, {"max_search_depth": 0}],
)
@pytest.mark.parametrize("has_script", [True, False])
def test_hook_search_that_ends_before_a_script_blocks_fixes(
    sandbox, monkeypatch, limits, has_script
):
    monkeypatch.setattr(hook_search, "LIMITS", replace(LIMITS, **limits))
    write_indirect_observer(sandbox, "output")
    sandbox.write({"main.py": INDIRECT_SCRIPT if has_script else "from features import extract"})
    result = sandbox.check()
    assert len(result.findings) == 1
    assert bool(result.fixes) != has_script


REWIRING_SCRIPTS = {
    "global hook": """
nn.modules.module.register_module_forward_hook(lambda m, i, output: kept.append(output))
""",
    "recording wrapper": """
class Tap(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        kept.append(self.layer(x))
        return kept[-1]

setattr(model.blocks[0], "act", Tap(model.blocks[0].act))
""",
    "recursive traversal": """
def iterate_leaves(module):
    for child in module.children():
        if list(child.children()):
            yield from iterate_leaves(child)
        else:
            yield child

for leaf in iterate_leaves(model):
    leaf.register_forward_hook(lambda m, i, output: kept.append(output))
""",
}


@pytest.mark.parametrize("name", REWIRING_SCRIPTS)
def test_script_without_a_backward_can_observe_a_copy(sandbox, name):
    setup = "from model import Net\nmodel, kept = Net(), []\n"
    script = f"{setup}{REWIRING_SCRIPTS[name]}\nmodel(torch.ones(4))\nprint(kept)\n"
    sandbox.write({"model.py": NESTED_MODEL, "main.py": script})
    result = sandbox.check()
    assert len(result.findings) == 1
    assert not result.fixes


def test_demo_that_calls_a_factory_does_not_rule_out_an_error(sandbox):
    factory = "from model import Block\ndef build():\n    return nn.Sequential(Block())\n"
    script = "from factory import build\nprint(build()(torch.ones(4)))\n"
    sandbox.write({"model.py": NESTED_MODEL.partition("class Net")[0], "factory.py": factory})
    sandbox.write({"main.py": script})
    assert sandbox.check().exit_code == 1


def test_demo_does_not_rule_out_an_error_between_the_layers_of_a_factory(sandbox):
    layers = "nn.Linear(4, 4), nn.ReLU(), nn.Dropout(0.5, inplace=True), nn.Linear(4, 4)"
    sandbox.write({"factory.py": f"def build():\n    return nn.Sequential({layers})\n"})
    sandbox.write({"main.py": "from factory import build\nprint(build()(torch.ones(4)))\n"})
    assert sandbox.check().exit_code == 1


PATCHES = """
def record_layer(layer, kept):
    original = layer.forward
    layer.forward = lambda x: kept.append(original(x)) or kept[-1]
"""
RECORDING = """
from patches import record_layer

def record_model(model, kept):
    record_layer(model.blocks[0].{}, kept)
"""


@pytest.mark.parametrize("layer", ["act", "fc"])
def test_replaced_forward_is_followed_to_the_factory_of_its_model(sandbox, layer):
    script = """
    from factory import build_model
    from recording import record_model

    model, kept = build_model("net"), []
    record_model(model, kept)
    model(torch.ones(4))
    print(kept)
    """
    sandbox.write({"model.py": NESTED_MODEL, "factory.py": FACTORY, "patches.py": PATCHES})
    sandbox.write({"recording.py": RECORDING.format(layer), "main.py": script})
    assert bool(sandbox.check().fixes) == (layer == "fc")
