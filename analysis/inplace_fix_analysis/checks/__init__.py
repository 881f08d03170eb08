"""Reads the trace of one interpreter pass, and derives findings and the facts for fixes."""
