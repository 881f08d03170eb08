"""Quick fixes, fix-all, ignore comments and refactorings."""

import pytest
from lsprotocol import types
from pygls.exceptions import JsonRpcException

from ..samples import FAULT, FIXED, HARMLESS, write_file
from .editor import get_uri
from .programs import BLOCK, CALLER, HELPER, RECURRENT

pytestmark = pytest.mark.asyncio


@pytest.mark.parametrize(("profile", "is_inline"), [("visual-studio-code", False), (None, True)])
async def test_quick_fix_and_ignore_comment(start_editor, profile, is_inline):
    write_file("a.py", "")
    editor = await start_editor(profile)
    editor.open_file("a.py", FAULT)
    await editor.wait_until_idle()
    fix, ignore = await editor.request_actions("a.py", "+= 1", "quickfix")
    assert (fix.edit is not None) == is_inline
    assert fix.is_preferred
    assert await editor.apply_action(fix) == {get_uri("a.py"): FIXED}

    [commented] = (await editor.apply_action(ignore)).values()
    assert "y += 1  # inplace-fix: ignore[overwritten-saved-tensor]\n" in commented
    editor.change_file("a.py", commented)
    await editor.wait_until_idle()
    assert editor.get_diagnostics("a.py") == []


async def test_fix_all_applies_what_write_does_and_nothing_unsafe(start_editor, cli):
    text = BLOCK + "\n\ndef train():\n    " + RECURRENT.replace("\n", "\n    ").rstrip() + "\n"
    path = write_file("a.py", text)
    editor = await start_editor()
    editor.open_file("a.py")
    await editor.wait_until_idle()
    code = editor.list_flagged_code("a.py")[-1]
    *fixes, _ignore = await editor.request_actions("a.py", code, "quickfix")
    assert fixes
    assert all(f.title.startswith("Unsafe: ") and "Changes: " in f.title for f in fixes)
    assert not any(fix.is_preferred for fix in fixes)

    [action] = await editor.request_actions("a.py", "import", "source.fixAll")
    [fixed] = (await editor.apply_action(action)).values()
    cli("--write", "a.py")
    assert fixed == path.read_text() == text.replace("y += 1", "y = y + 1")


async def test_single_rewrite_is_a_refactoring(start_editor):
    text = HARMLESS + "z = w * 3\nz += 2\nz.sum().backward()\n"
    write_file("a.py", text)
    editor = await start_editor()
    editor.open_file("a.py")
    automatic = types.CodeActionTriggerKind.Automatic
    assert await editor.request_actions("a.py", "z += 2", trigger_kind=automatic) == []
    [action] = await editor.request_actions("a.py", "z += 2")
    assert action.kind == "refactor.rewrite.inplace-fix"
    assert [*(await editor.apply_action(action)).values()] == [text.replace("z += 2", "z = z + 2")]


async def test_action_is_rejected_after_any_change(start_editor):
    write_file("a.py", FAULT)
    write_file("open.py", "")
    write_file("closed.py", "")
    editor = await start_editor()
    editor.open_file("a.py")
    editor.open_file("open.py")
    for apply_change in (
        lambda: editor.change_file("a.py", "\n" + FAULT),
        lambda: editor.change_file("open.py", "import a\n"),
        lambda: write_file("closed.py", "import a\n"),  # without a notification
    ):
        await editor.wait_until_idle()
        action, *_ = await editor.request_actions("a.py", "y += 1")
        apply_change()
        with pytest.raises(JsonRpcException, match="the code has changed"):
            await editor.apply_action(action)


async def test_fix_is_proven_on_the_current_text_of_every_buffer(start_editor):
    write_file("helper.py", "def _shift(h):\n    h += 1\n    return h\n")
    write_file("caller.py", CALLER)
    editor = await start_editor()
    editor.open_file("helper.py")
    editor.open_file("caller.py")
    await editor.wait_until_idle()

    async def list_safe_titles():
        actions = await editor.request_actions("helper.py", "h += 1", "quickfix")
        return " ".join(action.title for action in actions if action.is_preferred)

    assert "plain-operator" in await list_safe_titles()
    # The caller now reads the written tensor, so the write must stay in place.
    reader = CALLER.replace("_shift(torch.exp(w))", "y = torch.exp(w)\n_shift(y)\ny")
    editor.change_file("caller.py", reader)
    assert "plain-operator" not in await list_safe_titles()
    await editor.wait_until_idle()
    assert "clone-at-save" in await list_safe_titles()


async def test_fix_may_edit_a_closed_file(start_editor):
    write_file("helper.py", HELPER)
    write_file("caller.py", CALLER.replace("_shift(torch.exp(w))", "y = w.exp()\n_shift(y)\ny"))
    editor = await start_editor()
    editor.open_file("helper.py")
    await editor.wait_until_idle()
    action, *_ = await editor.request_actions("helper.py", "h.add_")
    assert "y = w.exp().clone()\n" in (await editor.apply_action(action))[get_uri("caller.py")]
