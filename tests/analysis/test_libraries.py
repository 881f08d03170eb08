"""Code without a training loop, and projects of several files."""

import runpy

import pytest
import torch

GATE = """
class Gate(nn.Module):
    def forward(self, x):
        return x.sigmoid()
"""
USES_GATE = """
{imports}

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = {gate}()

    def forward(self, x):
        y = self.gate(x)
        y += 1  # fault
        return y
"""
HELPER = """
def attend(scores, mask):
    weights = scores.softmax(-1)
    weights.masked_fill_(mask, 0){mark}
    return weights
"""

LAYOUTS = {
    "sibling file": ("net.py", "from gates import Gate", "Gate", {"gates.py": GATE}),
    "renamed": ("net.py", "from gates import Gate as G", "G", {"gates.py": GATE}),
    "star": ("net.py", "from gates import *", "Gate", {"gates.py": GATE}),
    "namespace package": ("a/net.py", "import b.gates", "b.gates.Gate", {"b/gates.py": GATE}),
    "relative, in src": (
        "src/pkg/models/net.py",
        "from .. import gates",
        "gates.Gate",
        {"src/pkg/__init__.py": "", "src/pkg/models/__init__.py": "", "src/pkg/gates.py": GATE},
    ),
    "re-export from src": (
        "scripts/net.py",
        "from pkg import Gate",
        "Gate",
        {"src/pkg/__init__.py": "from .gates import Gate", "src/pkg/gates.py": GATE},
    ),
    "two files of one name": (
        "b/net.py",
        "from gates import Gate",
        "Gate",
        {"b/gates.py": GATE, "a/gates.py": GATE.replace(".sigmoid()", " * 2")},
    ),
    "cycle": ("net.py", "from gates import Gate", "Gate", {"gates.py": f"import net\n{GATE}"}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_one_given_file_is_read_with_its_imports(sandbox, layout):
    path, imports, gate, others = LAYOUTS[layout]
    sandbox.write({path: USES_GATE.format(imports=imports, gate=gate), **others})
    assert sandbox.get_findings(path) == sandbox.get_expected_findings()


CALLERS = {
    "a function without callers may be trained": {"a.py": HELPER.format(mark="  # fault")},
    "its only caller turns grad off": {
        "a.py": HELPER.format(mark=""),
        "b.py": "from a import attend\n@torch.no_grad()\ndef show(x, m):\n    print(attend(x, m))",
    },
    "an exported one has other callers": {
        "p/__init__.py": "from .a import attend",
        "p/a.py": HELPER.format(mark="  # fault"),
        "b.py": "from p import attend\n@torch.no_grad()\ndef show(x, m):\n    print(attend(x, m))",
    },
    "a test does not count as a caller": {
        "a.py": HELPER.format(mark="  # fault"),
        "test_a.py": "from a import attend\ndef test_a():\n    attend(torch.ones(2), None)",
    },
    "data code is not trained": {"datasets/a.py": "import numpy\n" + HELPER.format(mark="")},
    "a demo without a backward does not count as a caller": {
        "a.py": USES_GATE.format(imports=GATE, gate="Gate") + "print(Net()(torch.ones(2)))"
    },
    "any choice of option counts": {
        "a.py": """
        class Block(nn.Module):
            def __init__(self, activate=False, residual=False):
                super().__init__()
                self.body = nn.Sequential(nn.Linear(2, 2), nn.ReLU() if activate else nn.Identity())
                self.residual = residual

            def forward(self, x):
                y = self.body(x)
                if self.residual:
                    y += x  # fault
                return y
        """
    },
    "options that exclude each other do not meet": {
        "a.py": """
        class Block(nn.Module):
            def __init__(self, kind):
                super().__init__()
                self.kind, self.fc = kind, nn.Linear(2, 2)

            def forward(self, x):
                y = self.fc(x)
                if self.kind == "gated":
                    y = y.sigmoid()
                if self.kind == "residual":
                    y += x
                return y
        """
    },
    "the last layer of an unknown number has no activation": {
        "a.py": """
        class Head(nn.Module):
            def __init__(self, sizes, depth):
                super().__init__()
                self.depth, self.layers = depth, nn.ModuleList(nn.Linear(n, n) for n in sizes)

            def forward(self, x, anchors):
                for i, layer in enumerate(self.layers):
                    x = F.relu(layer(x)) if i < self.depth - 1 else layer(x)
                x[..., :2] += anchors
                return x
        """
    },
    "a loss erases its caller's labels": {
        "a.py": """
        class Loss(nn.Module):
            def forward(self, logits, labels):
                labels[labels > 3] = 0  # risk
                return F.cross_entropy(logits, labels)
        """
    },
    "a second call may come before the backward": {
        "a.py": """
        class Scale(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("level", torch.ones(2))

            def forward(self, x):
                self.level.lerp_(x.detach().mean(0), 0.1)  # risk
                return x * self.level
        """
    },
    "optimizers over modules from outside": {
        "a.py": """
        class Agent:
            def __init__(self, actor, critic):
                self.actor, self.critic = actor, critic
                self.critic_opt = torch.optim.Adam(critic.parameters())
                self.actor_opt = torch.optim.Adam(actor.parameters())

            def learn(self, batch):
                value = self.critic(self.actor(batch["obs"])).mean()
                self.critic(batch["action"]).mean().backward()
                self.critic_opt.step()  # fault
                value.backward()
                self.actor_opt.step()
        """
    },
}


@pytest.mark.parametrize("name", CALLERS)
def test_callers_determine_the_findings(sandbox, name):
    sandbox.write(CALLERS[name])
    assert sandbox.get_findings() == sandbox.get_expected_findings()


def test_a_finding_names_the_alias_the_save_and_the_backward(sandbox):
    lines = [
        "y = torch.ones(2, requires_grad=True).exp()",
        "z = y[0]",
        "z += 1",
        "y.sum().backward()",
    ]
    sandbox.write({"main.py": "\n".join(lines)})
    (finding,) = sandbox.check().findings
    lines_by_role = {location.role.value: location.span.line - 3 for location in finding.related}
    assert lines_by_role == {"save": 1, "alias": 2, "write": 3, "backward": 4}


def test_all_leaves_a_write_that_an_unknown_caller_sees(sandbox):
    sandbox.write({"a.py": "def shift(x: torch.Tensor):\n    x += 1\n    return x.sum()"})
    result = sandbox.check(everything=True)
    assert not result.fixes
    assert [write.reason for write in result.plan.skipped_writes] == [
        "the caller can see the write"
    ]


UNKNOWN_FIRST_LAYER = """
import elsewhere

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.{name} = elsewhere.make(8)
        self.act = nn.ReLU(inplace=True)

    def forward(self, x):
        x = x * 2
        return self.act(self.{name}(x)) + x
"""


@pytest.mark.parametrize(("name", "rewritten"), [("conv_pw", True), ("first", False)])
def test_an_unknown_layer_may_return_its_input_unless_it_is_named_as_one_with_weights(
    sandbox, name, rewritten
):
    sandbox.write({"net.py": UNKNOWN_FIRST_LAYER.format(name=name)})
    assert bool(sandbox.check(everything=True).fixes) is rewritten


READS_ALIAS_IF = """
import settings_elsewhere

def f(x):
    y = torch.sin(x)
    kept = y
    y += 1
    if {test}:
        return kept
    return y
"""
SETTINGS = [
    "x.device.type == 'cuda'",
    "x.device.type in ('cpu', 'mps')",
    "x.device.index is None",
    "x.device.index == 0",
    "not x.dtype.is_floating_point",
    "torch.version.hip is None",
    "not torch.backends.cudnn.enabled",
    "not settings_elsewhere.DEBUG",
]


@pytest.mark.parametrize("test", [*SETTINGS, "False"])
def test_an_alias_that_is_read_only_under_some_setting_keeps_the_write(sandbox, test):
    sandbox.write({"net.py": READS_ALIAS_IF.format(test=test)})
    assert bool(sandbox.check(everything=True).fixes) is (test == "False")


def test_a_fault_on_one_kind_of_device_is_found(sandbox):
    body = "    y = torch.exp(x)\n    if x.device.type == 'cuda':\n        y += 1  # fault\n"
    sandbox.write({"net.py": f"def f(x):\n{body}    return y\n"})
    assert sandbox.get_findings() == sandbox.get_expected_findings()


def test_a_write_that_is_made_only_without_gradients_is_no_fault(sandbox):
    program = """
        def records(x, w):
            return torch.is_grad_enabled() and (x.requires_grad or w.requires_grad)

        def f(x, w):
            y = torch.exp(x * w)
            in_place = x.numel() > 9 and not records(x, w)
            return y.mul_(2) if in_place else y * 2
    """
    sandbox.write({"net.py": program})
    assert not sandbox.get_findings()


def test_a_number_that_was_tested_may_still_be_none(sandbox):
    program = """
        def f(x, n: int | None):
            y = torch.sin(x)
            kept = y
            if n:
                x = x * n
            y += 1
            return kept if n is None else y
    """
    sandbox.write({"net.py": program})
    assert not sandbox.check(everything=True).fixes


OVERRIDE = """
class Base(nn.Module):
    def both(self, x):
        y = torch.sin(x)
        return self.{called}(y) + y

class Sub(Base):
    def _shift(self, y: torch.Tensor):
        y += 1
        return y

    def one(self, x):
        return self._shift(torch.sin(x))
"""


@pytest.mark.parametrize(("called", "rewritten"), [("_shift", False), ("_other", True)])
def test_a_base_class_counts_among_the_callers_of_a_private_method(sandbox, called, rewritten):
    sandbox.write({"net.py": OVERRIDE.format(called=called)})
    assert bool(sandbox.check(everything=True).fixes) is rewritten


def test_a_copy_may_go_where_a_type_test_has_shown_a_tensor(sandbox):
    program = """
        def clip(boxes):
            if isinstance(boxes, torch.Tensor):
                boxes[..., 0] = boxes[..., 0].clamp(0, 1)
            else:
                boxes[..., 0] = boxes[..., 0].clip(0, 1)
            return boxes
    """
    sandbox.write({"ops.py": program})
    sandbox.check().write()
    clip = runpy.run_path(str(sandbox.root / "ops.py"))["clip"]
    x = torch.tensor([[2.0, 2.0], [0.5, 2.0]], requires_grad=True)
    clip(x * 1).sum().backward()
    assert x.grad.tolist() == [[0, 1], [1, 1]]
    assert clip(x.detach().numpy()).tolist() == [[1, 2], [0.5, 2]]


def test_an_out_that_is_a_narrowed_view_is_filled_by_a_copy(sandbox):
    program = """
        def offsets(x: torch.Tensor):
            out = x.new_zeros(len(x) + 1)
            torch.cumsum(x, 0, out=out.narrow(0, 1, len(x)))
            return out
    """
    sandbox.write({"ops.py": program})
    sandbox.check().write()
    offsets = runpy.run_path(str(sandbox.root / "ops.py"))["offsets"]
    assert offsets(torch.ones(2, requires_grad=True)).tolist() == [0, 1, 2]
