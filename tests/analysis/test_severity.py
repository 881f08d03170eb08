"""Library code that would fail only in an unintended use gets a warning at most."""

import pytest

CLIP = (
    "def {name}(boxes):\n    boxes = boxes.exp()\n    boxes[:, 0] = 0  # {mark}\n    return boxes\n"
)
PROGRAMS = {
    "any other function": ("ops.py", CLIP.format(name="clip", mark="fault")),
    "a function named like a loader": ("ops.py", CLIP.format(name="load_balance", mark="fault")),
    "a function named for plotting": ("ops.py", CLIP.format(name="plot_boxes", mark="risk")),
    "a caller of a function named for plotting": (
        "ops.py",
        """
        def plot_boxes(boxes):
            boxes[:, 0] = 0  # fault
            return boxes

        def decode(x):
            return plot_boxes(x.exp())
        """,
    ),
    "a file that serves a model": ("predictor.py", CLIP.format(name="clip", mark="risk")),
    "a method that predicts": (
        "net.py",
        """
        class Net(nn.Module):
            def forward(self, x):
                return self._predict_boxes(x)

            def _predict_boxes(self, x):
                boxes = x.exp()
                boxes[:, 0] = 0  # risk
                return boxes
        """,
    ),
    "a decoding cache": (
        "net.py",
        """
        class Net(nn.Linear):
            def forward(self, x, cache):
                state = cache.recurrent_state()
                new = torch.mul(state, x.exp())
                state.copy_(new.detach())  # risk
                return new
        """,
    ),
    "rotary tables": (
        "rope.py",
        """
        def rotate(x, cos: torch.Tensor):
            x = x.clone()
            x[:, 1:] = torch.mul(x[:, 1:], cos)  # risk
            return x
        """,
    ),
    "a fit that returns self": (
        "pca.py",
        """
        class Components:
            def fit(self, x):
                self.u, _, _ = torch.linalg.svd(x)
                self.u *= -1
                return self
        """,
    ),
    "results of an operation that was not probed": (
        "pca.py",
        "def flip(x):\n    u, s, v = torch.svd_lowrank(x)\n    u *= -1\n    return u\n",
    ),
    "a tensor dict": (
        "rows.py",
        """
        def label(table, key, text):
            for row in torch.sin(table).unbind(1):
                row[key, "prompt"] = text
            return table
        """,
    ),
    "another framework": (
        "rois.py",
        """
        class Net(nn.Module):
            def forward(self, x):
                out = torch.zeros(4)
                if torch.__version__ == "parrots":
                    out.requires_grad = True
                out[0] = x.sum()
                return out
        """,
    ),
    "a decorator that picks a mode": (
        "text.py",
        """
        def without_grad():
            def decorate(function):
                if torch.is_inference_mode_enabled():
                    return function
                return torch.inference_mode()(function)
            return decorate

        @without_grad()
        def encode(x):
            y = x.exp()
            y /= y.norm()
            return y
        """,
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_finding_has_the_marked_severity(sandbox, name):
    path, text = PROGRAMS[name]
    sandbox.write({path: text})
    assert sandbox.get_findings() == sandbox.get_expected_findings()


@pytest.mark.parametrize(
    ("statements", "marker"),
    [
        ("target = self.critic(x).detach()", ""),
        ("values = self.critic(x).detach(); target = values.view(-1)", ""),
        ("x = self.critic(x); target = x.detach()", "  # risk"),
    ],
)
def test_output_that_is_detached_at_once_has_no_backward_to_break(sandbox, statements, marker):
    agent = f"""
        class Agent(nn.Module):
            def __init__(self, critic):
                super().__init__()
                self.critic = critic
            def forward(self, x):
                {statements}
                target.add_(1){marker}
                return F.mse_loss(x, target)
    """
    sandbox.write({"agent.py": agent})
    assert sandbox.get_findings() == sandbox.get_expected_findings()
