"""Load and speed benchmarks. Run them with `python -m benchmarks`."""
