"""The `[tool.inplace-fix]` table of pyproject.toml."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
lazy import tomllib

lazy from pathspec import GitIgnoreSpec

from inplace_fix.errors import InplaceFixError, format_unknown_name
from inplace_fix.paths import get_relative_path, is_within, iterate_ancestors
from inplace_fix_analysis.rules import Rule
from inplace_fix_codemods.fixes import Rewrite

SelectableName = Rule | Rewrite
_ALL_NAMES: list[SelectableName] = [*Rule, *Rewrite]
SELECTABLE_NAMES = {name.value: name for name in _ALL_NAMES}
_SETTING_KEYS = (
    "select",
    "ignore",
    "exclude",
    "per-file-ignores",
    "python",
    "allow-promotion",
    "formatter",
)
_FORMATTERS = ("ruff", "black", "none")


class PathPatterns:
    """Patterns with the syntax and meaning of a `.gitignore` file in `directory`."""

    def __init__(self, directory: str, lines: Iterable[str]) -> None:
        self.directory = directory
        self.spec = GitIgnoreSpec.from_lines(lines)

    def match_path(self, path: str, is_directory: bool = False) -> bool | None:
        """Return None if no pattern matches, and False if the last match is a `!` pattern."""
        if not is_within(path, self.directory):
            return None
        name = path[len(self.directory) :].lstrip(os.sep)
        return self.spec.check_file(name + "/" if is_directory else name).include


@dataclass(frozen=True)
class Settings:
    select: frozenset[SelectableName] = frozenset()
    ignore: frozenset[SelectableName] = frozenset()
    exclude: PathPatterns | None = None
    per_file_ignores: tuple[tuple[PathPatterns, frozenset[SelectableName]], ...] = ()
    python: str | None = None  # an interpreter or an environment directory
    allows_promotion: bool = False  # rewrites omit the cast that keeps a tensor's dtype
    formatter: str | None = None  # one of `_FORMATTERS`; None detects it

    def apply_overrides(self, select: Iterable[str], ignore: Iterable[str]) -> Settings:
        """As in ruff, `select` replaces the configured value, and `ignore` extends it."""
        selected = parse_names(select)
        ignored = (self.ignore - selected) | parse_names(ignore)
        return replace(self, select=selected or self.select, ignore=ignored)

    def is_enabled(self, name: SelectableName) -> bool:
        """Selecting rules disables no rewrite, and selecting rewrites disables no rule."""
        has_selection = any(type(other) is type(name) for other in self.select)
        return name not in self.ignore and (name in self.select or not has_selection)

    def is_ignored_in_file(self, path: str, name: SelectableName) -> bool:
        return any(
            name in names and files.match_path(path) for files, names in self.per_file_ignores
        )


def parse_names(names: Iterable[str]) -> frozenset[SelectableName]:
    try:
        return frozenset(SELECTABLE_NAMES[name] for name in names)
    except KeyError as error:
        raise InplaceFixError(describe_unknown_name(error.args[0])) from None


def describe_unknown_name(name: str) -> str:
    return format_unknown_name("rule or rewrite", name, SELECTABLE_NAMES)


def load_settings(root: str) -> Settings:
    """Read the nearest pyproject.toml at or above `root` that has `[tool.inplace-fix]`."""
    for directory in iterate_ancestors(root):
        path = os.path.join(directory, "pyproject.toml")
        try:
            table = _read_table(path) if os.path.isfile(path) else None
            if table is not None:
                return _parse_settings(directory, table)
        except (InplaceFixError, OSError, ValueError) as error:
            raise InplaceFixError(f"{get_relative_path(path)}: {error}") from None
    return Settings()


def _read_table(path: str) -> object:
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        text = file.read()
    if "inplace-fix" not in text and "inplace_fix" not in text:
        return None

    tools = _require_table("tool", tomllib.loads(text).get("tool", {}))
    if "inplace_fix" in tools:
        raise InplaceFixError(
            format_unknown_name("table", "tool.inplace_fix", ["tool.inplace-fix"])
        )
    return tools.get("inplace-fix")


def _parse_settings(directory: str, value: object) -> Settings:
    table = _require_table("tool.inplace-fix", value)
    for key in table:
        if key not in _SETTING_KEYS:
            raise InplaceFixError(format_unknown_name("key", key, _SETTING_KEYS))
    select, ignore, exclude = (
        _require_strings(key, table.get(key, [])) for key in _SETTING_KEYS[:3]
    )
    per_file = _require_table("per-file-ignores", table.get("per-file-ignores", {}))
    python = table.get("python")
    if python is not None and not (isinstance(python, str) and python):
        raise InplaceFixError("'python' must be a path")
    allows_promotion = table.get("allow-promotion", False)
    if not isinstance(allows_promotion, bool):
        raise InplaceFixError("'allow-promotion' must be true or false")
    formatter = table.get("formatter")
    if formatter not in (None, *_FORMATTERS):
        raise InplaceFixError(format_unknown_name("formatter", str(formatter), _FORMATTERS))
    return Settings(
        parse_names(select),
        parse_names(ignore),
        PathPatterns(directory, exclude) if exclude else None,
        tuple(
            (PathPatterns(directory, [pattern]), parse_names(_require_strings(pattern, names)))
            for pattern, names in per_file.items()
        ),
        python and os.path.join(directory, os.path.expanduser(python)),
        allows_promotion,
        str(formatter) if formatter else None,
    )


def _require_table(key: str, value: object) -> dict[str, object]:
    if not isinstance(value, dict):
        raise InplaceFixError(f"{key!r} must be a table")
    return value


def _require_strings(key: str, value: object) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise InplaceFixError(f"{key!r} must be a list of strings")
    return value
