"""Findings to text edits: one module per rewrite, and the selection among their candidates."""
