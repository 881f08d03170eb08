"""The syntactic proof that a write can be made out of place, without the interpreter."""

import ast

import pytest

from inplace_fix_analysis.checks.rebinding import find_rebinding_blocker
from inplace_fix_analysis.interpreter.expressions import EVALUATORS
from inplace_fix_analysis.interpreter.statements import EXECUTORS


def find_blocker(before, after):
    lines = ["def forward(a):", "x = a * 2", *before.split("; "), "x += 1", *after.split("; ")]
    function = ast.parse("\n    ".join(lines)).body[0]
    write = next(node for node in ast.walk(function) if isinstance(node, ast.AugAssign))
    return find_rebinding_blocker(function, write)


@pytest.mark.parametrize(("base", "handlers"), [(ast.expr, EVALUATORS), (ast.stmt, EXECUTORS)])
def test_every_node_class_has_a_handler(base, handlers):
    assert set(base.__subclasses__()) == set(handlers)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("pass", "return x"),
        ("y = x.exp()", "return x + y"),
        ("y = x; print(y)", "return x"),
        ("y = x; y = a", "return x + y"),
        ("y = x.t()", "return x.view(y.shape)"),
        ("x, y = x.chunk(2)", "return x + y"),
        ("y = torch.cat([x, a])", "return x, y"),
        ("y = x[a > 0]", "return x, y"),
    ],
)
def test_write_without_live_alias_is_accepted(before, after):
    assert find_blocker(before, after) is None


@pytest.mark.parametrize(
    ("before", "after", "expected_reason"),
    [
        ("y = x", "return y", "reads it through `y`"),
        ("y = x[:, :2].t()", "return y", "reads it through `y`"),
        ("y = torch.einsum('ij->ji', x)", "return y", "reads it through `y`"),
        ("y = x if a else a", "return y", "reads it through `y`"),
        ("y = t'{x}'", "return x", "may keep an alias"),
        ("y = {'key': x}.values()", "return x", "may keep an alias"),
        ("y = lambda value=x: value", "return x", "may keep an alias"),
        ("y = functools.partial(print, x)", "return x", "may keep an alias"),
        ("y = id(x)", "return x", "may keep an alias"),
        ("a.cached = x", "return x", "may keep an alias"),
        ("history.append(x)", "return x", "may keep an alias"),
        ("y = lambda: x", "return x", "not a local variable"),
        ("y = locals()", "return x", "not a local variable"),
    ],
)
def test_write_with_possible_alias_is_rejected(before, after, expected_reason):
    assert expected_reason in find_blocker(before, after)
