"""The incremental parts of the server agree with an analysis from scratch."""

import ast
import os
import random

import pytest

from inplace_fix.api.static_check import check
from inplace_fix.engine.resident_project import ResidentProject
from inplace_fix.server.edit_job import EditRequest, _reuse_or_open, analyze_edit
from inplace_fix.server.line_map import LineMap
from inplace_fix_analysis.source import Source, SourceError

from ..samples import write_file
from .programs import BLOCK, CALLER, HELPER, RECURRENT


def dump_tree(source):
    try:
        return ast.dump(source.tree, include_attributes=True)
    except SourceError as error:
        return error.cause


def test_random_edits_keep_trees_and_line_numbers_right():
    generator = random.Random(0)
    text = BLOCK + HELPER + RECURRENT
    fragments = [*text.splitlines(keepends=True), '"""\n', "@cache\n", "else:\n", "x = \\\n"]
    old = _reuse_or_open("a.py", text)
    assert old.source.tree.body
    for _ in range(1000):
        lines = list(old.source.lines)
        for _ in range(generator.randint(1, 3)):
            index = generator.randrange(len(lines) + 1)
            inserted = generator.choices(fragments, k=generator.randint(0, 1))
            lines[index : index + generator.randint(0, 1)] = inserted
        new = _reuse_or_open("a.py", "".join(lines), old).source
        assert dump_tree(new) == dump_tree(Source("a.py", new.text))
        line_map = LineMap(old.source, new)
        for number, line in enumerate(old.source.lines, 1):
            if line_map.is_unchanged(number):
                assert new.lines[line_map.map_line(number) - 1] == line


@pytest.mark.parametrize(
    ("replacement", "expected"),
    [
        ("y = y + 1", {6}),
        ("pass", {6}),
        ("y += 2", set()),
        ("y.add_(1)", set()),
        ("if y.add_(1).any():\n        pass", set()),
    ],
)
def test_write_is_removed_only_if_no_edited_statement_writes(project, replacement, expected):
    path = str(project / "a.py")
    request = EditRequest(
        str(project), 0, path, BLOCK, {path: BLOCK.replace("y += 1", replacement)}
    )
    assert set(analyze_edit(request).removed_lines) == expected


def test_resident_project_sees_each_kind_of_change(project, monkeypatch):
    monkeypatch.setattr("inplace_fix.engine.resident_project.is_recently_modified", lambda _: False)
    resident, helper_path = (
        ResidentProject(str(project)),
        str(write_file("helper.py", HELPER).resolve()),
    )

    def has_error():
        result = check("helper.py", resident=resident)
        unsaved = {path: source.text for path, source in resident.unsaved.items()}
        assert result.findings == check("helper.py", contents=unsaved).findings
        return result.exit_code == 1

    write_file("caller.py", "import torch\n")
    assert not has_error()
    source = check("helper.py", resident=resident).workspace.get_source(helper_path)
    write_file("caller.py", CALLER)
    assert has_error()
    assert check("helper.py", resident=resident).workspace.get_source(helper_path) is source
    caller_path = os.path.abspath("caller.py")
    resident.unsaved = {caller_path: Source(caller_path, "import torch\n")}
    assert not has_error()
    resident.unsaved = {}
    assert has_error()
    os.remove("caller.py")
    assert not has_error()
