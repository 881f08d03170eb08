"""Find the in-place write that breaks PyTorch's backward pass, rewrite it, and prove it."""

# The imports are lazy so that a static check starts quickly and never imports torch.
lazy from inplace_fix.api.result import Result as Result
lazy from inplace_fix.api.static_check import check as check
lazy from inplace_fix.api.watch_block import OverwriteError as OverwriteError
lazy from inplace_fix.api.watch_block import watch as watch
lazy from inplace_fix.errors import InplaceFixError as InplaceFixError
lazy from inplace_fix.ipython import load_ipython_extension as load_ipython_extension
lazy from inplace_fix.ipython import unload_ipython_extension as unload_ipython_extension
lazy from inplace_fix_analysis.findings import Finding as Finding
lazy from inplace_fix_analysis.findings import Severity as Severity
lazy from inplace_fix_analysis.rules import Rule as Rule
lazy from inplace_fix_codemods.fixes import Fix as Fix
lazy from inplace_fix_codemods.fixes import Rewrite as Rewrite
lazy from inplace_fix_harness.verification.equivalence import assert_equivalent as assert_equivalent
