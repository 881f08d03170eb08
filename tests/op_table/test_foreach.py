"""`torch.foreach.NAME` has the facts of `torch._foreach_NAME`, and static analysis applies them."""

import inspect

import pytest
import torch

from inplace_fix.api.static_check import check
from inplace_fix_analysis.ops import OUT

from .lookup import NUMBER, TS, T, get_always_saved, get_op, resolve_call

PUBLIC_NAMES = torch.foreach.__all__


def test_public_functions_forward_arguments_in_order(monkeypatch):
    # The generator copies the private entries, which is valid only while this holds.
    calls = []
    for name in PUBLIC_NAMES:
        monkeypatch.setattr(torch, f"_foreach_{name}", lambda *args, **_: calls.append(args))
        function = getattr(torch.foreach, name)
        arguments = tuple(
            parameter.name
            for parameter in inspect.signature(function).parameters.values()
            if parameter.kind is parameter.POSITIONAL_ONLY
        )
        function(*arguments)
        assert calls.pop()[: len(arguments)] == arguments, name
        monkeypatch.undo()


def test_public_entries_equal_private_entries():
    for name in PUBLIC_NAMES:
        assert get_op(f"foreach.{name}").is_probed, name
        for args in [(TS,), (TS, NUMBER), (TS, T), (TS, TS), (TS, TS, TS)]:
            effects = resolve_call(f"foreach.{name}", *args)
            assert effects == resolve_call(f"_foreach_{name}", *args), name
            assert effects.writes == (0 if name.endswith("_") else None), name


def test_saved_operands_and_out_of_place_variant():
    assert get_always_saved(resolve_call("foreach.exp", TS)) == {OUT}
    assert get_always_saved(resolve_call("foreach.mm", TS, TS)) == {0, 1}
    assert get_always_saved(resolve_call("foreach.pow", NUMBER, TS)) == {1, OUT}
    assert get_op("foreach.add_").out_of_place.name == "torch.foreach.add"


@pytest.mark.parametrize(
    ("statement", "expected_lines"),
    [
        ("torch.foreach.add_([saved], 1)", [6]),
        ("torch.foreach.mul_([unsaved, saved], 2)", [6]),
        ("foreach.zero_((saved,))", [6]),
        ("torch.foreach.add_([weight], 1)", [6]),
        ("torch.foreach.add_([unsaved], 1)", []),
        ("torch.foreach.add_([unsaved], [saved], alpha=2)", []),
        ("torch.foreach.add([saved], 1)", []),
        ("with torch.no_grad(): torch.foreach.mul_([weight], 0.9)", []),
    ],
)
def test_static_analysis_reports_writes_to_first_list(tmp_path, statement, expected_lines):
    path = tmp_path / "main.py"
    path.write_text(
        "import torch\n"
        "from torch import foreach\n"
        "weight = torch.ones(3, requires_grad=True)\n"
        "saved = weight.exp()\n"
        "unsaved = weight * 2\n"
        f"{statement}\n"
        "(saved + unsaved).sum().backward()\n"
    )
    assert [finding.line for finding in check(path, use_cache=False).findings] == expected_lines


def test_in_place_function_saves_its_written_list(tmp_path):
    path = tmp_path / "main.py"
    path.write_text(
        "import torch\n"
        "hidden = torch.ones(3, requires_grad=True) * 2\n"
        "torch.foreach.exp_([hidden])\n"
        "hidden += 1\n"
        "hidden.sum().backward()\n"
    )
    assert [finding.line for finding in check(path, use_cache=False).findings] == [4]
