"""`--all --for GOAL` rewrites only the writes that PyTorch rejects under that transform."""

from textwrap import indent

import pytest

import inplace_fix

NET = """
class Scale(nn.Module):
    def forward(self, x):
        return x * 2

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.scale, self.relu = nn.Linear(4, 4), Scale(), nn.ReLU({inplace})
        self.bias = nn.Parameter(torch.rand(4))

    def forward(self, x: torch.Tensor, y: torch.Tensor):
{body}
        return h
"""
TRANSFORMS = {
    "hooks": """
        net = Net()
        for module in net.modules():
            module.register_full_backward_hook(lambda *_: None)
        net(*torch.rand(2, 3, 4, requires_grad=True) * 1).sum().backward()
    """,
    "vmap": """
        net, (x, y) = Net(), torch.rand(2, 3, 4)
        stacked = {name: torch.stack([p, p]) for name, p in net.named_parameters()}
        torch.vmap(lambda p: torch.func.functional_call(net, p, (x, y)))(stacked)
        torch.vmap(net, (0, None))(torch.stack([x, x]), y)
        torch.vmap(net, (None, 0))(x, torch.stack([y, y]))
    """,
}
# The body of `forward`, and the transforms that it breaks.
CASES = [
    ("h = self.fc(x); h += x", {"hooks"}),
    ("h = self.fc(x); h += y", {"hooks", "vmap"}),
    ("h = self.scale(x); h *= 3", {"hooks"}),
    ("h = self.fc(x).view(-1); h.mul_(3)", {"hooks"}),
    ("h = self.fc(x); h[0] = 0", {"hooks"}),
    ("h = self.relu(x * 2)", {"hooks"}),
    ("h = F.relu(self.fc(x), inplace=True)", {"hooks"}),
    ("h = F.relu(self.fc(x) + 1, inplace=True)", set()),
    ("h = self.fc(x) * 2; h += x", set()),
    ("h = x * y; h += self.bias", {"vmap"}),
    ("h = x * 2; h += self.fc(x)", {"vmap"}),
    ("h = x.softmax(-1) * 2; h.masked_fill_(y > 0.5, 0)", {"vmap"}),
    ("h = self.scale(x); h.tril_()", {"hooks"}),
    ("h = x; for _ in range(2):;     h = self.fc(h);     h[0] = 0", {"hooks"}),
    ("h = x * y; h -= y.mean()", set()),
    ("h = torch.zeros(3, 4); h += x", {"vmap"}),
]


def create_source(body):
    inplace = "inplace=True" if "self.relu" in body else ""
    return NET.format(body=indent(body.replace("; ", "\n"), " " * 8), inplace=inplace)


@pytest.mark.parametrize("goal", TRANSFORMS)
@pytest.mark.parametrize(("body", "broken_transforms"), CASES)
def test_only_conflicting_writes_are_rewritten(library, body, broken_transforms, goal):
    rewritten = library.rewrite(create_source(body), goal=goal)
    assert library.skip_reasons == {}
    library.assert_preserved("result = Net()(*torch.rand(2, 3, 4))")
    if goal in broken_transforms:
        library.assert_repaired(TRANSFORMS[goal])
    else:
        assert rewritten == library.original
        library.run_code(rewritten, TRANSFORMS[goal])


def test_a_write_that_follows_a_rewritten_one_stays_for_hooks(library):
    rewritten = library.rewrite(create_source("h = self.fc(x); h *= 2; h += 1"), goal="hooks")
    assert "h = h * 2\n        h += 1" in rewritten
    library.assert_repaired(TRANSFORMS["hooks"])


def test_a_conflicting_write_without_a_safe_rewrite_is_listed(library):
    library.rewrite(create_source("h = self.fc(x); g = h; h *= 2; h = h + g"), goal="hooks")
    assert list(library.skip_reasons) == ["h *= 2"]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"everything": True, "goal": "hook"}, "hooks"), ({"goal": "vmap"}, "goes with --all")],
)
def test_invalid_goal_is_rejected(tmp_path, options, message):
    with pytest.raises(inplace_fix.InplaceFixError, match=message):
        inplace_fix.check(tmp_path, **options)


@pytest.mark.parametrize(("goal", "is_fixed"), [("hooks", True), ("vmap", False), (None, True)])
def test_a_warning_is_fixed_only_if_its_write_breaks_the_goal(library, goal, is_fixed):
    source = """
        class Adapter(nn.Module):
            def __init__(self, base):
                super().__init__()
                self.base = base

            def forward(self, x: torch.Tensor):
                h = self.base(x * 2)
                h += x
                return h
    """
    assert ("h += x" not in library.rewrite(source, goal=goal)) == is_fixed
    assert [finding.severity.value for finding in library.result.findings] == ["warning"]
