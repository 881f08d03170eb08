"""`inplace-fix server`: the language server."""
