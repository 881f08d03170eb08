"""Bytes outside the edits are preserved, and applying the patch with git equals `--write`."""

import os
import random

import pytest

from inplace_fix_analysis.source import Source
from inplace_fix_codemods.edits import Edit

from ..samples import FAULT, FIXED, make_fix, make_replacement, make_result, write_file

ENCODINGS = {"utf-8": "é😀\u2028", "utf-8-sig": "é😀", "latin-1": "é\x85", "shift_jis": "表ソ"}
NAMES = ["plain", "with space", "naïve 模型", 'quo"te', "back\\slash", "tab\there", "new\nline"]


def write_random_file(rng, name):
    """Write a file. Return edits for it, and the independently computed expected bytes."""
    encoding = rng.choice(list(ENCODINGS))
    endings = rng.choice([["\n"], ["\r\n"], ["\r"], ["\n", "\r\n", "\r"]])
    atoms = ["x", "y += 1", "\t", " ", "\f", "-- a", "++ b", "@@", "\\", *ENCODINGS[encoding]]

    def generate_text(max_length):
        return "".join(rng.choice(atoms + endings * 5) for _ in range(rng.randint(0, max_length)))

    cookie = "" if encoding.startswith("utf-8") else f"# coding: {encoding}\n"
    old = new = cookie + generate_text(rng.choice([0, 30]))
    edits = []
    for _ in range(rng.randint(1, 5)):
        removed, added, unchanged = (
            generate_text(rng.choice([0, 8])),
            generate_text(8),
            generate_text(rng.choice([0, 4, 60])),
        )
        added += "z" * (not removed and not added) + "#" * len(edits)
        edits.append(Edit(os.path.abspath(name), len(old), len(old) + len(removed), added))
        old, new = old + removed + unchanged, new + added + unchanged
    write_file(name, old.encode(encoding))
    return edits, new.encode(encoding)


@pytest.mark.parametrize("seed", range(8))
def test_patch_and_write_give_the_same_bytes(seed, git, project):
    rng = random.Random(seed)
    files = {
        (name := f"{n} {rng.choice(NAMES)}.py"): write_random_file(rng, name) for n in range(40)
    }
    before = {name: (project / name).read_bytes() for name in files}
    expected = {name: new for name, (_, new) in files.items()}
    result = make_result(rewrites=[make_fix(*edits) for edits, _ in files.values()])

    patch = result.diff()
    assert result.write().problems == ()
    assert {name: (project / name).read_bytes() for name in files} == expected

    for name, data in before.items():
        write_file(name, data)
    git("apply", stdin=patch)
    assert {name: (project / name).read_bytes() for name in files} == expected


def test_patch_is_minimal_and_has_context():
    write_file("a.py", FAULT)
    assert make_result(make_replacement("a.py", "y += 1", "y = y + 1")).diff().decode() == (
        "--- a/a.py\n+++ b/a.py\n@@ -2,5 +2,5 @@\n \n w = torch.ones(3, requires_grad=True)\n"
        " y = torch.sigmoid(w)\n-y += 1\n+y = y + 1\n y.sum().backward()\n"
    )


def test_patch_applies_from_repository_subdirectory(commit, git, monkeypatch):
    path = write_file("sub/a.py", FAULT).resolve()
    commit()
    monkeypatch.chdir("sub")
    git("apply", stdin=make_result(make_replacement("a.py", "y += 1", "y = y + 1")).diff())
    assert path.read_text() == FIXED


def test_patch_for_files_outside_the_working_directory_starts_at_the_root(monkeypatch, project):
    write_file("a.py", FAULT)
    result = make_result(make_replacement("a.py", "y += 1", "y = y + 1"))
    monkeypatch.chdir(write_file("elsewhere/b.py", "").parent)
    assert result.patch_directory == str(project)
    assert result.diff().startswith(b"--- a/a.py\n")


def test_encoding_that_does_not_round_trip_is_rejected():
    data = b"# coding: cp932\n# \x87\x90\ny += 1\n"  # one of two spellings of U+2252
    path = write_file("a.py", data)
    assert Source.read("a.py").text.encode("cp932") != data
    [problem] = make_result(make_replacement("a.py", "y += 1", "y = y + 1")).write().problems
    assert "does not round-trip through cp932" in problem.cause
    assert path.read_bytes() == data
