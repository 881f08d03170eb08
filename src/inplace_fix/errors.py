"""The exception for an invalid or failed request."""

from collections.abc import Iterable
lazy from difflib import get_close_matches


class InplaceFixError(Exception):
    """The command line prints the message and exits with code 2."""


def format_unknown_name(kind: str, name: str, known_names: Iterable[str]) -> str:
    """Return an error message that suggests the closest of `known_names`."""
    nearest = get_close_matches(name, list(known_names), n=1, cutoff=0)
    return f"unknown {kind} {name!r}; did you mean {nearest[0]!r}?"
