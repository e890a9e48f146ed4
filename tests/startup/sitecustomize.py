"""Python runs this in each process that a test starts: tests/conftest.py puts it on the path."""

import gc

# At the default of 700, collecting takes a large share of a short process's imports.
gc.set_threshold(100_000)
