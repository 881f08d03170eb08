"""What a changed statement may affect, beyond the values that a short run computes."""

import ast
import re
from collections.abc import Iterator, Sequence

from inplace_fix_analysis.ast_utils import get_called_name, walk_header

_DIAGNOSTIC_CALLS = frozenset({"print", "debug", "info", "warning", "warn", "set_detect_anomaly"})
_NOT_A_SETTING = re.compile(rb"(?<!\S)#.*|in_?place\W+(?:true|false)", re.IGNORECASE)
_WORD = re.compile(rb"[-+\w.]+")


def find_written_names(statement: ast.stmt) -> frozenset[str]:
    """Return the names that `statement` assigns, or whose methods it calls for their effect."""
    targets = [n for n in walk_header(statement) if isinstance(getattr(n, "ctx", None), ast.Store)]
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(receiver))):
            targets.append(receiver)
    names = set()
    for target in targets:
        while isinstance(target, ast.Subscript | ast.Starred):
            target = target.value
        if isinstance(target, ast.Name | ast.Attribute):
            names.add(target.id if isinstance(target, ast.Name) else target.attr)
    return frozenset(names)


def may_differ_later(
    statement: ast.stmt, old_statements: Sequence[ast.stmt], replaced: Sequence[ast.stmt]
) -> bool:
    """Whether `statement` changes a condition or a setting, or drops a former in-place result.

    Such a change may leave the first optimizer steps equal and affect only a later one.
    """
    if conditions := set(_iterate_conditions(statement)):
        if conditions.difference(*map(_iterate_conditions, old_statements)):
            return True
    if _is_diagnostic(statement):
        return False
    if imports := set(_iterate_imports(statement)):
        old_imports = {pair for old in old_statements for pair in _iterate_imports(old)}
        if dict(imports - old_imports).keys() & dict(old_imports).keys():
            return True
    old_calls = {name for old in replaced for name in _iterate_called_names(old)}
    new_calls = set(_iterate_called_names(statement)) - old_calls
    if any(name[:1].isupper() for name in new_calls) and any(n[:1].isupper() for n in old_calls):
        return True  # another class, such as a scheduler
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        if f"{get_called_name(statement.value)}_" in old_calls:
            return True
    structure, literals = _split_literals(statement)
    others = [other for shape, other in map(_split_literals, replaced) if shape == structure]
    return bool(others) and literals not in others


def has_side_effect(statement: ast.stmt) -> bool:
    """Whether removing `statement` may affect only later steps, as with `model.train()`."""
    is_call = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)
    return isinstance(statement, ast.AugAssign) or (is_call and not _is_diagnostic(statement))


def has_changed_setting(old: bytes, new: bytes) -> bool:
    """Whether two texts differ in more than layout, comments and `inplace` options."""
    old_words, new_words = (_WORD.findall(_NOT_A_SETTING.sub(b"", text)) for text in (old, new))
    return old_words != new_words


def _is_diagnostic(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Call() as call):
            return get_called_name(call) in _DIAGNOSTIC_CALLS
    return False


def _iterate_conditions(statement: ast.stmt) -> Iterator[str]:
    nodes = walk_header(statement)
    return (ast.dump(n.test) for n in nodes if isinstance(n, ast.If | ast.While | ast.IfExp))


def _iterate_called_names(statement: ast.stmt) -> Iterator[str]:
    return (get_called_name(node) for node in walk_header(statement) if isinstance(node, ast.Call))


def _iterate_imports(statement: ast.stmt) -> Iterator[tuple[str, str]]:
    """Yield each name that `statement` imports, with the qualified name of its value."""
    for alias in statement.names if isinstance(statement, ast.Import | ast.ImportFrom) else ():
        module = getattr(statement, "module", None)
        yield alias.asname or alias.name, f"{module}.{alias.name}" if module else alias.name


def _split_literals(statement: ast.stmt) -> tuple[list[object], list[object]]:
    """Return the statement's structure without its numbers and strings, and those literals."""
    structure: list[object] = []
    literals: list[object] = []
    for node in walk_header(statement):
        if isinstance(node, ast.Constant) and type(node.value) in (int, float, str):
            literals.append(node.value)
        else:
            leaves = (v for _, v in ast.iter_fields(node) if isinstance(v, str | bool))
            structure.append((type(node), *leaves))
    return structure, literals
