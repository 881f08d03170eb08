"""Tests of the `inplace_fix` package: the command line, the API, reports and file handling."""
