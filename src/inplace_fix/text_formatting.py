"""Format counts and untrusted text for display."""

import re

# Terminal escapes, line breaks, bidirectional overrides and undecodable bytes of file names.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    """Return `text` as one line that a terminal cannot interpret as a command."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_code_line(line: str) -> str:
    return escape_control_characters(line.rstrip("\r\n").replace("\t", "    "))


def format_count(number: int, noun: str) -> str:
    plural = "" if number == 1 else "es" if noun.endswith("x") else "s"
    return f"{number} {noun}{plural}"
