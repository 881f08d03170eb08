"""What the server publishes, and when."""

import asyncio
import json
import shutil
import subprocess
import sys

import pytest
from lsprotocol import types

from ..samples import FAULT, FIXED, REPOSITORY, write_file
from .editor import TIMEOUT_SECONDS, get_uri
from .programs import BLOCK, CALLER, FIXED_BLOCK, HELPER

pytestmark = pytest.mark.asyncio


async def test_unsaved_fault_has_its_save_and_backward(start_editor):
    write_file("a.py", FIXED)
    editor = await start_editor()
    editor.open_file("a.py")
    await editor.wait_until_idle()
    assert editor.get_diagnostics("a.py") == []

    editor.change_file("a.py", FAULT)
    [diagnostic] = await editor.wait_for_first_diagnostics("a.py")
    assert (diagnostic.code, diagnostic.severity) == ("overwritten-saved-tensor", 1)
    related = {editor.read_range("a.py", r.location.range) for r in diagnostic.related_information}
    assert related == {"y += 1", "torch.sigmoid(w)", "y.sum().backward()"}
    await editor.wait_until_idle()
    assert editor.get_diagnostics("a.py") == [diagnostic]

    editor.change_file("a.py", FIXED)
    assert await editor.wait_for_first_diagnostics("a.py") == []


async def test_idle_findings_equal_the_command_lines(start_editor, project):
    for case in sorted((REPOSITORY / "golden").glob("*/before.py"))[::4]:
        shutil.copy(case, project / f"{case.parent.name.replace('-', '_')}.py")
    for name in ("generated/a.py", "legacy.py", "edited.py"):
        write_file(name, FAULT)
    write_file("commented.py", FAULT.replace("+= 1", "+= 1  # inplace-fix: ignore"))
    write_file("helper.py", HELPER)
    write_file("caller.py", CALLER.replace("torch.exp(w)", "w * 2"))
    write_file(
        "pyproject.toml",
        '[tool.inplace-fix]\nexclude = ["generated"]\n'
        'per-file-ignores = {"legacy.py" = ["overwritten-saved-tensor"]}\n',
    )
    editor = await start_editor()
    for name in ("generated/a.py", "legacy.py", "commented.py", "edited.py", "caller.py"):
        editor.open_file(name)
    edits = {"edited.py": FIXED, "caller.py": CALLER, "generated/a.py": "\n" + FAULT}
    for name, text in edits.items():
        editor.change_file(name, text)
    await editor.wait_until_idle()

    for name, text in edits.items():
        write_file(name, text)
    command = [sys.executable, "-m", "inplace_fix", "--no-cache", "--format", "json"]
    findings = json.loads(subprocess.run(command, capture_output=True).stdout)["findings"]
    expected = [(get_uri(f["path"]), f["line"], f["rule"], f["message"]) for f in findings]
    actual = [
        (uri, d.range.start.line + 1, d.code, d.message)
        for uri in {p.uri for p in editor.publications}
        for d in editor.get_diagnostics(uri)
    ]
    assert sorted(actual) == sorted(expected)
    assert editor.list_flagged_code("helper.py") == ["h.add_(1)"]


async def test_syntax_error_keeps_and_moves_the_last_findings(start_editor):
    write_file("helper.py", HELPER)
    write_file("caller.py", CALLER + "y = torch.exp(w)\ny += 1\ny.sum().backward()\n")
    editor = await start_editor()
    editor.open_file("caller.py")
    editor.open_file("helper.py")
    await editor.wait_until_idle()
    valid_text, first_index = editor.read_text("caller.py"), len(editor.publications)

    editor.change_file("caller.py", "def broken(\n\n" + valid_text)
    await editor.wait_until_idle()
    editor.change_file("helper.py", "\n" + HELPER)
    await editor.wait_until_idle()
    assert all(any(d.code for d in p.diagnostics) for p in editor.publications[first_index:])
    assert editor.list_flagged_code("caller.py") == ["y += 1"]
    assert editor.list_flagged_code("helper.py") == ["h.add_(1)"]
    assert editor.get_diagnostics("caller.py")[-1].message.startswith("not checked: syntax error")
    assert await editor.request_actions("caller.py", "y += 1") == []

    editor.change_file("caller.py", valid_text)
    await editor.wait_until_idle()
    assert len(editor.get_diagnostics("caller.py")) == 1


async def test_edit_keeps_a_finding_that_only_a_caller_shows(start_editor):
    write_file("helper.py", HELPER)
    write_file("caller.py", CALLER)
    editor = await start_editor()
    editor.open_file("helper.py")
    await editor.wait_until_idle()
    for text in (HELPER.replace("(1)", "(2)"), HELPER.replace("    h.a", "    print(h)\n    h.a")):
        editor.change_file("helper.py", text)
        await editor.wait_until_idle()
        assert {len(p.diagnostics) for p in editor.list_publications("helper.py")} == {1}


async def test_edit_does_not_show_a_finding_that_callers_rule_out(start_editor):
    text = BLOCK.replace("forward", "_compute")
    write_file("model.py", text)
    write_file(
        "main.py",
        "import torch\nfrom model import _compute\nwith torch.no_grad():\n"
        "    _compute(torch.ones(2))\n",
    )
    editor = await start_editor()
    editor.open_file("model.py")
    await editor.wait_until_idle()
    for old, new in (("return y", "return y * 2"), ("+= 1", "+= 2")):
        text = text.replace(old, new)
        editor.change_file("model.py", text)
        await editor.wait_until_idle()
    assert not any(p.diagnostics for p in editor.publications)


async def test_burst_of_edits_ends_with_the_last_text(start_editor):
    write_file("a.py", FIXED_BLOCK)
    editor = await start_editor()
    editor.open_file("a.py")
    for count in range(60):
        editor.change_file("a.py", "\n" * count + (BLOCK if count % 2 else FIXED_BLOCK))
    await editor.wait_until_idle()
    assert editor.list_flagged_code("a.py") == ["y += 1"]
    versions = [p.version for p in editor.publications]
    assert versions == sorted(versions)
    assert len(versions) < 30  # the others were cancelled


async def test_changes_on_disk_and_to_settings_are_applied(start_editor, project):
    write_file("a.py", FAULT)
    editor = await start_editor()
    await editor.wait_until_idle()
    assert editor.list_flagged_code("a.py") == ["y += 1"]

    write_file("pyproject.toml", "[tool.inplace-fix]\nignor = []\n")
    editor.notify_disk_change("pyproject.toml")
    await editor.wait_until_idle()
    assert "unknown key 'ignor'" in editor.client.messages[0].message
    assert editor.list_flagged_code("a.py") == ["y += 1"]

    write_file("pyproject.toml", "")
    (project / "a.py").rename(project / "b.py")
    editor.notify_disk_change("b.py")
    await editor.wait_until_idle()
    assert editor.get_diagnostics("a.py") == []
    assert editor.list_flagged_code("b.py") == ["y += 1"]


async def test_closing_discards_unsaved_text(start_editor):
    write_file("a.py", FAULT)
    editor = await start_editor()
    editor.open_file("a.py", FIXED)
    editor.open_file("untitled:Untitled-1", BLOCK)
    editor.open_file("git:/a.py?HEAD", FAULT)
    await editor.wait_until_idle()
    assert editor.get_diagnostics("a.py") == editor.get_diagnostics("git:/a.py?HEAD") == []
    assert editor.list_flagged_code("untitled:Untitled-1") == ["y += 1"]

    for name in ("a.py", "untitled:Untitled-1", "git:/a.py?HEAD"):
        editor.close_file(name)
    await editor.wait_until_idle()
    assert editor.list_flagged_code("a.py") == ["y += 1"]
    assert editor.get_diagnostics("untitled:Untitled-1") == []


async def test_without_a_directory_only_open_files_are_checked(start_editor, project):
    write_file("a.py", FAULT)
    write_file("b.py", FAULT)
    # A worker must not import the project's modules.
    write_file("multiprocessing.py", "open('imported', 'w')")
    editor = await start_editor(directories=())
    editor.open_file("a.py")
    await editor.wait_until_idle()
    assert {p.uri for p in editor.publications if p.diagnostics} == {get_uri("a.py")}
    assert {p.name for p in project.iterdir()} == {"a.py", "b.py", "multiprocessing.py"}

    async def change_directories(added, removed):
        event = types.WorkspaceFoldersChangeEvent(added, removed)
        params = types.DidChangeWorkspaceFoldersParams(event)
        editor.client.workspace_did_change_workspace_folders(params)
        await editor.wait_until_idle()
        return [len(editor.get_diagnostics(name)) for name in ("a.py", "b.py")]

    folder = types.WorkspaceFolder(project.as_uri(), "project")
    assert await change_directories([folder], []) == [1, 1]
    assert await change_directories([], [folder]) == [1, 0]
    editor.close_file("a.py")
    await editor.wait_until_idle()
    assert editor.get_diagnostics("a.py") == []


@pytest.mark.parametrize(("profile", "encoding"), [("neovim", "utf-8"), (None, "utf-16")])
async def test_positions_use_the_negotiated_encoding(start_editor, profile, encoding):
    text = FAULT.replace("y += 1", "\f\n# \u2028\nname = 'é😀'; y += 1").replace("\n", "\r\n")
    write_file("a b#é.py", text)
    editor = await start_editor(profile)
    editor.open_file("a b#é.py")
    await editor.wait_until_idle()
    assert editor.encoding == encoding
    assert editor.list_flagged_code("a b#é.py") == ["y += 1"]
    action, *_ = await editor.request_actions("a b#é.py", "y += 1")
    assert [*(await editor.apply_action(action)).values()] == [text.replace("+= 1", "= y + 1")]


async def test_fault_that_needs_the_constructor_stays_while_its_line_is_edited(start_editor):
    text = (REPOSITORY / "examples/residual/model.py").read_text()
    write_file("model.py", text.replace("out += x", "pass"))
    editor = await start_editor()
    editor.open_file("model.py")
    await editor.wait_until_idle()
    editor.change_file("model.py", text)
    async with asyncio.timeout(TIMEOUT_SECONDS):
        while not editor.get_diagnostics("model.py"):
            await asyncio.sleep(0.01)
    for operand in ("x * ", "x * 2"):
        editor.change_file("model.py", text.replace("+= x", f"+= {operand}"))
        await editor.wait_for_first_diagnostics("model.py")
        assert editor.list_flagged_code("model.py") == [f"out += {operand}".strip()]
    editor.change_file("model.py", text.replace("+= x", "= out + x"))
    assert await editor.wait_for_first_diagnostics("model.py") == []
