"""Only the entry points that can decide a finding or the safety of its fix get a precise pass."""

import pytest

from inplace_fix_analysis.driver import tasks

ACCESSOR = """
    def add_hooks(model, hook):
        for layer in model.children():
            layer.register_forward_hook(hook)
"""
BLOCK = """
    class Block(nn.Module):
        def forward(self, x):
            y = x.exp()
            y += 1
            return y
"""


@pytest.fixture
def precise_names(monkeypatch):
    analyze_entry, names = tasks.analyze_entry, set()

    def record_call(project, code, task):
        if task.is_precise and not task.is_validation:
            names.add(code.entry.name)
        return analyze_entry(project, code, task)

    monkeypatch.setattr(tasks, "analyze_entry", record_call)
    return names


@pytest.mark.parametrize(
    ("write", "may_edit_write"),
    [
        ("y[0] = 1", True),
        ("with torch.no_grad(): y[0] = 1", False),
        ("with torch.no_grad(): y.data[0] = 1", False),
    ],
)
def test_a_write_that_no_safe_fix_edits_needs_no_other_entry_point(
    sandbox, precise_names, write, may_edit_write
):
    sandbox.write(
        {
            "losses.py": f"""
                __all__ = ["compute_loss"]

                def compute_loss(x):
                    y = x.exp()
                    {write}
                    return y.sum()

                def scale_loss(x):
                    y = x * 2
                    y += compute_loss(torch.ones(2))
                    return y
            """
        }
    )
    (proposal,) = sandbox.check().plan.proposals
    assert proposal.safe_fix
    assert "compute_loss" in precise_names
    assert ("scale_loss" in precise_names) == may_edit_write


def test_a_finding_in_a_class_brings_the_code_that_accesses_layers(sandbox, precise_names):
    sandbox.write({"block.py": BLOCK, "hooks.py": ACCESSOR})
    assert sandbox.check().findings
    assert "add_hooks" in precise_names


def test_a_refuted_finding_brings_no_code_that_accesses_layers(sandbox, precise_names):
    block = """
        class Detach(nn.Module):
            def forward(self, x):
                return x.detach()

        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.detach = Detach()

            def forward(self, x):
                y = x.exp()
                y += 1
                return self.detach(y)
    """
    sandbox.write({"block.py": block, "hooks.py": ACCESSOR})
    assert not sandbox.check().findings
    assert precise_names == {"Block"}
