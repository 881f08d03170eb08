"""GitHub's SARIF fingerprint. The expected values are the output of its upload action's code."""

import pytest

from inplace_fix.reports.line_hashes import compute_line_hashes
from inplace_fix_analysis.source import Source

from ..samples import FAULT, write_file


def hash_bytes(data):
    return compute_line_hashes(Source.decode("a.py", data))


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"y += 1\nz = 2\n", "59517291001d21d2:1"),
        (b"\ty+=1\r\nz = 2\r", "59517291001d21d2:1"),
        (b"y += 1\nz = 2", "4cc135ec64a9ccec:1"),
        ("s = '😀'\n".encode(), "9df057cbed7b445c:1"),
        (b"\xef\xbb\xbfy += 1\n", "ea4dac9321fd926a:1"),
        (b"# coding: latin-1\ns = '\xe9'\n", "ad9f6cd9ef2a7ca9:1"),
        (b"y += 1\n" * 50, "9c5315c4ed0a38d0:1"),
    ],
)
def test_first_line_hash_equals_upload_action(data, expected):
    assert hash_bytes(data)[0] == expected


def test_equal_hashes_are_numbered():
    hashes = hash_bytes(b"y += 1\n" * 50)
    value = hashes[0].removesuffix(":1")
    assert hashes[:3] == [f"{value}:{count}" for count in (1, 2, 3)]
    assert len(set(hashes)) == 51


def test_sarif_result_has_the_hash_of_its_line(cli):
    write_file("a.py", FAULT)
    [result] = cli("--format", "sarif").json["runs"][0]["results"]
    assert result["partialFingerprints"]["primaryLocationLineHash"] == "b5175da5dc4f3db8:1"
