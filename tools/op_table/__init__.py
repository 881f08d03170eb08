"""Generates the op table in `inplace_fix_analysis.ops` by probing the installed torch."""
