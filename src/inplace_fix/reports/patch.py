"""Color and escape a patch for a terminal. A pipe gets the raw bytes instead."""

from collections.abc import Iterator

from click import style

from inplace_fix.text_formatting import escape_code_line

_COLORS = {"-": "red", "+": "green", "@": "cyan"}


def colorize_patch(patch: bytes) -> Iterator[str]:
    for line in patch.decode(errors="replace").split("\n")[:-1]:
        if line.startswith(("--- ", "+++ ")):
            yield style(escape_code_line(line), bold=True)
        else:
            yield style(escape_code_line(line), fg=_COLORS.get(line[:1]))
