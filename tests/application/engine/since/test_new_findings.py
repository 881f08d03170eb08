"""`--since` reports the findings that the base revision does not have."""

from pathlib import Path
from textwrap import indent

import pytest

from ...samples import FAULT, FIXED, HARMLESS, write_file
from .helpers import find_new_findings


def test_old_findings_stay_old_when_moved_reformatted_or_renamed(cli, commit):
    write_file("a.py", FAULT)
    write_file("b.py", FAULT.replace("+= 1", "*= 2"))
    commit()
    write_file("a.py", "# header\n\n" + FAULT.replace("y += 1", "y+=1  # why"))
    Path("b.py").rename("renamed.py")
    assert find_new_findings(cli, "HEAD") == (0, [])
    assert "no new faults in 2 files since HEAD" in cli("--since", "HEAD").out


def test_copy_of_an_old_fault_is_new_and_only_it_is_written(cli, commit):
    old = write_file("b.py", FAULT)
    commit()
    new = write_file("a.py", FAULT)
    assert find_new_findings(cli, "HEAD") == (1, [("a.py", 5)])
    assert cli("--since", "HEAD", "--write").code == 0
    assert (old.read_text(), new.read_text()) == (FAULT, FIXED)


def define_function(name, is_faulty=True, indentation=""):
    body = (FAULT if is_faulty else FIXED).removeprefix("import torch\n\n")
    return indent(f"def {name}():\n{indent(body, '    ')}", indentation)


def define_class(name, *is_faulty):
    methods = (define_function(f"train_{i}", flag, "    ") for i, flag in enumerate(is_faulty))
    return f"class {name}:\n" + "".join(methods)


def define_in_match_case(*functions):
    return "match 1:\n    case _:\n" + indent("".join(functions), " " * 8)


FAULTY_A, FAULTY_B = define_function("train_a"), define_function("train_b")
FIXED_A, FIXED_B = define_function("train_a", False), define_function("train_b", False)
UNRELATED = "def other():\n    y = torch.ones(2, requires_grad=True).exp()\n    y += 1\n"
SCOPE_CHANGES = {
    "fix_one_add_one": ({"a": FAULTY_A + FIXED_B}, {"a": FIXED_A + FAULTY_B}, [("a.py", 10)]),
    "delete_one_add_one": ({"a": FAULTY_A + FIXED_B}, {"a": FAULTY_B}, [("a.py", 5)]),
    "fix_and_copy": ({"a": FAULTY_A}, {"a": FIXED_A + FAULTY_B}, [("a.py", 10)]),
    "same_name_in_another_file": (
        {"a": FAULTY_A, "b": FIXED_A},
        {"a": FIXED_A, "b": FAULTY_A},
        [("b.py", 5)],
    ),
    "module_level_in_another_file": (
        {"a": FAULT, "b": FIXED},
        {"a": FIXED, "b": FAULT},
        [("b.py", 6)],
    ),
    "fix_one_add_one_in_renamed_class": (
        {"a": define_class("Old", True, False)},
        {"a": define_class("New", False, True)},
        [("a.py", 11)],
    ),
    "fix_one_add_one_in_match_case": (
        {"a": define_in_match_case(FAULTY_A, FIXED_B) + "train_a(), train_b()\n"},
        {"a": define_in_match_case(FIXED_A, FAULTY_B) + "train_a(), train_b()\n"},
        [("a.py", 12)],
    ),
    "replace_with_unrelated_function": (
        {"a": FAULTY_A},
        {"a": UNRELATED + "    y.mean().backward()\n"},
        [("a.py", 4)],
    ),
    "rename_function": ({"a": FAULTY_A}, {"a": FAULTY_B}, []),
    "rename_class": ({"a": define_class("Old", True)}, {"a": define_class("New", True)}, []),
    "move_function": ({"a": FAULTY_A, "b": FIXED_B}, {"a": "", "b": FIXED_B + FAULTY_A}, []),
    "move_and_rename_function": ({"a": FAULTY_A, "b": ""}, {"a": "", "b": FAULTY_B}, []),
    "extract_function": ({"a": FAULT}, {"a": FAULTY_A + "train_a()\n"}, []),
    "move_module_level_code": ({"a": FAULT, "b": "x = 1\n"}, {"a": "", "b": FAULT}, []),
    "delete_file_and_move_function": ({"a": FAULTY_A, "b": ""}, {"b": FAULTY_A}, []),
}


@pytest.mark.parametrize(("old", "new", "expected"), SCOPE_CHANGES.values(), ids=SCOPE_CHANGES)
def test_findings_are_matched_by_function(cli, commit, old, new, expected):
    paths = [write_file(f"{name}.py", "import torch\n" + code) for name, code in old.items()]
    commit()
    for path in paths:
        path.unlink()
    for name, code in new.items():
        write_file(f"{name}.py", "import torch\n" + code)
    assert cli().code == 1
    assert find_new_findings(cli, "HEAD") == (int(bool(expected)), expected)


def test_change_in_another_file_can_expose_an_old_write(cli, commit):
    write_file("ops.py", "def bump(y):\n    y += 1\n    return y\n")
    caller = "from ops import bump\n" + HARMLESS.replace("y += 1", "y = bump(y)")
    write_file("main.py", caller)
    commit()
    write_file("main.py", caller.replace("w * 2", "w.exp()"))
    assert find_new_findings(cli, "HEAD") == (1, [("ops.py", 2)])


def test_only_new_unparsable_file_is_an_error(cli, commit):
    write_file("old.py", "print 'python 2'\n")
    commit()
    output = cli("--since", "HEAD")
    assert (output.code, output.err) == (0, "")
    assert "not analyzed in either revision: old.py" in output.out
    write_file("new.py", "def (\n")
    assert cli("--since", "HEAD").code == 2


def test_fault_fixed_on_target_branch_after_merge_base_is_not_new(cli, commit, git):
    write_file("pkg/pyproject.toml", "")
    write_file("pkg/a.py", FAULT)
    git("branch", "topic", commit())
    write_file("pkg/a.py", FIXED)
    commit()
    git("switch", "--quiet", "topic")
    assert find_new_findings(cli, "main", "pkg") == (0, [])


def test_all_rewrites_only_new_writes(cli, commit):
    old = write_file("old.py", HARMLESS)
    commit()
    new = write_file("new.py", HARMLESS)
    cli("--since", "HEAD", "--all", "--write")
    assert old.read_text() == HARMLESS
    assert "y += 1" not in new.read_text()


def test_unknown_revision_or_no_repository_is_an_error(cli, git):
    write_file("a.py", FIXED)
    assert "not a git repository" in cli("--since", "HEAD").err
    git("init", "--quiet")
    output = cli("--since=--output=x")
    assert output.code == 2
    assert "git knows no revision '--output=x'" in output.err
