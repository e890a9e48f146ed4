"""Run the tests, in an environment of their own. Arguments go to pytest."""

from environment import python_with, run_module

run_module(python_with("dev", extras="[all]", groups=("test",)), "pytest")
