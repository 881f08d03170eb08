"""The lines to which an ignore comment applies."""

import pytest

from inplace_fix.results.suppression import SuppressionFilter
from inplace_fix.settings import Settings

from ..samples import find_span, make_result, write_file


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A\nB  IGNORE\nC\n", "B"),
        ("IGNORE\nA\n", ""),
        ("A = \\\n  B  IGNORE\nC\n", "AB"),
        ("A[0] = (\n    B  IGNORE\n)\nC\n", "AB"),
        ("x = (\n    A.f()\n    .g(\n        B\n    )  IGNORE\n)\nC\n", "AB"),
        ("f(\n    A,\n    B,  IGNORE\n    C,\n)\n", "B"),
        ("f(A,\n  B,\n  C  IGNORE\n)\n", "C"),
        ("f(\n    A,\n    g(\n        B\n    ),  IGNORE\n    C,\n)\n", "B"),
        ("if (\n    A  IGNORE\n):\n    B\n", "A"),
    ],
)
def test_comment_scope_survives_wrapping_and_excludes_other_items(text, expected):
    path = write_file("a.py", text.replace("IGNORE", "# inplace-fix: ignore"))
    suppression = SuppressionFilter(make_result().workspace, Settings())
    names = [name for name in "ABC" if name in text]
    assert (
        "".join(n for n in names if suppression.has_ignore_comment(find_span(path, n))) == expected
    )
