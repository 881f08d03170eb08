"""`python -m tools.fuzz.opinfo`: regenerate the call templates that come from torch's OpInfo.

The result is checked in, because importing OpInfo takes seconds and freezes `torch.backends`.
"""

import itertools
import json
import warnings
from collections.abc import Iterator
from string import Template
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db

from tools.fuzz.generators.opinfo_templates import OPINFO_PATH

MAX_SAMPLES = 20
MAX_TEMPLATES_PER_FUNCTION = 2
DTYPES = {"float": torch.float32, "int": torch.int64, "bool": torch.bool}
# Resizing exposes uninitialized memory. RReLU fills a tensor after saving it, which defeats the
# cloning hooks.
EXCLUDED_OPS = {"resize_", "resize_as_", "nn.functional.rrelu"}
# OpInfo's samples have arbitrary shapes. These arguments suit the fuzzer's 4x4 tensors.
VIEW_ARGUMENTS = (
    *("", "0", "0, 1", "1, 0", "(4, 4)", "data", "0, 0, 4", "0, 2, 2", "0, (2, 2)"),
    *("(4, 4), (1, 4)", "torch.float32", "0.5, training=False"),
)
WRITE_ARGUMENTS = (
    *("", "$operand", "$tensor, $tensor", "$mask, 1", "$mask, $tensor", "$tensor, 0.5", "0"),
    *("0, 1", "0.5", "2, 0, 1.0", "0, order, $tensor", "0, order, 1", "0, pick, $tensor"),
    *("0, pick, $tensor, 'sum'", "0, order, $tensor, 'amax'", "(order,), $tensor"),
    *("pick, $tensor", "data[0], data[1]", "data[None], data[None]", "(4, 4), (1, 4)"),
)
EINSUM_EQUATIONS = ("ij->ji", "ij->ij", "ij", "...j->j...", "ii->i")


def evaluate_template(template: str, tensor: torch.Tensor) -> object:
    """The value of `template` with `tensor` as `$x`, or the exception that it raises."""
    other = torch.ones(4, 4, dtype=tensor.dtype)
    namespace = {
        "torch": torch,
        "x": tensor,
        "other": other,
        "data": torch.ones(4, 4),
        "mask": other.bool(),
        "order": torch.arange(4),
        "pick": torch.zeros(4, 4, dtype=torch.int64),
    }
    source = Template(template).substitute(x="x", operand="other", tensor="other", mask="mask")
    try:
        return eval(source, namespace)
    except Exception as error:
        return error


def shares_storage(value: object, tensor: object) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and isinstance(tensor, torch.Tensor)
        and value.layout == tensor.layout == torch.strided
        and value.numel() > 0
        and value.untyped_storage().data_ptr() == tensor.untyped_storage().data_ptr()
    )


def may_return_alias(op: Any) -> bool:
    if op.name == "einsum":  # its samples lack the equations that give a view
        return True
    if op.name.startswith("jiterator") or not op.supports_dtype(torch.float32, "cpu"):
        return False
    for sample in itertools.islice(op.sample_inputs("cpu", torch.float32), MAX_SAMPLES):
        result = op(sample.input, *sample.args, **sample.kwargs)
        if shares_storage(_get_first_item(result), _get_first_item(sample.input)):
            return True
    return False


def _get_first_item(value: object) -> object:
    return value[0] if isinstance(value, list | tuple) and value else value


def list_names(op: Any) -> list[str]:
    return [op.name, *(alias.name for alias in op.aliases)]


def format_call(function: str, *arguments: str) -> str:
    return f"{function}({', '.join(filter(None, arguments))})"


def list_view_candidates(name: str) -> Iterator[list[str]]:
    """Candidate templates, in one list for each spelling of the op."""
    if name == "einsum":
        yield from ([f"torch.einsum({equation!r}, $x)"] for equation in EINSUM_EQUATIONS)
        return
    yield [format_call(f"torch.{name}", "$x", arguments) for arguments in VIEW_ARGUMENTS]
    yield [f"$x.{name}", *(format_call(f"$x.{name}", arguments) for arguments in VIEW_ARGUMENTS)]


def derive_views() -> dict[str, bool]:
    """Maps each template that returns an alias of `$x` to whether it keeps the shape."""
    views = {}
    for name in {name for op in filter(may_return_alias, op_db) for name in list_names(op)}:
        for candidates in list_view_candidates(name):
            accepted = []
            for template in candidates:
                tensor = torch.ones(4, 4)
                result = evaluate_template(template, tensor)
                item: Any = _get_first_item(result)
                if shares_storage(item, tensor) and tensor._version == 0:
                    suffix = "" if item is result else "[0]"
                    accepted.append((template + suffix, item.shape == tensor.shape))
            views.update(accepted[:MAX_TEMPLATES_PER_FUNCTION])
    return views


def list_write_candidates(name: str) -> Iterator[list[str]]:
    function = f"torch.{name}"
    if name.startswith("nn.functional."):
        yield [format_call(function, "$x", a, "inplace=True") for a in ("", "0.5, 0.25")]
        return
    yield [format_call(f"$x.{name.removesuffix('_')}_", a) for a in WRITE_ARGUMENTS]
    yield [format_call(function, "$x", a, "out=$x") for a in WRITE_ARGUMENTS]


def derive_writes() -> dict[str, list[str]]:
    """Maps each template that writes to `$x` to the dtype categories that it accepts."""
    ops = [op for op in op_db if op.inplace_variant and op.name not in EXCLUDED_OPS]
    writes = {}
    for name in {name for op in ops for name in list_names(op)}:
        for candidates in list_write_candidates(name):
            accepted = [(t, categories) for t in candidates if (categories := list_categories(t))]
            limit = 1 if "out=" in candidates[0] else MAX_TEMPLATES_PER_FUNCTION
            writes.update(accepted[:limit])
    return writes


def list_categories(template: str) -> list[str]:
    categories = []
    for category, dtype in DTYPES.items():
        tensor = torch.ones(4, 4, dtype=dtype)
        if evaluate_template(template, tensor) is tensor and tensor._version > 0:
            categories.append(category)
    return categories


def main() -> None:
    warnings.simplefilter("ignore")
    sections = []
    for name, entries in {"views": derive_views(), "writes": derive_writes()}.items():
        lines = [f"{json.dumps(key)}: {json.dumps(entries[key])}" for key in sorted(entries)]
        sections.append(f'"{name}": {{\n' + ",\n".join(lines) + "\n}")
    OPINFO_PATH.write_text("{\n" + ",\n".join(sections) + "\n}\n")


if __name__ == "__main__":
    main()
