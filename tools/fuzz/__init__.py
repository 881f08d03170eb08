"""A differential fuzzer: runs random programs before and after inplace-fix rewrites them."""
