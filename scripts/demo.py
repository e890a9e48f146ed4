"""Run the demo, in an environment of its own."""

from environment import python_with, run_module

run_module(python_with("demo", extras="[web]"), "coldsnap", "demo")
