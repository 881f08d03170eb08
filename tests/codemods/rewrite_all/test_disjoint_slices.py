"""A write to one slice is rewritten only if no slice that is read later can overlap it."""

from itertools import product
from textwrap import indent

import pytest

from inplace_fix_analysis.intervals import Bound, Interval, are_disjoint

NET = """
class Net(nn.Module):
    def __init__(self, bins=2, offset=-1, split=None):
        super().__init__()
        self.fc, self.bins, self.offset, self.split = nn.Linear(6, 6), bins, offset, split

    def forward(self, x: torch.Tensor, n: int):
        p = self.fc(x)
{body}
        return a * 1, b * 1
"""
RUNS = """
import contextlib, itertools
result = []
for bins, offset, n in itertools.product([1, 2], [-2, -1, 1], [-2, -1, 0, 1, 2, None]):
    with contextlib.suppress(TypeError, RuntimeError):
        result.append(Net(bins, offset)(torch.rand(6, 6), n))
assert result
"""
DISJOINT = [
    "a = p[:, :2]; b = p[:, 2:]",
    "a = p[..., -1]; b = p[..., :-1]",
    "a = p[..., 0]; b = p[..., 1]",
    "a = p[:3, 1:]; b = p[3:, :4].t()",
    "a = p[..., : self.bins]; b = p[..., 2 * self.bins :]",
    "a = p[..., self.bins : 2 * self.bins]; b = p[..., : self.bins]",
    "a = p[:, : self.offset]; b = p[:, self.offset :]",
    "k = x.size(1) // 3; a = p[:, :k]; b = p[:, k * 2 :]",
    "p = p.view(6, 2, 3); a = p[..., :1]; b = p[..., 1:]",
]
OVERLAPPING = [
    "a = p[:, :3]; b = p[:, 2:]",
    "a = p[:, :2]; b = p[2:]",
    "a = p[:, :2]; b = p[None, 2:]",
    "a = p[:, :4]; b = p[:, -3:]",
    "a = p[..., -1]; b = p[..., 5]",
    "a = p[:, :2]; b = p.t()[:, 2:]",
    "a = p[:, :2]; p = p.t(); b = p[:, 2:]",
    "a = p[:, :n]; b = p[:, n:]",  # `n` may be None
    "a = p[:, : self.split]; b = p[:, self.split :]",
    "a = p[:, : self.offset]; b = p[:, 2 * self.offset :]",
    "k = self.bins - 2; a = p[:, :k]; b = p[:, 2 * k :]",
    "self.bins = -1; a = p[:, : self.bins]; b = p[:, 2 * self.bins :]",
    "k = 3; a = p[:, :k]; k = 1; b = p[:, k:]",
    "a = p[:, :2]; b = p[:, 2:].as_strided((2,), (1,), 0)",
    "p = p.unfold(1, 2, 1); a = p[:, :1]; b = p[:, 1:]",
    "p = p[:, :1].expand(6, 6)[0]; a = p[:1]; b = p[1:]",
    "a = p[:, 2:][:, :1]; b = p[:, 1:]",
    "b = p[:, :2]; for k in (2, 0):;     a = p[:, k:]",
]


def create_source(slices):
    return NET.format(body=indent(f"{slices}; a += 1".replace("; ", "\n"), " " * 8))


@pytest.mark.parametrize("slices", DISJOINT)
def test_write_to_a_disjoint_slice_is_rewritten(library, slices):
    assert "a = a + 1" in library.rewrite(create_source(slices))
    library.assert_preserved(RUNS)


@pytest.mark.parametrize("slices", OVERLAPPING)
def test_write_to_a_possibly_overlapping_slice_stays(library, slices):
    assert "a += 1" in library.rewrite(create_source(slices))
    original = library.run_code(library.original, RUNS)["result"]
    forced = library.run_code(library.original.replace("a += 1", "a = a + 1"), RUNS)["result"]
    assert str(original) != str(forced)


def test_disjoint_intervals_share_no_element():
    constants = [None, *map(Bound, range(-3, 4))]
    multiples = [None, *(Bound(k, "n", is_size) for k in (-1, 1, 2) for is_size in (False, True))]
    disjoint_count = 0
    for bounds in (*product(constants, repeat=4), *product(multiples, repeat=4)):
        if not are_disjoint([Interval(0, *bounds[:2])], [Interval(0, *bounds[2:])]):
            continue
        disjoint_count += 1
        is_size = any(bound and bound.is_size for bound in bounds)
        for length, n in product(range(7), range(0 if is_size else -3, 4)):
            a, b, c, d = (x and x.factor * (n if x.symbol else 1) for x in bounds)
            assert set(range(length)[a:b]).isdisjoint(range(length)[c:d]), bounds
    assert disjoint_count > 1000
