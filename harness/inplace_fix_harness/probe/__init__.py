"""The part of the harness that runs in the user's process.

That interpreter has torch but may lack inplace-fix, so these modules import only the standard
library, torch and, by relative name, each other. They must stay valid on Python 3.12 and torch
2.11. `protocol`, `settings`, `torch_errors`, `call_sites`, `statements` and `overlay_filesystem`
do not import torch, so the tool can import them.

`boot/sitecustomize` calls `startup`, which installs the overlay and waits for `import torch`.
`session` then installs the recorder and, through `modes`, the hooks that detect faults.
"""
