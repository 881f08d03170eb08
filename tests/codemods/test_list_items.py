"""Writes to a list item, an accumulator, or a variable that is unpacked from an iterator."""

import pytest

import inplace_fix
from tools.fuzz.execution import compare_executions, run_program
from tools.fuzz.program import Program

SCRIPT = """\
import json, torch
w = torch.rand(4, 4, requires_grad=True)
history = []
def identity(value):
    return value
def remember(value):
    history.append(value)
    return value * 2
def iterate(value):
    yield value
def compute(count, index):
    x = (w * 0.5).exp()
    {body}
    print(items, history, x)
    return sum(item.sum() for item in items)
compute(json.loads("3"), 2).backward()
"""
COMPREHENSION = "items = [x.tanh() for _ in range(count)]"
WRITE = "items[index] += w"


@pytest.fixture
def fix_statements(tmp_path):
    """Returns the fixed script, which computes what the original states."""

    def write_fixes(statements):
        path, source = tmp_path / "main.py", SCRIPT.format(body="\n    ".join(statements))
        path.write_text(source)
        assert inplace_fix.check(path).write().findings
        expected = run_program(Program((source,)), clone_saved=True)
        actual = run_program(Program((path.read_text(),)), clone_saved=True)
        assert not actual.exception
        assert compare_executions(expected, actual) is None
        return path.read_text()

    return write_fixes


@pytest.mark.parametrize(
    "statements",
    [
        [COMPREHENSION, WRITE],
        [COMPREHENSION, "for i in range(len(items) - 1):", "    items[i + 1] += items[i].sin()"],
        [COMPREHENSION, "size = items[0].sum()", "items[1] += size", "alias = items[:]"],
        ["items = [x.tanh(), torch.sigmoid(x), identity(x.exp())]", "items[1] += w"],
        ["items = []", "for _ in range(count):", "    items.append(x.exp())", "items[1] += w"],
        [COMPREHENSION, "items[0] = x.exp()", "items[0] += w"],
    ],
)
def test_item_without_another_alias_is_replaced(statements, fix_statements):
    fixed = fix_statements(statements)
    assert "+=" not in fixed
    assert ".clone()" not in fixed


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (["items = [identity(x) for _ in range(count)]"], []),
        (["items = [x.tanh()] * count"], []),
        (["items = [x.tanh(), x.exp(), x.t()]"], []),
        (["items = [identity(t) for t in (x.exp(),) for _ in range(count)]"], []),
        ([COMPREHENSION, "items[0] = identity(items[index])"], []),
        ([COMPREHENSION, "items.append(identity(items[index]))"], []),
        ([COMPREHENSION, "remember(items[index])"], []),
        ([COMPREHENSION, "alias = identity(items[index])"], ["print(alias)"]),
        ([COMPREHENSION, "alias = items[count - 1].view(-1)"], ["print(alias)"]),
        ([COMPREHENSION, "alias = iterate(items[index])"], ["print(list(alias))"]),
        ([COMPREHENSION, "alias = items[:]"], ["print(alias)"]),
        ([COMPREHENSION, "alias = lambda first=tuple(items): first"], ["print(alias())"]),
    ],
)
def test_item_with_a_possible_alias_is_written_in_place(before, after, fix_statements):
    assert WRITE in fix_statements([*before, WRITE, *after])


def test_item_keeps_its_dtype_whichever_the_index_selects(fix_statements):
    items = "items = [x.exp(), x.exp(), x.bfloat16().exp()]"
    assert "+=" not in fix_statements([items, "for i in range(count):", "    items[i] += w"])


@pytest.mark.parametrize(
    "unpacked",
    [
        "map(torch.tanh, (x.exp(), x.sin(), w))",
        "map(lambda t: t.t(), (x.exp(), x.tanh(), x))",
        "map(lambda t: t.view(2, 8), torch.cat([x, x, x]).chunk(3))",
    ],
)
def test_mapped_variable_without_another_alias_is_rebound(unpacked, fix_statements):
    statements = [f"q, k, v = {unpacked}", "q *= 2", "items = [q, k, v]"]
    assert "q = q * 2" in fix_statements(statements)


@pytest.mark.parametrize(
    "unpacked",
    [
        "map(identity, (y, x.exp(), y))",
        "map(lambda t: t.t(), (y, x, y))",
        "map(lambda t: (remember(t), t)[1], (y, x, x))",
        "map(lambda _: identity(y), range(count))",
        "(identity(y) for _ in range(count))",
        "[identity(y) for _ in range(count)]",
        "[identity(t) for i, t in enumerate((y, x.exp(), x.sin(), y)) if i != count - 2]",
    ],
)
def test_unpacked_variable_with_a_possible_alias_is_written_in_place(unpacked, fix_statements):
    statements = ["y = x.exp()", f"q, k, v = {unpacked}", "q *= 2", "items = [q, v]"]
    assert "q *= 2" in fix_statements(statements)


EITHER_TENSOR = "total = x.tanh() if count > 2 else x.exp()"


@pytest.mark.parametrize("condition", ["", "if count > 1: "])
def test_accumulator_with_two_sources_is_rebound(condition, fix_statements):
    loop = ["for _ in range(count):", f"    {condition}total += w"]
    statements = [EITHER_TENSOR, *loop, "items = [total]"]
    assert "total = total + w" in fix_statements(statements)


def test_alias_that_only_an_empty_loop_refreshes_keeps_the_write(fix_statements):
    loop = ["for _ in range(count - 3):", "    alias = total"]
    statements = [EITHER_TENSOR, "alias = total", "total += w", *loop, "items = [total, alias]"]
    assert "total += w" in fix_statements(statements)
