"""The cache's serialization, which depends on accurate type annotations in the other packages."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.msgpack import Decoder

import inplace_fix
from inplace_fix.engine import cache
from inplace_fix.engine.cache_storage import CACHE_DIRECTORY
from inplace_fix.engine.serialization import decode_value, encode_value

from ..samples import FAULT, REPOSITORY, write_file


def test_task_outcomes_and_results_round_trip(monkeypatch):
    for program in (REPOSITORY / "golden").glob("*/before.py"):
        shutil.copyfile(program, f"{program.parent.name.replace('-', '_')}.py")
    task_types, add_outcome = set(), cache.ProjectCache.add_outcome

    def assert_round_trip(self, task, outcome, dependencies):
        decoder = cache._outcome_decoders[type(task)]
        assert decoder.decode(encode_value(outcome)) == outcome
        task_types.add(type(task))
        add_outcome(self, task, outcome, dependencies)

    monkeypatch.setattr(cache.ProjectCache, "add_outcome", assert_round_trip)
    expected = inplace_fix.check(everything=True)
    assert (expected.problems, len(task_types) > 1) == ((), True)
    monkeypatch.delattr(cache.ProjectCache, "load_outcomes")  # only a cache miss calls it
    assert inplace_fix.check(everything=True).plan == expected.plan


def test_cache_key_is_independent_of_hash_seed():
    script = (
        "from inplace_fix import Rewrite\n"
        "from inplace_fix.engine.serialization import compute_cache_key\n"
        "print(compute_cache_key([{(1, 'a'): frozenset(Rewrite)}, set('abcdef')]))"
    )
    environments = ({**os.environ, "PYTHONHASHSEED": seed} for seed in "12")
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], env=e) for e in environments
    )
    assert first == second


def test_unsupported_values_are_cache_misses():
    assert encode_value("\udc80") is None
    assert encode_value(2**64) is None
    assert decode_value(encode_value("text"), Decoder(int)) is None


@pytest.mark.parametrize(
    "corrupt",
    [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b"y + 1", b"y + 2")],
)
def test_corrupt_cache_files_are_ignored(corrupt):
    write_file("a.py", FAULT)
    write_file("b.py", FAULT)
    expected = inplace_fix.check().plan
    first, second = Path(CACHE_DIRECTORY).glob("*.msgpack")
    for path in (first, second):
        path.write_bytes(corrupt(path.read_bytes()))
    assert inplace_fix.check().plan == expected


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
def test_undecodable_file_name_is_checked():
    write_file("a.py", FAULT)
    write_file(os.fsdecode(b"\xff.py"), FAULT)
    assert [len(inplace_fix.check().findings) for _ in range(2)] == [2, 2]
