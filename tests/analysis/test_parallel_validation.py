"""A fix that many entry points must validate is validated by all workers."""

from dataclasses import replace

import pytest

from inplace_fix.engine import parallel_executor
from inplace_fix_analysis.limits import LIMITS
from inplace_fix_codemods import planner

GATE = """
def gate(x):
    y = x.sigmoid()
    y *= 2
    return y
"""
SCRIPT = """
from gate import gate
gate(torch.ones(2, requires_grad=True) * {}).sum().backward()
"""


@pytest.mark.parametrize("processes", [1, 2])
def test_shared_validation_gives_the_same_plan(sandbox, monkeypatch, processes):
    sandbox.write({"gate.py": GATE, **{f"train{i}.py": SCRIPT.format(i) for i in (2, 3, 4)}})
    expected = sandbox.check(use_cache=False)
    assert len(expected.fixes) == 1

    monkeypatch.setattr(planner, "LIMITS", replace(LIMITS, max_serial_validation_cost=0))
    monkeypatch.setattr(planner, "_run_fix_task", None)  # the path of a cheap task
    monkeypatch.setattr(parallel_executor, "MIN_TASKS_FOR_POOL", 1)
    assert sandbox.check(processes=processes).plan == expected.plan
    sandbox.write({"unrelated.py": ""})  # the validations now come from the cache
    assert sandbox.check(processes=processes).plan == expected.plan
