"""Which edits can first take effect after the step limit."""

import pytest

from inplace_fix_harness.execution.versions import ProjectVersion
from inplace_fix_harness.verification.changed_statements import find_changes

PROGRAM = """\
from torch.optim.lr_scheduler import CosineAnnealingLR as Decay
torch.autograd.set_detect_anomaly(True)
scheduler = ConstantLR(optimizer)
activation = nn.ReLU(inplace=True)
for epoch in range(3):
    model.train()
    hidden.relu_()
    optimizer.step()
    loss.backward()
    freeze("bias")
    print("epoch", epoch)
    weight.clamp_(-1, 1)
"""


def may_act_later(directory, name, text, old, new):
    assert old in text
    before, after = (
        ProjectVersion(directory, {str(directory / name): content.encode()})
        for content in (text, text.replace(old, new))
    )
    changes = find_changes(before, after)
    assert changes
    return any(change.may_act_later for change in changes)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("CosineAnnealingLR as", "StepLR as", True),
        ("ConstantLR(", "LinearLR(", True),
        ('"bias"', '"weight"', True),
        ("clamp_", "clamp", True),
        ("    model.train()\n", "", True),
        (
            "for epoch in range(3):\n    model.train()",
            "model.train()\nfor epoch in range(3):",
            True,
        ),
        ("inplace=True", "inplace=False", False),
        ("hidden.relu_()", "hidden = hidden.relu()", False),
        ("optimizer.step()\n    loss.backward()", "loss.backward()\n    optimizer.step()", False),
        (
            "optimizer.step()\n    loss.backward()",
            "loss.backward(inputs=weights)\n    optimizer.step()",
            False,
        ),
        ('"epoch"', '"Epoch:"', False),
        ("torch.autograd.set_detect_anomaly(True)\n", "", False),
    ],
)
def test_python_edit(tmp_path, old, new, expected):
    assert may_act_later(tmp_path, "train.py", PROGRAM, old, new) is expected


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [("bias", "weight", True), ("true", "false", False), ("# the", "# one", False)],
)
def test_configuration_edit(tmp_path, old, new, expected):
    text = "freeze: bias  # the parameter\ninplace: true\n"
    assert may_act_later(tmp_path, "config.yaml", text, old, new) is expected
