"""Which functions of a project read a gradient, and whether other code may call one of them."""

import ast
import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache

from inplace_fix_analysis.ast_utils import FunctionNode, get_called_name
from inplace_fix_analysis.project.database import Project
from inplace_fix_analysis.project.file_index import NodesByType, get_code_facts, group_nodes
from inplace_fix_analysis.scopes import iterate_consumed_children
from inplace_fix_analysis.source import SourceError

_STEP_HOOKS = (
    *("register_step_pre_hook", "register_step_post_hook"),
    *("register_optimizer_step_pre_hook", "register_optimizer_step_post_hook"),
)
_READING_FUNCTIONS = ("clip_grad_norm_", "clip_grad_norm", "clip_grad_value_", "unscale_")
_GRADIENT_PATH = re.compile(r"^([\w.]*\.)?_?grad(\.\w+)*$|\{[^{}]*\._?grad\b")  # or a format field
_TRANSPARENT_DECORATOR = re.compile(r"_grad|inference_mode|(static|class)method")

_group_file_nodes = lru_cache(maxsize=32)(group_nodes)


def has_hidden_reader(
    project: Project, active_names: Collection[str], skipped_names: Collection[str], script: str
) -> bool:
    """Whether a gradient may be read at a time that the interpreter does not know.

    A read is accounted for if only direct calls lead to it, none of them to one of
    `skipped_names`. The search stops at `active_names`, the functions that run the backward.
    `script` is the path of the module whose top level trains, or empty.
    """
    if any(any(project.iterate_referring_files(name)) for name in _STEP_HOOKS):
        return True
    script_name = os.path.splitext(os.path.basename(script))[0]
    pending = ["grad", "_grad", *_READING_FUNCTIONS]
    for name in pending:
        for tree in _iterate_trees(project, name):
            is_builtin = name in ("grad", "_grad")
            if not is_builtin and name in get_code_facts(tree).used_as_values:
                return True
            if not is_builtin and name not in get_code_facts(tree).called:
                continue
            nodes = _group_file_nodes(tree)
            if is_builtin and _names_gradient(nodes):
                return True
            if not (reads := _find_reads(nodes, name)):
                continue
            if script_name in get_code_facts(tree).imported:
                return True
            if any(_contains_any(node, reads) for node in _iterate_lazy_expressions(nodes)):
                return True
            for function in (*nodes[ast.FunctionDef], *nodes[ast.AsyncFunctionDef]):
                if function.name in active_names or not _contains_any(function, reads):
                    continue
                owners = [cls.name for cls in nodes[ast.ClassDef] if function in cls.body]
                if any(each in skipped_names for each in (function.name, *owners)):
                    return True
                if _runs_indirectly(function) or (owners and not _is_called(project, function)):
                    return True
                if function.name not in pending:
                    pending.append(function.name)
    return False


def _iterate_trees(project: Project, word: str) -> Iterator[ast.Module]:
    for path in sorted(project.original.find_files_with_word(word)):
        with suppress(SourceError):  # it cannot run
            yield project.original.get_source(path).tree


def _find_reads(nodes: NodesByType, name: str) -> list[ast.expr]:
    """The loads of `.grad` if that is `name`, otherwise the calls of `name`."""
    if name not in ("grad", "_grad"):
        return [call for call in nodes[ast.Call] if get_called_name(call) == name]
    callees = {call.func for call in nodes[ast.Call]}
    return [node for node in nodes[ast.Attribute] if node.attr == name and node not in callees]


def _contains_any(outer: ast.expr | ast.stmt, nodes: list[ast.expr]) -> bool:
    start, end = (outer.lineno, outer.col_offset), (outer.end_lineno, outer.end_col_offset)
    return any(start <= (node.lineno, node.col_offset) < end for node in nodes)


def _names_gradient(nodes: NodesByType) -> bool:
    """Whether a string or a class pattern names the attribute."""
    strings = (node.value for node in nodes[ast.Constant] if isinstance(node.value, str))
    has_pattern = any("grad" in pattern.kwd_attrs for pattern in nodes[ast.MatchClass])
    return has_pattern or any(map(_GRADIENT_PATH.search, strings))


def _iterate_lazy_expressions(nodes: NodesByType) -> Iterator[ast.expr]:
    parents = (node for group in nodes.values() for node in group)
    consumed = {child for parent in parents for child in iterate_consumed_children(parent)}
    yield from (node for node in nodes[ast.GeneratorExp] if node not in consumed)
    yield from nodes[ast.Lambda]


def _runs_indirectly(function: FunctionNode) -> bool:
    """Whether `function` is a generator or a coroutine, or a decorator may register it."""
    decorators = map(ast.unparse, function.decorator_list)
    is_deferred = isinstance(function, ast.AsyncFunctionDef) or get_code_facts(function).has_yield
    return is_deferred or not all(map(_TRANSPARENT_DECORATOR.search, decorators))


def _is_called(project: Project, method: FunctionNode) -> bool:
    """Whether the project calls `method` by name. If not, Python or a framework does."""
    trees = _iterate_trees(project, method.name)
    is_named = any(method.name in get_code_facts(tree).called for tree in trees)
    return is_named and not method.name.startswith("__")
