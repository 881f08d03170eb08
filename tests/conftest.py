"""Settings for every test."""

import os

# Test processes already fill the cores, and torch reads this when it is imported.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# What a developer's shell says about colour must not change what the tests read.
os.environ.pop("FORCE_COLOR", None)
os.environ.pop("NO_COLOR", None)
