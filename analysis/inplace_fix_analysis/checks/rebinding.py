"""A second, independent proof that a write can be made out of place, from one scope's syntax.

It tracks the aliases among the scope's variables on every path, ignoring branch conditions. Each
use must be of a kind that is known to keep no alias; any other use is an escape. The interpreter
decides what calls of project code and of layers keep and return.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count
from weakref import WeakKeyDictionary

from inplace_fix_analysis.ast_utils import (
    find_differentiated_name,
    get_called_name,
    is_metadata_access,
    may_change_shape,
)
from inplace_fix_analysis.checks.alias_syntax import (
    GRADIENT,
    CallKind,
    Region,
    Regions,
    are_overlapping,
    classify_call,
    create_view,
    find_root_name,
    is_tensor_index,
    is_tensor_method_call,
    select_attribute,
    select_index,
    select_part,
    split_regions,
    yields_disjoint_items,
)
from inplace_fix_analysis.limits import LIMITS
from inplace_fix_analysis.project.local_lists import find_item_updates
from inplace_fix_analysis.scopes import Scope, find_bound_names, find_captured_names

_NOT_PROVEN = "it is in code whose aliases cannot be tracked"
_blockers_by_scope: WeakKeyDictionary[ast.AST, dict[ast.AST, str | None]] = WeakKeyDictionary()

_NO_REGIONS: Regions = frozenset()


@dataclass(frozen=True)
class _Binding:
    regions: Regions = _NO_REGIONS
    missed_writes: frozenset[ast.AST] = frozenset()  # it would not reflect these if out of place


type _Variables = dict[str, _Binding]


def find_rebinding_blocker(
    scope: Scope, write: ast.AST, *, is_notebook: bool = False, is_imported: bool = False
) -> str | None:
    """Why `write` must stay in place, or None. For a call, the target is its first operand."""
    if scope not in _blockers_by_scope:
        checker = _AliasChecker(scope, is_notebook)
        try:
            checker.check_scope(reads_at_exit=is_notebook or is_imported)
        except RecursionError, _LimitExceededError:
            checker.blockers.clear()
        _blockers_by_scope[scope] = checker.blockers
    return _blockers_by_scope[scope].get(write, _NOT_PROVEN)


class _LimitExceededError(Exception):
    pass


def _join_variables(states: Iterable[_Variables]) -> _Variables:
    joined: _Variables = {}
    for state in states:
        for name, binding in state.items():
            existing = joined.setdefault(name, binding)
            if existing is not binding:
                missed_writes = existing.missed_writes | binding.missed_writes
                joined[name] = _Binding(existing.regions | binding.regions, missed_writes)
    return joined


class _AliasChecker:
    def __init__(self, scope: Scope, is_notebook: bool) -> None:
        self.blockers: dict[ast.AST, str | None] = {}
        self._scope = scope
        self._displayed = set(scope.body) if is_notebook and isinstance(scope, ast.Module) else ()
        self._captured = find_captured_names(scope)
        self._locals = find_bound_names(scope) - self._captured
        self._lists = set(find_item_updates(scope).values())
        self._ids = count()
        self._variables: _Variables = {}
        self._escapes: dict[object, dict[Region, int]] = {}  # allocation -> region -> line number
        self._jumps: list[tuple[list[_Variables], list[_Variables]]] = []  # breaks, continues
        self._handlers: list[list[_Variables]] = []  # the states from which each may be entered
        self._gradient_writes: set[ast.AST] = set()  # the writes to a `.grad`
        self._visit_count = 0

    def check_scope(self, reads_at_exit: bool) -> None:
        if isinstance(self._scope, ast.Lambda):
            self._evaluate(self._scope.body)
            return
        self._execute_block(self._scope.body)
        if reads_at_exit and isinstance(self._scope, ast.Module):
            for name, binding in self._variables.items():
                self._block_writes(
                    binding.missed_writes, f"other code can read it through `{name}`"
                )

    def _allocate_region(self) -> Regions:
        return frozenset({(next(self._ids),)})

    def _block_writes(self, writes: Iterable[ast.AST], reason: str) -> None:
        for write in writes:
            self.blockers[write] = self.blockers.get(write) or reason

    def _mark_escaped(self, regions: Regions, node: ast.AST) -> None:
        for region in regions:
            self._escapes.setdefault(region[0], {}).setdefault(region, getattr(node, "lineno", 0))

    def _find_escape_line(self, regions: Regions) -> int | None:
        for region in regions:
            for other, line in self._escapes.get(region[0], {}).items():
                if are_overlapping(region, other):
                    return line
        return None

    def _record_write(self, write: ast.AST, regions: Regions, target: ast.expr | None) -> None:
        """`target` is what a rewrite would rebind; None where it only replaces the result."""
        self.blockers.setdefault(write, None)
        if any(GRADIENT in region for region in regions):
            self._gradient_writes.add(write)
        name = find_root_name(target) if target else None
        if target and name not in self._locals:
            self._block_writes([write], "its target is not a local variable of this scope alone")
        if (line := self._find_escape_line(regions)) is not None:
            self._block_writes([write], f"line {line} may keep an alias of it")
        for other in self._find_aliases(regions):
            if other != name:
                binding = self._variables[other]
                self._variables[other] = _Binding(binding.regions, binding.missed_writes | {write})

    def _find_aliases(self, regions: Regions) -> list[str]:
        allocations = {region[0] for region in regions}
        return [
            name
            for name, binding in self._variables.items()
            for region in binding.regions
            if region[0] in allocations and any(are_overlapping(region, other) for other in regions)
        ]

    def _load_name(self, node: ast.Name, reads_elements: bool = True) -> Regions:
        if node.id not in self._variables:  # a parameter, or a variable of an outer scope
            self._variables[node.id] = _Binding(frozenset({(node.id,)}))
        binding = self._variables[node.id]
        writes = binding.missed_writes
        if not reads_elements:
            writes = frozenset(
                w for w in writes if w in self._gradient_writes or may_change_shape(w)
            )
        self._block_writes(writes, f"line {node.lineno} reads it through `{node.id}`")
        return binding.regions

    def _assign_target(self, target: ast.expr, regions: Regions) -> None:
        match target:
            case ast.Name(name):
                self._variables[name] = _Binding(regions)
                if name in self._captured:
                    self._mark_escaped(regions, target)
            case ast.Tuple(elements) | ast.List(elements):
                for index, element in enumerate(elements):
                    self._assign_target(element, select_part(regions, target, index))
            case ast.Subscript(container, index):
                written = self._evaluate(container)
                self._evaluate_index(index)
                self._record_write(target, written, container)
                if not is_tensor_index(index):
                    self._mark_escaped(regions, target)
            case ast.Starred(inner):
                self._mark_escaped(regions, target)
                self._assign_target(inner, regions)
            case _:
                self._evaluate_children(target)
                self._mark_escaped(regions, target)

    def _evaluate_index(self, index: ast.expr) -> None:
        for part in index.elts if isinstance(index, ast.Tuple) else [index]:
            self._evaluate(part)

    def _evaluate_children(self, node: ast.AST) -> Regions:
        regions = _NO_REGIONS
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                regions |= self._evaluate(child)
            elif not isinstance(child, ast.stmt):
                regions |= self._evaluate_children(child)
        return regions

    def _evaluate_operand(self, node: ast.expr) -> Regions:
        """Like `_evaluate`, where a tuple or list literal is consumed and so is not an escape."""
        if isinstance(node, ast.Tuple | ast.List):
            return _NO_REGIONS.union(*map(self._evaluate_operand, node.elts))
        return self._evaluate(node)

    def _evaluate_items(self, node: ast.expr, target: ast.Tuple) -> list[Regions]:
        """The regions that each element of `target` gets if `node` is unpacked into it."""
        if isinstance(node, ast.Tuple | ast.List) and len(node.elts) == len(target.elts):
            if not any(isinstance(each, ast.Starred) for each in (*node.elts, *target.elts)):
                return [*map(self._evaluate, node.elts)]
        regions = self._evaluate(node)
        return [select_part(regions, target, index) for index in range(len(target.elts))]

    def _evaluate(self, node: ast.expr) -> Regions:
        """The memory that the value may share with variables."""
        match node:
            case ast.Name():
                return self._load_name(node)
            case ast.Constant():
                return _NO_REGIONS
            case ast.Attribute(ast.Name() as owner, "grad"):
                return select_attribute(self._load_name(owner, reads_elements=False), "grad")
            case _ if is_metadata_access(node):
                name = next(n for n in ast.walk(node) if isinstance(n, ast.Name))
                missed_writes = self._variables.get(name.id, _Binding()).missed_writes
                reason = f"line {node.lineno} reads its shape through `{name.id}`"
                self._block_writes(filter(may_change_shape, missed_writes), reason)
                return self._allocate_region()
            case ast.Attribute(value):
                return select_attribute(self._evaluate(value), node.attr)
            case ast.Subscript(value, index):
                regions = self._evaluate(value)
                self._evaluate_index(index)
                item = create_view(regions) if find_root_name(node) in self._lists else _NO_REGIONS
                return select_index(regions, node) or item or self._allocate_region()
            case ast.UnaryOp(ast.UAdd(), value) | ast.Starred(value):
                return self._evaluate(value)
            case ast.BinOp() | ast.UnaryOp() | ast.Compare() | ast.JoinedStr() | ast.Slice():
                self._evaluate_children(node)
                return self._allocate_region()
            case ast.FormattedValue() | ast.BoolOp():
                return self._evaluate_children(node)
            case ast.IfExp(test, body, orelse):
                self._evaluate(test)
                return self._evaluate(body) | self._evaluate(orelse)
            case ast.NamedExpr(target, value):
                regions, before = self._evaluate(value), dict(self._variables)
                self._assign_target(
                    target, regions
                )  # it may be in an operand that is not evaluated
                self._variables = _join_variables([before, self._variables])
                return regions
            case ast.Call():
                return self._evaluate_call(node, is_statement=False)
            case ast.Lambda(parameters):
                self._mark_escaped(self._evaluate_children(parameters), node)
                return self._allocate_region()
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                return self._evaluate_comprehension(node, node.generators)
        regions = self._evaluate_children(node)
        self._mark_escaped(regions, node)
        return regions | self._allocate_region()

    def _evaluate_comprehension(self, node: ast.expr, clauses: list[ast.comprehension]) -> Regions:
        names = {n.id for c in clauses for n in ast.walk(c.target) if isinstance(n, ast.Name)}
        shadowed = {name: self._variables[name] for name in names if name in self._variables}
        regions = _NO_REGIONS
        for _ in range(2):  # the second item sees the writes of the first
            for clause in clauses:
                self._assign_target(clause.target, self._evaluate_operand(clause.iter))
                for test in clause.ifs:
                    self._evaluate(test)
            for child in ast.iter_child_nodes(node):
                regions |= self._evaluate(child) if isinstance(child, ast.expr) else _NO_REGIONS
            self._variables = _join_variables([shadowed, self._variables])
        self._mark_escaped(regions, node)
        return self._allocate_region()

    def _evaluate_call(self, node: ast.Call, is_statement: bool) -> Regions:
        function = node.func
        receiver = self._evaluate_receiver(function, is_statement)
        differentiated = find_differentiated_name(node)
        arguments = [
            self._load_name(differentiated, reads_elements=False)
            if differentiated and argument is differentiated
            else self._evaluate_operand(argument)
            for argument in node.args
        ]
        keywords = {keyword.arg: self._evaluate_operand(keyword.value) for keyword in node.keywords}
        operands = _NO_REGIONS.union(*arguments, *keywords.values())
        kind = classify_call(node)
        is_method = is_tensor_method_call(node)
        first = receiver if is_method else next(iter([*arguments, *keywords.values()]), _NO_REGIONS)
        if get_called_name(node).startswith("checkpoint"):  # its first argument is the function
            first = _NO_REGIONS.union(*arguments[1:], *keywords.values()) or first
        if out := next((k.value for k in node.keywords if k.arg == "out"), None):
            self._record_write(node, keywords["out"], out)
            return keywords["out"]
        # Any call may be an in-place layer. The interpreter decides which ones are.
        self._record_write(node, first, function if is_statement and is_method else None)
        if kind is CallKind.RETAINS:
            self._mark_escaped(operands, node)
        if kind is CallKind.SPLITS:
            return split_regions(first)
        if kind is CallKind.MAY_ALIAS:
            return create_view(first if is_method else operands) | self._allocate_region()
        return self._allocate_region()

    def _evaluate_receiver(self, function: ast.expr, is_statement: bool) -> Regions:
        match function:
            case ast.Attribute(ast.Call() as inner):
                return self._evaluate_call(inner, is_statement)
            case ast.Attribute(inner):
                return self._evaluate(inner)
        return self._evaluate(function)

    def _execute_block(self, block: list[ast.stmt]) -> None:
        for statement in block:
            self._visit_count += 1
            if self._visit_count > LIMITS.max_statement_visits:
                raise _LimitExceededError
            self._execute(statement)
            for states in self._handlers:
                states[:] = [_join_variables([*states, self._variables])]

    def _execute(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
                for target, regions in zip(targets, [*map(self._evaluate, values)], strict=True):
                    self._assign_target(target, regions)
            case ast.Assign([ast.Tuple() as target], ast.Call(ast.Name("map"), [function, source])):
                self._evaluate(function)
                items = self._evaluate_items(source, target)
                for element, regions in zip(target.elts, items, strict=True):
                    self._assign_target(element, create_view(regions) | self._allocate_region())
            case ast.Assign([ast.Name(name) as target], ast.List() as items) if name in self._lists:
                is_computed = all(isinstance(item, ast.Call | ast.BinOp) for item in items.elts)
                regions = self._evaluate(items)
                self._assign_target(target, self._allocate_region() if is_computed else regions)
            case ast.Assign(targets, value):
                regions = self._evaluate(value) or self._allocate_region()
                for target in targets:
                    self._assign_target(target, regions)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign_target(target, self._evaluate(value) or self._allocate_region())
            case ast.AugAssign(target, _, value):
                container = target.value if isinstance(target, ast.Subscript) else target
                regions = self._evaluate(container)
                if isinstance(target, ast.Subscript):
                    self._evaluate_index(target.slice)
                self._evaluate(value)
                self._record_write(node, regions, target)
            case ast.Expr(value):
                if isinstance(value, ast.Call):
                    regions = self._evaluate_call(value, is_statement=True)
                else:
                    regions = self._evaluate(value)
                if node in self._displayed:  # IPython keeps what a cell displays
                    self._mark_escaped(regions, node)
                    self._block_writes([value], "a notebook may display its result")
            case ast.Return() | ast.Raise() | ast.Break() | ast.Continue():
                self._execute_jump(node)
            case ast.If(ast.Constant(value), body, orelse):
                self._execute_block(body if value else orelse)
            case ast.If(test, body, orelse):
                self._evaluate(test)
                self._execute_alternatives([body, orelse])
            case ast.For() | ast.While():
                self._execute_loop(node)
            case ast.Try() | ast.TryStar() | ast.With():
                self._execute_protected(node)
            case ast.Match(subject, cases):
                self._mark_escaped(self._evaluate(subject), node)
                for case in cases:
                    self._evaluate_children(case)
                self._execute_alternatives([*(case.body for case in cases), []])
            case ast.Assert() | ast.Delete():
                self._evaluate_children(node)
            case _:  # a definition's defaults and decorators; writes in other blocks stay unproven
                self._mark_escaped(self._evaluate_children(node), node)

    def _execute_jump(self, node: ast.Return | ast.Raise | ast.Break | ast.Continue) -> None:
        if isinstance(node, ast.Break | ast.Continue):
            self._jumps[-1][isinstance(node, ast.Continue)].append(self._variables)
        elif isinstance(node, ast.Return) and node.value:
            self._evaluate_operand(node.value)
        else:
            self._mark_escaped(self._evaluate_children(node), node)
        for states in self._handlers:
            states.append(self._variables)
        self._variables = {}

    def _execute_alternatives(self, blocks: list[list[ast.stmt]]) -> None:
        before, results = self._variables, []
        for block in blocks:
            self._variables = dict(before)
            self._execute_block(block)
            results.append(self._variables)
        self._variables = _join_variables(results)

    def _execute_protected(self, node: ast.Try | ast.TryStar | ast.With) -> None:
        """An exception can exit the body after any statement, and execution may continue."""
        for item in getattr(node, "items", ()):
            regions = self._evaluate(item.context_expr)
            if item.optional_vars:
                self._assign_target(item.optional_vars, regions)
        self._handlers.append(interrupted := [dict(self._variables)])
        self._execute_block(node.body)
        completed = self._variables
        if not isinstance(node, ast.With):
            self._execute_block(node.orelse)
            for handler in node.handlers:
                self._variables = _join_variables(interrupted)
                self._execute_block(handler.body)
        self._handlers.pop()
        self._variables = _join_variables([completed, *interrupted])
        self._execute_block(getattr(node, "finalbody", []))

    def _execute_loop(self, node: ast.For | ast.While) -> None:
        """Execute the body until the aliasing among the variables reaches a fixed point."""
        items = self._evaluate_operand(node.iter) if isinstance(node, ast.For) else _NO_REGIONS
        iterator_name = f"the iterable of line {node.lineno}"
        if items and not yields_disjoint_items(node):
            self._variables[iterator_name] = _Binding(items)
        breaks: list[_Variables] = []
        summary = self._normalize_variables()
        for _ in range(LIMITS.max_loop_passes):
            states = [dict(self._variables)]
            self._jumps.append((breaks, states))
            if isinstance(node, ast.For):
                if iterator_name in self._variables:
                    self._load_name(ast.copy_location(ast.Name(iterator_name), node))
                self._assign_target(node.target, items | self._allocate_region())
            else:
                self._evaluate(node.test)
            self._execute_block(node.body)
            self._jumps.pop()
            self._variables = _join_variables([*states, self._variables])
            previous, summary = summary, self._normalize_variables()
            if summary == previous:
                break
        else:
            raise _LimitExceededError
        self._execute_block(node.orelse)
        self._variables = _join_variables([*breaks, self._variables])

    def _normalize_variables(self) -> object:
        """Keep one of each set of equivalent allocations. Return the state without their ids."""
        references = defaultdict(set)
        for name, binding in self._variables.items():
            for allocation, *selectors in binding.regions:
                references[allocation].add((name, *selectors))
        representatives = {}
        for allocation, paths in references.items():
            escaped_parts = frozenset(region[1:] for region in self._escapes.get(allocation, ()))
            representatives[frozenset(paths), escaped_parts] = allocation
        retained = set(representatives.values())
        for name, binding in self._variables.items():
            regions = frozenset(region for region in binding.regions if region[0] in retained)
            self._variables[name] = _Binding(regions, binding.missed_writes)
        return set(representatives), {n: b.missed_writes for n, b in self._variables.items()}
