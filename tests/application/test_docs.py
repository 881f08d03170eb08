"""The docs and the hooks agree with the program."""

import re
import shutil

import pytest
import yaml

from inplace_fix.cli.commands.check import check
from inplace_fix.reports import Format
from tools.make_rules import render_page

from .samples import FAULT, FIXED, REPOSITORY, write_file

DOCS = REPOSITORY / "docs"
README = (REPOSITORY / "README.md").read_text("utf-8")
COMMANDS = (DOCS / "commands.md").read_text("utf-8")


def test_rules_page_is_current():
    page = (DOCS / "rules.md").read_text("utf-8")
    assert page == render_page(page), "run `python -m tools.make_rules`"


def test_every_option_and_format_is_documented():
    options = [name for option in check.params for name in option.opts if name.startswith("-")]
    names = [*options, *(format.value for format in Format)]
    assert [name for name in names if f"`{name}" not in COMMANDS] == []


def test_readme_lists_every_page():
    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name})" not in README] == []


def test_readme_shows_the_real_report(cli):
    shutil.copytree(REPOSITORY / "examples" / "residual", ".", dirs_exist_ok=True)
    finding = cli().out.partition("\n\n")[0]
    assert finding.startswith("error[")
    assert finding in README


def test_documented_settings_are_valid(cli):
    write_file("pyproject.toml", re.search(r"```toml\n(.*?)```", COMMANDS, re.DOTALL)[1])
    write_file("third_party/a.py", FAULT)
    write_file("a.py", FIXED)
    assert cli().out.startswith("no faults in 1 file")


@pytest.mark.parametrize(("hook", "code", "text"), [("", 1, FAULT), ("-write", 0, FIXED)])
def test_pre_commit_hooks_apply_exclude(cli, hook, code, text):
    hooks = yaml.safe_load((REPOSITORY / ".pre-commit-hooks.yaml").read_text("utf-8"))
    [entry] = [h["entry"] for h in hooks if h["id"] == f"inplace-fix{hook}"]
    write_file("pyproject.toml", '[tool.inplace-fix]\nexclude = ["old.py"]')
    new, old = write_file("new.py", FAULT), write_file("old.py", FAULT)
    assert cli(*entry.split()[1:], "new.py", "old.py").code == code
    assert (new.read_text(), old.read_text()) == (text, FAULT)
