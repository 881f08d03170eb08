"""The `match` statement."""

import ast
from functools import partial, reduce

from inplace_fix_analysis.domain.conditions import compare_values
from inplace_fix_analysis.domain.escape_analysis import read_and_escape
from inplace_fix_analysis.domain.frames import EvaluationSite
from inplace_fix_analysis.domain.path_conditions import ALWAYS, NEVER, BranchCondition
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.values import (
    AbstractValue,
    Instance,
    MappingValue,
    Scalar,
    SequenceValue,
)
from inplace_fix_analysis.interpreter import (
    attributes,
    expressions,
    names,
    statements,
    subscripts,
    type_tests,
)
from inplace_fix_analysis.interpreter.value_predicates import may_be_absent


def execute_match(state: InterpreterState, node: ast.Match) -> None:
    subject = expressions.evaluate_expression(state, node.subject)

    def execute_cases(index: int) -> None:
        if index == len(node.cases):
            return
        case = node.cases[index]
        condition = _match_pattern(state, state.create_site(node), case.pattern, subject)
        if case.guard and condition.yes is not None:
            case_guard = expressions.evaluate_condition(state, case.guard)
            condition = state.conditions.combine_and(condition, case_guard)
        body = partial(statements.execute_block, state, case.body)
        execute_rest = partial(execute_cases, index + 1)
        state.fork_branches([(condition.yes, body), (condition.no, execute_rest)])

    execute_cases(0)


def _has_fixed_length(patterns: list[ast.pattern], sequence: SequenceValue) -> bool:
    if any(isinstance(pattern, ast.MatchStar) for pattern in patterns):
        return False
    return sequence.exact and sequence.ordered and not any(map(may_be_absent, sequence.items))


def _match_pattern(
    state: InterpreterState, site: EvaluationSite, pattern: ast.pattern, value: AbstractValue
) -> BranchCondition:
    """Return the condition that `value` matches `pattern`, and bind the names in `pattern`."""
    evaluate = partial(expressions.evaluate_expression, state)
    match_item = partial(_match_pattern, state, site)
    combine_and = state.conditions.combine_and
    match pattern, value:
        case ast.MatchValue(value=expected), _:
            return compare_values(state, ast.Eq, value, evaluate(expected))
        case ast.MatchSingleton(value=constant), _:
            return compare_values(state, ast.Is, value, Scalar(constant, exact=True))
        case ast.MatchOr(patterns=alternatives), _:
            conditions = (match_item(alternative, value) for alternative in alternatives)
            return reduce(state.conditions.combine_or, conditions)
        case ast.MatchAs(pattern=inner, name=name), _:
            if name:
                names.store_name(state, name, value)
            return match_item(inner, value) if inner else ALWAYS
        case ast.MatchSequence(patterns=items), SequenceValue() if _has_fixed_length(items, value):
            if len(items) != len(value.items):
                return NEVER
            return reduce(combine_and, map(match_item, items, value.items, strict=True), ALWAYS)
        case ast.MatchMapping(keys=keys, patterns=items, rest=None), MappingValue():
            condition = ALWAYS
            for key, item in zip(map(evaluate, keys), items, strict=True):
                condition = combine_and(condition, compare_values(state, ast.In, key, value))
                if condition.yes is not None:
                    entry = subscripts.load_subscript(state, site, value, key)
                    condition = combine_and(condition, match_item(item, entry))
            return condition
        case ast.MatchClass(patterns=[], kwd_attrs=fields, kwd_patterns=items), _ if (
            not fields or isinstance(value, Instance)
        ):
            parts = (attributes.load_attribute(state, value, field, site.node) for field in fields)
            is_instance = type_tests.evaluate_isinstance(state, value, evaluate(pattern.cls))
            return reduce(combine_and, map(match_item, items, parts, strict=False), is_instance)
    for node in ast.walk(pattern):
        if bound := getattr(node, "name", None) or getattr(node, "rest", None):
            read_and_escape(state, value, site, "a match statement binds it")
            names.store_name(state, bound, state.create_unknown())
    return state.conditions.create_condition()
