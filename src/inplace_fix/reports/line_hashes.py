"""`primaryLocationLineHash`, by which GitHub's code scanning matches alerts across commits.

The values equal those that the upload action computes (`src/fingerprints.ts` in
github/codeql-action), so an alert keeps its identity however the report is uploaded.
"""

import re
from collections import Counter
from operator import mul
from struct import unpack_from

from inplace_fix_analysis.source import Source

_WINDOW_SIZE = 100  # in UTF-16 code units
_MODULUS = 2**64
_WEIGHTS = [pow(37, exponent, _MODULUS) for exponent in reversed(range(_WINDOW_SIZE))]
_END_OF_FILE = "\uffff"


def compute_line_hashes(source: Source) -> list[str]:
    """Return a polynomial hash of the text from the start of each line, and its occurrence count.

    Spaces, tabs and the kind of line ending do not affect it.
    """
    text = source.text.encode(source.encoding).decode(errors="replace")  # as GitHub decodes it
    lines = [re.sub("[ \t]", "", line) for line in re.split(r"\r\n?|\n", text)]
    units = ("\n".join(lines) + _END_OF_FILE + "\0" * _WINDOW_SIZE).encode("utf-16-le")
    occurrences: Counter[int] = Counter()
    hashes, offset = [], 0
    for line in lines:
        window = unpack_from(f"<{_WINDOW_SIZE}H", units, offset)
        value = sum(map(mul, window, _WEIGHTS, strict=True)) % _MODULUS
        occurrences[value] += 1
        hashes.append(f"{value:x}:{occurrences[value]}")
        offset += len(f"{line}\n".encode("utf-16-le"))
    return hashes
