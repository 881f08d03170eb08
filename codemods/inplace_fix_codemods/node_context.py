"""A source location that a rewrite may change, with its enclosing syntax and scope."""

import ast
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from inplace_fix_analysis.ast_utils import (
    FunctionNode,
    discards_torch_errors,
    find_enclosing_statements,
    iterate_local_nodes,
)
from inplace_fix_analysis.project.database import Project
from inplace_fix_analysis.project.references import uses_graph_quantization
from inplace_fix_analysis.source import Source, Span, get_first_line
from inplace_fix_analysis.write_facts import Promotion, WriteFacts
from inplace_fix_codemods.edits import Edit, InsertionOrder, create_insertion
from inplace_fix_codemods.line_edits import get_line_ending


class TorchBinding(NamedTuple):
    name: str  # the file's name for the torch module
    edits: tuple[Edit, ...] = ()  # add the import, if the file lacks it


@dataclass(frozen=True)
class NodeLocation:
    project: Project
    span: Span

    @property
    def source(self) -> Source:
        return self.project.get_source(self.span.path)

    @cached_property
    def _enclosing_blocks(self) -> list[tuple[list[ast.stmt], int]]:
        return find_enclosing_statements(self.source.tree, self.span)

    @property
    def statements(self) -> list[ast.stmt]:
        """The statements that contain `span`, outermost first."""
        return [block[index] for block, index in self._enclosing_blocks]

    @property
    def statement(self) -> ast.stmt:
        return self.statements[-1]

    @property
    def block(self) -> list[ast.stmt]:
        return self._enclosing_blocks[-1][0]

    @property
    def function(self) -> FunctionNode | None:
        parents = reversed(self.statements[:-1])
        return next((parent for parent in parents if isinstance(parent, FunctionNode)), None)

    @cached_property
    def ancestors(self) -> list[ast.AST]:
        """The node at `span`, then its parents up to the statement."""
        path: list[ast.AST] = []
        node: ast.AST | None = self.statement
        while node:
            path.append(node)
            children = _iter_child_expressions(node)
            node = next((c for c in children if self.get_span(c).contains(self.span)), None)
        return path[::-1]

    @property
    def node(self) -> ast.AST:
        return self.ancestors[0]

    @property
    def is_expression_statement(self) -> bool:
        """Whether `node` is a whole statement, so that its value is discarded."""
        return isinstance(self.statement, ast.Expr) and self.statement.value is self.node

    def get_span(self, node: ast.expr | ast.stmt) -> Span:
        return Span.from_node(self.span.path, node)

    def get_range(self, node: ast.expr | ast.stmt) -> tuple[int, int]:
        return self.source.get_range(self.get_span(node))

    def get_text(self, node: ast.expr | ast.stmt) -> str:
        return self.source.get_segment(self.get_span(node))

    def find_invariant_loop(
        self, expression: ast.expr, excluded: Collection[Span] = ()
    ) -> ast.stmt | None:
        """The outermost loop of this function that rebinds no name of `expression`.

        It also contains none of `excluded`.
        """
        names = [node.id for node in ast.walk(expression) if isinstance(node, ast.Name)]
        loop = None
        for statement in reversed(self.statements):
            if statement is self.function or any(map(self.get_span(statement).contains, excluded)):
                break
            if isinstance(statement, ast.For | ast.While):
                if any(is_store(node, name) for node in ast.walk(statement) for name in names):
                    break
                loop = statement
        return loop

    def collect_names(self) -> set[str]:
        """Every name that the enclosing function, or the script, uses."""
        nodes = ast.walk(self.function or self.source.tree)
        return {getattr(node, "id", None) or getattr(node, "arg", None) or "" for node in nodes}

    def find_unused_name(self, *preferred: str) -> str:
        used = self.collect_names()
        numbered = (f"{preferred[0]}{number}" for number in range(2, len(used) + 3))
        return next(name for name in (*preferred, *numbered) if name not in used)

    def is_local(self, name: str) -> bool:
        """Whether `name` is a variable of this scope, so that assigning to it shadows nothing."""
        if self.function is None:
            return True
        nodes = list(iterate_local_nodes(self.function))
        if any(isinstance(n, ast.Global | ast.Nonlocal) and name in n.names for n in nodes):
            return False
        return any(is_store(n, name) or (isinstance(n, ast.arg) and n.arg == name) for n in nodes)

    def resolve_torch(self) -> TorchBinding | None:
        """None if torch is not imported here, and its name is bound to something else."""
        bindings = self.project.get_module(self.span.path).bindings
        for name, statements in bindings.items():
            statement, is_unconditional = statements[0]
            is_bound = is_unconditional and (self.function or statement.lineno < self.span.line)
            if is_bound and all(_imports_torch(other, name) for other, _ in statements):
                if self.function is None or not self.is_local(name):
                    return TorchBinding(name)
        for node in iterate_local_nodes(self.function) if self.function else ():
            if node in getattr(self.function, "body", ()) and _imports_torch(node, "torch"):
                is_bound = getattr(node, "lineno", 0) < self.span.line
                return TorchBinding("torch") if is_bound else None
        if any(not _imports_torch(other, "torch") for other, _ in bindings.get("torch", ())):
            return None
        if self.function and self.is_local("torch"):
            return None
        return TorchBinding("torch", (self._insert_torch_import(),))

    def _insert_torch_import(self) -> Edit:
        source = self.source
        body = source.tree.body[ast.get_docstring(source.tree) is not None :]
        body = [node for node in body if getattr(node, "module", "") != "__future__"]
        imports = (node for node in body if isinstance(node, ast.Import | ast.ImportFrom))
        torch_imports = (node for node in imports if "torch" in self.get_text(node))
        anchor = next((node for node in torch_imports if node.lineno < self.span.line), body[0])
        line, blank_lines = get_first_line(anchor), 0
        if not isinstance(anchor, ast.Import | ast.ImportFrom):
            blank_lines = 2 if isinstance(anchor, FunctionNode | ast.ClassDef) else 1
        text = "import torch" + get_line_ending(source, line) * (1 + blank_lines)
        return create_insertion(source.path, source.get_offset(line), text, InsertionOrder.IMPORT)


@dataclass(frozen=True)
class WriteContext(NodeLocation):
    facts: WriteFacts
    has_unknown_callers: bool = False  # they may mix precisions even if the project does not
    allows_promotion: bool = False  # the project accepts a wider dtype in place of a cast

    @property
    def rewrite_blocker(self) -> str | None:
        """Why the out-of-place form would change the program."""
        if not self.facts.rewrite_blocker and any(map(_catches_exceptions, self.statements)):
            return "it is in a `try`, where an error may leave an alias to be read"
        return self.facts.rewrite_blocker

    @property
    def may_change_dtype(self) -> bool:
        threshold = Promotion.POSSIBLE if self.has_unknown_callers else Promotion.REACHED
        return self.facts.promotion >= threshold

    @property
    def needs_cast(self) -> bool:
        """Whether the out-of-place result must be cast back to the dtype of the target."""
        is_accepted = self.allows_promotion and self.facts.promotion < Promotion.CONVERTED
        return self.may_change_dtype and not is_accepted

    @property
    def cast_blocker(self) -> str | None:
        """Why the cast that the out-of-place form needs would change the program."""
        if self.needs_cast and uses_graph_quantization(self.project):
            return "the cast that keeps its dtype would hide the op from FX quantization's patterns"
        return None


def is_store(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store)


def find_keyword_argument(call: ast.Call, name: str) -> ast.expr | None:
    return next((keyword.value for keyword in call.keywords if keyword.arg == name), None)


def has_starred_argument(call: ast.Call) -> bool:
    return any(isinstance(argument, ast.Starred) for argument in call.args)


def _iter_child_expressions(node: ast.AST) -> Iterator[ast.expr]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr):
            yield child
        elif not isinstance(child, ast.stmt):
            yield from _iter_child_expressions(child)


def _imports_torch(statement: ast.AST, name: str) -> bool:
    return isinstance(statement, ast.Import) and any(
        alias.name == "torch" and alias.asname == name
        if alias.asname
        else name == "torch" == alias.name.partition(".")[0]
        for alias in statement.names
    )


def _catches_exceptions(statement: ast.stmt) -> bool:
    return bool(getattr(statement, "handlers", ())) or discards_torch_errors(statement)
