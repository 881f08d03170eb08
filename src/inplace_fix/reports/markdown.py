"""Embed text in Markdown so that it is rendered literally."""

import re

from inplace_fix.text_formatting import escape_control_characters

# An underscore inside a word is not markup.
_MARKUP = re.compile(r"[\\`*\[\]<>&~|#$]|(?<![^\W_])_|_(?![^\W_])|:(?=//|\w+:)|^[-+=]")


def escape_markdown(text: str) -> str:
    """A backslash does not stop `@name` from notifying someone; a zero-width space does."""
    return re.sub(r"@(?=\w)", "@&#8203;", _MARKUP.sub(r"\\\g<0>", escape_control_characters(text)))


def format_code_block(code: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    ending = "\n" if code and not code.endswith("\n") else ""
    return f"{fence}{language}\n{code}{ending}{fence}"
