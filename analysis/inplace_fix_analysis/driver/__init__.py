"""Schedules entry points, runs the interpreter and the checks on each, and merges the results."""
