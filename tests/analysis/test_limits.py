"""Code that could make the analysis hang, crash or run it."""

import gc
import os
import sys

import pytest

import inplace_fix
from inplace_fix.engine import parallel_executor
from inplace_fix_analysis.domain.values import AbstractValue
from inplace_fix_analysis.driver import tasks
from inplace_fix_analysis.driver.analyze_entry import analyze_entry
from inplace_fix_analysis.limits import LIMITS, Limits

FAULT = "y = torch.ones(2, requires_grad=True).exp()\ny += 1  # fault\ny.sum().backward()\n"
PATHOLOGICAL_PROGRAMS = {
    "recursion": "def f(x):\n    x += 1\n    return f(x) + f(x)\nf(torch.ones(1))\n",
    "a thousand terms": "x = torch.ones(1)\nx += " + " + ".join(["x"] * 1000) + "\n",
    "a thousand elifs": "k = input()\nif k == '':\n    pass\n"
    + "".join(f"elif k == '{n}':\n    pass\n" for n in range(1000)),
    "huge constants": "n = 9 ** 9 ** 9\nfor i in range(10 ** 12):\n    s = 'a' * n\n",
    "a list in itself": "import copy\nx = []\nx.append(x)\ncopy.deepcopy(x)\ntorch.cat(x)\n",
    "many branches": "x = torch.ones(1)\n" + "if x.sum() > 0:\n    x = x.clone()\n" * 300,
    "nested loops": "".join(f"{' ' * n}for i{n} in range(4):\n" for n in range(12))
    + " " * 12
    + "pass\n",
}


@pytest.mark.parametrize("name", PATHOLOGICAL_PROGRAMS)
def test_pathological_code_does_not_hide_a_later_fault(sandbox, name):
    sandbox.write({"main.py": PATHOLOGICAL_PROGRAMS[name] + FAULT})
    assert sandbox.get_findings() == sandbox.get_expected_findings()


def test_write_with_a_long_operand_is_fixed(sandbox):
    sandbox.write({"main.py": "x = 1\n" + FAULT.replace("+= 1", "+= " + " + ".join(["x"] * 500))})
    assert len(sandbox.check().fixes) == 1


def test_exhausted_recursion_is_reported_as_a_limit(sandbox, monkeypatch):
    def recurse():
        return recurse()

    monkeypatch.setattr(tasks, "analyze_entry", create_failing_analyzer("main.py", recurse))
    sandbox.write({"main.py": FAULT})
    (problem,) = inplace_fix.check(sandbox.root).problems
    assert problem.cause == "nested too deeply for the recursion limit of 12,000"


def test_entry_over_budget_is_unresolved_and_not_rewritten(sandbox):
    calls = "".join(f"def f{n}(x):\n    return f{n + 1}(x) + f{n + 1}(x)\n" for n in range(4))
    body = "def f4(x):\n" + "    x = x * 2\n" * 41_000 + "    return x\n"
    main = "y = nn.Linear(2, 2)(torch.ones(2))\ny += 1\nf0(y).sum().backward()\n"
    sandbox.write({"main.py": calls + body + main})
    result = sandbox.check(everything=True)
    assert (result.fixes, result.unresolved) == ((), 1)


def test_a_few_lines_that_copy_many_layers_count_against_the_limit(sandbox, monkeypatch):
    monkeypatch.setattr("inplace_fix_analysis.domain.budget.LIMITS", Limits(max_steps=300))
    doubling = "m = nn.ModuleList([m, copy.deepcopy(m)])\n" * 12
    sandbox.write({"main.py": f"import copy\nm = nn.Linear(2, 2)\n{doubling}{FAULT}"})
    assert sandbox.check().unresolved == 2  # the script, and the write that it did not reach


def test_truncated_caller_search_is_unresolved(sandbox):
    caller = "from ops import shift\ndef f(x):\n    return shift(x.sin())\n"
    sandbox.write({"ops.py": "def shift(y: torch.Tensor):\n    y += 1\n    return y\n"})
    sandbox.write({f"user{index}.py": caller for index in range(LIMITS.max_caller_files)})
    assert not sandbox.check("ops.py").unresolved
    sandbox.write({"one_more_user.py": caller})
    assert sandbox.check("ops.py").unresolved == 2  # the function and its write


def test_library_call_restores_the_collector_and_the_recursion_limit(sandbox):
    sandbox.write({"main.py": FAULT})
    expected = gc.isenabled(), gc.get_freeze_count(), sys.getrecursionlimit()
    assert sandbox.check().findings
    assert (gc.isenabled(), gc.get_freeze_count(), sys.getrecursionlimit()) == expected


def test_the_code_is_not_run(sandbox):
    trace = sandbox.root / "ran"
    sandbox.write({"a.py": f"open({str(trace)!r}, 'w')\n", "main.py": "import a\n" + FAULT})
    assert sandbox.get_findings() == sandbox.get_expected_findings()
    assert not trace.exists()


def test_an_import_is_not_followed_through_a_link_out_of_the_project(sandbox, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside") / "gates.py"
    outside.write_text("def gate(x):\n    return x.sigmoid()\n")
    (sandbox.root / "gates.py").symlink_to(outside)
    main = (
        "from gates import gate\ny = gate(torch.ones(2, requires_grad=True))\ny += 1\ny.backward()"
    )
    sandbox.write({"main.py": main})
    assert not sandbox.get_findings("main.py")


def create_failing_analyzer(name, failure):
    def analyze_or_fail(project, code, task):
        return failure() if code.entry.path.endswith(name) else analyze_entry(project, code, task)

    return analyze_or_fail


@pytest.mark.parametrize(
    ("failure", "cause"), [(lambda: 1 / 0, "internal error"), (lambda: os._exit(9), "died")]
)
@pytest.mark.skipif(os.name != "posix" or os.cpu_count() == 1, reason="needs forked workers")
def test_internal_error_or_dead_worker_affects_one_file(sandbox, monkeypatch, failure, cause):
    count = parallel_executor.MIN_TASKS_FOR_POOL
    sandbox.write({f"m{number}.py": FAULT for number in range(count)})
    monkeypatch.setattr(tasks, "analyze_entry", create_failing_analyzer("m7.py", failure))
    result = inplace_fix.check(sandbox.root, processes=2)
    assert [(os.path.basename(p.path), cause in p.cause) for p in result.problems] == [
        ("m7.py", True)
    ]
    assert (len(result.findings), result.exit_code) == (count - 1, 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("#" * (LIMITS.max_source_bytes + 1), "larger than the limit of 4 MiB"),
        ("x = " + "[" * 500 + "]" * 500, "too many nested"),
    ],
    ids=["size", "nesting"],
)
def test_file_over_a_limit_is_rejected_with_the_cause(sandbox, text, cause):
    sandbox.write({"odd.py": text, "main.py": FAULT})
    result = inplace_fix.check(sandbox.root)
    assert [cause in problem.cause for problem in result.problems] == [True]
    assert len(result.findings) == 1


def test_text_of_an_abstract_value_omits_its_fields():
    """With them, a key of a configuration took exponential time to convert."""
    assert all(cls.__repr__ is AbstractValue.__repr__ for cls in AbstractValue.__subclasses__())
