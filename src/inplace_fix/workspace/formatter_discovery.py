"""Find out which formatter a project uses, and the commands that run it on standard input."""

import os
import re
import shutil
import sysconfig
import tomllib
from argparse import ArgumentError, ArgumentParser
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

lazy import yaml  # type: ignore[import-untyped]
lazy from ruff import find_ruff_bin  # type: ignore[import-untyped]

from inplace_fix.paths import contains_any, iterate_ancestors

type Command = tuple[str, ...]
type _Options = dict[str, Any]  # by the names of black's settings

_FORMATTER_BY_HOOK = {"black": "black", "black-jupyter": "black", "ruff-format": "ruff"}
_SWITCHES = {"skip-string-normalization": "-S", "skip-magic-trailing-comma": "-C"}
# A project that keeps a formatter's defaults may only name it, as a dependency or in a script.
_SCRIPT_PATTERNS = (
    *("pyproject.toml", "setup.cfg", "setup.py", "tox.ini", "noxfile.py", "Makefile"),
    *("*requirements*.txt", ".github/workflows/*.y*ml", ".gitlab-ci.yml"),
)
_FORMATTER_NAME = re.compile(r"\b(?:ruff|black)\b")


def find_formatter_commands(directory: str, selected: str | None) -> list[Command]:
    """Return the commands to try in `directory`. `selected` is the setting `formatter`."""
    if selected == "none":
        return []
    ancestors = list(map(Path, iterate_ancestors(directory)))
    tables = [_read_tool_tables(ancestor) for ancestor in ancestors]
    hooks = dict(hook for ancestor in reversed(ancestors) for hook in _read_hooks(ancestor))
    evidence = (_list_named_formatters(*pair) for pair in zip(ancestors, tables, strict=True))
    names = [selected] if selected else [*hooks, *next(filter(None, evidence), ())]
    commands: list[Command] = []
    for name in dict.fromkeys(names):
        options = hooks.get(name, {})
        if name == "black":
            commands += _create_black_commands(options, tables)
        else:
            commands += _create_ruff_commands(options)
    return commands


def _create_black_commands(hook_options: _Options, tables: list[_Options]) -> Iterator[Command]:
    """The second command is for where black is not installed. Ruff has nearly the same style."""
    if executable := _find_executable("black"):
        yield executable, "--quiet", *_format_options(hook_options)
    configured = next((table["black"] for table in tables if "black" in table), None)
    options = configured if isinstance(configured, dict) else {}
    options = {key.replace("_", "-"): value for key, value in options.items()} | hook_options
    settings = [f"line-length = {options.get('line-length', 88)}"]
    if options.get("skip-string-normalization"):
        settings.append("format.quote-style = 'preserve'")
    if options.get("skip-magic-trailing-comma"):
        settings.append("format.skip-magic-trailing-comma = true")
    for command in _create_ruff_commands({}):
        yield *command, "--isolated", *(f"--config={setting}" for setting in settings)


def _create_ruff_commands(options: _Options) -> Iterator[Command]:
    """The version on PATH is the one that the project pins, if any."""
    executables = [_find_executable("ruff")]
    with suppress(ImportError, FileNotFoundError):
        executables.append(find_ruff_bin())
    for executable in dict.fromkeys(filter(None, executables)):
        yield executable, "format", "--no-cache", "--force-exclude", *_format_options(options)


def _find_executable(name: str) -> str | None:
    """A relative entry of PATH could select a file of the project, which must not be executed."""
    directories = [*filter(os.path.isabs, os.get_exec_path()), sysconfig.get_path("scripts")]
    # Given a name with a directory, `which` does not search the working directory on Windows.
    return next(filter(None, (shutil.which(os.path.join(d, name)) for d in directories)), None)


def _format_options(options: _Options) -> list[str]:
    return [f"--{key}" if value is True else f"--{key}={value}" for key, value in options.items()]


def _list_named_formatters(directory: Path, tools: _Options) -> list[str]:
    """In order of the evidence's strength: many projects configure ruff only as a linter."""
    ruff_table = tools.get("ruff")
    has_ruff_files = contains_any(str(directory), "ruff.toml", ".ruff.toml", ".ruff_cache")
    evidence = (
        ("ruff", isinstance(ruff_table, dict) and "format" in ruff_table),
        ("black", "black" in tools),
        ("ruff", "ruff" in tools or has_ruff_files),
    )
    scripts = (path for pattern in _SCRIPT_PATTERNS for path in sorted(directory.glob(pattern)))
    mentions = [*_FORMATTER_NAME.findall(_read_text(path)) for path in scripts]
    return [name for name, is_present in evidence if is_present] + mentions


def _read_tool_tables(directory: Path) -> _Options:
    try:
        return dict(tomllib.loads(_read_text(directory / "pyproject.toml")).get("tool", {}))
    except ValueError, TypeError:
        return {}


def _read_hooks(directory: Path) -> list[tuple[str, _Options]]:
    """Return each formatter that pre-commit runs, with those of its options that set the style."""
    if not (text := _read_text(directory / ".pre-commit-config.yaml")):
        return []
    parser = ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--line-length", "-l", dest="line-length", type=int)
    parser.add_argument("--preview", action="store_true")
    for name, short_name in _SWITCHES.items():
        parser.add_argument(f"--{name}", short_name, dest=name, action="store_true")
    hooks = []
    with suppress(yaml.YAMLError, ArgumentError, AttributeError, LookupError, TypeError):
        for hook in (*repository["hooks"] for repository in yaml.safe_load(text)["repos"]):
            if name := _FORMATTER_BY_HOOK.get(hook["id"], ""):
                parsed, _ = parser.parse_known_args(list(map(str, hook.get("args", ()))))
                hooks.append((name, {key: value for key, value in vars(parsed).items() if value}))
    return hooks


def _read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig", "replace") if path.is_file() else ""
    except OSError:
        return ""
