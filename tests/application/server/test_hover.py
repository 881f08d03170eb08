"""The verdict that a hover gives for a write."""

import pytest

from ..samples import FAULT, HARMLESS, write_file

pytestmark = pytest.mark.asyncio

WRITES = f"""\
{FAULT}
import mystery
harmless = w * 2
harmless += 1
unknown = mystery.encode(w)
unknown.mul_(2)
ignored = torch.exp(w)
ignored += 1  # inplace-fix: ignore
(harmless + unknown + ignored).sum().backward()
count = 0
count += 1
"""


async def test_each_write_has_its_verdict(start_editor):
    write_file("a.py", WRITES)
    editor = await start_editor()
    editor.open_file("a.py")
    await editor.wait_until_idle()
    fault = await editor.request_hover("a.py", "y += 1")
    assert fault.startswith("**inplace-fix: error (overwritten-saved-tensor)**")
    assert "a.py:4 — sigmoid saves its output here" in fault
    assert "a.py:6 — needed by this backward" in fault
    for code, verdict in {
        "harmless += 1": "harmless**\n\nit breaks no rule",
        "ignored += 1": "ignored error (overwritten-saved-tensor)",
    }.items():
        assert f"inplace-fix: {verdict}" in await editor.request_hover("a.py", code)
    assert "harmless" not in await editor.request_hover("a.py", "unknown.mul_")
    assert await editor.request_hover("a.py", "count += 1") is None
    assert await editor.request_hover("a.py", "import mystery") is None


async def test_unexecuted_write_is_unresolved(start_editor):
    write_file("a.py", HARMLESS.replace("y += 1", "callback = lambda: y.add_(1)"))
    editor = await start_editor(profile=None)
    editor.open_file("a.py")
    await editor.wait_until_idle()
    assert (await editor.request_hover("a.py", "y.add_")).startswith("inplace-fix: unresolved\n\n")


async def test_no_write_is_harmless_in_text_that_was_not_checked(start_editor):
    write_file("a.py", HARMLESS)
    editor = await start_editor()
    editor.open_file("a.py")
    await editor.wait_until_idle()
    for text in (FAULT, HARMLESS + "("):
        editor.change_file("a.py", text)
        assert "harmless" not in (await editor.request_hover("a.py", "y += 1") or "")


async def test_users_text_is_not_markup(start_editor):
    name = "[x](command-run) <img src=x> *a*.py"
    write_file(name, FAULT)
    editor = await start_editor()
    editor.open_file(name)
    await editor.wait_until_idle()
    hover = await editor.request_hover(name, "y += 1")
    assert r"- \[x\](command-run) \<img src=x\> \*a\*.py:4" in hover


async def test_whole_call_with_an_inplace_argument_has_its_verdict(start_editor):
    write_file("a.py", HARMLESS.replace("y += 1", "y = torch.nn.functional.relu(y, inplace=True)"))
    editor = await start_editor(profile=None)
    editor.open_file("a.py")
    await editor.wait_until_idle()
    for code in ("relu(", "inplace="):
        assert (await editor.request_hover("a.py", code)).startswith("inplace-fix: harmless")


async def test_hover_notices_a_new_file_that_the_client_did_not_report(start_editor):
    write_file("a.py", HARMLESS)
    editor = await start_editor()
    editor.open_file("a.py")
    await editor.wait_until_idle()
    write_file("b.py", FAULT)
    await editor.request_hover("a.py", "y += 1")
    await editor.wait_until_idle()
    assert editor.list_flagged_code("b.py") == ["y += 1"]
