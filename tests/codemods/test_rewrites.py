"""The candidates of individual rewrites, for facts that the tests supply."""

from dataclasses import replace

import pytest

from inplace_fix_analysis.findings import CloneSite
from inplace_fix_analysis.rules import Rule
from inplace_fix_analysis.write_facts import Promotion, WriteFacts, WriteKind
from inplace_fix_codemods.candidates import generate_fixes
from inplace_fix_codemods.node_context import WriteContext
from inplace_fix_codemods.request import FixRequest

from .helpers import apply_in_order, locate_code


def create_write_request(text, code, kind, operation="", **facts):
    location = locate_code(text, code)
    project, span = location.project, location.span
    write = WriteContext(project, span, WriteFacts(kind, operation, span, span, **facts))
    return FixRequest(project, Rule.OVERWRITTEN_SAVED_TENSOR, location, [write], can_rebind=True)


def apply_first_fix(request):
    return apply_in_order(request.location.source, next(generate_fixes(request)).edits)


@pytest.mark.parametrize(
    ("code", "promotion", "expected"),
    [
        ("x += a * b", Promotion.NONE, "x = x + a * b"),
        ("x += a + b", Promotion.NONE, "x = x + (a + b)"),
        ("x *= a if c else b", Promotion.POSSIBLE, "x = x * (a if c else b)"),
        ("x += y", Promotion.REACHED, "x = (x + y).to(x.dtype)"),
    ],
)
def test_plain_operator_preserves_precedence_and_dtype(code, promotion, expected):
    request = create_write_request(code, code, WriteKind.OPERATOR, promotion=promotion)
    assert apply_first_fix(request) == expected


@pytest.mark.parametrize(
    ("text", "code", "operation", "expected"),
    [
        ("x.add_(y)", "x.add_(y)", "add_", "x = x.add(y)"),
        ("z = x.add_(y)", "x.add_(y)", "add_", "z = x.add(y)"),
        ("x.zero_()", "x.zero_()", "zero_", "import torch\n\nx = torch.zeros_like(x)"),
    ],
)
def test_out_of_place_method_assigns_a_discarded_result(text, code, operation, expected):
    request = create_write_request(text, code, WriteKind.METHOD, operation, is_unpermuted=True)
    assert apply_first_fix(request) == expected


def test_masked_where_uses_the_files_name_for_torch():
    text = "import torch as th\nx[m] = 0\n"
    request = create_write_request(
        text, "x[m]", WriteKind.INDEX, has_full_mask=True, is_floating=True
    )
    assert apply_first_fix(request) == "import torch as th\nx = th.where(m, 0, x)\n"


def test_slice_views_converts_split_sizes_to_offsets():
    origin = locate_code("a, b, c = x.split([n - 1, 2, 3], 1)", "x.split([n - 1, 2, 3], 1)")
    request = FixRequest(origin.project, Rule.WRITE_TO_SPLIT_VIEW, origin, origins=[origin])
    assert apply_first_fix(request) == "a, b, c = x.tensor_split([(n - 1), (n - 1) + 2], dim=1)"


def test_rebinding_is_unsafe_if_an_alias_observes_the_write():
    request = create_write_request(
        "x += y", "x += y", WriteKind.OPERATOR, rewrite_blocker="z reads it"
    )
    assert next(generate_fixes(request)).changes == "z reads it"


def test_no_rewrite_rebinds_without_can_rebind():
    request = create_write_request("x += y", "x += y", WriteKind.OPERATOR)
    assert list(generate_fixes(replace(request, can_rebind=False))) == []


@pytest.mark.parametrize("has_stale_graph", [False, True])
def test_clone_at_save_is_unsafe_for_a_stale_graph(has_stale_graph):
    operand = locate_code("f(x)", "x")
    sites = [CloneSite(operand.span)]
    request = FixRequest(operand.project, clone_sites=sites, has_stale_graph=has_stale_graph)
    (fix,) = generate_fixes(request)
    assert apply_in_order(operand.source, fix.edits) == "f(x.clone())"
    assert fix.safe is not has_stale_graph
