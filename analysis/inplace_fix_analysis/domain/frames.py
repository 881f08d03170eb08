"""Call frames, evaluation sites, call arguments and control-flow regions."""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from inplace_fix_analysis.domain.path_conditions import Guard
from inplace_fix_analysis.domain.undo_log import Changes
from inplace_fix_analysis.domain.values import (
    NONE,
    AbstractValue,
    Function,
    Instance,
    SlotTable,
)
from inplace_fix_analysis.project.module import Bindings, Module
from inplace_fix_analysis.source import Span


class BranchOutcome(NamedTuple):
    """The state at the end of a branch, or at an early exit from a region."""

    path: Guard
    changes: Changes
    epoch: int
    value: AbstractValue


@dataclass(slots=True, eq=False)
class ControlRegion:
    """Code with early exits: a call, a loop or one of its iterations."""

    log_length: int  # of the undo log on entry
    path: Guard
    local_scope: SlotTable | None = None  # its slots end with the region, so they are not joined
    outcomes: list[BranchOutcome] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Frame:
    """One activation of a function, a comprehension, a class body or a module."""

    module: Module
    scope: SlotTable
    parent: Frame | None = None  # the enclosing function, for closures
    function: Function | None = None
    call: EvaluationSite | None = None  # the call that created this frame
    lazy_bindings: Bindings | None = None  # of a module or class body, evaluated on demand
    statement: ast.stmt | None = None  # the one that is executing
    arguments: list[AbstractValue] | None = None
    started_at: int = 0  # a value of `InterpreterState.clock`
    depth: int = 0
    region: ControlRegion | None = None
    loop: tuple[ControlRegion, ControlRegion] | None = None  # exited by `break` and `continue`
    outer_names: dict[str, SlotTable] | None = None  # declared `global` or `nonlocal`
    on_yield: Callable[[AbstractValue], None] | None = None  # receives each value that is yielded
    is_comprehension: bool = False

    @property
    def scope_node(self) -> ast.Module | ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda:
        return self.function.node if self.function else self.module.source.tree

    @property
    def is_local(self) -> bool:
        """Whether its definitions are in a function or a nested class, and so no entry points."""
        return bool(self.parent and (self.function or self.parent.parent))

    @property
    def name(self) -> str:
        """The function's name. Empty for a lambda or outside a function."""
        return getattr(self.function and self.function.node, "name", "")


@dataclass(slots=True, eq=False)
class EvaluationSite:
    """One evaluation of a call, an operator or an assignment in the user's code."""

    frame: Frame
    node: ast.expr | ast.stmt
    statement: ast.stmt | None  # None for the synthetic call of an entry point
    operands: list[tuple[ast.expr, AbstractValue]] | None = None
    result: AbstractValue | None = None
    module: Instance | None = None  # the module that this call calls

    @property
    def span(self) -> Span:
        return Span.from_node(self.frame.module.path, self.node)

    @property
    def line(self) -> str:
        """The source text, which identifies a call across passes even if a fix moved it."""
        return self.frame.module.source.lines[self.node.lineno - 1] if self.statement else ""

    def find_project_site(self) -> EvaluationSite:
        """This site, or if it is in an installed package, the project's call that led to it."""
        return next((s for s in self.iterate_call_stack() if not s.frame.module.is_installed), self)

    def iterate_call_stack(self) -> Iterator[EvaluationSite]:
        """This site, then the calls that led to it."""
        site: EvaluationSite | None = self
        while site:
            yield site
            site = site.frame.call


@dataclass(slots=True, eq=False)
class CallArguments:
    site: EvaluationSite
    args: list[AbstractValue]
    kwargs: dict[str, AbstractValue] = field(default_factory=dict)
    unknown_args: AbstractValue | None = None  # an unknown `*args`
    has_unknown_kwargs: bool = False  # there is an unknown `**kwargs`
    exact: bool = True  # no `*args` of unknown length was unpacked into `args`

    @property
    def has_one_argument(self) -> bool:
        return len(self.get_values()) == 1 and self.exact and not self.has_unknown_kwargs

    def get_argument(
        self, position: int | None, name: str = "", default: AbstractValue = NONE
    ) -> AbstractValue:
        if position is not None and position < len(self.args):
            return self.args[position]
        return self.kwargs.get(name, default)

    def replace_args(self, args: list[AbstractValue]) -> CallArguments:
        return CallArguments(
            self.site, args, self.kwargs, self.unknown_args, self.has_unknown_kwargs, self.exact
        )

    def get_values(self) -> list[AbstractValue]:
        values = [*self.args, *self.kwargs.values()]
        return [*values, self.unknown_args] if self.unknown_args else values
