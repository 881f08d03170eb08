"""The table as a whole agrees with the installed torch, and resolves every call."""

import json
import subprocess
import sys
from pathlib import Path

from inplace_fix_analysis.ops import BIAS, OUT, WEIGHT, Key, OpEffects, find_layer, find_op

from .lookup import NUMBER, TS, UNKNOWN, T

ROOT = Path(__file__).parents[2]
TABLE = ROOT / "analysis" / "inplace_fix_analysis" / "ops"


def read_entries(path: Path) -> dict[str, object]:
    table = json.loads(path.read_text(encoding="utf-8"))
    return {
        name: table[entry] if isinstance(entry, str) else entry for name, entry in table.items()
    }


def test_table_agrees_with_installed_torch(tmp_path: Path) -> None:
    # In a subprocess, since importing OpInfo freezes the flags in torch.backends.
    subprocess.run([sys.executable, "-m", "tools.op_table", tmp_path], cwd=ROOT, check=True)
    for path in sorted(tmp_path.glob("*.json")):
        probed, stored = read_entries(path), read_entries(TABLE / path.name)
        stale = sorted(name for name in probed | stored if probed.get(name) != stored.get(name))
        assert not stale, "run `python -m tools.op_table` and review the diff"


def test_lookup_does_not_import_torch() -> None:
    code = (
        "import sys; from inplace_fix_analysis.ops import find_op;"
        "assert find_op('torch.relu') and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


UNUSUAL_CALLS = [(), (T,), (T, T), (TS, 1), (UNKNOWN, T, None), ("a", NUMBER, TS), (T,) * 9]


def assert_consistent(effects: OpEffects, keys: set[Key]) -> None:
    for key, saves in effects.saves.items():
        assert {key, *saves.always, *saves.sometimes} <= keys | {OUT}
        assert not set(saves.always) & set(saves.sometimes)
    assert effects.writes is None or effects.writes in keys
    assert all(index < len(effects.outputs) for index in effects.saved_outputs)


def test_every_op_resolves_every_call() -> None:
    for name in read_entries(TABLE / "functions.json"):
        spec = find_op(name)
        assert spec is not None
        for args in UNUSUAL_CALLS:
            effects = spec.get_effects(args, (("odd", T),))
            assert_consistent(effects, {*range(len(args)), "odd"})


def test_every_layer_resolves_every_call() -> None:
    for name in read_entries(TABLE / "layers.json"):
        spec = find_layer(name)
        assert spec is not None
        for args in UNUSUAL_CALLS:
            for options in ({}, dict.fromkeys(spec.parameters, UNKNOWN)):
                effects = spec.get_effects(options, args, training=True)
                assert_consistent(effects, {*range(len(args)), WEIGHT, BIAS})


def test_unknown_names() -> None:
    assert find_op("torch.manual_seed") is None
    assert find_op("numpy.add") is None
    assert find_layer("torch.nn.Sequential") is None
