"""Match writes across revisions, after lines have moved or functions were renamed."""

import ast
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

from inplace_fix.engine.since.renames import MIN_RENAME_SIMILARITY
from inplace_fix.results.finding_keys import (
    FindingKey,
    iterate_child_statements,
    read_normalized_code,
)
from inplace_fix_analysis.source import Source, Span

type Scopes = Mapping[str, Counter[str]]  # the simple statements of each scope in a file
type _ScopeKey = tuple[str, str]  # path and scope, as in `FindingKey`
type _Bodies = dict[_ScopeKey, Counter[str]]


def collect_scopes(source: Source) -> Scopes:
    """Scopes are named as in `FindingKey`. A statement counts only in its innermost scope."""
    scopes: dict[str, Counter[str]] = {"": Counter()}
    pending = [("", node) for node in iterate_child_statements(source.tree)]
    while pending:
        scope, node = pending.pop()
        if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            scope = f"{scope}.{node.name}" if scope else node.name
            scopes.setdefault(scope, Counter())
        if children := [(scope, child) for child in iterate_child_statements(node)]:
            pending += children
        else:
            scopes[scope][read_normalized_code(source, Span.from_node(source.path, node))] += 1
    return scopes


def find_new_indices(
    old: Sequence[FindingKey],
    current: Sequence[FindingKey],
    read_old_scopes: Callable[[str], Scopes],
    read_current_scopes: Callable[[str], Scopes],
) -> list[int]:
    """The indices in `current` of the writes that match none in `old`, one to one.

    All paths are current ones. Both callbacks give no scopes for a file that does not exist.
    """
    remaining = Counter(old)

    def consume_match(finding_key: FindingKey) -> bool:
        if not remaining[finding_key]:
            return False
        remaining[finding_key] -= 1
        return True

    indices = [index for index, finding_key in enumerate(current) if not consume_match(finding_key)]
    if not indices or not remaining.total():
        return indices
    unmatched = [*+remaining, *(current[index] for index in indices)]
    paths = sorted({finding_key.path for finding_key in unmatched})
    old_bodies, current_bodies = (
        {(path, scope): body for path in paths for scope, body in read_scopes(path).items()}
        for read_scopes in (read_old_scopes, read_current_scopes)
    )
    history = _ScopeHistory(old_bodies, current_bodies)
    indices = [i for i in indices if not consume_match(history.get_old_key(current[i]))]

    codes = {finding_key.code for finding_key in unmatched}
    candidates = defaultdict(list)
    for finding_key in +remaining:
        candidates[finding_key.kind, finding_key.code].append(finding_key)
    return [
        index
        for index in indices
        if not any(
            history.was_extracted(origin, current[index], codes) and consume_match(origin)
            for origin in candidates[current[index].kind, current[index].code]
        )
    ]


class _ScopeHistory:
    """Pairs each current scope with the old one that it continues, if any."""

    def __init__(self, old_bodies: _Bodies, current_bodies: _Bodies) -> None:
        self._old_bodies, self._current_bodies = old_bodies, current_bodies
        self._old_keys = {key: key for key in current_bodies if key in old_bodies}
        self._current_keys = dict(self._old_keys)
        for old_key, key in self._rank_renames():
            if key not in self._old_keys and old_key not in self._current_keys:
                self._old_keys[key], self._current_keys[old_key] = old_key, key

    def _rank_renames(self) -> list[tuple[_ScopeKey, _ScopeKey]]:
        """Similar pairs of a removed and an added scope. Equal names outrank equal bodies."""
        removed_keys = defaultdict(list)
        for old_key in self._old_bodies.keys() - self._current_bodies.keys():
            for statement in self._old_bodies[old_key]:
                removed_keys[statement].append(old_key)
        ranked_pairs = []
        for key in self._current_bodies.keys() - self._old_bodies.keys():
            body = self._current_bodies[key]
            for old_key in {k for statement in body for k in removed_keys[statement]}:
                old_body = self._old_bodies[old_key]
                similarity = (old_body & body).total() / max(old_body.total(), body.total())
                if similarity >= MIN_RENAME_SIMILARITY:
                    old_names, names = old_key[1].split("."), key[1].split(".")
                    rank = (
                        old_names == names,
                        old_names[-1] == names[-1],
                        similarity,
                        old_key[0] == key[0],
                    )
                    ranked_pairs.append((rank, old_key, key))
        return [(old_key, key) for _, old_key, key in sorted(ranked_pairs, reverse=True)]

    def get_old_key(self, finding_key: FindingKey) -> FindingKey:
        key = (finding_key.path, finding_key.scope)
        path, scope = self._old_keys.get(key, key)
        return finding_key._replace(path=path, scope=scope)

    def was_extracted(self, origin: FindingKey, target: FindingKey, write_codes: set[str]) -> bool:
        """Whether the write moved, with other statements, to a new function or to module level.

        A write that was fixed at `origin` and repeated at `target` leaves those statements behind.
        """
        origin_key, target_key = (origin.path, origin.scope), (target.path, target.scope)
        added = self._current_bodies.get(target_key, Counter())
        if target_key in self._old_keys:
            if target.scope:
                return False
            added = added - self._old_bodies[self._old_keys[target_key]]
        old_body = removed = self._old_bodies.get(origin_key, Counter())
        if origin_key in self._current_keys:
            removed = old_body - self._current_bodies[self._current_keys[origin_key]]
        if not any(origin.code in statement for statement in removed):
            return False
        context = {
            statement
            for statement in old_body & added
            if not any(code in statement for code in write_codes)
        }
        moved = context & removed.keys()
        return bool(moved) and len(moved) >= len(context - moved)
