"""Run the benchmarks, in the tests' environment."""

from environment import python_with, run_module

run_module(python_with("dev", extras="[all]", groups=("test",)), "benchmarks")
