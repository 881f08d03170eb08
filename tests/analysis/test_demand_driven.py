"""Skipping calls causes neither a false negative nor a false positive."""

import pytest

from inplace_fix_analysis.driver import caller_search
from inplace_fix_analysis.limits import Limits

CHAIN = "".join(
    f"def f{n}(x):\n    y = x * 2\n    y += 1\n    return f{n + 1}(y)\n" for n in range(45)
)
WRAPPED = """
class Residual(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body

    def forward(self, x):
        return self.body(x) + x

class Chain(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x

class Shift(nn.Module):
    def forward(self, x):
        x += 1  {shift_mark}
        return x

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = {block}

    def forward(self, x):
        return self.block(x.sigmoid())
"""
WRAPPED_LAYERS = [
    "Residual(nn.Sequential(nn.ReLU(inplace=True), nn.Linear(2, 2)))",
    "Residual(nn.Sequential(nn.Sequential(nn.Tanh(), nn.ReLU(inplace=True))))",
    "Residual(Residual(nn.ReLU(inplace=True)))",
    "Chain([nn.Linear(2, 2), nn.Tanh(), nn.ReLU(inplace=True)])",
]
PROGRAMS = {
    **{b: WRAPPED.format(block=f"{b}  # fault", shift_mark="") for b in WRAPPED_LAYERS},
    "a wrapped module that writes": WRAPPED.format(block="Residual(Shift())", shift_mark="# fault"),
    "a layer whose class a function chooses": """
        def choose(name):
            return {"relu": nn.ReLU}[name]

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.act = choose("relu")(inplace=True)  # fault

            def forward(self, x):
                return self.act(x.sigmoid())
    """,
    "a weight, from a function, that is initialised with recording on": """
        def projection():
            return nn.Linear(2, 2)

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.fc = projection()
                self.fc.weight.mul_(0.1)  # fault
    """,
    "a list of layers from a function": """
        def unit():
            return [nn.Linear(2, 2), nn.ReLU()]

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.body = nn.Sequential(*unit(), nn.Dropout(0.5, inplace=True))  # fault

            def forward(self, x):
                return self.body(x)
    """,
    "a table of activations": """
        from functools import partial

        ACTIVATIONS = {"relu": partial(nn.ReLU, inplace=True)}

        def activation(name):
            return ACTIVATIONS[name]()  # fault

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.act = activation("relu")

            def forward(self, x):
                return self.act(x.sigmoid())
    """,
    "a subclass that swaps a layer": """
        class Base(nn.Module):
            def __init__(self):
                super().__init__()
                self.act = nn.GELU()

            def forward(self, x):
                y = self.act(x)
                y += x  # fault
                return y

        class Net(Base):
            def __init__(self):
                super().__init__()
                self.act = nn.ReLU()
    """,
    "a layer frozen two calls away": """
        def turn_off(p):
            p.requires_grad = False

        def freeze(layer):
            for p in layer.parameters():
                turn_off(p)

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.teacher = nn.Linear(2, 2)
                freeze(self.teacher)

            def forward(self, x):
                self.teacher.weight.mul_(0.99)
                return x * 2
    """,
    "a positional flag after a call": """
        def f(x):
            return F.relu(x.sigmoid(), True)  # fault
    """,
    "a mask from a comparison": """
        def f(x):
            mask = x > 0
            y = torch.sin(x).masked_fill(mask, 0.0)
            mask[:, 0] = True  # fault
            return y
    """,
    "a save in a function that writes nothing": """
        def squash(x):
            return x.tanh()

        def f(x):
            y = squash(x)
            y += 1  # fault
            return y
    """,
    "a submodule that passes no gradient on": """
        class Frozen(nn.Module):
            def forward(self, x):
                return x.detach()

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.frozen = Frozen()

            def forward(self, x):
                y = self.frozen(x).exp().exp()
                y += 1
                return y
    """,
    "a fault below the maximum call depth": CHAIN
    + "def f45(x):\n    y = x.exp()\n    y += 1  # fault\n    return y\n",
    "an out that the caller gives": """
        def normalise(x: torch.Tensor, out: torch.Tensor | None = None):
            return x / x.norm() if out is None else torch.div(x, x.norm(), out=out)
    """,
    "a storage is no tensor": """
        def placeholder():
            weight = nn.Parameter(torch.empty(2))
            weight.untyped_storage().resize_(0)
            return weight
    """,
    "a custom operator's body is not recorded": """
        @torch.library.custom_op("ours::double", mutates_args=())
        def double(x: torch.Tensor) -> torch.Tensor:
            result = torch.empty_like(x)
            return torch.mul(x, 2, out=result)

        def f(x):
            y = double(torch.sin(x))
            y += 1
            return y
    """,
    "a tensor's method on an instance of a subclass": """
        class Wrapped(torch.Tensor):
            def count(self, n):
                n += torch.ones(1)
                return torch.Tensor._count(self)
    """,
    "one of several tensors is asked whether it needs grad": """
        def records(x):
            if not torch.is_grad_enabled():
                return False
            if x.requires_grad:
                return True
            return False

        def f(x, kind: str):
            y = x * 2 if kind == "a" else x * 3 if kind == "b" else torch.ones(2)
            result = y + 1
            if not records(y):
                torch.maximum(result, y, out=result)
            return result
    """,
    "an optimizer's helpers run without grad": """
        class Lion(torch.optim.Optimizer):
            pass

        def update(grad):
            step = grad.tanh()
            step *= 2
            return step
    """,
    "a hash in a string starts no comment": """
        def f(x, sizes: list[int] = ()):
            y = x.exp()  # y += 1
            text = "#"; y[0] = 1  # fault
            return y
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_marked_lines_are_reported(sandbox, name):
    sandbox.write({"net.py": PROGRAMS[name]})
    assert sandbox.get_findings() == sandbox.get_expected_findings()


@pytest.mark.parametrize(
    "use",
    [
        "from ops import shift\ndef f(x):\n    return shift(x.exp())",
        "from ops import (\n    shift as moved,\n)\ndef f(x):\n    return moved(x.exp())",
        "from ops import *\ndef f(x):\n    return shift(x.exp())",
        "import ops\ndef f(x):\n    return ops.shift(x.exp())",
        "import ops\ndef f(x):\n    return getattr(ops, 'shift')(x.exp())",
        "def f(x):\n    from ops import shift\n    return shift(x.exp())",
    ],
)
def test_caller_is_found_for_each_import_form(sandbox, use):
    sandbox.write({"ops.py": "def shift(y):\n    y += 1  # fault\n    return y\n", "net.py": use})
    assert sandbox.get_findings() == sandbox.get_expected_findings()


@pytest.mark.parametrize("setup", ["", "model.append(nn.Sigmoid())\n"])
def test_costly_search_includes_script_that_does_more_than_call_main(sandbox, monkeypatch, setup):
    monkeypatch.setattr(caller_search, "LIMITS", Limits(max_exhaustive_search_cost=0))
    mark = "  # fault" if setup else ""
    script = (
        f"model = nn.Sequential(nn.Linear(2, 2))\n{setup}"
        f"def main():\n    y = model(torch.ones(2))\n    y += 1{mark}\n    y.sum().backward()\n"
        "if __name__ == '__main__':\n    main()\n"
    )
    sandbox.write({"train.py": script})
    assert sandbox.get_findings() == sandbox.get_expected_findings()


def test_all_also_rewrites_a_write_that_an_earlier_fix_has_made_harmless(sandbox):
    program = """
        def f(x):
            y = x.exp()
            y += 1
            y *= 2
            return y
    """
    sandbox.write({"net.py": program})
    sandbox.check(everything=True).write()
    assert "*=" not in (sandbox.root / "net.py").read_text()


@pytest.mark.parametrize("setup", ["print('start')", "self.model.append(nn.Sigmoid())"])
def test_method_that_does_more_than_call_a_training_loop_is_analyzed(sandbox, setup):
    source = f"""
        class Trainer:
            def __init__(self):
                self.model = nn.Sequential(nn.Linear(2, 2))

            def train(self):
                y = self.model(torch.ones(2))
                y += 1  {"# fault" if "append" in setup else ""}
                y.sum().backward()

            def start(self):
                {setup}
                self.train()
    """
    sandbox.write({"train.py": source})
    assert sandbox.get_findings() == sandbox.get_expected_findings()


TRAINER = """
class Trainer:
    def __init__(self, model):
        self.model = model
    def run_epoch(self):
        hidden = self.model(torch.ones(2, requires_grad=True))
        hidden += 1{marker}
        hidden.sum().backward()
    def fit(self):
        print("training")
        self.run_epoch()
"""
RUNNER = """
from trainer import Trainer
class Runner:
    def __init__(self, model):
        self.trainer = Trainer(model)
    def start(self):
        self.trainer.fit()
"""


@pytest.mark.parametrize(("layer", "marker"), [("Tanh", "  # fault"), ("GELU", "")])
@pytest.mark.parametrize(
    "script",
    [
        "Trainer(MODEL).fit()",
        "def main():\n    trainer = Trainer(MODEL)\n    trainer.fit()\nmain()",
        "from runner import Runner\nRunner(MODEL).start()",
    ],
)
def test_call_without_arguments_reaches_a_nested_training_loop(sandbox, script, layer, marker):
    script = "from trainer import Trainer\n" + script.replace("MODEL", f"nn.{layer}()")
    trainer = TRAINER.format(marker=marker)
    runner = RUNNER if "Runner" in script else ""
    sandbox.write({"trainer.py": trainer, "runner.py": runner, "main.py": script})
    assert sandbox.get_findings() == sandbox.get_expected_findings()
    assert sandbox.check().unresolved_writes == ()
